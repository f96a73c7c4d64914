"""The gate and the report on trees, where the true values are known."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from benchmarks.wide.cases import SIMULATORS
from benchmarks.wide.logs import build_transitions as build_simulated_transitions
from benchmarks.wide.logs import make_tree_policy
from qdepot.errors import Invalid
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.regions import Split
from qdepot.training.tree import choice
from qdepot.training.tree.leaf_policy import fit_leaf_policy, learn_states
from qdepot.training.tree.wide_log import build_wide_log
from tests.support.csv_training import run_gate
from tests.support.trees import build_transitions, make_tree_table

STEP_COUNT = 5


def sample_episodes(episode_count, seed):
    """Action 1 gains 1 where x > 0.5 and loses 1 elsewhere. Every step pays 2, and y is irrelevant."""
    rng, row_count = np.random.default_rng(seed), episode_count * STEP_COUNT
    episode, step = np.divmod(np.arange(row_count), STEP_COUNT)
    (x, y), actions = rng.random((2, row_count)), rng.integers(2, size=row_count)
    rewards = 2 + actions * np.sign(x - 0.5) + rng.normal(0, 0.3, row_count)
    fields = {"episode": episode.astype(np.int32), "terminated": step == STEP_COUNT - 1}
    return build_transitions({"x": x, "y": y, "step": step}, actions, rewards, one_step=False, **fields)


def make_stump(result, feature, threshold):
    nodes = [Split(feature, threshold, frozenset()), None, None]
    return make_tree_table(nodes, np.eye(2), result.table.states.features, [0, 1])


@pytest.mark.parametrize("gamma", [1, pytest.param(0.8, marks=pytest.mark.slow)])
def test_gate_values_trees_on_other_features(gamma):
    horizon = sum(gamma**step for step in range(STEP_COUNT))
    best = train_policy(sample_episodes(120, 0), gamma=gamma)
    # The first stump ignores x. The second takes action 1 in a few rows, which hardly ever terminate.
    for feature, threshold, step_value in ((1, 0.5, 2), (0, 0.98, 2.02)):
        live = make_stump(best, feature, threshold)
        comparison = best.compare(live)
        assert comparison.candidate == pytest.approx(2.5 * horizon, abs=0.5)
        assert comparison.baseline == pytest.approx(step_value * horizon, abs=0.7)
        assert "It does better" in run_gate(best, live).reason
    constant = train_policy(sample_episodes(120, 1), gamma=gamma, max_leaves=1)
    assert "It does worse" in run_gate(constant, best.table).reason


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "seed"), [(300, 300), (300, 301), (1000, 1002)])
def test_values_at_gamma_1_stay_near_the_truth_on_short_logs(row_count, seed):
    simulator = SIMULATORS["trial_conversion"]
    candidate, live = (
        train_policy(build_simulated_transitions(simulator, simulator.generate_log(row_count, s)), gamma=1)
        for s in (seed, seed + 10)
    )
    comparison = candidate.compare(live.table)
    assert abs(comparison.baseline - simulator.evaluate_policy(make_tree_policy(live.table))) < 20
    truth = simulator.evaluate_policy(make_tree_policy(candidate.table))
    assert abs(candidate.report.value - truth) < 2.5 * candidate.report.value_error


def sample_regions(seed, max_x=1.0, row_count=300):
    rng = np.random.default_rng(seed)
    x, actions = max_x * rng.random(row_count), rng.integers(2, size=row_count)
    rewards = actions * np.sign(x - 0.5) + rng.normal(0, 0.2, row_count)
    return build_transitions({"x": x, "y": rng.random(row_count)}, actions, rewards)


def test_gate_holds_a_tree_whose_log_lacks_a_leaf_of_the_live_version():
    live = train_policy(sample_regions(0)).table
    decision = run_gate(train_policy(sample_regions(1, max_x=0.4)), live)
    assert not decision.promote and "lost 1 of the 2 states" in decision.reason
    assert "lost" not in run_gate(train_policy(sample_regions(1)), live).reason


def test_max_leaves_holds_with_forbid():
    forbid = [{"action": 1, "when": {"y": {"gt": 0.3, "lt": 0.6}}}, {"action": 0, "when": {"y": {"gt": 0.9}}}]
    assert train_policy(sample_regions(0), forbid=forbid, max_leaves=3).report.states <= 3
    with pytest.raises(Invalid, match="max_leaves is 1"):
        train_policy(sample_regions(0), forbid=forbid, max_leaves=1)


def test_short_noisy_log_keeps_the_behaviour_policy():
    """The logged rule takes action 1 above x = 0.5, and is right by a tenth of the noise."""
    agreements = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, y = rng.random((2, 200))
        actions = ((x > 0.5) ^ (rng.random(200) < 0.15)).astype(int)
        rewards = 0.1 * (actions == (x > 0.5)) + rng.normal(size=200)
        table = train_policy(build_transitions({"x": x, "y": y}, actions, rewards)).table
        agreements.append(np.mean(make_tree_policy(table)({"x": x, "y": y}) == (x > 0.5)))
    assert min(agreements) > 0.9


def test_no_tree_is_tried_beside_a_near_optimal_table(monkeypatch):
    rng = np.random.default_rng(0)
    states, actions = {name: rng.integers(3, size=5000) for name in "xyz"}, rng.integers(2, size=5000)
    rows = build_transitions(states, actions, actions * (states["x"] - 0.5) + rng.normal(0, 0.3, 5000))
    monkeypatch.setattr(choice, "fit_tree_policy", lambda *_: pytest.fail("A tree was fitted."))
    assert train_policy(rows).report.discretizer == "none"


def test_an_overruled_action_gets_its_own_value():
    log = build_wide_log(sample_regions(0), TrainRequest(dataset="rows"))
    indices = np.arange(log.row_count)
    learned = learn_states(log, indices, None, 0, lambda _: None)
    table = fit_leaf_policy(log, indices, replace(learned, advantages=learned.advantages[::-1])).table
    assert table.q == pytest.approx(np.array([[0, -1], [0, 1]]), abs=0.15)


@pytest.mark.slow
def test_fitted_values_at_gamma_1_do_not_diverge():
    """Returns are from -36 to 220. Uncalibrated, the values of this log have a standard deviation of 780."""
    simulator = SIMULATORS["trial_conversion"]
    transitions = build_simulated_transitions(simulator, simulator.generate_log(12_000, 4))
    log = build_wide_log(transitions, TrainRequest(dataset="rows", gamma=1))
    assert learn_states(log, np.arange(log.row_count), None, 0, lambda _: None).potential.std() < 100
