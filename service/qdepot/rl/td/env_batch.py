"""The parallel environments of the TD loop, and the phases that step them through a known model.

A batch is one record with an array for each field, and a phase is one loop over the environments. So the
compiler vectorises the arithmetic phases, and the CPU overlaps the memory loads of the others.
"""

from typing import Any, NamedTuple

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray, as_index, u32, u64
from qdepot.rl.jit.decorators import jit_inline
from qdepot.rl.jit.intrinsics import INDEX_BLOCK_SIZE, match_index_block
from qdepot.rl.mdp.sampling import draw_quasi_random, sample_transition
from qdepot.rl.td import update_rules as rules

MAX_ENVS = 64
"""A set of environments is a 64-bit mask."""
_INDEX_FIELDS = ("state", "action", "steps_left", "row", "cell", "pair", "estimator", "transition")
_DRAW_FIELDS = ("explore_draw", "action_draw", "transition_draw")

_FLOAT_FIELDS = ("visit_count", "alpha", "epsilon", "threshold_limit")
ENV_BATCH = np.dtype(
    [(name, np.uint32, MAX_ENVS) for name in _INDEX_FIELDS + _DRAW_FIELDS]
    + [(name, float, MAX_ENVS) for name in _FLOAT_FIELDS],
    align=True,
)
_NOISE = np.random.RandomState(0).randint(2**32, size=1024, dtype=np.uint32)


class SamplingModel(NamedTuple):
    n_states: int
    n_actions: int
    offsets: IndexArray
    aliases: IndexArray
    next_state: IndexArray
    reward: FloatArray
    starts: IndexArray
    """The start states or, with exploring starts, flattened (state, action) pairs."""
    start_cdf: FloatArray
    salt: int


@jit_inline
def generate_draws(draws: IndexArray, count: int, rng: int) -> int:
    """Fill `draws` with 32-bit random numbers, and return the new `rng`.

    A Cranley-Patterson rotation of a random window of `_NOISE`: draws[i] = noise[start + i] + shift mod 2³².
    Since `shift` is uniform, the draws of one environment are exactly as independent as those of `rng`.
    """
    rng, shift, start_draw = rules.advance_rng(rng)
    start = rules.scale_draw(u64(len(_NOISE) - MAX_ENVS), start_draw)
    for index in range(u64(count)):
        draws[index] = _NOISE[start + index] + shift
    return rng


@jit_inline
def locate_pairs(model: SamplingModel, stride: int, envs: Any, count: int) -> None:
    for index in range(u64(count)):
        state, action = envs.state[index], envs.action[index]
        envs.cell[index] = state * u32(stride) + action
        envs.pair[index] = state * u32(model.n_actions) + action


@jit_inline
def sample_transitions(
    model: SamplingModel,
    buffer: FloatArray,
    width: int,
    rule: int,
    quasi_monte_carlo: bool,
    envs: Any,
    count: int,
) -> None:
    """Count each visit, and set `transition` and the next `state`."""
    for index in range(u64(count)):
        cell, pair, draw = as_index(envs.cell[index]), envs.pair[index], u64(envs.transition_draw[index])
        estimator, visit_count = rules.count_visit(buffer, cell, width, rule, u64(envs.explore_draw[index]))
        if rule == rules.DOUBLE_Q:
            envs.estimator[index] = estimator
        if not len(model.aliases):
            transition = u64(model.offsets[pair])
        else:
            draw = (
                draw_quasi_random(cell + estimator, visit_count, model.salt, 0) if quasi_monte_carlo else draw
            )
            transition = sample_transition(model.offsets, model.aliases, pair, draw)
        envs.visit_count[index], envs.transition[index] = visit_count, transition
        envs.state[index] = model.next_state[transition]
    if quasi_monte_carlo and rule == rules.SARSA:  # Its target also depends on the next action.
        for index in range(u64(count)):
            cell, visit_count = as_index(envs.cell[index]), envs.visit_count[index]
            envs.explore_draw[index] = draw_quasi_random(cell, visit_count, model.salt, 1)
            envs.action_draw[index] = draw_quasi_random(cell, visit_count, model.salt, 2)


@jit_inline
def advance_episodes(model: SamplingModel, stride: int, envs: Any, count: int) -> int:
    """Set the next state's `row`. Return the mask of the episodes that terminate or are truncated."""
    for index in range(u64(count)):
        envs.row[index] = envs.state[index] * u32(stride)
        envs.steps_left[index] -= u32(1)
    done = u64(0)
    for offset in range(0, count, INDEX_BLOCK_SIZE):
        terminated = match_index_block(envs.state, offset, model.n_states)
        done |= (terminated | match_index_block(envs.steps_left, offset, 0)) << u64(offset)
    return done & ~u64(0) >> u64(MAX_ENVS - count)  # type: ignore[no-any-return]


@jit_inline
def find_self_transitions(stride: int, envs: Any, count: int) -> int:
    """Return the mask of the environments whose last `cell` is in the `row` of their next state."""
    mask = u64(0)
    for index in range(u64(count)):
        mask |= u64(u32(envs.cell[index] - envs.row[index]) < u32(stride)) << index
    return mask  # type: ignore[no-any-return]


@jit_inline
def sample_start_state(model: SamplingModel, draw: int) -> int:
    """Inverse transform sampling, by branchless binary search."""
    cdf = model.start_cdf
    first, count, threshold = 0, len(cdf), draw / 2.0**32 * cdf[-1]
    while count > 1:
        half = count >> 1
        first += half * (cdf[u64(first + half - 1)] <= threshold)
        count -= half
    return model.starts[u64(first)]  # type: ignore[no-any-return]


@jit_inline
def remove_envs(envs: Any, count: int, mask: int) -> int:
    """Move the environments that are not in `mask` to the front, and return their count."""
    kept_count = 0
    for index in range(u64(count)):
        envs.state[kept_count], envs.action[kept_count] = envs.state[index], envs.action[index]
        envs.steps_left[kept_count] = envs.steps_left[index]
        kept_count += not mask >> index & u64(1)
    return kept_count
