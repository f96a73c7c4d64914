"""Promotion, canaries and retraining in Chromium, also on pages that have gone stale."""

import pytest
from playwright.sync_api import expect

from tests.support.api import assert_status, import_table, request_action
from tests.support.dashboard import (
    click_button,
    confirm_dialog,
    get_field,
    import_binned_table,
)

LOG = "state,action,reward,next_state\n1,a,1,1\n1,b,2,1\n"


def import_versions(service, policy, count):
    for _ in range(count):
        import_table(service, policy, "state,wait,go\nhere,1,0")


def get_live_alias(service, policy):
    return assert_status(service.http.get(f"/policy/{policy}"))["aliases"]["live"]


def set_live_alias(service, policy, **alias):
    assert_status(service.http.put(f"/policy/{policy}/aliases/live", json=alias))


def test_versions_are_compared_tried_as_a_canary_promoted_and_rolled_back(page, open_page, service, name):
    def update_live_alias(button_name, confirm_label, expected_history_entry):
        page.get_by_role("button", name=button_name).click()
        page.get_by_role("dialog").get_by_role("button", name=confirm_label).click()
        expect(page.locator(".timeline strong").first).to_have_text(expected_history_entry)
        return assert_status(service.http.get(f"/policy/{name}"))["aliases"]["live"]

    import_table(service, name, "state,wait,go\nhere,1,0\nthere,1,0")
    import_table(service, name, "state,wait,go\nhere,0,1\nthere,1,0")
    open_page(f"policies/{name}/versions")
    expect(page.get_by_text("The action changed in 1 of the 2 states")).to_be_visible()
    changed = page.get_by_role("table", name="Changed states").locator("td")
    expect(changed).to_have_text(["here", "wait", "go", "1", "1"])
    live = update_live_alias("Canary: version 2", "Set canary", "v1 live, with 10% to v2")
    assert live == {"version": 1, "canary": {"version": 2, "share": 0.1}}
    assert update_live_alias("Promote: version 2", "Promote", "v2 live") == {"version": 2, "canary": None}
    update_live_alias("Roll back: version 1", "Roll back", "v1 live")
    assert assert_status(request_action(service, name))["action"] == "wait"
    update_live_alias("Promote: version 2", "Promote", "v2 live")
    assert update_live_alias("Roll back live", "Roll back", "v1 live") == {"version": 1, "canary": None}


@pytest.mark.slow
def test_a_stale_page_changes_nothing_and_says_what_changed(page, open_page, service, name, expected_errors):
    expected_errors.add(409)
    import_versions(service, name, 3)
    open_page(f"policies/{name}/versions")
    click_button(page, "Canary: version 2")
    expect(page.get_by_role("dialog")).to_be_visible()
    set_live_alias(service, name, version=3)
    confirm_dialog(page, "Set canary")
    expect(page.locator("#announcement")).to_contain_text("was not made")
    expect(page.locator("#announcement")).to_contain_text("Version 3 is now live, in place of version 1.")
    expect(page.locator(".heading")).to_contain_text("v3 live")
    assert get_live_alias(service, name) == {"version": 3, "canary": None}

    click_button(page, "Roll back live")
    expect(page.get_by_role("dialog")).to_be_visible()
    set_live_alias(service, name, version=3, canary={"version": 2, "share": 0.5})
    confirm_dialog(page, "Roll back")
    expect(page.locator("#announcement")).to_contain_text("Version 2 is now a canary for 50%")
    assert get_live_alias(service, name)["canary"] == {"version": 2, "share": 0.5}


