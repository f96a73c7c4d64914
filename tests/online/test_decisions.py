"""Configuration, arms, exploration and constraints."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from qdepot.policy.exploration import compute_thompson_probabilities
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import serialize_table
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature
from qdepot.storage import loops
from tests.support.api import assert_problem, assert_status, import_table

A_IS_BEST, B_IS_BEST = "state,a,b\nx,1,0\n", "state,a,b\nx,0,1\n"


def get_propensities(loop, state="x", count=2000, **fields):
    """Return the propensity of each action, after checking it against the action's frequency."""
    options = {name: [value] * count for name, value in fields.items()}
    loop.draw_count = getattr(loop, "draw_count", 0) + 1
    ids = [f"{loop.draw_count}-{index}" for index in range(count)]
    batch = loop.decide_batch([state] * count, decision_ids=ids, **options)
    propensities = dict(zip(batch["actions"], batch["propensities"], strict=True))
    for action, frequency in Counter(batch["actions"]).items():
        assert frequency / count == pytest.approx(propensities[action], abs=2.8 / count**0.5)
    return pytest.approx(propensities, abs=0.002)


def import_posterior(loop, mean, std, visits=1000):
    states, actions = (
        Encoder((CategoricalFeature(["x"]),)),
        Encoder((CategoricalFeature([*"abc"][: len(mean)]),)),
    )
    table = QTable.create_empty(states, actions).with_q_values(
        np.array([mean], float), np.full((1, len(mean)), visits)
    )
    return import_table(
        loop, loop.policy, serialize_table(replace(table, posterior=np.array([[mean], [std]], float)))
    )


def test_thompson_probabilities_match_sampling():
    rng = np.random.default_rng(0)
    for action_count in (2, 5, 40):
        mean, std = rng.normal(size=action_count), rng.lognormal(0, 1.5, action_count)
        winners = rng.normal(mean, std, (40_000, action_count)).argmax(axis=1)
        expected = np.bincount(winners, minlength=action_count) / len(winners)
        assert compute_thompson_probabilities(mean, std) == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        ([0, 0], [0, 0], [0.5, 0.5]),
        ([1e9, 1e9 + 1], [0, 0], [0, 1]),
        ([1, 0], [0, 1], [0.8413, 0.1587]),
        ([1, np.nan, 0, np.nan], [0, np.nan, 0, np.nan], [0.5, 0.25, 0, 0.25]),
    ],
)
def test_thompson_probabilities_of_degenerate_posteriors(mean, std, expected):
    probabilities = compute_thompson_probabilities(np.array(mean, float), np.array(std, float))
    assert probabilities == pytest.approx(expected, abs=0.001)


def test_new_policy_explores_uniformly_until_it_is_stopped(loop):
    config = loop.start(features=["age", "device"], actions=["a", "b", 3, "3"])
    assert config["actions"] == ["a", "b", 3] and config["dataset"] == loop.policy
    assert assert_status(loop.http.put(f"{loop.path}/online", json=config)) == config
    assert get_propensities(loop, {"device": "ios", "age": None}) == {"a": 1 / 3, "b": 1 / 3, 3: 1 / 3}
    batch = loop.decide_batch([[31, "ios"], {"age": 31}, [31, "ios"]], allowed=[["3"], None, ["d"]])
    assert (batch["actions"], batch["versions"]) == ([3, None, None], [0, None, None])
    assert [error["code"] for error in batch["errors"]] == ["invalid_state", "invalid"]
    assert assert_status(loop.http.get(loop.path))["online"]

    assert loop.http.delete(f"{loop.path}/online").status_code == 204
    assert "PUT" in assert_problem(loop.http.post(f"{loop.path}/decision", json={"state": [31, "ios"]}), 404)
    assert_problem(loop.http.get(f"{loop.path}/online"), 404)
    assert assert_status(loop.http.get(loop.path))["retraining"] is None
    assert loop.send_rewards({batch["decision_ids"][0]: 1})["accepted"] == 1
    loop.join()
    assert len(loop.read_rows()) == 2001


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"actions": [[]]}, "is not an action"),
        ({"features": None}, "features"),
        ({"actions": None}, "actions"),
        ({"features": ["a", "a"]}, "distinct"),
        ({"actions": ["a", ["b", "c"]]}, "not an action"),
        ({"baseline_action": "c"}, "baseline_action"),
        ({"exploration": "greedy"}, "exploration"),
        ({"train": {"gama": 1}}, "train.gama"),
        ({"train": {"dataset": "other"}}, "dataset"),
        ({"train": {"bins": {"age": [1]}}}, "age"),
        ({"train": {"forbid": [{"action": "c"}]}}, "'c'"),
    ],
)
def test_invalid_configuration_creates_nothing(loop, fields, expected):
    assert expected in assert_problem(loop.put_config(**fields), 422)
    assert_problem(loop.http.get(loop.path), 404)


