"""Environments that test constructor arguments, API violations and vectorization."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from pydantic import Field

from tests.support.simulators.base import Simulator, register_env


class Mood(Enum):
    CALM = "calm"
    WILD = "wild"


@register_env()
class Configurable(Simulator):
    """Takes every kind of argument.

    Instantiating it is an error.
    """

    def __init__(
        self,
        size=3,
        rate: Annotated[float, Field(ge=0, le=1)] = 0.5,
        prices: tuple[float, ...] = (1.0,),
        copy: bool | None = None,
        mood: Mood = Mood.CALM,
        data_file: str = "prices.csv",
        directory: Path | None = None,
        plugins: list[str] | None = None,
        untyped=None,
        render_mode: Literal["human"] | None = None,
        **kwargs,
    ):
        raise RuntimeError("Only a job may instantiate a plugin environment.")


@register_env(limit=50)
class Faulty(Simulator):
    """Violates the Gymnasium API after 100 valid steps."""

    def __init__(self, fault: Literal["reward", "state", "nan", "old_api", "mask", "actions", "text"]):
        self.fault, self.steps = fault, 0
        self.observation_space = spaces.Text(5) if fault == "text" else spaces.Box(0, 9, (1,), np.int64)
        if fault == "nan":
            self.observation_space = spaces.Box(0, 9, (1,), np.float64)
        if fault == "actions":
            self.action_space = spaces.Box(0, 1, (1,))

    def sample_initial_state(self):
        return np.array([9])

    def step(self, action):
        self.steps += 1
        return {
            "reward": (self.state, float("nan"), False, False, {}),
            "state": (np.array([10]), 0, False, False, {}),
            "nan": (np.array([np.nan]), 0, False, False, {}),
            "old_api": (self.state, 0, False, {}),
            "mask": (self.state, 0, False, False, {"action_mask": [1, 1, 1]}),
        }[self.fault] if self.steps > 100 else (self.state, 0, False, False, {})  # fmt: skip


class Cycle(Simulator):
    """Moves round three positions from 5. Action 1 has the reward position - 5, and action 0 terminates."""

    observation_space = spaces.Dict(position=spaces.Discrete(3, start=5), level=spaces.Box(0, 1, (1,)))

    def __init__(self, autoreset_index=0, fault_index=0):
        self.fault_index = 0

    def sample_initial_state(self):
        return {"level": np.zeros(1, np.float32), "position": 5}

    def sample_transition(self, state, action):
        offset = state["position"] - 5
        position = 8 if self.fault_index == 1 else 5 + (offset + 1) % 3
        reward = np.nan if self.fault_index == 2 else action * offset
        return state | {"position": position}, reward, not action


def make_vector_cycle(num_envs, max_episode_steps, autoreset_index=0, fault_index=0):
    def make_env():
        env = Cycle()
        env.fault_index = fault_index
        return wrappers.TimeLimit(env, max_episode_steps)

    if fault_index == 3:
        raise TypeError("unexpected keyword argument")
    mode = list(gymnasium.vector.AutoresetMode)[autoreset_index]
    return gymnasium.vector.SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode)


gymnasium.register("Cycle-v0", Cycle, max_episode_steps=8, vector_entry_point=make_vector_cycle)
