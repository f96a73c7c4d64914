from functools import cache

import numpy as np
import pytest

from qdepot.rl.dp.backward_induction import evaluate_stage_policies, run_backward_induction
from tests.support import mdps


def make_reference_q_function(mdp, gamma, allowed):
    """Return Q(steps_left, state, action) by memoized recursion, with -inf for an excluded pair."""

    @cache
    def compute_q(steps_left, state, action):
        pair = state * mdp.n_actions + action
        entries = range(mdp.offsets[pair], mdp.offsets[pair + 1])
        if not entries or not allowed[state, action]:
            return -np.inf
        return sum(
            mdp.probability[i]
            * (mdp.reward[i] + gamma * compute_value(steps_left - 1, int(mdp.next_state[i])))
            for i in entries
        )

    def compute_value(steps_left, state):
        if steps_left == 0 or state == mdp.n_states:
            return 0
        return max(compute_q(steps_left, state, action) for action in range(mdp.n_actions))

    return compute_q


@pytest.mark.parametrize("gamma", [0.8, 1])
def test_q_values_equal_the_recursive_definition(gamma):
    for seed in range(60):
        mdp, horizon = mdps.make_irregular_mdp(seed), 1 + seed % 6
        allowed = np.random.default_rng(seed).random(mdp.action_mask.shape) < (0.7 if seed % 2 else 1)
        stage_q = run_backward_induction(mdp, gamma, horizon, allowed)

        compute_q = make_reference_q_function(mdp, gamma, allowed)
        expected = [compute_q(stage + 1, state, action) for stage, state, action in np.ndindex(stage_q.shape)]
        assert np.nan_to_num(stage_q, nan=-np.inf).ravel() == pytest.approx(expected, abs=1e-12), seed


def test_the_greedy_policy_attains_the_optimal_values():
    mdp = mdps.make_random_mdp(40, 3, 4, termination=0.05)
    stage_q = run_backward_induction(mdp, 0.97, 25, mdp.action_mask)

    values = evaluate_stage_policies(mdp, stage_q.argmax(axis=2), 0.97)
    assert values == pytest.approx(stage_q[-1].max(axis=1), abs=1e-12)


def test_ties_do_not_postpone_the_reward():
    mdp = mdps.make_toy_text_mdp("FrozenLake-v1", is_slippery=False)
    policy = run_backward_induction(mdp, 1, 50, mdp.action_mask)[-1].argmax(axis=1)

    assert evaluate_stage_policies(mdp, np.tile(policy, (6, 1)), 1)[0] == 1
