"""Environments with each kind of space and of action mask."""

from typing import Literal

import numpy as np
from gymnasium import spaces

from tests.support.simulators.base import Simulator, register_env


@register_env(limit=20)
class Offset(Simulator):
    """States −3 to 1 and actions −1 to 1. The goal is 1."""

    observation_space = spaces.Discrete(5, start=-3)
    action_space = spaces.Discrete(3, start=-1)

    def sample_initial_state(self):
        return np.int64(-3)

    def sample_transition(self, state, action):
        return max(state + action, -3), -1, state + action == 1


@register_env()
class Masked(Simulator):
    """Every legal step costs 1. In state 1, only action 0 is legal."""

    def get_info(self):
        return {"action_mask": np.array([1, self.state == 0], np.int8)}

    def sample_transition(self, state, action):
        assert not (state and action), "an illegal action was taken"
        return 1, -1, state == 1


@register_env()
class MaskedByMethod(Masked):
    def get_info(self):
        return {}

    def action_masks(self):
        return [True, self.state == 0]


@register_env()
class ShiftingMask(Simulator):
    """The reward equals the action, and one of the three actions is masked at random."""

    action_space = spaces.Discrete(3)

    def get_info(self):
        self.masked_action = self.np_random.integers(3)
        return {"action_mask": np.arange(3) != self.masked_action}

    def sample_transition(self, state, action):
        assert action != self.masked_action
        return 0, action, True


@register_env()
class MaskedFeatures(Simulator):
    action_space = spaces.MultiDiscrete([2, 3])

    def get_info(self):
        return {"action_mask": (np.array([1, 1], np.int8), np.array([1, 1, 0], np.int8))}

    def sample_transition(self, state, action):
        return 0, action.sum(), True


SPACES = {
    "tuple": lambda: spaces.Tuple((spaces.Discrete(2, start=5), spaces.Discrete(3))),
    "multi_discrete": lambda: spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    "matrix": lambda: spaces.MultiDiscrete([[2, 1], [1, 3]]),
    "multi_binary": lambda: spaces.MultiBinary(3),
    "integer_box": lambda: spaces.Box(-1, 1, (2,), np.int8),
    "scalar_box": lambda: spaces.Box(2, 5, (), np.int64),
    "dict": lambda: spaces.Dict({"a": spaces.Discrete(2), "b": spaces.Discrete(3, start=1)}),
    "nested": lambda: spaces.Dict(
        {"a": spaces.Tuple((spaces.Discrete(2), spaces.MultiBinary(1))), "b": spaces.MultiDiscrete([1, 2])}
    ),
}


@register_env()
class Echo(Simulator):
    """The reward is 1 if the action equals the state."""

    def __init__(self, space: Literal[*SPACES] = "tuple"):
        self.observation_space = self.action_space = SPACES[space]()

    def sample_initial_state(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def sample_transition(self, state, action):
        matches = spaces.flatten(self.action_space, state) == spaces.flatten(self.action_space, action)
        return state, matches.all(), True


@register_env()
class Thermostat(Simulator):
    """Heat when it is below 18 and someone is home."""

    observation_space = spaces.Dict(
        {"home": spaces.Discrete(2), "temperature": spaces.Box(-np.inf, np.inf, (1,), np.float32)}
    )
    metadata = {"render_modes": [], "action_names": ["off", "heat"]}  # noqa: RUF012

    def sample_initial_state(self):
        temperature = np.array([self.np_random.normal(18, 10)], np.float32)
        return {"home": bool(self.np_random.integers(2)), "temperature": temperature}

    def sample_transition(self, state, action):
        return state, float(action == (state["home"] and state["temperature"][0] < 18)), True
