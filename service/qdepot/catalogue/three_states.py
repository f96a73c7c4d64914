"""ThreeStates-v0: a minimal example environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

GOAL = 2


class ThreeStates(gymnasium.Env[int, int]):
    """The action is the next state. Reaching state 2 terminates with reward 0; other steps give −1."""

    P_is_exact = True

    def __init__(self) -> None:
        self.observation_space = Discrete(3)  # type: ignore[assignment]
        self.action_space = Discrete(3)  # type: ignore[assignment]
        self.initial_state_distrib = np.array([0.5, 0.5, 0])
        self.P = {s: {action: [(1.0, *_get_transition(action))] for action in range(3)} for s in range(3)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return int(self.np_random.choice(3, p=self.initial_state_distrib)), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not a valid action. Use 0, 1 or 2.")
        return *_get_transition(int(action)), False, {}


def _get_transition(action: int) -> tuple[int, float, bool]:
    return action, 0.0 if action == GOAL else -1.0, action == GOAL
