"""The visualizations in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.api import assert_status, import_table, make_transition
from tests.support.dashboard import get_field, import_binned_table, make_csv

pytestmark = pytest.mark.slow

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def import_policy(service, policy, features, rows):
    content = make_csv(f"{features},choice", rows)
    parameters = {"state": features, "action": "choice"}
    assert_status(service.http.post(f"/policy/{policy}/versions", params=parameters, content=content), 201)


def test_taxi_is_drawn_as_streets_for_a_passenger_and_a_destination(page, open_page, service, name):
    service.train_policy(env="Taxi-v4", algorithm="value_iteration", policy=name)
    open_page(f"policies/{name}")
    expect(page.locator(".board .cell")).to_have_count(25)
    expect(page.locator(".board .east-wall")).to_have_count(6)
    expect(page.locator(".board .cell", has_text="pick up")).to_contain_text("yellow")
    get_field(page, "Passenger").select_option(label="in the taxi")
    get_field(page, "Destination").select_option(label="blue")
    page.locator(".board .cell", has_text="blue").click()
    expect(get_field(page, "State")).to_have_value("479")
    expect(page.locator(".decision strong")).to_have_text("dropoff")
    expect(page.locator(".decision")).to_be_in_viewport()


def test_every_weekday_is_labelled_in_order_and_prices_have_text(page, open_page, service, name):
    prices = ["9.99", "10.49", "12.99", "114.49"]
    rows = [(stock, day, prices[(stock + n) % 4]) for stock in range(12) for n, day in enumerate(WEEKDAYS)]
    import_policy(service, name, "stock,weekday", rows)
    open_page(f"policies/{name}")
    expect(page.locator(".ticks.across span")).to_have_text(WEEKDAYS)
    assert set(page.locator(".board .cell").all_inner_texts()) == set(prices)
    expect(page.get_by_role("radio", name="Values")).to_have_count(0)


def test_long_labels_stay_distinct_and_actions_keep_their_names_where_they_fit(
    page, open_page, service, name, width
):
    segments = [f"enterprise_customer_in_the_{region}_with_an_annual_contract" for region in ("east", "west")]
    actions = ["retry_now", "retry_later", "retry_tomorrow"]
    rows = [(segment, count, action) for segment in segments for count, action in enumerate(actions)]
    import_policy(service, name, "segment,failures", rows)
    open_page(f"policies/{name}")
    expect(page.locator(".ticks.down span")).to_contain_text(["east", "west"])
    expected = actions if width > 500 else ["now", "later", "tomorrow"]
    expect(page.locator(".board .cell")).to_contain_text(expected * 2)


def test_a_curve_spans_its_bins_tells_large_edges_apart_and_works_from_the_keyboard(
    page, open_page, service, name
):
    import_binned_table(service, name, [1_000_000, 1_000_005, 1_000_020], [0, 1, 3, 2])
    open_page(f"policies/{name}")
    expect(page.locator(".x-tick").first).to_be_attached()
    ticks = [int(text.replace(",", "")) for text in page.locator(".x-tick").all_text_contents()]
    assert len(set(ticks)) == len(ticks) > 1 and min(ticks) >= 999_990 and max(ticks) <= 1_000_030
    page.get_by_role("radio", name="Actions").focus()
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text("load 1000000 to 1000005: action 1")
    expect(page.locator(".decision strong")).to_have_text("1")


def test_a_learning_curve_never_falls_below_the_worst_policy(page, open_page, service, name):
    """The only cost ends the episode, so no policy is worth less than -5. Most states start unvisited."""
    model = [
        make_transition(state, action, reward, next_state)
        for state in range(300)
        for action, reward, next_state in [
            ("stop", -5, "end"),
            ("go", 0, state + 1 if state < 299 else "end"),
        ]
    ]
    job = service.train_policy(
        transitions=model, policy=name, algorithm="q_learning", start_states=[0], steps=200_000, seed=0
    )
    values = [
        point["value"] for point in assert_status(service.http.get(f"/jobs/{job['id']}/curve"))["points"]
    ]
    assert len(values) > 2 and min(values) >= -5.001
    open_page(f"jobs/{job['id']}")
    y_ticks = page.locator(".chart text.end:not(.title)")
    expect(y_ticks.first).to_be_attached()
    assert min(float(text.replace("\N{MINUS SIGN}", "-")) for text in y_ticks.all_text_contents()) >= -5


def test_the_values_view_spans_the_state_values(page, open_page, service, name):
    import_table(service, name, "state,a,b\nlow,1,-2\nhigh,3,7.5")
    open_page(f"policies/{name}")
    page.get_by_role("radio", name="Values").check()
    expect(page.locator(".legend .key")).to_have_text("Value17.5")
    expect(page.locator(".board .cell")).to_have_text(["1", "7.5"])
    page.locator(".board .dark-fill").click()
    expect(page.locator(".readout")).to_have_text("high → b, value 7.5")
