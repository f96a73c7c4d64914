"""Exact policy evaluation. A Markov reward process (MRP) is represented as an Mdp with one action.

A state in which the policy has no legal action is treated as absorbing, with the reward min(0, the model's
minimum reward) at every step. That is a lower bound on the value of any action.
"""

from dataclasses import replace

import numpy as np

from qdepot.rl.arrays import FloatArray, IndexArray, Policy
from qdepot.rl.dp.bellman import MAX_SWEEPS, build_bellman_system, run_sweeps, solve_linear_system
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.mdp import reachability
from qdepot.rl.mdp.model import Mdp

_TOLERANCE = 1e-14
_MIN_PROBABILITY = 1e-22
_MAX_TRANSITIONS = 10**9
_MAX_DENSE_STATES = 600


def evaluate_policy(mdp: Mdp, policy: Policy, gamma: float) -> FloatArray:
    """Return the discounted values, with shape (n_states,): 0 in terminal states, NaN where not finite."""
    return evaluate_mrp(induce_mrp(mdp, policy), gamma)


def compute_mean_return(mdp: Mdp, policy: Policy) -> float | None:
    """Return the expected undiscounted return from the start distribution, within `mdp.step_limit`.

    None if it is not finite, or if a large model's episodes need more than _MAX_TRANSITIONS to propagate.
    """
    mrp, step_limit = induce_mrp(mdp, policy), mdp.step_limit
    if step_limit is None:
        return mrp.compute_start_value(evaluate_mrp(mrp, 1))
    is_small = mrp.n_states <= _MAX_DENSE_STATES
    model = mrp.offsets, mrp.next_state, mrp.probability, mrp.expected_reward
    start = np.append(mrp.start_distribution, 0)
    budget = _MAX_TRANSITIONS // 50 if is_small else _MAX_TRANSITIONS
    scratch = np.zeros(mrp.n_states + 1), np.empty((2, mrp.n_states + 1), np.uint32)
    total = _propagate_distribution(*model, start, *scratch, step_limit, budget)
    if np.isnan(total) and is_small:
        total = _compute_return_by_squaring(mrp, step_limit)
    return total if np.isfinite(total) else None


def compute_mean_lengths(mrp: Mdp, gamma: float) -> FloatArray:
    """Return the expected discounted number of remaining steps from each state."""
    return evaluate_mrp(replace(mrp, expected_reward=mrp.action_mask[:, 0].astype(float)), gamma, 1e-5)


def compute_termination_probability(mrp: Mdp) -> float:
    """Return the probability that an episode terminates, ignoring the step limit."""
    immediate = mrp.compute_expectation(np.zeros(mrp.n_states), terminal_value=1)[:, 0]
    return mrp.compute_start_value(evaluate_mrp(replace(mrp, expected_reward=immediate), 1)) or 0.0


