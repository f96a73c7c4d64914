"""Training with learned states, on seeded logs whose best policy and value are known."""

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.logs.reference_mdps import train_policy
from qdepot.errors import Confounded, Invalid, InvalidRows
from qdepot.policy.batch_selection import select_actions
from qdepot.policy.rules import get_rule_set
from qdepot.policy.selection import select_action
from qdepot.policy.serialization import deserialize_table, serialize_table
from qdepot.schemas.training import TrainRequest
from qdepot.training.evaluation import evaluate_on_transitions
from qdepot.training.types import TrainingInput
from tests.support.csv_training import run_gate
from tests.support.trees import build_transitions


def sample_offers(row_count=900, seed=0, gain=1.0, **fields):
    """Action b gains `gain` above age 40 on ios, and otherwise loses it. The basket shifts both actions."""
    rng = np.random.default_rng(seed)
    states = {
        "age": rng.integers(18, 60, row_count),
        "device": rng.choice(["ios", "web", None], row_count),
        "basket": rng.lognormal(size=row_count).round(2),
    }
    is_b = rng.random(row_count) < 0.5
    effect = gain * np.where((states["age"] > 40) & (states["device"] == "ios"), 1, -1)
    rewards = is_b * effect + np.log(states["basket"]) + rng.normal(0, 0.3, row_count)
    return build_transitions(states, np.where(is_b, "b", "a"), rewards, **fields)


def get_actions(result, states):
    return select_actions(deserialize_table(serialize_table(result.table)), states)["actions"]


@pytest.fixture(scope="module")
def offers():
    return train_policy(sample_offers())


def test_auto_learns_a_tree_for_a_wide_log(offers):
    report = offers.report
    assert get_actions(offers, [[50, "ios", 1], [30, "ios", 1], [50, None, 1], [50, "tv", 9]]) == list("baaa")
    assert (report.discretizer, report.states, report.feature_importance["basket"]) == ("tree", 3, 0)
    assert sum(report.feature_importance.values()) == pytest.approx(1)
    assert abs(report.log.improvement - 0.5) < 2.5 * report.log.improvement_error < 0.1
    rules = get_rule_set(offers.table).rules
    assert sum(rule["share"] * rule["advantage"] for rule in rules) == pytest.approx(
        report.log.improvement, abs=0.02
    )
    assert [array.shape for array in offers.posterior] == [(3, 2)] * 2


@pytest.mark.slow
def test_evaluation_on_new_and_on_fitted_rows(offers):
    job = TrainingInput(TrainRequest(dataset="rows"), 0)
    opposite = evaluate_on_transitions(sample_offers(seed=1, gain=-1), offers.table, job).log
    assert abs(opposite.improvement + 0.5) < 2.5 * opposite.improvement_error < 0.1
    fitted = evaluate_on_transitions(sample_offers(), offers.table, job).log
    assert fitted.improvement == pytest.approx(offers.report.log.improvement, abs=0.005)


@pytest.mark.slow
def test_same_seed_gives_the_same_table(offers):
    assert serialize_table(train_policy(sample_offers()).table) == serialize_table(offers.table)


def test_max_leaves_bounds_the_tree():
    assert train_policy(sample_offers(300), max_leaves=1).report.states == 1


@pytest.mark.slow
def test_pure_noise_gives_no_gain_and_few_splits():
    reports = [train_policy(sample_offers(300, seed, gain=0)).report for seed in range(4)]
    assert np.median([report.states for report in reports]) == 1
    assert all(report.log.improvement < 1.96 * report.log.improvement_error for report in reports)


@pytest.mark.parametrize(("feature_count", "expected"), [(1, "none"), (5, "tree")])
def test_auto_keeps_the_table_unless_the_tree_is_better(feature_count, expected):
    rng = np.random.default_rng(1)
    states = {f"x{index}": rng.integers(3, size=990) for index in range(feature_count)}
    actions = rng.integers(2, size=990)
    rewards = actions * (states["x0"] - 0.9) + rng.normal(size=990)
    assert train_policy(build_transitions(states, actions, rewards)).report.discretizer == expected


