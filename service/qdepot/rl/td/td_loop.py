"""The compiled loop of `ModelLearner`: it resets and steps a batch of environments, and updates the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import FloatArray, as_index, u64
from qdepot.rl.jit.decorators import jit_inline, jit_nonallocating
from qdepot.rl.jit.intrinsics import BLOCK_SIZE, count_bits, count_trailing_zeros
from qdepot.rl.td import env_batch
from qdepot.rl.td import update_rules as rules
from qdepot.rl.td.config import EpisodeConfig, TdConfig
from qdepot.rl.td.env_batch import SamplingModel
from qdepot.rl.td.schedules import VISITS, evaluate_time_schedule, evaluate_visit_schedule

# Checkpoints store this record as raw integers, so the order of its fields is fixed.
COUNTERS = np.dtype([(name, np.int64) for name in ("steps", "started", "ended", "active", "cursor", "rng")])
_Table = tuple[FloatArray, int, int]
"""The buffer, width and stride of a PackedQTable."""


@jit_nonallocating
def run_td_loop(
    model: SamplingModel,
    config: TdConfig,
    episodes: EpisodeConfig,
    buffer: FloatArray,
    width: int,
    stride: int,
    env_records: NDArray[Any],
    counter_records: NDArray[Any],
    steps: int,
) -> None:
    """Each iteration steps every active environment once."""
    envs, counters, table = env_records[0], counter_records[0], (buffer, width, stride)
    stop, done, looped = counters.steps + steps, u64(0), u64(0)
    while counters.active < min(episodes.n_envs, episodes.max_episodes - counters.ended):
        done |= u64(1) << u64(counters.active)
        counters.active += 1
    while True:
        time = counters.ended if config.by_episodes else counters.steps
        alpha = evaluate_time_schedule(config.alpha, time)
        epsilon = evaluate_time_schedule(config.epsilon, time)
        finished = _reset_envs(model, episodes, envs, done, counters)
        if not episodes.exploring_starts:
            _select_actions(config, table, envs, (done | looped) & ~finished, epsilon, counters)
        if finished:
            counters.active = env_batch.remove_envs(envs, counters.active, finished)
        count = min(counters.active, stop - counters.steps)
        if count <= 0:
            break
        rng = env_batch.generate_draws(envs.explore_draw, count, u64(counters.rng))
        rng = env_batch.generate_draws(envs.action_draw, count, rng)
        counters.rng = env_batch.generate_draws(envs.transition_draw, count, rng)
        env_batch.locate_pairs(model, stride, envs, count)
        env_batch.sample_transitions(
            model, buffer, width, config.rule, episodes.quasi_monte_carlo, envs, count
        )
        done = env_batch.advance_episodes(model, stride, envs, count)
        _evaluate_rates(config, table, envs, count, alpha, epsilon)
        _dispatch_update(config.rule, width, (config.gamma, buffer, model.reward, envs, count))
        # The update changed the row from which these selected their next action. SARSA must keep that action.
        if not episodes.exploring_starts and config.rule != rules.SARSA:
            looped = env_batch.find_self_transitions(stride, envs, count)
        counters.steps += count
        counters.ended += np.int64(count_bits(done))


@jit_inline
def _reset_envs(model: SamplingModel, episodes: EpisodeConfig, envs: Any, done: int, counters: Any) -> int:
    """Start an episode in each `done` environment. Return the mask of those past the episode budget."""
    started, cursor = counters.started, counters.cursor
    while done and started < episodes.max_episodes:
        index = count_trailing_zeros(done)
        done &= done - u64(1)
        started += 1
        envs.steps_left[index] = episodes.max_steps
        if episodes.exploring_starts:
            envs.state[index], envs.action[index] = model.starts[u64(cursor)], model.starts[u64(cursor + 1)]
            cursor = 0 if cursor + 2 == len(model.starts) else cursor + 2
        else:
            counters.rng, draw, _ = rules.advance_rng(u64(counters.rng))
            envs.state[index] = env_batch.sample_start_state(model, draw)
    counters.started, counters.cursor = started, cursor
    return done


@jit_inline
def _select_actions(
    config: TdConfig, table: _Table, envs: Any, mask: int, epsilon: float, counters: Any
) -> None:
    buffer, width, stride = table
    while mask:
        index = count_trailing_zeros(mask)
        mask &= mask - u64(1)
        row = envs.state[index] * stride
        counters.rng, explore_draw, action_draw = rules.advance_rng(u64(counters.rng))
        state_epsilon = rules.get_state_epsilon(buffer, row, width, config.epsilon, epsilon)
        limit = rules.draw_threshold_limit(state_epsilon, explore_draw)
        envs.action[index] = rules.select_epsilon_greedy(buffer, row, width, limit, action_draw)


@jit_inline
def _evaluate_rates(
    config: TdConfig, table: _Table, envs: Any, count: int, alpha: float, epsilon: float
) -> None:
    """Set `alpha`, `epsilon` and `threshold_limit`. The arguments are the rates of time schedules."""
    buffer, width, _ = table
    if config.alpha.kind == VISITS:
        for index in range(u64(count)):
            envs.alpha[index] = evaluate_visit_schedule(config.alpha, envs.visit_count[index])
    else:
        for index in range(u64(count)):
            envs.alpha[index] = alpha
    for index in range(u64(count)):
        state_epsilon = rules.get_state_epsilon(
            buffer, as_index(envs.row[index]), width, config.epsilon, epsilon
        )
        envs.epsilon[index] = state_epsilon
        envs.threshold_limit[index] = rules.draw_threshold_limit(state_epsilon, u64(envs.explore_draw[index]))


@jit_inline
def _dispatch_update(rule: int, width: int, arguments: Any) -> None:
    """Pass `rule` and a small `width` as constants, so that each loop is compiled without their branches."""
    if rule == rules.Q_LEARNING and width == BLOCK_SIZE:
        _update_q_values(rules.Q_LEARNING, BLOCK_SIZE, *arguments)
    elif rule == rules.Q_LEARNING and width == 2 * BLOCK_SIZE:
        _update_q_values(rules.Q_LEARNING, 2 * BLOCK_SIZE, *arguments)
    elif rule == rules.Q_LEARNING:
        _update_q_values(rules.Q_LEARNING, width, *arguments)
    elif rule == rules.DOUBLE_Q:
        _update_q_values(rules.DOUBLE_Q, width, *arguments)
    elif rule == rules.SARSA:
        _update_q_values(rules.SARSA, width, *arguments)
    else:
        _update_q_values(rules.EXPECTED_SARSA, width, *arguments)


@jit_inline
def _update_q_values(
    rule: int, width: int, gamma: float, buffer: FloatArray, rewards: FloatArray, envs: Any, count: int
) -> None:
    """Select each next action, and update the last one. Both read the next state's row, which is loaded once.

    A truncated episode ends in a non-terminal state, so its last step bootstraps like any other.
    """
    for index in range(u64(count)):
        row, cell = as_index(envs.row[index]), as_index(envs.cell[index])
        estimator = as_index(envs.estimator[index]) if rule == rules.DOUBLE_Q else 0
        limit, action_draw = envs.threshold_limit[index], u64(envs.action_draw[index])
        action = rules.select_epsilon_greedy(buffer, row, width, limit, action_draw)
        value = rules.compute_bootstrap_value(
            buffer, row, width, rule, estimator, action, envs.epsilon[index]
        )
        target = rewards[envs.transition[index]] + gamma * value
        rules.apply_td_update(buffer, cell, width, rule, estimator, envs.alpha[index], target)
        envs.action[index] = action
