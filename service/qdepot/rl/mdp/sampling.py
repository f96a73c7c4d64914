"""Samples a transition of a state-action pair in constant time, by Walker's alias method."""

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray, u64
from qdepot.rl.jit.decorators import jit_inline, jit_kernel
from qdepot.rl.mdp.model import Mdp

_WEYL_STEPS = np.array([0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B], np.uint64)
"""2⁶⁴ times the fractional parts of the golden ratio, √2 and √3."""


def build_alias_table(mdp: Mdp) -> IndexArray:
    """Return a (threshold, alias) for each transition, flattened; empty if `mdp` is deterministic."""
    aliases = np.empty(0 if mdp.deterministic else 2 * len(mdp.next_state), np.uint32)
    if len(aliases):
        stacks = np.empty((2, np.diff(mdp.offsets).max()), np.uint32)
        _fill_alias_table(mdp.offsets, mdp.probability.copy(), stacks, aliases)
    return aliases


@jit_inline
def sample_transition(offsets: IndexArray, aliases: IndexArray, pair: int, draw: int) -> int:
    first = u64(offsets[u64(pair)])
    scaled = (u64(offsets[u64(pair + 1)]) - first) * u64(draw)
    slot = first + (scaled >> u64(32))
    alias = u64(aliases[u64(2) * slot + u64(1)])
    return slot if np.uint32(scaled) < aliases[u64(2) * slot] else alias  # type: ignore[no-any-return]


@jit_inline
def draw_quasi_random(sequence: int, visit_count: float, salt: int, dimension: int) -> int:
    """Return 32 bits of one `dimension` of a Weyl sequence, randomly shifted by `sequence * salt`.

    Each draw is uniform, and transition frequencies converge faster than with independent draws.
    """
    phase = u64(np.int64(visit_count)) * _WEYL_STEPS[dimension] + u64(3 * sequence + dimension) * u64(salt)
    return phase >> u64(32)  # type: ignore[no-any-return]


@jit_kernel
def _fill_alias_table(offsets: IndexArray, mass: FloatArray, stacks: IndexArray, aliases: IndexArray) -> None:
    for pair in range(len(offsets) - 1):
        n_small = n_large = 0
        for transition in range(offsets[pair], offsets[pair + 1]):
            mass[transition] *= offsets[pair + 1] - offsets[pair]
            aliases[2 * transition], aliases[2 * transition + 1] = 0, transition
            if mass[transition] < 1:
                stacks[0, n_small], n_small = transition, n_small + 1
            else:
                stacks[1, n_large], n_large = transition, n_large + 1
        while n_small and n_large:
            small, large = stacks[0, n_small - 1], stacks[1, n_large - 1]
            aliases[2 * small], aliases[2 * small + 1] = max(mass[small], 0.0) * 2.0**32, large
            mass[large] -= 1 - mass[small]
            if mass[large] < 1:
                stacks[0, n_small - 1], n_large = large, n_large - 1
            else:
                n_small -= 1
