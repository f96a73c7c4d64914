import numpy as np
import pytest

from qdepot.errors import Invalid
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.evaluation.exact import evaluate_policy
from qdepot.training import td_config
from tests.support import mdps
from tests.support.monitors import RecordingMonitor

THREE_STATES = mdps.make_mdp_from_rows(
    [(state, action, action, 1, -(action != 2), action == 2) for state in (0, 1) for action in range(3)],
    start=[1, 1, 0],
)
FIXED_HYPERPARAMETERS = {"alpha": 0.1, "epsilon": 0.1, "episodes": 1000}


@pytest.fixture(scope="module")
def taxi():
    return mdps.make_toy_text_mdp("Taxi-v4")


@pytest.fixture(scope="module")
def lake():
    return mdps.make_toy_text_mdp("FrozenLake-v1")


@pytest.fixture(scope="module")
def cliff():
    return mdps.make_toy_text_mdp("CliffWalking-v1")


def assert_converged_to_optimum(mdp, result, gamma):
    solution, table = solve_mdp(mdp, gamma), result.table
    states = solution.policy >= 0
    tolerance = 0.02 * (
        np.ptp(solution.values[states]) or abs(solution.values[states]).max() or abs(mdp.reward).max()
    )
    assert result.report.converged
    assert table.values[states] == pytest.approx(solution.values[states], abs=tolerance)
    assert mdp.compute_start_value(evaluate_policy(mdp, table.policy, gamma)) == pytest.approx(
        result.report.value
    )
    assert result.report.value == pytest.approx(mdp.compute_start_value(solution.values), rel=0.01, abs=1e-6)


def test_fixed_hyperparameters_learn_three_states_and_gridworld(train):
    assert train(THREE_STATES, gamma=0.9, **FIXED_HYPERPARAMETERS).table.policy[:2].tolist() == [2, 2]
    result = train(mdps.make_gridworld_mdp(mdps.make_open_map(4)), **FIXED_HYPERPARAMETERS)
    assert result.table.values[0] == pytest.approx(-4.901, abs=1e-3)
    assert result.report.episodes == 1000


def test_deterministic_model_is_learned_exactly(train, algorithm, taxi):
    assert train(THREE_STATES, gamma=0.9, algorithm=algorithm).table.q[:2].tolist() == [[-1, -1, 0]] * 2
    result = train(taxi, algorithm=algorithm)
    assert result.table.q == pytest.approx(solve_mdp(taxi, 0.99).q)
    assert (result.report.mean_return, result.table.policy[328]) == (pytest.approx(7.93), 1)
    assert result.curve.points[0].value < result.curve.points[-1].value == result.report.value


def test_deterministic_continuing_task_stops_at_its_fixed_point(train):
    result = train(
        mdps.make_mdp_from_rows([(0, 0, 1, 1, 1, False), (1, 0, 0, 1, 3, False), (1, 1, 1, 1, 1, False)])
    )
    assert result.table.values[0] == pytest.approx((1 + 0.99 * 3) / (1 - 0.99**2), rel=1e-10)
    assert result.report.steps < 10**6


def test_defaults_converge_on_a_slippery_lake(train, algorithm):
    mdp = mdps.make_lake_mdp(10, 0.85, seed=4, success_rate=0.5, reward_schedule=(5, -1, 0))
    assert_converged_to_optimum(mdp, train(mdp, algorithm=algorithm), 0.99)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_learners_agree_with_the_solver_on_random_models(train, algorithm, gamma):
    for seed in range(12):
        mdp = mdps.make_irregular_mdp(seed, zero_reward_cycles=gamma < 1)
        try:
            result = train(mdp, algorithm=algorithm, gamma=gamma, seed=seed)
        except Invalid:
            assert gamma == 1
        else:
            assert_converged_to_optimum(mdp, result, gamma)


def test_gamblers_problem_converges_despite_the_zero_stake(train):
    mdp = mdps.make_gambler_mdp(goal=16)
    assert_converged_to_optimum(mdp, train(mdp, gamma=1), 1)


@pytest.mark.parametrize("gamma", [0.9, 0.99, 1])
def test_learned_policy_takes_the_shortest_path_of_a_1000_step_maze(train, algorithm, gamma):
    report = train(
        mdps.make_gridworld_mdp(mdps.make_winding_map(49, 21)), algorithm=algorithm, gamma=gamma
    ).report
    assert (report.converged, report.mean_return) == (True, -1047)


def test_accurate_values_with_a_non_terminating_policy_are_not_converged(train):
    mdp = mdps.make_gridworld_mdp(["S" + "." * 4000 + "G"])
    converged_table = train(mdp).table
    q = converged_table.q.copy()
    q[0, 0] += 0.01
    report = train(mdp, previous=converged_table.with_q_values(q), alpha=1e-9, steps=1).report
    assert report.value == pytest.approx(report.optimal_value)
    assert report.converged is False


