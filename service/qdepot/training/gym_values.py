"""What the Gymnasium adapters share: conversions between spaces and flat lists, errors and seeding."""

import math
import random
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from operator import call, index, itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from qdepot.catalogue.spaces import GymSpace
from qdepot.errors import Invalid, format_value
from qdepot.rl.simulator.protocol import Array
from qdepot.spaces.encoder import Encoder


def make_fast_key_function(space: GymSpace, states: Encoder) -> Callable[[Any], Hashable]:
    """Return a fast cache key function. Observations with equal keys have the same state index."""
    if isinstance(space, spaces.Discrete):
        return index
    if isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space.spaces):
        return tuple
    if isinstance(space, spaces.Dict) and all(isinstance(s, spaces.Discrete) for s in space.spaces.values()):
        return itemgetter(*space.spaces)
    if space.shape is not None and len(space.shape) == 1:
        if not states.discretizers:
            return lambda observation: tuple(observation.tolist())
        if len(states.discretizers) == len(states.features):
            return partial(_find_bins, [feature.find_bin for feature in states.discretizers.values()])
    return make_general_key_function(space, states)


def _find_bins(finders: list[Callable[[float], int]], observation: Array) -> Hashable:
    values = observation.tolist()
    if len(values) != len(finders) or not math.isfinite(sum(values)):
        raise ValueError(f"observation must have {len(finders)} finite numbers.")
    return tuple(map(call, finders, values))


def make_general_key_function(space: GymSpace, states: Encoder) -> Callable[[Any], Hashable]:
    encoders = [(feature_index, d.encode) for feature_index, d in states.discretizers.items()]

    def make_key(observation: Any) -> Hashable:
        values = flatten_value(space, observation)
        for feature_index, encode in encoders:
            # NaN and the infinities get no cached key, so that the state encoder rejects them.
            value = values[feature_index]
            values[feature_index] = encode(value) if math.isfinite(value) else None
        return tuple(values)

    return make_key


def flatten_value(space: GymSpace, value: Any) -> list[Any]:
    if type(value) is int:
        return [value]
    if isinstance(space, spaces.Dict):
        return [leaf for key, child in space.spaces.items() for leaf in flatten_value(child, value[key])]
    if isinstance(space, spaces.Tuple):
        items = zip(space.spaces, value, strict=True)
        return [leaf for subspace, item in items for leaf in flatten_value(subspace, item)]
    leaves: list[Any] = np.asarray(value).ravel().tolist()
    return leaves


def unflatten_value(space: GymSpace, columns: Iterator[Any]) -> Any:
    """Return an element of `space` from one number for each feature, or a batch from one array for each."""
    if isinstance(space, spaces.Discrete):
        return column if isinstance(column := next(columns), int) else column.astype(space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: unflatten_value(subspace, columns) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(unflatten_value(subspace, columns) for subspace in space.spaces)
    shape = space.shape or ()
    leaves = np.array([next(columns) for _ in range(math.prod(shape))], space.dtype).T.copy()
    return leaves.reshape(leaves.shape[:-1] + shape)


def flatten_batch(space: GymSpace, batch: Any, batch_size: int) -> Array:
    """Return `batch`, which holds `batch_size` elements of `space`, with shape (batch_size, n_features)."""
    if isinstance(space, spaces.Dict):
        return np.hstack(
            [flatten_batch(child, batch[key], batch_size) for key, child in space.spaces.items()]
        )
    if isinstance(space, spaces.Tuple):
        items = zip(space.spaces, batch, strict=True)
        return np.hstack([flatten_batch(subspace, item, batch_size) for subspace, item in items])
    return np.asarray(batch).reshape(batch_size, math.prod(space.shape or ()))


def seed_global_rngs(seed: int) -> None:
    """Many simulators use the global generators instead of `self.np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def make_reward_error(reward: float) -> Invalid:
    return Invalid(f"env.step() returned a reward of {reward}. Rewards must be within ±1e100.")


def make_no_action_error(observation: Any) -> Invalid:
    state = format_value(observation)
    return Invalid(f"forbid and actions leave no action in state {state}. Permit an action there.")
