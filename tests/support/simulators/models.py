"""Environments with a transition model `P`, correct or not."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

from tests.support.simulators.base import Simulator, register_env


@register_env(limit=200)
class Queue(Simulator):
    """Serving faster costs more, and so does each job that waits."""

    observation_space = spaces.Discrete(12)
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.initial_state_distrib = np.eye(12)[0]
        self.P = {
            state: {speed: self.list_transitions(state, speed) for speed in range(3)} for state in range(12)
        }

    def list_transitions(self, state, speed):
        moves = {min(state + 1, 11): 0.35}
        for next_state, probability in (max(state - 1, 0), 0.2 + 0.2 * speed), (state, 0.45 - 0.2 * speed):
            moves[next_state] = moves.get(next_state, 0) + probability
        return [
            (probability, next_state, -0.3 * state - speed**2, False)
            for next_state, probability in moves.items()
        ]

    def step(self, action):
        draw = self.np_random.random()
        for probability, self.state, reward, _ in self.P[self.state][action]:  # noqa: B007, B020
            if (draw := draw - probability) < 0:
                break
        return self.state, reward, False, False, {}


@register_env(limit=200)
class ExactQueue(Queue):
    P_is_exact = True


@register_env(limit=200)
class ExactQueueSubclass(ExactQueue):
    pass


@register_env(limit=100)
class MirroredLake(FrozenLakeEnv):
    """Its inherited `P` is wrong: `step` reverses each action."""

    def __init__(self):
        super().__init__(is_slippery=False)

    def step(self, action):
        return super().step((action + 2) % 4)


@register_env()
def RewardedLake():
    return wrappers.TransformReward(gymnasium.make("FrozenLake-v1", is_slippery=False), lambda r: 10 * r)


gymnasium.register(
    "Pond-v0",
    "gymnasium.envs.toy_text:FrozenLakeEnv",
    kwargs={"desc": ["SF", "HG"], "is_slippery": False},
)
