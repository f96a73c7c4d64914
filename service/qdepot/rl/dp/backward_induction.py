"""Finite-horizon dynamic programming (Puterman, Markov Decision Processes, chapter 4)."""

from collections.abc import Callable

import numpy as np

from qdepot.rl.arrays import NO_ACTION, BoolArray, FloatArray, IndexArray, IntArray, Policy, u64
from qdepot.rl.jit.decorators import jit_inline, jit_kernel
from qdepot.rl.mdp.model import Mdp

_TRANSITIONS_PER_REPORT = 2**25


def run_backward_induction(
    mdp: Mdp,
    gamma: float,
    horizon: int,
    allowed: BoolArray,
    on_progress: Callable[[float], None] = lambda _: None,
    final_values: FloatArray | float = 0,
) -> FloatArray:
    """Return Qₖ for k = 1 to `horizon` steps left, with shape (horizon, n_states, n_actions).

    Qₖ(s, a) = r(s, a) + γ · Σ P(s′ | s, a) · max Qₖ₋₁(s′, ·), with Q₀ = `final_values`. It is NaN for a pair
    that is not legal and `allowed`, or that can reach a state without such a pair before the end.

    The first argmax is the policy. Among ties it is the best action with fewer steps left, so that the policy
    never postpones a reward.
    """
    stage_q = np.empty((horizon, mdp.n_states, mdp.n_actions))
    values, policy = np.zeros((2, mdp.n_states + 1)), np.full(mdp.n_states, NO_ACTION)
    values[0, :-1] = final_values
    model = mdp.offsets, mdp.next_state, mdp.probability, mdp.expected_reward
    mask, chunk_size = allowed & mdp.action_mask, max(_TRANSITIONS_PER_REPORT // (len(mdp.next_state) + 1), 1)
    for start in range(0, horizon, chunk_size):
        on_progress(start / horizon)
        stop = min(start + chunk_size, horizon)
        _back_up_stages(*model, float(gamma), mask, values, policy, stage_q, start, stop)
    return stage_q


def evaluate_stage_policies(mdp: Mdp, policies: IntArray, gamma: float) -> FloatArray:
    """Return the value of following `policies[k - 1]` with k steps left, with shape (n_states,).

    As in `evaluation.exact`, a state without a legal action gives the minimum reward at every later step.
    """
    values = np.zeros((2, mdp.n_states + 1))
    model = mdp.offsets, mdp.next_state, mdp.probability, mdp.expected_reward
    min_reward = float(mdp.reward.min(initial=0))
    _evaluate_stages(*model, float(gamma), np.ascontiguousarray(policies), min_reward, values)
    return np.where(mdp.terminal, 0, values[len(policies) % 2, :-1])


@jit_inline
def _compute_expectation(
    offsets: IndexArray, next_state: IndexArray, probability: FloatArray, values: FloatArray, pair: int
) -> float:
    """Sum four terms at a time, so that the latency of chained additions does not limit a long row."""
    total, entry, stop = 0.0, u64(offsets[u64(pair)]), u64(offsets[u64(pair + 1)])
    while entry + u64(4) <= stop:
        second, third, fourth = entry + u64(1), entry + u64(2), entry + u64(3)
        total += (
            probability[entry] * values[next_state[entry]] + probability[second] * values[next_state[second]]
        ) + (
            probability[third] * values[next_state[third]] + probability[fourth] * values[next_state[fourth]]
        )
        entry += u64(4)
    while entry < stop:
        total += probability[entry] * values[next_state[entry]]
        entry += u64(1)
    return total


@jit_kernel
def _back_up_stages(
    offsets: IndexArray,
    next_state: IndexArray,
    probability: FloatArray,
    reward: FloatArray,
    gamma: float,
    mask: BoolArray,
    values: FloatArray,
    policy: Policy,
    stage_q: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Fill `stage_q[start:stop]`. The two rows of `values` alternate; NaN marks a state without an action."""
    n_states, n_actions = mask.shape
    flat_mask = mask.ravel()
    for stage in range(start, stop):
        previous, current, q = values[stage % 2], values[1 - stage % 2], stage_q[stage].ravel()
        for pair in range(len(reward)):
            total = _compute_expectation(offsets, next_state, probability, previous, pair)
            q[u64(pair)] = reward[u64(pair)] + gamma * total if flat_mask[u64(pair)] else np.nan
        for state in range(n_states):
            first, best, best_action = state * n_actions, -np.inf, NO_ACTION
            for action in range(n_actions):
                value = q[u64(first + action)]
                best_action = action if value > best else best_action
                best = value if value > best else best
            incumbent = policy[state]
            if q[u64(first + max(incumbent, 0))] == best and incumbent > best_action:
                for action in range(best_action, incumbent):
                    if q[first + action] == best:
                        q[first + action] = np.nextafter(best, -np.inf)
                best_action = incumbent
            policy[state], current[state] = best_action, np.nan if best_action == NO_ACTION else best


@jit_kernel
def _evaluate_stages(
    offsets: IndexArray,
    next_state: IndexArray,
    probability: FloatArray,
    reward: FloatArray,
    gamma: float,
    policies: IntArray,
    min_reward: float,
    values: FloatArray,
) -> None:
    horizon, n_states = policies.shape
    n_actions, lower_bound = len(reward) // n_states, 0.0
    for stage in range(horizon):
        previous, current = values[stage % 2], values[1 - stage % 2]
        lower_bound = min_reward + gamma * lower_bound
        for state in range(n_states):
            pair = state * n_actions + max(policies[stage, state], 0)
            total = _compute_expectation(offsets, next_state, probability, previous, pair)
            has_action = policies[stage, state] != NO_ACTION and offsets[pair] < offsets[pair + 1]
            current[state] = reward[pair] + gamma * total if has_action else lower_bound
