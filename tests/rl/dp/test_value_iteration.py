import itertools

import numpy as np
import pytest

from qdepot.errors import Invalid
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.evaluation.exact import compute_mean_return, evaluate_policy
from qdepot.rl.mdp.reachability import compute_greedy_policy
from tests.support import mdps


def evaluate_all_policies(mdp, gamma):
    """Yield each deterministic policy and its values, by a dense solve independent of the code under test."""
    size = mdp.n_states
    matrix = np.zeros((size * mdp.n_actions, size + 1))
    np.add.at(
        matrix, (np.repeat(np.arange(len(matrix)), np.diff(mdp.offsets)), mdp.next_state), mdp.probability
    )
    for policy in itertools.product(*(np.flatnonzero(row) if row.any() else [0] for row in mdp.action_mask)):
        pairs = np.arange(size) * mdp.n_actions + policy
        system = np.eye(size) - gamma * matrix[pairs, :size]
        yield np.array(policy), np.linalg.solve(system, mdp.expected_reward[pairs])


@pytest.mark.parametrize(("name", "arguments", "value", "expected_return"), mdps.TOY_TEXT_VALUES)
def test_toy_text_models_have_their_known_values(name, arguments, value, expected_return):
    mdp = mdps.make_toy_text_mdp(name, **arguments)
    solution = solve_mdp(mdp, 0.99)
    assert mdp.compute_start_value(solution.values) == pytest.approx(value, abs=1e-6)
    assert compute_mean_return(mdp, solution.policy) == pytest.approx(expected_return, abs=1e-4)


@pytest.mark.parametrize("gamma", [0, 0.5, 0.99, 0.99999])
def test_values_equal_the_maximum_over_all_policies(gamma):
    for seed in range(30):
        mdp = mdps.make_irregular_mdp(seed)
        policies, values = zip(*evaluate_all_policies(mdp, gamma), strict=True)
        solution, tolerances = solve_mdp(mdp, gamma), {"rel": 1e-6, "abs": 1e-6}
        assert solution.values == pytest.approx(np.max(values, axis=0), **tolerances), seed
        assert evaluate_policy(mdp, solution.policy, gamma) == pytest.approx(solution.values, **tolerances), (
            seed
        )
        assert evaluate_policy(mdp, policies[-1], gamma) == pytest.approx(values[-1], **tolerances), seed


def test_gamma_1_equals_the_limit_from_below_or_is_rejected():
    solved = rejected = 0
    for seed in range(200):
        mdp = mdps.make_irregular_mdp(seed)
        policies, values = zip(*evaluate_all_policies(mdp, 1 - 1e-9), strict=True)
        limit = np.max(values, axis=0)
        if limit.max() > 1e5 or limit[0] < -1e5:
            with pytest.raises(Invalid, match="no finite value"):
                solve_mdp(mdp, 1)
            rejected += 1
        elif all(
            np.isfinite(evaluate_policy(mdp, p, 1)[abs(v) < 1e5]).all()
            for p, v in zip(policies, values, strict=True)
        ):
            # This excludes cycles whose rewards cancel, so that the return oscillates.
            solution, expected = solve_mdp(mdp, 1), np.where(limit < -1e5, np.nan, limit)
            assert solution.values == pytest.approx(expected, abs=1e-3, nan_ok=True), seed
            assert evaluate_policy(mdp, solution.policy, 1) == pytest.approx(
                expected, abs=1e-3, nan_ok=True
            ), seed
            solved += 1
    assert min(solved, rejected) > 30


@pytest.mark.parametrize(
    ("gamma", "termination"), [(0.99, 0), (0.9999, 0), (0.99, 0.001), (0.9999, 0.001), (1, 0.03)]
)
def test_values_satisfy_the_bellman_equation(gamma, termination):
    mdp = mdps.make_random_mdp(2500, 2, 8, termination=termination)
    solution = solve_mdp(mdp, gamma)
    assert mdp.compute_q_values(solution.values, gamma).max(axis=1) == pytest.approx(
        solution.values, rel=1e-9
    )
    assert evaluate_policy(mdp, solution.policy, gamma) == pytest.approx(solution.values, rel=1e-7)


def test_gamblers_problem_has_published_values_and_no_zero_stake():
    solution = solve_mdp(mdps.make_gambler_mdp(), 1)
    assert solution.values[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])
    assert (solution.policy[1:100] > 0).all()


def test_slowly_mixing_random_walk_is_solved():
    rows = [(s, 0, s + step, 0.5, -1, False) for s in range(1, 3000) for step in (-1, 1)]
    capital = np.arange(3001)
    assert solve_mdp(mdps.make_mdp_from_rows(rows), 1).values == pytest.approx(-capital * (3000 - capital))


def test_zero_reward_cycle_does_not_retain_an_unearned_value():
    mdp = mdps.make_mdp_from_rows([(0, 0, 0, 1, 0, False), (0, 1, 1, 1, 1, False), (1, 0, 1, 1, -2, True)])
    solution = solve_mdp(mdp, 1)
    assert (solution.values[0], solution.policy[0]) == (0, 0)


@pytest.mark.parametrize(("reward", "reason"), [(1, "positive total reward"), (-1, "no policy terminates")])
def test_divergent_problem_is_rejected_with_its_reason(reward, reason):
    with pytest.raises(Invalid, match=reason):
        solve_mdp(mdps.make_mdp_from_rows([(0, 0, 1, 1, reward, False), (1, 0, 0, 1, 0, False)]), 1)


def test_isolated_state_gets_no_action_and_does_not_affect_the_start():
    solution = solve_mdp(mdps.make_gridworld_mdp(["S.G#."]), 1)
    assert solution.values[0] == -1
    assert solution.policy[4] == -1


@pytest.mark.parametrize("gamma", [0.5, 0.99, 1])
@pytest.mark.parametrize("rewards", [{}, {"step_reward": 0, "goal_reward": 1}])
def test_shortest_path_is_found_when_q_values_tie_in_floating_point(gamma, rewards):
    mdp = mdps.make_gridworld_mdp(mdps.make_winding_map(99, 50), **rewards)
    steps = mdps.make_gridworld_mdp(mdps.make_winding_map(99, 50), goal_reward=-1)
    assert compute_mean_return(steps, solve_mdp(mdp, gamma).policy) == -4998


def test_tie_breaking_prefers_a_distant_goal_to_a_near_pit():
    rows = mdps.make_winding_map(99, 50)
    mdp = mdps.make_gridworld_mdp(["X" + "#" * 98, *rows])
    assert compute_mean_return(mdp, solve_mdp(mdp, 0.99).policy) == -4997


def test_long_slippery_path_has_a_near_optimal_return():
    mdp = mdps.make_gridworld_mdp(mdps.make_winding_map(99, 50), slip=0.2)
    assert compute_mean_return(mdp, solve_mdp(mdp, 0.99).policy) > -1.3 * 5000


def test_greedy_policy_breaks_ties_towards_termination():
    mdp = mdps.make_gridworld_mdp(["S..G"])
    assert compute_greedy_policy(mdp, np.zeros((4, 4)))[:3].tolist() == [3, 3, 3]
