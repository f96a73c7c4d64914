"""Adapts a Gymnasium environment to the Simulator protocol, and validates its observations and rewards."""

from collections.abc import Callable, Hashable
from functools import reduce
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from qdepot.catalogue.definition import Env
from qdepot.errors import Invalid, format_value
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import TERMINAL
from qdepot.rl.simulator.protocol import Array, LegalActions, VectorSimulator
from qdepot.training.gym_fast_paths import install_fast_action_space, install_fast_generator
from qdepot.training.gym_model import strip_transparent_wrappers
from qdepot.training.gym_values import (
    flatten_value,
    make_fast_key_function,
    make_general_key_function,
    make_no_action_error,
    make_reward_error,
    seed_global_rngs,
    unflatten_value,
)

_MAX_CACHE_ENTRIES = 500_000
_SELF_CONTAINED_PACKAGES = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")
_LOOKUP_ERRORS = (TypeError, ValueError, LookupError, AttributeError)


class GymSimulator:
    def __init__(self, env: Env, table: QTable) -> None:
        self.n_states, self.n_actions = table.states.size, table.actions.size
        self.step_limit = get_step_limit(env)
        self.is_binned = bool(table.states.discretizers)
        self.observed_mask = np.zeros((self.n_states, self.n_actions), bool)
        self.vector: VectorSimulator | None = None
        self.notes: list[str] = []
        self._table, self._space = table, env.observation_space
        # Unwrap for speed. The learners enforce the step limit themselves.
        self._env = env = strip_transparent_wrappers(env)
        install_fast_action_space(env)
        is_built_in = type(env).__module__.startswith(_SELF_CONTAINED_PACKAGES)
        self.is_fork_safe = is_built_in or env.metadata.get("fork_safe") is True
        self._make_key = make_fast_key_function(env.observation_space, table.states)
        self._state_cache: dict[Hashable, int] = {}
        is_discrete = isinstance(env.action_space, spaces.Discrete)
        self._get_action = table.action_labels.__getitem__ if is_discrete else self._build_action
        self._all_actions = range(self.n_actions)
        self._full_mask = np.ones(self.n_actions, bool)
        self._legal_cache: dict[tuple[int, bytes], LegalActions] = {}
        self._get_mask = find_mask_getter(env)
        self._is_unmasked = self._get_mask is None and not table.constraints

    def reset(self, seed: int | None = None) -> tuple[int, LegalActions]:
        if seed is not None:
            seed_global_rngs(seed)
        result = self._env.reset(seed=seed)
        if seed is not None:
            install_fast_generator(self._env)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise Invalid(f"env.reset() returned {format_value(result)}, not (observation, info).")
        observation, info = result
        state = self._lookup_state(observation)
        if legal := self._get_legal_actions(state, observation, info):
            return state, legal
        raise Invalid(f"The action mask allows no action in the start state {format_value(observation)}.")

    def step(self, action: int) -> tuple[int, float, bool, LegalActions]:
        result = self._env.step(self._get_action(action))
        try:
            observation, reward, terminated, truncated, info = result
            reward = float(reward)
        except (TypeError, ValueError):
            raise Invalid(
                f"env.step() returned {format_value(result)}, "
                "not (observation, numeric reward, terminated, truncated, info)."
            ) from None
        if not -1e100 < reward < 1e100:
            raise make_reward_error(reward)
        if terminated:
            return TERMINAL, reward, False, ()
        state = self._lookup_state(observation)
        if not info and self._is_unmasked:
            return state, reward, truncated, self._all_actions
        legal = self._get_legal_actions(state, observation, info)
        return state if legal else TERMINAL, reward, truncated, legal

    def _build_action(self, action_index: int) -> Any:
        """Return a new element of the action space, since an environment may mutate it."""
        label = self._table.action_labels[action_index]
        return unflatten_value(self._env.action_space, iter(label if isinstance(label, list) else [label]))

    def _lookup_state(self, observation: Any) -> int:
        try:
            return self._state_cache[self._make_key(observation)]
        except _LOOKUP_ERRORS:
            return self._encode_state(observation)

    def _encode_state(self, observation: Any) -> int:
        """Encode `observation` with the encoder that will serve the table, and cache the state index."""
        try:
            _, state = self._table.states.encode(flatten_value(self._space, observation))
        except _LOOKUP_ERRORS as error:
            raise Invalid(
                f"The environment returned the observation {format_value(observation)}, "
                f"which is outside its space {format_value(self._space)}: {error}."
            ) from None
        if len(self._state_cache) < _MAX_CACHE_ENTRIES:
            try:
                self._state_cache[self._make_key(observation)] = state
            except _LOOKUP_ERRORS:  # For example, a list where the space specifies an array.
                self._make_key = make_general_key_function(self._space, self._table.states)
        return state

    def _get_legal_actions(self, state: int, observation: Any, info: dict[str, Any]) -> LegalActions:
        mask = info.get("action_mask") if info else None
        if mask is None and self._get_mask is not None:
            mask = self._get_mask(observation)
        if mask is None:
            if not self._table.constraints:
                return self._all_actions
            mask = self._full_mask
        key = state, (mask if type(mask) is np.ndarray else self._flatten_mask(mask)).tobytes()
        legal = self._legal_cache.get(key)
        if legal is None:
            flat = self._flatten_mask(mask)
            self.observed_mask[state] |= flat & self._table.permitted[state]
            legal = tuple(np.flatnonzero(flat & self._table.permitted[state]).tolist())
            if flat.any() and not legal:
                raise make_no_action_error(observation)
            if len(self._legal_cache) < _MAX_CACHE_ENTRIES:
                self._legal_cache[key] = legal
        return legal

    def _flatten_mask(self, mask: Any) -> Array:
        """Accept one element per action, or one mask per action feature, nested or concatenated."""
        shape = self._table.actions.shape
        is_nested = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
        flat: Array = (np.concatenate(mask) if is_nested else np.ravel(mask)) != 0
        if len(flat) == self.n_actions and not (is_nested and len(shape) > 1):
            return flat
        if len(flat) != sum(shape):
            raise Invalid(f"The action mask {format_value(mask)} must have {self.n_actions} elements.")
        return reduce(np.logical_and.outer, np.split(flat, np.cumsum(shape)[:-1])).ravel()


def get_step_limit(env: Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def find_mask_getter(env: Env) -> Callable[[Any], Any] | None:
    """Return a function from an observation to its action mask, if the mask is not provided in `info`."""
    if isinstance(env.observation_space, spaces.Dict) and "action_mask" in env.observation_space.spaces:
        return itemgetter("action_mask")
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return lambda _: method()
    return None
