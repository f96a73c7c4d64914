from dataclasses import replace

import numpy as np
import pytest

from qdepot.errors import Invalid
from qdepot.rl.evaluation.exact import compute_mean_return, evaluate_policy
from qdepot.rl.mdp.sampling import build_alias_table, sample_transition
from tests.support import mdps

TWO_STATE_CYCLE = [(0, 0, 1, 1, -1, False), (1, 0, 0, 1, -3, False)]


def test_transitions_may_be_unordered_duplicated_or_have_zero_probability():
    rows = [
        (1, 0, 2, 1, 5, False),
        (0, 1, 1, 0.25, 4, False),
        (0, 0, 1, 0, 9, False),
        (0, 1, 1, 0.75, 0, False),
    ]
    mdp = mdps.make_mdp_from_rows(rows)
    assert mdp.action_mask.tolist() == [[False, True], [True, False], [False, False]]
    assert evaluate_policy(mdp, np.array([1, 0, -1]), 0.5).tolist() == [3.5, 5, 0]


@pytest.mark.parametrize("reward", [np.nan, np.inf, -1e300])
def test_non_finite_or_huge_reward_is_rejected(reward):
    with pytest.raises(Invalid, match="reward"):
        mdps.make_mdp_from_rows([(0, 0, 0, 1, reward, True)])


def test_alias_sampling_matches_transition_probabilities():
    mdp, draws = mdps.make_random_mdp(2, 1, 7), np.linspace(0, 2**32 - 1, 7000).astype(np.int64)
    aliases = build_alias_table(mdp)
    transitions = [sample_transition(mdp.offsets, aliases, 1, draw) for draw in draws]
    assert np.bincount(transitions)[7:] / len(draws) == pytest.approx(mdp.probability[7:], abs=2e-3)


@pytest.mark.parametrize(("limit", "expected_return"), [(1, -1), (5, -9), (10**9, -2e9), (None, None)])
def test_non_terminating_policy_is_evaluated_within_the_step_limit(limit, expected_return):
    assert (
        compute_mean_return(mdps.make_mdp_from_rows(TWO_STATE_CYCLE, step_limit=limit), np.zeros(2, int))
        == expected_return
    )


def test_non_terminating_policy_with_zero_rewards_has_zero_return():
    lake = replace(mdps.make_toy_text_mdp("FrozenLake-v1"), step_limit=None)
    assert compute_mean_return(lake, np.full(16, 3)) == 0


@pytest.mark.parametrize("action", [-1, 1])
def test_missing_or_illegal_action_is_absorbing_with_the_minimum_reward(action):
    mdp = mdps.make_mdp_from_rows(
        [(0, 0, 1, 1, -1, False), (0, 1, 1, 1, -4, False), (1, 0, 1, 1, 2, True)], step_limit=3
    )
    policy = np.array([0, action])
    assert evaluate_policy(mdp, policy, 0.5).tolist() == [-5, -8]
    assert np.isnan(evaluate_policy(mdp, policy, 1)).all()
    assert compute_mean_return(mdp, policy) == -9
