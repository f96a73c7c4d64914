"""The policy pages in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.api import assert_status, import_table
from tests.support.dashboard import MARKUP, make_offers_csv


def test_a_map_has_arrows_and_works_from_the_keyboard(page, open_page, service, name):
    service.train_policy(env="CliffWalking-v1", algorithm="value_iteration", policy=name)
    open_page(f"policies/{name}")
    expect(page.locator(".board .pit")).to_have_count(10)
    expect(page.locator(".board .start")).to_have_class(re.compile("arrow up"))
    page.get_by_role("radio", name="Map").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("State", exact=True)).to_have_value("25")
    expect(page.locator(".decision strong")).to_have_text("right")
    expect(page.locator("pre")).to_have_text(f"curl '{service.url}/policy/{name}/action?state=25'")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"


@pytest.mark.slow
def test_a_downsampled_heatmap_zooms_in_and_out(page, open_page, service, name):
    map = ["S".ljust(120, "."), "G".rjust(120, ".")]
    service.train_policy(env="Gridworld-v0", env_args={"map": map}, algorithm="value_iteration", policy=name)
    open_page(f"policies/{name}")
    page.locator(".board .goal").click()
    expect(page.locator(".board .cell")).to_have_count(2 * 21)
    page.get_by_role("button", name="Zoom out").click()
    expect(page.locator(".board .cell")).to_have_count(2 * 40)


def test_labels_are_not_parsed_as_html_and_large_integers_are_exact(
    page, open_page, service, name, expected_errors
):
    expected_errors.add(422)
    import_table(service, name, f"state,{MARKUP},{2**62 + 1}\n{MARKUP},1,0\nplain,0,1")
    open_page(f"policies/{name}")
    expect(page.locator(".decision strong")).to_have_text(str(2**62 + 1))
    page.locator(".board").get_by_text(MARKUP).click()
    expect(page.locator(".decision strong")).to_have_text(MARKUP)
    page.get_by_role("radio", name="Table").check()
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    page.get_by_label("State", exact=True).fill("<b>unseen</b>")
    page.keyboard.press("Enter")
    expect(page.locator(".notice.bad")).to_contain_text("<b>unseen</b>")
    expect(page.locator("main img, main b, .decision")).to_have_count(0)


def test_the_state_table_is_paginated_and_keeps_keyboard_focus(page, open_page, service, name):
    import_table(service, name, "state,a,b\n" + "".join(f"s{n:02},1,0\n" for n in range(40)))
    open_page(f"policies/{name}")
    first = page.get_by_role("table", name="States and their actions").locator("td").first
    page.get_by_role("button", name="Next").focus()
    for state in ("s15", "s30"):
        page.keyboard.press("Enter")
        expect(first).to_have_text(state)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(first).to_have_text("s15")


@pytest.mark.slow
@pytest.mark.parametrize("width", [360])
def test_every_page_fits_a_phone_with_the_longest_names(page, open_page, service, name):
    policy = name + "x" * 100
    assert_status(
        service.http.put(f"/datasets/{policy}", content="state,action,reward,next_state\n1,a,1,1\n1,b,2,1")
    )
    jobs = [service.train_policy(dataset=policy, policy=policy)["id"] for _ in range(2)]
    page.emulate_media(color_scheme="dark")
    detail_paths = [
        f"policies/{policy}",
        f"policies/{policy}/versions",
        f"policies/{policy}/results",
        f"jobs/{jobs[0]}",
        f"datasets/{policy}",
        f"online?policy={policy}",
        f"import?policy={policy}",
        f"train?job={jobs[0]}",
    ]
    for path in ["policies", "jobs", "datasets", "train", "train?source=file", *detail_paths]:
        page.evaluate("document.querySelector('main')?.replaceChildren()")
        open_page(path)
        expect(page.locator("main :is(.card, .empty)").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


@pytest.mark.slow
def test_trees_are_compared_on_rows_and_markup_stays_text_on_every_page(page, open_page, service, name):
    feature, label, action = (f"{MARKUP}{suffix}" for suffix in ("feature", "label", "action"))
    content = make_offers_csv(1500, 2, feature).replace("ios", label).replace("coupon", action)
    roles = {"state": f"age,{feature}", "action": "offer", "reward": "profit", "one_step": True}
    assert_status(service.http.put(f"/datasets/{name}", params=roles, content=content))
    service.train_policy(dataset=name, policy=name, discretizer="tree")
    forbid = [{"action": action, "when": {feature: label}}]
    job = service.train_policy(dataset=name, policy=name, discretizer="tree", forbid=forbid, promote="never")
    config = {"default_reward": 0, "holdout": 0.1, "baseline_action": action}
    assert service.http.put(f"/policy/{name}/online", json=config).is_success
    for path, expected_text in {
        f"policies/{name}": f'"{feature}" is "{label}"',
        f"policies/{name}?version=2": f"Never {action} when {feature} is {label}",
        f"policies/{name}/results": action,
        f"datasets/{name}": label,
        f"jobs/{job['id']}": feature,
        f"policies/{name}/versions": f"of the newest 1,500 rows of {name}.",
    }.items():
        open_page(path)
        expect(page.locator("main")).to_contain_text(expected_text)
    changed = page.get_by_role("table", name="Changed states").locator("td")
    expect(changed).to_contain_text([label, "%", action, "none"])
