"""From a file to a policy in Chromium: the preview, the roles, retries, datasets and imports."""

import gzip
import json
import os
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from qdepot.schemas.column_roles import COLUMN_ROLES
from tests.support.api import assert_status, import_table, request_action
from tests.support.dashboard import (
    MARKUP,
    choose_file,
    click_button,
    click_link,
    confirm_dialog,
    get_field,
    make_confounded_csv,
    make_csv,
    make_offers_csv,
)

pytestmark = pytest.mark.slow


def make_orders_csv():
    """Return a CSV of random orders, for a shop that sells one item a day."""
    rng, stock, lines = random.Random(0), 0, ["Stock,Order,Profit,Left over"]
    for _ in range(1500):
        order = rng.randint(0, min(2, 4 - stock))
        sold = min(stock + order, 1)
        left = stock + order - sold
        lines.append(f"{stock},{order},{5 * sold - order - left},{left}")
        stock = left
    return "\n".join(lines)


def get_dataset(service, name):
    return assert_status(service.http.get(f"/datasets/{name}"))


def test_a_raw_file_becomes_rules_at_the_first_attempt(page, open_page, service, name):
    column = f"{MARKUP}, 'device'"
    open_page("train?source=file")
    # Longer than the preview's prefix.
    choose_file(page, f"{name}.csv.gz", gzip.compress(make_offers_csv(4000, 0, f'"{column}"').encode()))
    expect(page.get_by_role("table").locator("option:checked")).to_have_text(
        ["Not used", "Feature", "Feature", "Action", "Reward"]
    )
    expect(page.get_by_role("table").locator("code").first).to_have_text("u0")
    offered_roles = get_field(page, "Role of age").evaluate("select => [...select].map(({value}) => value)")
    # A `done` column is mapped as `terminated`.
    assert {*offered_roles, "done"} == {*COLUMN_ROLES, ""}
    get_field(page, "A whole decision").check()
    click_button(page, "Start training")
    expect(page.get_by_text("Version 1 went live. It is the first version to be served.")).to_be_visible()
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"better than .* by about 1\d%"))
    page.get_by_text("What these terms mean").click()
    expect(page.get_by_text("A 95% confidence interval.")).to_be_visible()

    click_link(page, "See the policy")
    get_field(page, "age").fill("22")
    get_field(page, column).fill("ios")
    click_button(page, "Ask")
    rule = page.locator(".rules [aria-current]")
    expect(rule.locator(".action")).to_have_text("coupon")
    expect(rule).to_contain_text(re.compile(rf"{re.escape(MARKUP)}.*% of the rows · advantage \+1\.\d+ ±"))
    expect(page.get_by_role("region", name="Feature importance")).to_contain_text(column)
    page.locator(".rules li:not([aria-current]) button").first.click()
    expect(page.locator(".decision strong")).to_have_text("none")
    page.get_by_role("radio", name="SQL").check()
    sql = service.http.get(f"/policy/{name}/rules?format=sql").text
    expect(page.locator("pre.code")).to_have_text(sql)


def test_columns_with_other_names_are_given_roles_and_the_form_survives_retries(
    page, open_page, service, name, tmp_path, expected_errors
):
    def assert_form_is_kept():
        for label, value in values.items():
            expect(get_field(page, label)).to_have_value(value)
        expect(get_field(page, "A step of an episode")).to_be_checked()

    expected_errors.add(422)
    path = tmp_path / "orders.csv"
    path.write_text(make_orders_csv() + "\n1,1,lots,1")
    open_page("train?source=file")
    get_field(page, "File").set_input_files(path)
    get_field(page, "A step of an episode").check()
    click_button(page, "Start training")
    expect(page.locator(".field-error")).to_have_text("Give a column the role “Action”.")
    roles = {"Role of Order": "action", "Role of Left over": "next_state"}
    texts = {"Dataset name": name, "Policy name": f"{name}-p", "Bin edges": "Stock: 0.5, 1.5", "Seed": "7"}
    values = roles | texts
    page.get_by_text("States, drift and retraining").click()
    page.get_by_text("More settings").click()
    for label, value in roles.items():
        get_field(page, label).select_option(value)
    for label, value in texts.items():
        get_field(page, label).fill(value)
    click_button(page, "Start training")
    expect(page.get_by_role("alert").filter(has_text="lots")).to_be_visible()

    path.write_text(make_orders_csv())
    os.utime(path, (0, path.stat().st_mtime + 10))
    click_button(page, "Start training")
    expect(page.locator(".field-error")).to_contain_text("orders.csv has changed on disk")
    get_field(page, "File").set_input_files(path.rename(tmp_path / "orders (corrected).csv"))
    click_button(page, "Start training")
    expect(page.get_by_text("Version 1 went live")).to_be_visible()
    assert assert_status(request_action(service, f"{name}-p", 0))["action"] == 1

    page.go_back()
    assert_form_is_kept()
    page.go_forward()
    click_link(page, "Change and train again")
    assert_form_is_kept()
    generation = get_dataset(service, name)["generation"]
    click_button(page, "Start training")
    expect(page.get_by_text("Version 2 ")).to_be_visible()
    assert (get_dataset(service, name)["generation"], get_dataset(service, name)["rows"]) == (
        generation,
        1500,
    )


