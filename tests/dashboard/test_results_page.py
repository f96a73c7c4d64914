"""Online learning and its results in Chromium."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.api import assert_status, import_table
from tests.support.dashboard import (
    MARKUP,
    click_button,
    click_link,
    confirm_dialog,
    get_field,
    run_online_decisions,
)

pytestmark = pytest.mark.slow


def test_online_learning_is_started_shows_what_it_earns_and_is_stopped(page, open_page, service, name):
    open_page("policies")
    click_link(page, "Learn online")
    for label, value in {
        "Policy name": name,
        "Features": f"it's {MARKUP}",
        "Actions": "none, coupon",
        "Default reward": "",
        "Holdout (%)": "30",
        "Baseline action": "none",
        "Retrain after this many new rows": "100000",
    }.items():
        get_field(page, label).fill(value)
    click_button(page, "Start online learning")
    expect(page.get_by_text("No decision has a reward yet.")).to_be_visible()
    snippet = page.locator("pre").inner_text()
    output = subprocess.run(["sh", "-c", snippet], capture_output=True, text=True, check=True).stdout
    assert '"accepted":1' in output

    run_online_decisions(service, name, 1000, seed=0)
    page.reload()
    expect(page.locator(".verdict")).to_contain_text("more per decision than the holdout.")
    expect(page.get_by_role("table", name="Arms").locator("td:first-child")).to_have_text(["Live", "Holdout"])
    expect(page.locator(".chart .band")).to_have_count(2)
    click_button(page, "Stop online learning")
    confirm_dialog(page, "Stop")
    expect(page.get_by_role("heading", name="Online learning has stopped")).to_be_visible()
    expect(page.locator(".verdict")).to_be_visible()
    assert not assert_status(service.http.get(f"/policy/{name}"))["online"]


def test_an_automatic_canary_shows_its_progress_and_its_promotion(page, open_page, service, name):
    import_table(service, name, "state,none,coupon\nios,1,0\nweb,1,0")
    import_table(service, name, "state,none,coupon\nios,0,1\nweb,0,1")
    config = {"default_reward": None, "exploration": "none", "retrain_after": 10**6}
    assert service.http.put(f"/policy/{name}/online", json=config).is_success
    open_page(f"policies/{name}/versions")
    click_button(page, "Canary: version 2")
    get_field(page, "Share of queries (%)").fill("50")
    get_field(page, "Decide automatically").check()
    confirm_dialog(page, "Set canary")
    click_link(page, "Results")
    expect(page.get_by_role("region", name="Automatic canary")).to_contain_text("Version 2 serves 50%")
    run_online_decisions(service, name, 1000, seed=1)
    expect(page.locator("#announcement")).to_contain_text("Version 2 is now live")
    expect(page.get_by_role("region", name="Automatic canary")).to_have_count(0)
    expect(page.locator(".verdict")).to_contain_text("As a canary, version 2 earned")


def test_an_alert_is_shown(page, open_page, service, name):
    config = {
        "features": ["device"],
        "actions": ["none", "coupon"],
        "default_reward": None,
        "retrain_after": 10,
    }
    assert service.http.put(
        f"/policy/{name}/online", json=config | {"train": {"start_states": ["tv"]}}
    ).is_success
    run_online_decisions(service, name, 100, seed=2)
    open_page(f"policies/{name}/results")
    expect(page.locator(".notice", has_text="Alert.")).to_contain_text("No row has the state 'tv'")
