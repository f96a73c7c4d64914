"""Data and browser actions for the dashboard's tests and benchmark."""

import random

from tests.support.api import assert_status
from tests.support.service import wait_until

MARKUP = "<img src=x onerror=alert(1)>"
DESKTOP_WIDTH, PHONE_WIDTH = 1280, 390


def click_button(scope, text):
    scope.get_by_role("button", name=text, exact=True).click()


def click_link(page, text):
    page.get_by_role("link", name=text, exact=True).click()


def confirm_dialog(page, text):
    click_button(page.get_by_role("dialog").last, text)


def get_field(scope, label):
    return scope.get_by_label(label, exact=True)


def choose_file(page, name, content):
    buffer = content.encode() if isinstance(content, str) else content
    get_field(page, "File").set_input_files({"name": name, "mimeType": "text/plain", "buffer": buffer})


def make_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def make_offers_csv(row_count, seed, device_column="device"):
    """One-step rows in which a coupon pays for ages up to 30 on ios, and costs otherwise."""
    rng, rows = random.Random(seed), []
    for index in range(row_count):
        age, device = round(rng.uniform(18, 70), 1), rng.choice(["ios", "android", "web"])
        offer = rng.choice(["none", "coupon"])
        effect = (offer == "coupon") * (3 if age <= 30 and device == "ios" else -1)
        rows.append((f"u{index}", age, device, offer, round(5 + effect + rng.gauss(0, 1), 2)))
    return make_csv(f"user_id,age,{device_column},offer,profit", rows)


def make_confounded_csv(row_count, seed, column):
    """A earns more than B for everyone, but members, who earn more, mostly got B."""
    rng, rows = random.Random(seed), []
    for _ in range(row_count):
        is_member = rng.random() < 0.5
        action = "B" if rng.random() < (0.9 if is_member else 0.1) else "A"
        rows.append(
            ("s", action, round(3 * is_member + (action == "A") + rng.gauss(0, 1), 2), int(is_member))
        )
    return make_csv(f"state,action,reward,{column}", rows)


def import_binned_table(service, policy, edges, actions):
    """Import a policy over one binned feature, `load`, with one of `actions` for each bin."""
    states, labels = [edges[0] - 1, *edges], sorted(set(actions))
    table = {
        "state_parts": [{"kind": "bins", "edges": edges, "name": "load"}],
        "states": states,
        "actions": labels,
        "q": [[float(label == action) for label in labels] for action in actions],
    }
    assert_status(service.http.post(f"/policy/{policy}/versions", json=table), 201)


def run_online_decisions(service, policy, count, seed):
    """Decide for `count` users, and reward each: 1 more for a coupon. Return once all are joined."""
    rng = random.Random(seed)
    states = [[rng.choice(["ios", "web"])] for _ in range(count)]
    decisions = assert_status(service.http.post(f"/policy/{policy}/decisions", json={"states": states}))
    rewards = [
        {"decision_id": decision_id, "reward": (action == "coupon") + rng.random()}
        for decision_id, action in zip(decisions["decision_ids"], decisions["actions"], strict=True)
    ]
    assert assert_status(service.http.post(f"/policy/{policy}/rewards", json=rewards))["accepted"] == count
    wait_until(lambda: not assert_status(service.http.get(f"/policy/{policy}/results"))["pending"], 120)
