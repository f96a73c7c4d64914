"""Adapts the vector entry point of a Gymnasium environment to the VectorSimulator protocol."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from qdepot.errors import Invalid, format_value
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import TERMINAL
from qdepot.rl.simulator.protocol import Array
from qdepot.spaces.features import ABSENT
from qdepot.training.gym_values import (
    flatten_batch,
    make_no_action_error,
    make_reward_error,
    seed_global_rngs,
    unflatten_value,
)

AnyVectorEnv = VectorEnv[Any, Any, Any]


class GymVectorSimulator:
    def __init__(self, make_env: Callable[[int], AnyVectorEnv], table: QTable, observed_mask: Array) -> None:
        """`make_env` returns the environment with that many copies. `observed_mask` is updated in place."""
        self.permitted = table.permitted
        self._make_env, self._table, self._observed_mask = make_env, table, observed_mask
        self._action_values = np.reshape(table.action_labels, (table.actions.size, -1))

    def reset(self, n_envs: int, seed: int | None = None) -> Array:
        self._env = self._make_env(n_envs)
        self._mode = AutoresetMode(self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if seed is not None:
            seed_global_rngs(seed)
        return self._encode_states(self._env.reset(seed=seed)[0], np.zeros(n_envs, bool))

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array]:
        env = self._env
        result = env.step(unflatten_value(env.single_action_space, iter(self._action_values[actions].T)))
        try:
            observations, rewards, terminated, truncated, info = result
            rewards = np.array(rewards, np.float64).reshape(env.num_envs)
            terminated = np.asarray(terminated, bool).reshape(env.num_envs)
            done = terminated | np.asarray(truncated, bool).reshape(env.num_envs)
        except (TypeError, ValueError):
            raise Invalid(
                f"The vector environment's step() returned {format_value(result)}, not (observations, "
                f"rewards, terminations, truncations, info) with {env.num_envs} elements in each array."
            ) from None
        if not np.abs(rewards).max() < 1e100:
            raise make_reward_error(rewards[np.abs(rewards).argmax()])
        if "action_mask" in info:
            raise Invalid("The vector environment's step() has an action_mask, so reset() must have one.")
        if self._mode is AutoresetMode.SAME_STEP:
            states = self._encode_states(observations, np.zeros_like(done))
            return self._encode_final_states(states, info, terminated, done), rewards, done, states
        next_states = self._encode_states(observations, terminated)
        if self._mode is AutoresetMode.DISABLED and done.any():
            start_states = self._encode_states(env.reset(options={"reset_mask": done.copy()})[0], ~done)
            return next_states, rewards, done, np.where(done, start_states, next_states)
        return next_states, rewards, done, np.where(done, TERMINAL, next_states)

    def _encode_final_states(
        self, states: Array, info: dict[str, Any], terminated: Array, done: Array
    ) -> Array:
        """With SAME_STEP, `states` follow the reset, and `info` has each episode's last observation."""
        next_states = np.where(terminated, TERMINAL, states)
        if len(truncated := np.flatnonzero(done & ~terminated)):
            space, items = self._env.single_observation_space, [info["final_obs"][i] for i in truncated]
            empty_batch: Any = create_empty_array(space, len(items))
            batch = concatenate(space, items, empty_batch)
            next_states[truncated] = self._encode_states(batch, np.zeros(len(items), bool))
        return next_states

    def _encode_states(self, observations: Any, is_ignored: Array) -> Array:
        """Return the state indices. An observation that `is_ignored` may be invalid, and gives TERMINAL."""
        space = self._env.single_observation_space
        try:
            rows = flatten_batch(space, observations, len(is_ignored))
            states = self._table.states.encode_columns(np.array(rows.T, np.float64, order="C"))
        except (TypeError, ValueError, LookupError) as error:
            raise Invalid(
                f"The vector environment returned {format_value(observations)}, which is not a batch of "
                f"{len(is_ignored)} observations in {format_value(space)}: {error}."
            ) from None
        if states.min() == ABSENT and len(invalid_rows := rows[(states == ABSENT) & ~is_ignored]):
            raise Invalid(
                f"The vector environment returned the observation {format_value(invalid_rows[0].tolist())}, "
                f"which is outside its space {format_value(space)}."
            )
        states[is_ignored] = TERMINAL
        if self._table.constraints:
            permitted = self.permitted[states]
            if len(blocked_rows := rows[~permitted.any(axis=1) & ~is_ignored]):
                raise make_no_action_error(blocked_rows[0].tolist())
            self._observed_mask[states[~is_ignored]] = permitted[~is_ignored]
        return states
