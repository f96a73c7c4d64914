"""Submitting and monitoring jobs in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.api import LONG_RUNNING_REQUEST, assert_status, get_job, submit_job
from tests.support.dashboard import click_button, click_link, get_field
from tests.support.service import Service


@pytest.mark.slow
def test_a_failed_job_can_be_corrected_and_resubmitted(page, open_page, service, name):
    rows = "".join(f"{n / 7},{n % 2},{n % 2},{(n + 1) / 7}\n" for n in range(400))
    assert_status(
        service.http.put(
            f"/datasets/{name}?state=amount", content="amount,action,reward,next_amount\n" + rows
        )
    )
    fields = {"gamma": 0.5, "timeout": 99, "discretizer": "none", "seed": 2**62 + 1}
    open_page(f"jobs/{submit_job(service, dataset=name, policy=name, **fields)}")
    expect(page.locator(".notice.bad")).to_contain_text("as in “Bin edges: amount: ")
    click_link(page, "Change and train again")
    expect(get_field(page, "Bin edges")).to_be_focused()
    for edges, message in {
        "ten": "must be a name, a colon and numbers",
        "9,50, 59,90, 300": "“9,50” could be one number or several",
        "1,000": "“1,000” could be one number or several",
    }.items():
        get_field(page, "Bin edges").fill(f"amount: {edges}")
        click_button(page, "Start training")
        expect(page.locator(".field-error")).to_contain_text(message)
    page.get_by_label("Bin edges").fill("amount: 10, 30")
    page.get_by_label("Where an episode's rows stop").select_option("truncated")
    click_button(page, "Start training")
    expect(page.get_by_text("Version 1 went live")).to_be_visible()
    request = assert_status(service.http.get(f"/policy/{name}/versions/1"))["request"]
    expected = {
        "bins": {"amount": [10, 30]},
        "ends": "truncated",
        "gamma": 0.5,
        "timeout": 99,
        "seed": 2**62 + 1,
    }
    assert {field: request[field] for field in expected} == expected


@pytest.mark.slow
def test_an_environment_is_trained_with_the_arguments_in_the_form(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(422)
    open_page("train")
    for env in assert_status(service.http.get("/envs"))["items"]:
        page.get_by_label("Environment", exact=True).select_option(env["id"])
        expect(page.get_by_text(env["description"])).to_be_visible()
    page.get_by_label("Environment", exact=True).select_option("FrozenLake-v1")
    page.get_by_label("Is slippery").uncheck()
    page.get_by_label("Desc").fill("SF\nHQ")
    page.get_by_label("Policy name").fill(name)
    click_button(page, "Start training")
    expect(page.locator(".notice.bad")).to_contain_text("Q")
    page.get_by_label("Desc").fill("SF\nHG\n")
    click_button(page, "Start training")
    expect(page.get_by_text("No policy does better.")).to_be_visible()
    request = assert_status(service.http.get(f"/policy/{name}/versions/1"))["request"]
    assert request["env_args"] == {"desc": ["SF", "HG"], "is_slippery": False}


def test_a_running_job_shows_its_curve_against_the_optimum_and_can_be_cancelled(
    page, open_page, service, name
):
    id = submit_job(service, **LONG_RUNNING_REQUEST, policy=name)
    try:
        open_page(f"jobs/{id}")
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(page.get_by_text("Optimum 0.542")).to_be_visible()
        click_button(page, "Cancel job")
        expect(page.get_by_text("This job was cancelled")).to_be_visible()
        assert get_job(service, id)["status"] == "cancelled"
    finally:
        service.http.post(f"/jobs/{id}/cancel")
    open_page(f"jobs?policy={name}")
    expect(page.locator("tbody tr")).to_contain_text(["Cancelled"])


@pytest.mark.slow
def test_a_horizon_and_a_forbidden_action_are_set_in_the_form(page, open_page, service, name):
    model = (
        "state,action,probability,reward,next_state\n"
        "0,harvest,1,1,0\n0,grow,1,0,1\n0,steal,1,9,0\n1,harvest,1,5,0\n"
    )
    assert_status(service.http.put(f"/datasets/{name}", content=model))
    open_page(f"train?dataset={name}")
    get_field(page, "Policy name").fill(name)
    page.get_by_text("Horizon and constraints").click()
    get_field(page, "Horizon").fill("2")
    click_button(page, "Forbid an action")
    page.keyboard.type("steal")
    get_field(page, "Rule 1, feature 1").fill("state")
    get_field(page, "Rule 1, comparison 1").select_option("lt")
    get_field(page, "Rule 1, value 1").fill("0.5")
    click_button(page, "Start training")
    click_link(page, "See the policy")
    expect(page.get_by_text("Never steal when state < 0.5")).to_be_visible()
    get_field(page, "State").fill("0")
    click_button(page, "Ask")
    expect(page.locator(".decision strong")).to_have_text("grow")
    get_field(page, "Steps left").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".decision strong")).to_have_text("harvest")
    click_link(page, "Train again")
    expect(get_field(page, "Rule 1, value 1")).to_have_value("0.5")
    expect(get_field(page, "Horizon")).to_have_value("2")


@pytest.mark.slow
def test_jobs_are_searched_keep_their_page_and_are_unknown_while_the_service_is_down(
    page, tmp_path, start, expected_errors
):
    expected_errors |= {"ERR_CONNECTION_REFUSED", "ERR_CONNECTION_RESET", "ERR_EMPTY_RESPONSE"}
    service = start(Service(tmp_path, web_workers=1, job_workers=0))
    for index in range(23):
        submit_job(service, env="ThreeStates-v0", policy=f"p{index:02}")
    page.goto(f"{service.url}/#/jobs")
    names = page.locator("tbody .name")
    click_button(page, "Next")
    expect(names).to_have_count(3)
    names.first.click()
    expect(page.get_by_role("heading", name="Training p02")).to_be_visible()
    page.go_back()
    expect(names).to_contain_text(["p02", "p01", "p00"])
    get_field(page, "Search jobs").fill("p17")
    expect(names).to_contain_text(["p17"])
    expect(names).to_have_count(1)
    page.reload()
    expect(page.locator("tbody .badge:visible")).to_have_text(["Queued"])
    service.kill()
    expect(page.locator("#connection")).to_contain_text("unreachable")
    expect(page.locator("tbody .badge:visible")).to_have_text(["Unknown"])
    service.start()
    expect(page.locator("tbody .badge:visible")).to_have_text(["Queued"])
    expect(page.locator("#connection")).to_be_empty()
