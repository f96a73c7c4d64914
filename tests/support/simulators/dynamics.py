"""Environments whose rewards, termination or randomness test a learner."""

import random

import numpy as np
from gymnasium import spaces

from tests.support.simulators.base import Simulator, register_env


@register_env(limit=5)
class RewardLoop(Simulator):
    """Action 1 loops with reward 1, and action 0 terminates with reward 20."""

    def sample_transition(self, state, action):
        return (0, 1, False) if action else (1, 20, True)


@register_env()
class Continuing(Simulator):
    def sample_transition(self, state, action):
        return 1 - state, action, False


@register_env()
class Corridor(Simulator):
    """Has its only positive reward at the far end. The action that moves forward depends on the state."""

    def __init__(self, length: int = 200, step_reward: float = 0, back_to_start: bool = False):
        self.observation_space = spaces.Discrete(length + 1)
        self.forward = np.random.default_rng(0).integers(2, size=length).tolist()
        self.step_reward, self.back_to_start = step_reward, back_to_start

    def sample_transition(self, state, action):
        if action != self.forward[state]:
            return 0 if self.back_to_start else max(state - 1, 0), self.step_reward, False
        arrived = state + 1 == len(self.forward)
        return state + 1, 1 if arrived else self.step_reward, arrived


@register_env(limit=3)
class Deadline(Simulator):
    """The state is the day, and the step limit ends the last one. Action 0 costs 1, and action 1 costs 2."""

    observation_space = spaces.Discrete(4)

    def sample_transition(self, state, action):
        return state + 1, -1 - action, False


@register_env(limit=20)
class GlobalRng(Simulator):
    def sample_transition(self, state, action):
        return random.randrange(2), np.random.normal(action), False


@register_env(limit=60)
class Lock(Simulator):
    """Forty consecutive correct actions give 100. An incorrect one gives 0.01 and returns to the start."""

    observation_space = spaces.Discrete(41)
    action_space = spaces.Discrete(3)

    def sample_transition(self, state, action):
        return (state + 1, 100 * (state == 39), state == 39) if action == state % 3 else (0, 0.01, False)


@register_env()
class Lottery(Simulator):
    """Action 0 has reward 1, and action 1 has a rare reward with mean 3."""

    def sample_transition(self, state, action):
        return 1, 6000 * (self.np_random.random() < 0.0005) if action else 1, True
