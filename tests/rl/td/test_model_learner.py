"""The compiled loop's sampling frequencies, at each table width that has a kernel of its own."""

import numpy as np
import pytest

from qdepot.rl.td.config import UNLIMITED, EpisodeConfig, TdConfig
from qdepot.rl.td.model_learner import ModelLearner
from qdepot.rl.td.schedules import CONSTANT, VISITS, ScheduleConfig
from qdepot.rl.td.update_rules import RULES
from tests.support import mdps

SAMPLE_MEAN = ScheduleConfig(VISITS, 1.0, 0.0)
EPSILON = 0.3


@pytest.mark.parametrize("algorithm", RULES)
@pytest.mark.parametrize("n_actions", [3, 7, 11])
@pytest.mark.parametrize(("n_envs", "quasi_monte_carlo"), [(1, False), (37, True), (64, False)])
def test_actions_and_transitions_have_their_probabilities(algorithm, n_actions, n_envs, quasi_monte_carlo):
    """At gamma 0, Q is the mean reward. The reward is the action's index, plus 1 with probability 0.2."""
    outcomes = [(0.2, 1), (0.8, 0)]
    rows = [
        (state, action, bonus, probability, action + bonus, False)
        for state in range(2)
        for action in range(n_actions)
        for probability, bonus in outcomes
    ]
    config = TdConfig(RULES[algorithm], 0.0, SAMPLE_MEAN, ScheduleConfig(CONSTANT, EPSILON, EPSILON), False)
    episodes = EpisodeConfig(n_envs, 1000, UNLIMITED, False, quasi_monte_carlo)
    learner = ModelLearner(mdps.make_mdp_from_rows(rows, start=[1, 0]), config, episodes, seed=0)
    learner.run_steps(400_003)

    visits = learner.table.visits
    assert visits.sum() == 400_003
    expected_shares = EPSILON / n_actions + (1 - EPSILON) * (np.arange(n_actions) == n_actions - 1)
    for state in range(2):
        assert visits[state] / visits[state].sum() == pytest.approx(expected_shares, abs=0.008)
        assert learner.table.q[state] == pytest.approx(np.arange(n_actions) + 0.2, abs=0.04)
