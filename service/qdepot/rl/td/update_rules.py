"""ε-greedy action selection and the TD update rules, shared by every training loop.

`buffer` and `width` are those of a PackedQTable. `row` is the offset of a state's Q-values in `buffer`,
`cell` is that of one Q-value, and `estimator` is the further offset of a double Q estimator, or else 0.
"""

import numpy as np

from qdepot.rl.arrays import FloatArray, select_max, select_min, u64
from qdepot.rl.jit import intrinsics
from qdepot.rl.jit.decorators import jit_inline
from qdepot.rl.jit.intrinsics import BLOCK_SIZE
from qdepot.rl.td.schedules import VISITS, ScheduleConfig, evaluate_visit_schedule

Q_LEARNING, DOUBLE_Q, SARSA, EXPECTED_SARSA = range(4)
RULES = {"q_learning": Q_LEARNING, "double_q": DOUBLE_Q, "sarsa": SARSA, "expected_sarsa": EXPECTED_SARSA}
ON_POLICY = (SARSA, EXPECTED_SARSA)

_MIN_FLOAT = float(np.finfo(np.float64).min)
_POPCOUNT = np.array([mask.bit_count() for mask in range(256)], np.uint8)
_NTH_BIT = np.array([sorted(range(8), key=lambda bit: ~mask >> bit & 1) for mask in range(256)], np.uint8)


@jit_inline
def advance_rng(rng: int) -> tuple[int, int, int]:
    """Knuth's 64-bit linear congruential generator. Return the new state and two 32-bit draws."""
    state = u64(rng) * u64(6364136223846793005) + u64(1442695040888963407)
    high = state >> u64(32)
    return state, high, u64(np.uint32(state ^ high))


@jit_inline
def scale_draw(count: int, draw: int) -> int:
    """Map a 32-bit `draw` to an integer from 0 to `count` - 1."""
    return u64(count) * u64(draw) >> u64(32)  # type: ignore[no-any-return]


@jit_inline
def compute_row_max(buffer: FloatArray, row: int, width: int) -> float:
    """Reads the row from both ends, so that up to two blocks need no loop iteration."""
    last = row + width - BLOCK_SIZE
    best: float = intrinsics.compute_block_max(buffer, row, last)
    offset = BLOCK_SIZE
    while 2 * offset < width:
        best = select_max(best, intrinsics.compute_block_max(buffer, row + offset, last - offset))
        offset += BLOCK_SIZE
    return best


@jit_inline
def draw_threshold_limit(epsilon: float, draw: int) -> float:
    """Return the `threshold_limit` that explores, with probability `epsilon`, or else the greedy one."""
    return _MIN_FLOAT if np.int32(draw >> 1) < epsilon * 2.0**31 else np.inf


@jit_inline
def select_epsilon_greedy(buffer: FloatArray, row: int, width: int, threshold_limit: float, draw: int) -> int:
    """Sample among the legal actions whose Q-value is at least min(max Q(s, ·), `threshold_limit`)."""
    best = select_max(_MIN_FLOAT, compute_row_max(buffer, row, width))
    return _sample_action(buffer, row, width, select_min(best, threshold_limit), draw)


@jit_inline
def get_state_epsilon(
    buffer: FloatArray, row: int, width: int, decay: ScheduleConfig, default: float
) -> float:
    """Return a visit schedule's epsilon in this state, or `default` for any other kind of `decay`."""
    if decay.kind != VISITS:
        return default
    visit_count = 0.0
    for action in range(width):
        visit_count += buffer[u64(row + width + action)]
    return evaluate_visit_schedule(decay, visit_count)


@jit_inline
def count_visit(buffer: FloatArray, cell: int, width: int, rule: int, draw: int) -> tuple[int, float]:
    """Increment the visit count of `cell`. Return the estimator to update and its previous visit count."""
    estimator = 0
    if rule == DOUBLE_Q:
        buffer[u64(cell + width)] += 1
        estimator = (2 + 2 * np.int64(draw & 1)) * width  # type: ignore[assignment]
    index = u64(cell + estimator + width)
    visit_count: float = buffer[index]
    buffer[index] = visit_count + 1
    return estimator, visit_count


@jit_inline
def compute_bootstrap_value(
    buffer: FloatArray, row: int, width: int, rule: int, estimator: int, action: int, epsilon: float
) -> float:
    """Return V(s′) in the TD target r + γ·V(s′), where `row` is s′ and `action` is the next action a′."""
    if rule == Q_LEARNING:  # max Q(s′, ·)
        return compute_row_max(buffer, row, width)
    if rule == SARSA:  # Q(s′, a′)
        return float(buffer[u64(row + action)])
    if rule == EXPECTED_SARSA:  # (1 − ε)·max Q(s′, ·) + ε·mean Q(s′, ·)
        best = compute_row_max(buffer, row, width)
        return (1 - epsilon) * best + epsilon * _compute_row_mean(buffer, row, width)
    # Double Q-learning: Q_B(s′, argmax Q_A(s′, ·))
    row_a, row_b = row + estimator, row + 6 * width - estimator
    argmax = _sample_action(buffer, row_a, width, compute_row_max(buffer, row_a, width), u64(0))
    return float(buffer[u64(row_b + argmax)])


@jit_inline
def apply_td_update(
    buffer: FloatArray, cell: int, width: int, rule: int, estimator: int, alpha: float, target: float
) -> None:
    """Q ← (1 − α)·Q + α·target"""
    index = u64(cell + estimator)
    buffer[index] = (1 - alpha) * buffer[index] + alpha * target
    if rule == DOUBLE_Q:
        buffer[u64(cell)] = (buffer[u64(cell + 2 * width)] + buffer[u64(cell + 4 * width)]) / 2


@jit_inline
def _compute_row_mean(buffer: FloatArray, row: int, width: int) -> float:
    """Return the mean Q-value of the legal actions."""
    total, count, offset = 0.0, 0, row
    while offset < row + width:
        count += _POPCOUNT[intrinsics.compare_block(buffer, offset, _MIN_FLOAT)]
        total += intrinsics.sum_finite_block(buffer, offset)
        offset += BLOCK_SIZE
    return total / count


@jit_inline
def _sample_action(buffer: FloatArray, row: int, width: int, threshold: float, draw: int) -> int:
    """Sample uniformly among the actions whose Q-value is at least `threshold`. Return 0 if there is none."""
    if width <= 2 * BLOCK_SIZE:
        mask = intrinsics.compare_block(buffer, row, threshold)
        if width > BLOCK_SIZE:
            mask |= intrinsics.compare_block(buffer, row + BLOCK_SIZE, threshold) << u64(BLOCK_SIZE)
        return int(np.int64(_NTH_BIT[mask, scale_draw(u64(_POPCOUNT[mask]), draw)]))
    count = 0
    for offset in range(0, width, BLOCK_SIZE):
        count += _POPCOUNT[intrinsics.compare_block(buffer, row + offset, threshold)]
    rank = int(np.int64(scale_draw(u64(count), draw)))
    for offset in range(0, width, BLOCK_SIZE):
        mask = intrinsics.compare_block(buffer, row + offset, threshold)
        if rank < _POPCOUNT[mask]:
            return offset + int(_NTH_BIT[mask, rank])
        rank -= _POPCOUNT[mask]
    return 0
