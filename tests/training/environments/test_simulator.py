import numpy as np
import pytest

from qdepot.errors import Invalid
from qdepot.policy import serialization
from tests.support import reference_evaluation
from tests.support.monitors import RecordingMonitor

BOTH_LEARNERS = pytest.mark.parametrize("algorithm", [None, "q_learning"])
pytestmark = pytest.mark.usefixtures("short_evaluation")


@pytest.mark.parametrize(("env", "reward"), [("MirroredLake-v0", 1), ("RewardedLake-v0", 10)])
def test_inexact_transition_table_is_ignored(train, env, reward):
    report = train(env, steps=3000).report
    assert (report.algorithm, report.converged, report.optimal_value) == ("model_based", None, None)
    assert (report.mean_return, report.value) == pytest.approx((reward, reward * 0.99**5))


def test_fickle_taxi_is_simulated_with_its_mask(train):
    result = train("Taxi-v4", env_args={"fickle_passenger": True}, steps=20_000)
    assert result.report.algorithm == "model_based" and result.report.mean_return > 7
    assert not result.table.legal[328].all()


def test_p_is_exact_is_not_inherited(train):
    assert train("ExactQueue-v0", algorithm="value_iteration").report.converged
    with pytest.raises(Invalid, match="requires a known model"):
        train("ExactQueueSubclass-v0", algorithm="value_iteration")


def test_defaults_learn_a_queue_and_report_its_true_value(train, monkeypatch):
    monkeypatch.undo()  # This test depends on the report's precision.
    learned, solved = train("Queue-v0"), train("ExactQueue-v0", algorithm="value_iteration")
    exact = solved.compare(learned.table).baseline
    assert exact == pytest.approx(solved.report.value, rel=0.01)
    assert learned.report.value == pytest.approx(exact, abs=4 * learned.report.value_error)
    assert 0 < learned.report.value_error < 0.05 * abs(exact)
    assert learned.curve.points[-1].value == learned.report.value


@pytest.mark.parametrize(
    ("arguments", "gamma", "mean_return"),
    [
        ({"length": 200}, 0.99, 1),
        ({"length": 30, "back_to_start": True}, 0.99, 1),
        ({"length": 50}, 1, 1),
        ({"length": 400, "step_reward": -1}, 0.9, -398),
    ],
)
def test_defaults_reach_the_far_end_of_a_corridor(train, arguments, gamma, mean_return):
    assert train("Corridor-v0", env_args=arguments, gamma=gamma).report.mean_return == mean_return


def test_blackjack_is_near_optimal_after_few_steps(train):
    assert reference_evaluation.compute_blackjack_return(None) == pytest.approx(-0.043113, abs=1e-6)
    result = train("Blackjack-v1", steps=15_000)
    exact = reference_evaluation.compute_blackjack_return(result.table)
    assert exact > -0.075
    assert result.report.mean_return == pytest.approx(exact, abs=4 * result.report.mean_return_error)
    assert reference_evaluation.get_served_action(result.table, "2,1,0") is None


@BOTH_LEARNERS
def test_truncation_bootstraps_from_the_next_state(train, algorithm):
    result = train("RewardLoop-v0", algorithm=algorithm, gamma=0.96, steps=10_000)
    assert result.table.q[0] == pytest.approx([20, 25], rel=0.01)
    assert (result.report.value, result.report.mean_return) == pytest.approx((25, 5))


def test_termination_takes_precedence_over_truncation(train):
    assert train("RewardLoop-v0", max_episode_steps=1, algorithm="sarsa", steps=100).table.q[0, 0] == 20


def test_time_aware_state_does_not_bootstrap_at_the_step_limit(train):
    result = train("Deadline-v0", gamma=0.5, steps=100)
    assert result.table.values[0] == result.report.value == pytest.approx(-1.75)


@BOTH_LEARNERS
def test_continuing_task_is_truncated_and_has_no_mean_return(train, algorithm):
    report = train("Continuing-v0", algorithm=algorithm, episodes=1).report
    assert (report.value, report.mean_return, report.episodes) == (pytest.approx(100), None, 1)
    assert "max_episode_steps" in report.notes[-1]


def test_gamma_one_with_a_positive_cycle_gives_a_policy_and_a_note(train):
    report = train("RewardLoop-v0", gamma=1, steps=100).report
    assert report.value == report.mean_return == 5 and "no finite value" in report.notes[0]