def test_auto_prefers_a_tree_to_a_table_that_lacks_rows_of_the_best_action():
    rng = np.random.default_rng(0)
    wear, actions = rng.integers(300, size=990) / 300, rng.integers(2, size=990)
    result = train_policy(build_transitions({"wear": wear}, actions, 4 * actions + rng.normal(size=990)))
    assert (result.report.discretizer, get_actions(result, [0.50051])) == ("tree", [1])


def test_forbid_holds_in_the_table_and_in_the_rules():
    result = train_policy(sample_offers(), forbid=[{"action": "b", "when": {"age": {"gte": 50.5}}}])
    assert get_actions(result, [[age, "ios", 1] for age in (45, 50.4, 50.5, None)]) == list("bbaa")
    (rule,) = [rule for rule in get_rule_set(result.table).rules if rule["action"] == "b"]
    assert "40 < age < 50.5" in rule["when"] and rule["share"] > 0


def test_forbid_may_restrict_every_action_somewhere():
    forbid = [{"action": "a", "when": {"age": {"gt": 55}}}, {"action": "b", "when": {"age": {"gt": 57}}}]
    result = train_policy(sample_offers(300), forbid=forbid)
    assert get_actions(result, [[age, "web", 1] for age in (55, 57, 58)]) == ["a", "b", None]
    with pytest.raises(Invalid, match="no action in any state"):
        train_policy(
            sample_offers(300), forbid=[{"action": name, "when": {"age": {"gt": 0}}} for name in "ab"]
        )


def test_gamma_1_needs_episodes_that_terminate():
    x = np.arange(300) / 300
    rows = build_transitions({"x": x}, np.arange(300) % 2, x, {"x": np.roll(x, -1)}, one_step=False)
    with pytest.raises(Invalid, match="no finite value"):
        train_policy(rows, gamma=1)


def test_gate_compares_trees_and_tables_on_raw_rows(offers):
    stump = train_policy(sample_offers(seed=1), max_leaves=1)
    binned = train_policy(sample_offers(seed=2), bins={"age": [25], "basket": [1]})
    for worse in (stump, binned):
        assert "better" in run_gate(offers, worse.table).reason
        assert "It does worse" in run_gate(worse, offers.table, sample_offers(seed=2)).reason
    constrained = train_policy(sample_offers(), forbid=[{"action": "b", "when": {"age": {"gt": 45}}}])
    assert "now forbidden" in run_gate(constrained, offers.table).reason


@pytest.mark.parametrize("adjustment", ["covariates", "propensity", "unmapped"])
@pytest.mark.slow
def test_confounding_is_removed_or_reported(adjustment):
    rng = np.random.default_rng(0)
    is_member = rng.integers(2, size=990)
    probability = 0.15 + 0.7 * is_member
    actions = (rng.random(990) < probability).astype(int)
    rewards = 2 * is_member - 0.5 * actions + rng.normal(0, 0.5, 990)
    column = (
        np.where(actions, probability, 1 - probability)
        if adjustment == "propensity"
        else {"is_member": is_member}
    )
    rows = build_transitions(
        {"x": rng.random(990), "y": rng.random(990)}, actions, rewards, **{adjustment: column}
    )
    if adjustment == "unmapped":
        with pytest.raises(Confounded, match="is_member"):
            train_policy(rows)
    else:
        result = train_policy(rows)
        assert set(result.table.policy) == {0}
        assert result.report.log.improvement == pytest.approx(0.25, abs=0.15)


@pytest.mark.slow
def test_recent_rows_decide_after_a_change():
    rng = np.random.default_rng(0)
    x, actions = rng.random(990), rng.integers(2, size=990)
    rewards = actions * np.where(np.arange(990) < 700, -1, 1) + rng.normal(0, 0.3, 990)
    result = train_policy(build_transitions({"x": x, "y": rng.random(990)}, actions, rewards))
    assert set(result.table.policy) == {1} and result.report.log.half_life < 300