def test_a_large_file_is_previewed_from_its_first_bytes(page, open_page):
    records = [{"state": f"é{n}", "action": "a", "reward": n} for n in range(20_000)]
    text = make_csv("state,action,reward", (record.values() for record in records))
    sizes = []
    page.on(
        "requestfinished",
        lambda request: request.method == "POST" and sizes.append(len(request.post_data_buffer)),
    )
    for file_name, content in {
        "rows.json": json.dumps(records, ensure_ascii=False),
        "indented.json.gz": gzip.compress(json.dumps(records, indent=1).encode()),
        "excel.csv": text.encode("utf-16"),
    }.items():
        open_page(f"train?source=file&file={file_name}")
        expect(page.get_by_role("table")).to_have_count(0)
        if file_name == "excel.csv":
            page.get_by_text("File format").click()
            get_field(page, "Text encoding").fill("utf-16")
        choose_file(page, file_name, content)
        expect(page.get_by_role("table").locator("code")).to_contain_text(["é0", "é3", "a", "3"])
    assert len(sizes) >= 3 and max(sizes) < 100_000


def test_the_form_asks_about_episodes_and_an_error_opens_its_control(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(422)
    rows = "".join(
        f'{visit},é{step},{action},"1,250"\n' for visit, action in enumerate("ab") for step in (0, 1)
    )
    open_page("train?source=file")
    choose_file(page, f"{name}.csv", f"visit_id,page,action,reward\n{rows}".encode("cp1252"))
    expect(get_field(page, "Text encoding")).to_be_focused()
    page.keyboard.type("cp1252\t")
    page.get_by_text("File format").click()
    get_field(page, "A step of an episode").check()
    click_button(page, "Start training")
    expect(page.locator(".field-error")).to_contain_text("Episode id")
    get_field(page, "Role of visit_id").select_option("episode")
    get_field(page, "Where an episode's rows stop").select_option("terminated")
    click_button(page, "Start training")
    expect(page.locator(".field-error")).to_contain_text("Set “Decimal separator: comma”")
    expect(page.locator("main")).not_to_contain_text("?decimal")
    expect(get_field(page, "Decimal separator")).to_be_focused()
    get_field(page, "Decimal separator").select_option("comma")
    click_button(page, "Start training")
    expect(page.get_by_text("Version 1 went live")).to_be_visible()


@pytest.mark.parametrize("has_file", [True, False])
def test_a_confounding_error_is_settled_with_one_click(page, open_page, service, name, has_file):
    content = make_confounded_csv(2000, 0, MARKUP)
    open_page("train?source=file")
    choose_file(page, f"{name}.csv", content)
    get_field(page, "A whole decision").check()
    click_button(page, "Start training")
    expect(page.get_by_role("heading", name=f"When was {MARKUP} known?")).to_be_visible()
    if not has_file:
        page.reload()
    click_button(page, "Adjust and train again")
    if not has_file:
        expect(page.get_by_text("Choose the file again.")).to_be_visible()
        choose_file(page, f"{name}.csv", content)
        expect(get_field(page, f"Role of {MARKUP}")).to_have_value("covariates")
        click_button(page, "Start training")
        get_field(page, "What to do").select_option("PUT")
        confirm_dialog(page, "Upload")
    expect(page.get_by_text("Version 1 went live")).to_be_visible()
    assert assert_status(request_action(service, name, "s"))["action"] == "A"
    assert get_dataset(service, name)["rows"] == 2000


def test_replacing_a_dataset_is_confirmed_names_its_retraining_and_never_means_never(
    page, open_page, service, name
):
    def make_log(best_action):
        return make_csv(
            "state,action,reward", [(1, action, int(action == best_action)) for action in "ab" * 30]
        )

    assert_status(service.http.put(f"/datasets/{name}?one_step=true", content=make_log("a")))
    for policy in (name, f"{name}-other"):
        service.train_policy(dataset=name, policy=policy, retrain_after=1)
    open_page(f"datasets/{name}")
    click_link(page, "Add a file")
    choose_file(page, "new.csv", make_log("b"))
    get_field(page, "Policy name").fill(name)
    get_field(page, "Put it live").select_option("never")
    click_button(page, "Start training")
    confirm_dialog(page, "Start training")
    expect(page.get_by_role("dialog")).to_contain_text(f"can start the retraining of {name}-other.")
    get_field(page, "What to do").select_option("PUT")
    confirm_dialog(page, "Upload")
    expect(page.get_by_text("Version 2 was saved, but did not go live")).to_be_visible()
    assert not assert_status(service.http.get("/jobs", params={"policy": name, "automatic": True}))["items"]
    assert assert_status(request_action(service, name, 1))["action"] == "a"


def test_a_dataset_page_shows_exports_deletes_and_evaluates(page, open_page, service, name, expected_errors):
    def open_deletion_dialog(start, stop):
        click_button(page, "Delete rows")
        get_field(page, "First row").fill(str(start))
        get_field(page, "Last row").fill(str(stop))

    expected_errors.add(409)
    rows = [(MARKUP, "ab"[n % 2], 100 + n, n) for n in range(1, 41)]
    content = make_csv(f"{MARKUP},action,reward,fee", rows)
    roles = {"state": MARKUP, "ignore": "fee", "one_step": True}
    assert_status(service.http.put(f"/datasets/{name}", params=roles, content=content))
    service.train_policy(dataset=name, policy=name, retrain_after=1000)
    open_page(f"datasets/{name}")
    expect(page.get_by_role("region", name="Columns").locator("dd")).to_contain_text(
        [MARKUP, "action", "reward"]
    )
    expect(page.get_by_role("region", name="Policies that retrain on it")).to_contain_text(name)
    first_row = page.get_by_role("table", name="Rows").locator("tbody tr").first
    click_button(page, "Next")
    expect(first_row.locator("td")).to_contain_text(["16", MARKUP, "a", "116"])
    with page.expect_download() as download:
        click_button(page, "CSV")
    assert download.value.path().read_bytes() == service.http.get(f"/datasets/{name}/rows").content

    open_deletion_dialog(1, 10)
    assert_status(service.http.delete(f"/datasets/{name}/rows?start=1&stop=2"))
    confirm_dialog(page, "Delete rows")
    expect(page.locator("#announcement")).to_contain_text("Nothing was deleted")
    expect(page.locator(".heading")).to_contain_text("38 rows")
    open_deletion_dialog(1, 10)
    confirm_dialog(page, "Delete rows")
    expect(first_row).to_contain_text("128")
    assert get_dataset(service, name)["rows"] == 28

    click_link(page, "Add a file")
    choose_file(page, "more.csv", content)
    expect(get_field(page, "Role of fee")).to_have_value("ignore")
    click_button(page, "Upload without training")
    get_field(page, "What to do").select_option("POST")
    confirm_dialog(page, "Upload")
    expect(page.locator(".heading")).to_contain_text("68 rows")
    assert len(assert_status(service.http.get("/jobs", params={"dataset": name}))["items"]) == 1

    click_button(page, "Evaluate a version")
    expect(get_field(page, "Policy name")).to_have_value(name)
    confirm_dialog(page, "Evaluate")
    expect(page.get_by_text(f"Version 1 was evaluated on {name}.")).to_be_visible()
    expect(page.locator(".intervals")).to_contain_text("±")


def test_a_table_is_imported_and_an_ambiguous_layout_opens_its_control(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(422)
    import_table(service, name, "state,a,b\n0,1,0")
    open_page(f"policies/{name}/versions")
    click_link(page, "Import a table")
    choose_file(page, "table.csv", f"{MARKUP},value,premium,note\n7,0.5,1.5,x\n8,1.5,0.5,y\n")
    click_button(page, "Import")
    expect(page.locator(".field-error")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(re.compile(r"\?\w+="))
    get_field(page, "Actions").fill("value,premium")
    get_field(page, "Ignored").fill("note")
    click_button(page, "Import")
    expect(page.locator("#announcement")).to_contain_text(
        f"The state was read from {MARKUP}. Not used: note."
    )
    assert assert_status(request_action(service, name, 7, version=2))["action"] == "premium"


def test_a_table_of_costs_with_a_total_is_imported(page, open_page, service, name, expected_errors):
    expected_errors.add(422)
    import_table(service, name, "state,a,b\n0,1,0")
    open_page(f"policies/{name}/versions")
    click_link(page, "Import a table")
    choose_file(page, "costs.csv", "state,cost_a,cost_b\n0,5,2\n1,1,3\nTotal,6,5\n")
    click_button(page, "Import")
    expect(page.locator(".field-error")).to_be_visible()
    get_field(page, "Best action").select_option("true")
    click_button(page, "Import")
    expect(page.locator("#announcement")).to_contain_text("Rows left out: 3. The numbers were read as costs.")
    assert assert_status(request_action(service, name, 0, version=2))["action"] == "cost_b"


def test_a_shuffled_log_is_sorted_by_its_timestamps_with_one_click(page, open_page, service, name):
    """A earns more for the first 70% of the time, and B since."""
    rng, row_count = random.Random(0), 3000
    rows = []
    for index in rng.sample(range(row_count), row_count):
        action, best_action = rng.choice("AB"), "A" if index < 0.7 * row_count else "B"
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=index)
        rows.append(("s", action, round((action == best_action) + rng.gauss(0, 1), 2), time.isoformat()))
    open_page("train?source=file")
    choose_file(page, f"{name}.csv", make_csv("state,action,reward,created", rows))
    get_field(page, "Role of created").select_option("")
    get_field(page, "A whole decision").check()
    click_button(page, "Start training")
    expect(page.get_by_role("heading", name="Is created the time of the decision?")).to_be_visible()
    expect(page.locator(".notice.bad")).not_to_contain_text("time=")
    click_button(page, "Sort and train again")
    expect(page.get_by_text("Version 1 went live")).to_be_visible()
    assert assert_status(request_action(service, name, "s"))["action"] == "B"