@BOTH_LEARNERS
@pytest.mark.parametrize("budget", [{"steps": 1}, {"steps": 4321}, {"episodes": 1}, {"episodes": 333}])
def test_budget_is_run_exactly(train, algorithm, budget):
    result = train("GlobalRng-v0", algorithm=algorithm, **budget)
    steps = budget.get("steps") or 20 * budget["episodes"]
    assert (result.report.steps, result.report.episodes) == (steps, steps // 20)
    assert result.table.visits.sum() == steps


def test_alpha_selects_q_learning_without_replay(train):
    result = train("Continuing-v0", max_episode_steps=9, steps=1, alpha=0.25, initial_q=8, gamma=0.5)
    [[action]] = np.nonzero(result.table.visits[0])
    assert result.report.algorithm == "q_learning"
    assert result.table.q[0, action] == 0.75 * 8 + 0.25 * (action + 0.5 * 8)
    assert np.isnan(result.table.q).sum() == 3


@BOTH_LEARNERS
@pytest.mark.parametrize(
    ("env", "fields"),
    [
        ("GlobalRng-v0", {"episodes": 400}),
        ("CartPole-v1", {"steps": 7000}),
        ("Taxi-v4", {"steps": 7000, "env_args": {"fickle_passenger": True}}),
    ],
)
def test_resumed_run_equals_an_uninterrupted_run(train, algorithm, env, fields):
    first = RecordingMonitor()
    uninterrupted = train(env, algorithm=algorithm, monitor=first, **fields)
    second = RecordingMonitor(first.checkpoints[1])
    resumed = train(env, algorithm=algorithm, monitor=second, **fields)
    assert serialization.serialize_table(resumed.table) == serialization.serialize_table(uninterrupted.table)
    assert resumed.curve == uninterrupted.curve
    assert second.fractions[0] > 0.4
    assert first.fractions == sorted(first.fractions) and len(set(first.fractions)) > 20


@BOTH_LEARNERS
def test_warm_start_keeps_the_policy_and_adds_visits(train, algorithm):
    fields = {"env_args": {"length": 20}, "max_episode_steps": 100}
    good = train("Corridor-v0", steps=3000, **fields)
    continued = train("Corridor-v0", previous=good.table, algorithm=algorithm, steps=10, **fields)
    assert continued.report.mean_return == 1
    assert continued.table.visits.sum() == 3010


def test_warm_start_improves_a_poor_policy(train):
    fields = {"env_args": {"length": 20}, "max_episode_steps": 100}
    poor = train("Corridor-v0", steps=10, **fields)
    assert poor.report.mean_return < 0.5 and "under-explored" in poor.report.notes[0]
    assert train("Corridor-v0", previous=poor.table, steps=3000, **fields).report.mean_return == 1


def test_evaluation_takes_the_fallback_action_in_untrained_states(train):
    fields = {"algorithm": "sarsa", "max_episode_steps": 2, "steps": 1}
    idle, busy = (train("Continuing-v0", fallback_action=action, **fields).report for action in (0, 1))
    assert busy.mean_return == idle.mean_return + 1
    assert "no action, and the fallback_action was taken" in busy.notes[-1]


def test_paired_comparison_cancels_noise_and_detects_a_worse_baseline(train):
    result = train("GlobalRng-v0", steps=1000)
    same = result.compare(result.table)
    assert same.candidate == same.baseline and same.margin < 1e-6
    worse = result.compare(result.table.with_q_values(-result.table.q))
    assert worse.candidate - worse.baseline > 10 * worse.margin


def test_nonterminating_baseline_runs_few_episodes(train):
    result = train("RewardLoop-v0", max_episode_steps=10**9, gamma=0.9, steps=100)
    comparison = result.compare(result.table.with_q_values(-result.table.q))
    assert (comparison.candidate, comparison.baseline) == pytest.approx((20, 10))
    assert int(comparison.basis.split()[3]) < 50


def test_default_run_ends_despite_a_huge_step_limit(train, monkeypatch):
    monkeypatch.setattr("qdepot.rl.simulator.monte_carlo._MAX_EPISODE_LENGTH", 2000)
    assert train("Continuing-v0", max_episode_steps=10**9).report.value == pytest.approx(100)


def test_baseline_is_evaluated_with_its_own_bins(train):
    coarse, fine = (train("Thermostat-v0", bins=[edges], steps=300) for edges in ([0], [18]))
    comparison = coarse.compare(fine.table)
    assert comparison.baseline == 1 > comparison.candidate + comparison.margin


def test_truncation_does_not_prevent_reaching_a_distant_reward(train, short_evaluation):
    assert train("Lock-v0").report.mean_return == 100


def test_rare_reward_is_kept_although_evaluation_misses_it(train, short_evaluation):
    assert train("Lottery-v0").table.policy[0] == 1