def sample_episodes(**fields):
    """Stopping pays 1. Continuing pays 5 after the third step if x is above 0.5, and otherwise nothing."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(500):
        x = round(rng.random(), 3)
        for step in range(3):
            continues = rng.random() < 0.7
            rows.append((episode, x, step, int(continues), 5 * (step == 2 and x > 0.5) if continues else 1))
            if not continues:
                break
    episode, x, step, action, reward = map(np.array, zip(*rows, strict=True))
    terminated = np.append(np.diff(episode) > 0, True)
    fields = {"episode": episode.astype(np.int32), "terminated": terminated} | fields
    return build_transitions({"x": x, "step": step}, action, reward, one_step=False, **fields)


@pytest.mark.slow
def test_delayed_reward_and_start_states():
    result = train_policy(sample_episodes(), gamma=0.9, discretizer="tree", start_states=[[0.8, 0]])
    assert get_actions(result, [[0.2, 0], [0.8, 0], [0.8, 2]]) == [0, 1, 1]
    assert result.report.value == pytest.approx(4.05, abs=0.2)
    assert select_action(result.table, [0.2, 0])["value"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_unmarked_ends_are_an_error_if_the_policy_depends_on_them():
    rng = np.random.default_rng(0)
    x, actions = rng.random(900), rng.integers(2, size=900)
    # Action 1 pays more once and stops the log's episode. Action 0 pays again and again.
    episode = np.cumsum(np.append(0, actions[:-1])).astype(np.int32)
    rows = build_transitions(
        {"x": x},
        actions,
        1.0 + actions,
        {"x": np.roll(x, -1)},
        one_step=False,
        episode=episode,
        terminated=None,
    )
    with pytest.raises(InvalidRows, match='"ends"'):
        train_policy(rows, gamma=0.9)


@pytest.mark.slow
def test_formatted_numbers_null_markers_and_identifiers():
    rng = np.random.default_rng(0)
    amount, issuer, actions = (
        rng.integers(1, 3000, 990),
        rng.integers(20, size=990),
        rng.integers(2, size=990),
    )
    is_missing, is_good = rng.random(990) < 0.2, rng.permutation(20) < 10
    text = np.where(is_missing, "N/A", [f"${value:,}.00" for value in amount])
    effect = np.where(is_good[issuer] & (is_missing | (amount > 1500)), 1, -1)
    result = train_policy(
        build_transitions(
            {"amount": text, "issuer": issuer}, actions, actions * effect + rng.normal(0, 0.2, 990)
        )
    )
    for value, has_effect in ((100, False), (2500, True), ("N/A", True), (None, True)):
        assert get_actions(result, [[value, code] for code in range(20)]) == (is_good & has_effect).tolist()
    assert result.report.states == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [1, 2, 7, 50])
@pytest.mark.parametrize("one_step", [True, False])
def test_tiny_and_degenerate_logs(row_count, one_step):
    rng = np.random.default_rng(row_count)
    states = {
        "empty": np.full(row_count, None),
        "x": rng.random(row_count),
        "id": np.array([f"u{i}" for i in range(row_count)]),
    }
    fields = {"propensity": np.full(row_count, 0.005), "time": np.arange(row_count) * 1.0}
    for rewards in (np.zeros(row_count), rng.normal(size=row_count)):
        next_states = None if one_step else {name: np.roll(values, 1) for name, values in states.items()}
        rows = build_transitions(
            states, rng.integers(3, size=row_count), rewards, next_states, one_step=one_step, **fields
        )
        result = train_policy(rows, discretizer="tree")
        assert select_action(result.table, ["new", 0.5, None])["action"] in (0, 1, 2)
        assert result.report.model_dump_json()


@pytest.mark.parametrize(
    "fields", [{"bins": [[1]]}, {"discretizer": "none"}, {"algorithm": "sarsa"}, {"horizon": 2}]
)
def test_fields_that_exclude_a_tree(fields):
    assert not TrainRequest(dataset="rows", **fields).is_tree_allowed
    with pytest.raises(ValidationError, match=next(iter(fields))):
        TrainRequest(dataset="rows", max_leaves=4, **fields)


def test_a_model_has_no_tree():
    with pytest.raises(Invalid, match="probability column"):
        train_policy(sample_offers(10, probability=np.ones(10)), discretizer="tree")
