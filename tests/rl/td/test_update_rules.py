"""The update rules and schedules, through TdAgent, on steps with closed-form results."""

from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from qdepot.rl.td.agent import TdAgent
from qdepot.rl.td.config import TdConfig
from qdepot.rl.td.update_rules import RULES
from qdepot.schemas.schedules import TimedSchedule, VisitSchedule
from qdepot.training.td_config import build_schedule_config

FIRST_ACTION_MASK = np.array([1, 0, 0], np.int8)


@pytest.fixture(params=list(RULES))
def algorithm(request):
    return request.param


def make_agent(q, rule="q_learning", alpha=0.5, epsilon=0.0, seed=0, by_episodes=False):
    config = TdConfig(
        RULES[rule], 0.5, build_schedule_config(alpha, 4), build_schedule_config(epsilon, 4), by_episodes
    )
    agent = TdAgent(*np.shape(q), config, seed)
    agent.table.load_values(np.array(q, float))
    return agent


def run_one_step(rule, terminated=False, mask=(1, 1, 1), **config):
    """Update Q = 2 with reward 1 and next Q-values (8, 4, 0). Return the new Q-value and the next action."""
    agent = make_agent([[2, 0, 0], [8, 4, 0]], rule, **config)
    agent.start_episode(0, FIRST_ACTION_MASK)
    action = agent.step(1, 1.0, terminated, np.array(mask, np.int8))
    return agent.table.q[0, 0], action


def test_q_learning_bootstraps_from_the_greedy_action():
    assert {run_one_step("q_learning", epsilon=1, seed=seed)[0] for seed in range(9)} == {1 + (1 + 4) / 2}


def test_sarsa_bootstraps_from_the_next_action():
    assert {run_one_step("sarsa", epsilon=1, seed=seed) for seed in range(30)} == {
        (3.5, 0),
        (2.5, 1),
        (1.5, 2),
    }


def test_expected_sarsa_bootstraps_from_the_epsilon_greedy_expectation():
    assert run_one_step("expected_sarsa", epsilon=0.5)[0] == 1 + (1 + (8 + 4) / 2 / 2) / 2


def test_double_q_selects_with_one_estimator_and_evaluates_with_the_other():
    q_values = set()
    for seed in range(20):
        agent = make_agent([[0, 0, 0], [0, 0, 0]], "double_q", alpha=1, seed=seed)
        agent.start_episode(1, FIRST_ACTION_MASK)
        agent.step(0, 8.0, True)
        agent.start_episode(0, FIRST_ACTION_MASK)
        agent.step(1, 0.0, False, np.array([1, 1, 0], np.int8))
        q_values.add(agent.table.q[0, 0])
    # The estimator that learned 8 bootstraps 0 from the other. The other breaks its tie towards that 8.
    assert q_values == {0, 8 * 0.5 / 2}


def test_terminal_transition_does_not_bootstrap(algorithm):
    assert run_one_step(algorithm, terminated=True)[0] == (1.75 if algorithm == "double_q" else 1.5)


def test_action_mask_restricts_selection_and_target(algorithm):
    expected = 2.25 if algorithm == "double_q" else 2.5
    assert {run_one_step(algorithm, mask=(0, 1, 0), epsilon=1, seed=seed) for seed in range(9)} == {
        (expected, 1)
    }


@pytest.mark.parametrize("width", [3, 7, 21])
def test_tie_breaking_and_exploration_are_uniform(width):
    q = np.zeros((1, width))
    q[0, [1, -1]] = 1
    agent = make_agent(q, epsilon=0.3)
    counts = Counter(agent.start_episode(0) for _ in range(20_000))
    probabilities = 0.3 / width + 0.35 * q[0]
    assert [counts[action] / 20_000 for action in range(width)] == pytest.approx(probabilities, abs=0.012)


def test_invalid_step_raises_and_leaves_the_agent_unchanged(algorithm):
    agent = make_agent([[0, 0], [0, 0]], algorithm)
    with pytest.raises(RuntimeError, match="Call start_episode"):
        agent.step(0, 1.0, False)
    agent.start_episode(0)
    agent.step(10**9, 1.0, True)
    before = agent.create_checkpoint()
    with pytest.raises(RuntimeError, match="Call start_episode"):
        agent.step(0, 1.0, False)
    for state in (-1, 2):
        with pytest.raises(IndexError, match="outside the range"):
            agent.start_episode(state)
    np.testing.assert_equal(agent.create_checkpoint(), before)


def test_selection_after_a_self_transition_uses_the_updated_value():
    for seed in range(20):
        agent = make_agent([[0, 0]], seed=seed)
        first = agent.start_episode(0)
        assert agent.step(0, -1.0, False) != first


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (0.3, [0.3] * 4),
        (TimedSchedule(schedule="linear", start=0.9, end=0.1), [0.9, 0.7, 0.5, 0.3, 0.1, 0.1]),
        (TimedSchedule(schedule="exponential", start=0.8, end=0.2, over=2), [0.8, 0.4, 0.2, 0.2]),
        (VisitSchedule(schedule="visits", power=1, end=0.3), [1, 1 / 2, 1 / 3, 0.3]),
        (
            VisitSchedule(schedule="visits", power=0.5, start=0.5, scale=2),
            [0.5, 0.5 / 1.5**0.5, 0.5 / 2**0.5],
        ),
    ],
)
def test_schedules_produce_the_documented_rates(schedule, rates):
    agent = make_agent([[0]], alpha=schedule)
    for rate in rates:
        agent.table.q[:] = 0
        agent.start_episode(0)
        agent.step(0, 1.0, True)
        assert agent.table.q[0, 0] == pytest.approx(rate)


def test_exponential_decay_to_zero_is_rejected():
    with pytest.raises(ValidationError, match="never reaches 0"):
        TimedSchedule(schedule="exponential", start=1, end=0)