@pytest.mark.parametrize(
    ("exploration", "expected"),
    [
        ("none", {"a": 1}),
        ({"epsilon": 0.6}, {"a": 0.6, "b": 0.2, "c": 0.2}),
        ("thompson", {"a": 0.9333, "b": 0.0333, "c": 0.0333}),
    ],
)
def test_imported_policy_explores_its_own_and_added_actions(loop, exploration, expected):
    import_table(loop, loop.policy, A_IS_BEST)
    loop.start(features=None, actions=["c"], exploration=exploration)
    assert get_propensities(loop) == expected
    unknown = loop.http.post(f"{loop.path}/decision", json={"state": "new"})
    assert unknown.status_code == (422 if exploration == "none" else 200)


def test_thompson_sampling_is_recomputed_over_the_allowed_actions(loop):
    import_posterior(loop, mean=[9, 0.5, 0.1], std=[0.01, 0.01, 0.1])
    loop.start()
    assert get_propensities(loop) == {"a": 0.98, "b": 0.01, "c": 0.01}
    assert get_propensities(loop, allowed=["b", "c"]) == {"b": 0.985, "c": 0.015}


def test_exploration_follows_a_held_back_version_but_not_past_a_rollback(loop):
    import_table(loop, loop.policy, A_IS_BEST)
    loop.start()
    with_posterior = import_posterior(loop, mean=[0, 1], std=[0.01, 0.01], visits=30)
    with loop.database.write() as tx:
        loops.update_loop(tx, loop.policy, newest_version=with_posterior)
    assert get_propensities(loop) == {"a": (0.95 + 0.015) / 2, "b": (0.05 + 0.985) / 2}
    assert loop.decide()["version"] == with_posterior
    assert_status(loop.http.put(f"{loop.path}/aliases/live", json={"version": with_posterior}))
    assert_status(loop.http.post(f"{loop.path}/rollback"))
    assert get_propensities(loop) == {"a": 0.95, "b": 0.05}


def test_forbid_holds_in_every_arm_from_the_start(loop):
    forbid = [{"action": "a", "when": {"wear": {"gte": 0.6}}}]
    loop.start(features=["wear"], train={"forbid": forbid}, holdout=0.5, baseline_action="a")
    assert get_propensities(loop, 0.6, count=100) == {"b": 1}
    assert set(loop.decide_batch([0.5] * 100)["actions"]) == {"a", "b"}
    response = loop.http.post(f"{loop.path}/decision", json={"state": 0.9, "allowed": ["a"]})
    assert_problem(response, 422, "no_allowed_action")


def test_keys_and_episodes_stay_in_one_arm(loop):
    import_table(loop, loop.policy, A_IS_BEST)
    canary = {"version": import_table(loop, loop.policy, B_IS_BEST), "share": 0.25}
    assert_status(loop.http.put(f"{loop.path}/aliases/live", json={"version": 1, "canary": canary}))
    loop.start(actions=["old"], exploration="none", holdout=0.2)
    assert "baseline_action" in assert_problem(
        loop.http.post(f"{loop.path}/decision", json={"state": "x"}), 422
    )
    units, options = list(range(2000)), {"baseline_actions": ["old"] * 2000}
    batch = loop.decide_batch(["x"] * 2000, keys=units, **options)
    assert loop.decide_batch(["x"] * 2000, episodes=units, **options)["arms"] == batch["arms"]
    counts = Counter(
        zip(batch["arms"], batch["actions"], batch["versions"], batch["propensities"], strict=True)
    )
    expected = {("live", "a", 1, 1): 1200, ("canary", "b", 2, 1): 400, ("holdout", "old", 1, 1): 400}
    assert counts == pytest.approx(expected, abs=110)


@pytest.mark.parametrize(
    ("canary_rate", "auto", "live_version", "reason"),
    [(0.8, True, 2, "better"), (0.2, True, 1, "worse"), (0.8, False, 1, "by hand")],
)
def test_automatic_canary_is_settled_by_its_results(loop, canary_rate, auto, live_version, reason):
    import_table(loop, loop.policy, A_IS_BEST)
    canary = {"version": import_table(loop, loop.policy, B_IS_BEST), "share": 0.3, "auto": auto}
    loop.start(exploration="none")
    loop.decide_batch(["x"] * 500)  # Before the canary, so not compared.
    assert_status(loop.http.put(f"{loop.path}/aliases/live", json={"version": 1, "canary": canary}))
    batch, rng = loop.decide_batch(["x"] * 1500), np.random.default_rng(0)
    rewards = rng.random(1500) < np.where(np.array(batch["arms"]) == "canary", canary_rate, 0.5)
    loop.send_rewards(dict(zip(batch["decision_ids"], rewards.astype(float), strict=True)))
    loop.join()

    policy, [comparison] = assert_status(loop.http.get(loop.path)), loop.get_results()["comparisons"]
    assert policy["aliases"]["live"] == {
        "version": live_version,
        "canary": None if auto else {"version": 2, "share": 0.3},
    }
    assert (
        policy["held"] != auto
        and reason in assert_status(loop.http.get(f"{loop.path}/history"))["items"][0]["reason"]
    )
    assert comparison["decisions"] == 1500 and comparison["difference"] == pytest.approx(
        canary_rate - 0.5, abs=0.12
    )