@pytest.mark.slow
def test_an_open_page_follows_the_service_and_keeps_what_was_typed(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(422)
    import_versions(service, name, 2)
    open_page(f"policies/{name}")
    get_field(page, "State").fill("half typed")
    set_live_alias(service, name, version=2)
    expect(page.locator("#announcement")).to_contain_text("Version 2 is now live")
    expect(get_field(page, "Version shown")).to_have_value("2")
    expect(get_field(page, "State")).to_have_value("half typed")
    expect(get_field(page, "State")).to_be_focused()


@pytest.mark.slow
def test_a_version_that_cannot_read_the_live_states_needs_force(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(409)
    import_versions(service, name, 1)
    assert_status(
        service.http.post(f"/policy/{name}/versions?state=x,y", content="x,y,wait,go\n1,2,0,1"), 201
    )
    open_page(f"policies/{name}/versions")
    click_button(page, "Promote: version 2")
    confirm_dialog(page, "Promote")
    expect(page.get_by_role("dialog").last).to_contain_text("would break the callers of version 1")
    assert get_live_alias(service, name)["version"] == 1
    confirm_dialog(page, "Serve it anyway")
    expect(page.locator(".heading")).to_contain_text("v2 live")
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.slow
def test_a_canary_is_shown_exactly_recorded_as_such_and_works_from_the_keyboard(
    page, open_page, service, name
):
    def set_share(button_name, share):
        page.get_by_role("button", name=button_name).press("Enter")
        get_field(page, "Share of queries (%)").fill(share)
        page.keyboard.press("Enter")
        expect(page.locator(".heading")).to_contain_text(f"v2 canary {share}%")

    import_versions(service, name, 2)
    open_page(f"policies/{name}/versions")
    set_share("Canary: version 2", "10")
    expect(page.get_by_role("button", name="Change share: version 2")).to_be_focused()
    set_share("Change share: version 2", "99.99")
    expect(page.get_by_text("while version 2 is a canary")).to_be_visible()
    click_button(page, "End canary: version 1")
    confirm_dialog(page, "End canary")
    expect(page.locator(".timeline li")).to_contain_text(["Canary ended", "share changed", "Canary started"])
    expect(page.locator("main .notice", has_text="canary")).to_have_count(0)

    open_page(f"policies/{name}")
    get_field(page, "Version shown").press("ArrowUp")
    expect(page.get_by_text("Version 2 is not the live one.")).to_be_visible()
    expect(get_field(page, "Version shown")).to_be_focused()


@pytest.mark.slow
def test_versions_with_different_bins_or_gamma_are_compared_correctly(page, open_page, service, name):
    import_binned_table(service, name, [10, 15, 20], ["off", "off", "on", "on"])
    import_binned_table(service, name, [10, 20], ["off", "off", "on"])
    open_page(f"policies/{name}/versions")
    changed = page.get_by_role("table", name="Changed states").locator("td")
    expect(changed).to_have_text(["load 15 to 20", "on", "off", "1", "1"])

    for gamma in (0.5, 0.9):
        service.train_policy(
            env="ThreeStates-v0", algorithm="value_iteration", policy=f"{name}-2", gamma=gamma
        )
    open_page(f"policies/{name}-2/versions")
    expect(page.get_by_text("v1 has gamma 0.5, and v2 has gamma 0.9")).to_be_visible()
    expect(page.get_by_role("table", name="Versions").locator("small")).to_have_text(
        ["gamma 0.9", "gamma 0.5"]
    )


@pytest.mark.slow
def test_failing_retraining_is_shown_and_what_ends_it_says_so(page, open_page, service, name):
    assert_status(service.http.put(f"/datasets/{name}", content=LOG))
    service.train_policy(dataset=name, policy=name, retrain_after=1, start_states=[1])
    assert_status(
        service.http.put(f"/datasets/{name}", content=LOG.replace("\n1,", "\nx,").replace(",1\n", ",x\n"))
    )
    open_page(f"policies/{name}")
    expect(page.get_by_text("Retraining is failing.")).to_be_visible()
    page.get_by_role("link", name="See the job").click()
    expect(page.locator(".heading .badge", has_text="automatic")).to_be_visible()

    open_page(f"train?dataset={name}")
    get_field(page, "Policy name").fill(name)
    click_button(page, "Start training")
    expect(page.get_by_role("dialog")).to_contain_text("that retraining ends")
    open_page(f"datasets/{name}")
    click_button(page, f"Delete {name}")
    expect(page.get_by_role("dialog")).to_contain_text(f"This ends the retraining of {name}.")
    open_page(f"policies/{name}")
    click_button(page, "Stop retraining")
    confirm_dialog(page, "Stop retraining")
    expect(page.get_by_text("It retrains each time")).to_have_count(0)
    assert assert_status(service.http.get(f"/policy/{name}"))["retraining"] is None