def induce_mrp(mdp: Mdp, policy: Policy, epsilon: float = 0) -> Mdp:
    """Return the MRP of `policy`, which takes a uniformly random legal action with probability `epsilon`."""
    states = np.arange(mdp.n_states)
    has_action = (policy >= 0) & mdp.action_mask[states, policy]
    if epsilon:
        weights = mdp.action_mask * (epsilon / np.maximum(mdp.action_mask.sum(axis=1, keepdims=True), 1))
        weights[states, policy] += 1 - epsilon
        pairs = np.flatnonzero(weights * has_action[:, None])
    else:
        pairs = (states * mdp.n_actions + policy)[has_action]
    first = mdp.offsets[pairs].astype(np.int64)
    counts = mdp.offsets[pairs + 1] - first
    transitions = np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    probability = mdp.probability[transitions] * (np.repeat(weights.ravel()[pairs], counts) if epsilon else 1)
    absorbing = np.flatnonzero(~has_action & ~mdp.terminal)
    absorbing_reward = np.full(len(absorbing), mdp.reward.min(initial=0) if len(absorbing) else 0)
    next_state = np.append(mdp.next_state[transitions], absorbing)
    return Mdp.from_transitions(
        mdp.n_states,
        1,
        state=np.append(np.repeat(pairs // mdp.n_actions, counts), absorbing),
        action=0,
        next_state=next_state % mdp.n_states,
        probability=np.append(probability, np.ones(len(absorbing))),
        reward=np.append(mdp.reward[transitions], absorbing_reward),
        terminated=next_state == mdp.n_states,
        start=mdp.start_distribution,
        step_limit=mdp.step_limit,
    )


def evaluate_mrp(mrp: Mdp, gamma: float, tolerance: float = _TOLERANCE) -> FloatArray:
    """Solve V = r + γ·P·V to a relative `tolerance`. Return V, with shape (n_states,); NaN if not finite."""
    values = np.zeros(mrp.n_states + 1)
    if gamma == 1:
        absorbing = reachability.find_zero_reward_pairs(mrp)[:, 0]
        finite, search = reachability.find_almost_sure_termination(mrp, mrp.action_mask, absorbing)
        diverges, is_constant = ~finite[:, 0] & ~mrp.terminal, absorbing | ~finite[:, 0]
    else:
        search = reachability.BackwardReachability(mrp).expand_over(mrp.action_mask)
        diverges = is_constant = np.zeros(mrp.n_states, bool)
        values[:-1] = np.where(search.reached, 0, mrp.expected_reward / (1 - gamma))
    order = search.order
    system, states = build_bellman_system(mrp, order[~is_constant[order]], gamma)
    ordered_values = values[states]
    if run_sweeps(system, ordered_values, tolerance, MAX_SWEEPS) >= MAX_SWEEPS:
        solve_linear_system(system, ordered_values)
    values[states] = ordered_values
    return np.where(diverges, np.nan, values[:-1])


def _compute_return_by_squaring(mrp: Mdp, steps: int) -> float:
    """Return Σ over t < `steps` of start·Pᵗ·r, by repeated squaring of the dense matrix P."""
    matrix = np.zeros((mrp.n_states + 1, mrp.n_states + 1))
    states = np.repeat(np.arange(mrp.n_states), np.diff(mrp.offsets))
    np.add.at(matrix, (states, mrp.next_state), mrp.probability)
    reward, distribution, total = np.append(mrp.expected_reward, 0), np.append(mrp.start_distribution, 0), 0.0
    while steps:
        if steps % 2:
            total, distribution = total + float(distribution @ reward), distribution @ matrix
        reward, matrix, steps = reward + matrix @ reward, matrix @ matrix, steps // 2
    return total


@jit_kernel
def _propagate_distribution(
    offsets: IndexArray,
    next_state: IndexArray,
    probability: FloatArray,
    reward: FloatArray,
    current: FloatArray,
    following: FloatArray,
    supports: IndexArray,
    steps: int,
    transition_budget: int,
) -> float:
    """Return Σ over t < `steps` of current·Pᵗ·reward, or NaN if that exceeds `transition_budget`."""
    n_states, total, count = len(reward), 0.0, 0
    for state in range(n_states):
        if current[state]:
            supports[0, count] = state
            count += 1
    for step in range(steps):
        read_row, write_row, next_count = step % 2, 1 - step % 2, 0
        for index in range(count):
            state = supports[read_row, index]
            mass, current[state] = current[state], 0.0
            total += mass * reward[state]
            for transition in range(offsets[state], offsets[state + 1]):
                target, flow = next_state[transition], mass * probability[transition]
                if target != n_states and flow > _MIN_PROBABILITY:
                    supports[write_row, next_count] = target
                    next_count += following[target] == 0
                    following[target] += flow
                transition_budget -= 1
        if not next_count:
            break
        if transition_budget < 0:
            return np.nan
        current, following, count = following, current, next_count
    return total