@pytest.mark.parametrize("budget", [{"gamma": 0.95}, {"episodes": 3000}])
def test_sarsa_takes_the_safe_cliff_path_and_q_learning_the_shortest(train, algorithm, cliff, budget):
    # At a higher alpha, one low target makes double Q's on-policy episodes leave the edge on most seeds.
    alpha = 0.02 if algorithm == "double_q" and "episodes" in budget else None
    for seed in (1, 2):
        report = train(cliff, algorithm=algorithm, alpha=alpha, epsilon=0.1, seed=seed, **budget).report
        assert report.mean_return in ((-15, -17) if "sarsa" in algorithm else (-13,))
        assert report.converged or "episodes" in budget


def test_truncation_is_not_treated_as_termination(train, algorithm):
    mdp = mdps.make_mdp_from_rows([(0, 0, 0, 1, 1, False)], step_limit=3)
    result = train(mdp, algorithm=algorithm, gamma=0.9, alpha=0.5, episodes=500)
    assert result.table.q[0, 0] == pytest.approx(10)
    assert (result.report.steps, result.report.mean_return) == (1500, 3)


def test_random_tie_breaking_explores_from_a_zero_table(train):
    mdp = mdps.make_toy_text_mdp("FrozenLake-v1", is_slippery=False)
    assert train(mdp, alpha=0.5, epsilon=0, episodes=2000).report.mean_return == 1


def test_illegal_actions_are_excluded_from_selection_and_bootstrapping(train, algorithm):
    mdp = mdps.make_mdp_from_rows([(0, 0, 1, 1, -1, False), (1, 1, 1, 1, -4, True)])
    table = train(mdp, algorithm=algorithm, gamma=0.5, alpha=1, epsilon=1, episodes=50).table
    assert np.array_equal(table.q, [[-3, np.nan], [np.nan, -4]], equal_nan=True)
    assert table.visits.tolist() == [[50, 0], [0, 50]]


def test_episodes_follow_the_start_distribution_and_leave_other_states_untrained(train):
    mdp = mdps.make_mdp_from_rows(
        [(state, 0, state, 1, 1, True) for state in range(3)], start=[0.25, 0, 0.75]
    )
    result = train(mdp, episodes=100_001)
    assert result.table.visits[:, 0] / 100_001 == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert result.table.policy.tolist() == [0, -1, 0]
    assert (result.report.episodes, result.report.steps, result.report.trained_states) == (
        100_001,
        100_001,
        2,
    )


@pytest.mark.parametrize("steps", [1, 63, 100_003])
def test_step_budget_is_used_exactly(train, algorithm, taxi, steps):
    result = train(taxi, algorithm=algorithm, steps=steps)
    assert result.report.steps == result.table.visits.sum() == steps


def test_initial_q_is_applied(train):
    mdp, settings = mdps.make_mdp_from_rows([(0, 0, 0, 1, 0, True)]), {"alpha": 0.5, "steps": 1}
    assert train(mdp, initial_q=8, **settings).table.q[0, 0] == 4
    assert train(mdp, initial_q="zeros", **settings).table.q[0, 0] == 0
    assert 0 < train(mdp, initial_q="random", **settings).table.q[0, 0] < 0.5


def test_seed_determines_the_table(train, lake):
    first, repeated, other = (train(lake, steps=50_000, seed=seed).table.q for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_non_converging_run_stops_at_the_step_cap_with_a_note(train, lake, monkeypatch):
    monkeypatch.setattr(td_config, "_MAX_STEP_CAP", 10**6)
    report = train(lake, alpha=0.9).report
    assert (report.converged, report.steps) == (False, 10**6)
    assert "reached its step cap" in report.notes[0]


def test_default_value_iteration_yields_to_td_hyperparameters(train, lake):
    solved = train(lake, default="value_iteration").report
    assert (solved.algorithm, solved.steps, solved.converged) == ("value_iteration", 0, True)
    assert train(lake, default="value_iteration", steps=10).report.algorithm == "q_learning"


def test_warm_start_keeps_q_values_and_visit_counts(train, algorithm, lake):
    first = train(lake, algorithm=algorithm, steps=400_000).table
    second = train(lake, algorithm=algorithm, steps=1000, previous=first).table
    assert second.visits.sum() == 401_000
    assert second.q == pytest.approx(first.q, abs=0.05)


@pytest.mark.parametrize(
    "budget", [{"steps": 300_000}, {"episodes": 300}, {"episodes": 20_000}, {"gamma": 0.8}]
)
def test_resumed_run_equals_an_uninterrupted_run(train, algorithm, lake, budget):
    uninterrupted = train(lake, algorithm=algorithm, monitor=(first := RecordingMonitor()), **budget)
    resumed = train(
        lake, algorithm=algorithm, monitor=(second := RecordingMonitor(first.checkpoints[-2])), **budget
    )
    assert np.array_equal(uninterrupted.table.q, resumed.table.q, equal_nan=True)
    assert np.array_equal(uninterrupted.table.visits, resumed.table.visits)
    assert uninterrupted.curve == resumed.curve
    assert len(second.checkpoints) == 2 < len(first.checkpoints)
    assert first.fractions == sorted(first.fractions) and first.fractions[-1] <= 1
