"""Faster equivalents of two library calls that environments commonly make at every step."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from qdepot.catalogue.definition import Env


def install_fast_action_space(env: Env) -> None:
    """Replace the instance's own Discrete action space with an equal FastDiscrete."""
    base_env = env.unwrapped
    if type(space := vars(base_env).get("action_space")) is Discrete:
        base_env.action_space = FastDiscrete(
            space.n, seed=space.np_random, start=space.start, dtype=space.dtype
        )


def install_fast_generator(env: Env) -> None:
    """Continue the stream of `env.np_random` with a FastChoiceGenerator. A seeded reset undoes this."""
    base_env = env.unwrapped
    if type(generator := base_env._np_random) is np.random.Generator:
        base_env._np_random = FastChoiceGenerator(generator.bit_generator)  # The setter discards the seed.


class FastDiscrete(Discrete[Any]):
    """Speeds up `assert self.action_space.contains(action)`, which can take a quarter of a step."""

    @cached_property
    def _members(self) -> range:
        return range(int(self.start), int(self.start) + int(self.n))

    def contains(self, x: Any) -> bool:
        return (type(x) is int and x in self._members) or super().contains(x)


class FastChoiceGenerator(np.random.Generator):
    """Draws one element of a list without the overhead of numpy's `choice`, which can dominate a step."""

    def choice(self, a: Any, *args: Any, **kwargs: Any) -> Any:
        if type(a) in (list, tuple) and a and not (args or kwargs):
            return np.asarray(a)[int(self.random() * len(a))]
        return super().choice(a, *args, **kwargs)
