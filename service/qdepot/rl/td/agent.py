"""A TD learner for a Python loop that steps a simulator, with one compiled call per step.

action = agent.start_episode(state)
while not done:
    state, reward, terminated, truncated = ...  # take the action
    action = agent.step(state, reward, terminated)
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray, u64
from qdepot.rl.jit.decorators import jit_inline, jit_low_latency
from qdepot.rl.monitor import Checkpoint
from qdepot.rl.td import update_rules as rules
from qdepot.rl.td.config import TdConfig, seed_rng
from qdepot.rl.td.packed_table import PackedQTable
from qdepot.rl.td.schedules import VISITS, ScheduleConfig, evaluate_time_schedule, evaluate_visit_schedule

ActionMask = NDArray[np.int8]
"""Contiguous, and non-zero for legal actions. At least one is legal unless the episode has terminated."""

# One record holds everything but the table, since each argument adds call overhead. Checkpoints store it.
_RECORD = np.dtype(
    [(name, np.int64) for name in ("rule", "by_episodes", "width", "stride", "steps", "episodes", "cell")]
    + [("rng", np.uint64), ("gamma", float), ("alpha", float, 5), ("epsilon", float, 5)]
)
_NO_MASK = np.empty(0, np.int8)
_NO_CELL = -1
"""The value of `cell`, the buffer offset of the last action, between episodes."""


class TdAgent:
    def __init__(self, n_states: int, n_actions: int, config: TdConfig, seed: int) -> None:
        """The Q-values start at 0. Call `table.load_values` to replace them."""
        self.table = PackedQTable(np.broadcast_to(True, (n_states, n_actions)), config.rule == rules.DOUBLE_Q)
        self._buffer = self.table.buffer
        self._record = np.zeros(1, _RECORD)
        fields = {"width": self.table.width, "stride": self.table.stride, "rng": seed_rng(seed)}
        for name, value in (config._asdict() | fields | {"cell": _NO_CELL}).items():
            self._record[name] = value
        # Bypass the dispatcher, which would resolve the argument types at every step.
        signature = tuple(map(typeof, (self._buffer, self._record, _NO_MASK, 0, 0.0, False, False)))
        self._kernel: Callable[..., int] = _step_agent.compile(signature)  # type: ignore[attr-defined]

    def start_episode(self, state: int, mask: ActionMask = _NO_MASK) -> int:
        """Return the first action."""
        return self._kernel(self._buffer, self._record, mask, state, 0.0, False, True)

    def step(self, state: int, reward: float, terminated: bool, mask: ActionMask = _NO_MASK) -> int:
        """Update the last action's Q-value and return the next action. Truncation is not `terminated`."""
        return self._kernel(self._buffer, self._record, mask, state, reward, terminated, False)

    def create_checkpoint(self) -> Checkpoint:
        return {"cells": self._buffer.copy(), "record": self._record.view(np.uint8).copy()}

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._buffer[:] = checkpoint["cells"]
        self._record.view(np.uint8)[:] = checkpoint["record"]


@jit_low_latency
def _step_agent(
    buffer: FloatArray, data: Any, mask: ActionMask, state: int, reward: float, terminated: bool, first: bool
) -> int:
    agent = data[0]
    n_states = len(buffer) // agent.stride - 2
    if not first and agent.cell == _NO_CELL:
        raise RuntimeError("No episode is in progress. Call start_episode before step.")
    if not terminated and not 0 <= state < n_states:
        raise IndexError("state is outside the range 0 to n_states - 1.")
    agent.episodes += first
    rule, width = agent.rule, agent.width
    time = agent.episodes - 1 if agent.by_episodes else agent.steps
    row = n_states * agent.stride if terminated else _mask_row(buffer, state * agent.stride, agent, mask)
    decay = _unpack_schedule(agent.epsilon)
    epsilon = rules.get_state_epsilon(buffer, row, width, decay, evaluate_time_schedule(decay, time))
    agent.rng, explore_draw, action_draw = rules.advance_rng(agent.rng)
    limit = rules.draw_threshold_limit(epsilon, explore_draw)
    action = rules.select_epsilon_greedy(buffer, row, width, limit, action_draw)
    if not first:
        agent.steps += 1
        agent.rng, estimator_draw, _ = rules.advance_rng(agent.rng)
        estimator, visit_count = rules.count_visit(buffer, agent.cell, width, rule, estimator_draw)
        decay = _unpack_schedule(agent.alpha)
        if decay.kind == VISITS:
            alpha = evaluate_visit_schedule(decay, visit_count)
        else:
            alpha = evaluate_time_schedule(decay, time)
        value = rules.compute_bootstrap_value(buffer, row, width, rule, estimator, action, epsilon)
        rules.apply_td_update(buffer, agent.cell, width, rule, estimator, alpha, reward + agent.gamma * value)
        # After a self-transition, select again from the updated row. SARSA must keep its action.
        if rule != rules.SARSA and agent.cell // agent.stride == state and not terminated:
            row = _mask_row(buffer, state * agent.stride, agent, mask)
            action = rules.select_epsilon_greedy(buffer, row, width, limit, action_draw)
    agent.cell = _NO_CELL if terminated else state * agent.stride + action
    return action


@jit_inline
def _mask_row(buffer: FloatArray, row: int, agent: Any, mask: ActionMask) -> int:
    """Return `row` if `mask` is empty, or else the scratch row: a copy with -inf for illegal actions."""
    if not len(mask):
        return row
    scratch: int = len(buffer) - agent.stride
    for index in range(agent.stride):
        buffer[u64(scratch + index)] = buffer[u64(row + index)]
    for action in range(min(len(mask), agent.width)):
        index, penalty = scratch + action, 0.0 if mask[action] else np.inf
        while index < len(buffer):
            buffer[u64(index)] -= penalty
            index += 2 * agent.width
    return scratch


@jit_inline
def _unpack_schedule(fields: FloatArray) -> ScheduleConfig:
    return ScheduleConfig(fields[0], fields[1], fields[2], fields[3], fields[4])
