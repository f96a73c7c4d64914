"""Value iteration with policy evaluation sweeps between improvements (modified policy iteration)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdepot.errors import Invalid
from qdepot.rl.arrays import NO_ACTION, BoolArray, FloatArray, IndexArray, Policy
from qdepot.rl.dp import bellman, improvement
from qdepot.rl.dp.improvement import ActionEliminationImprovement, GaussSeidelImprovement
from qdepot.rl.evaluation.exact import evaluate_policy
from qdepot.rl.mdp import reachability
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.reachability import BackwardReachability, compute_greedy_policy, compute_masked_argmax

_RELATIVE_ERROR = 1e-8
_MAX_EVALUATION_TOLERANCE = 0.02
_SWEEPS_PER_ITERATION = 30

IterationCallback = Callable[[], None]


@dataclass(frozen=True, eq=False)
class Solution:
    q: FloatArray
    """(n_states, n_actions). NaN where an action is illegal or, with gamma 1, risks an unbounded loss."""
    values: FloatArray
    """(n_states,). 0 in terminal states, and NaN where every Q-value is NaN."""
    policy: Policy


def solve_mdp(mdp: Mdp, gamma: float, on_iteration: IterationCallback = lambda: None) -> Solution:
    """Solve the Bellman optimality equation Q(s, a) = r(s, a) + γ · Σ P(s′ | s, a) · max Q(s′, ·)."""
    if gamma < 1:
        q, policy = _solve_discounted(mdp, gamma, on_iteration)
    else:
        q, policy = _solve_undiscounted(mdp, on_iteration)
    return Solution(q, np.where(mdp.terminal, 0, q[np.arange(mdp.n_states), policy]), policy)


def compute_value_lower_bound(mdp: Mdp, gamma: float) -> float:
    """Return min over s of max over a of r / (1 − γ·P(no termination)), a bound on V* for gamma < 1."""
    continuation = mdp.compute_expectation(np.ones(mdp.n_states)).ravel() if mdp.can_terminate else 1
    repeated_value = (mdp.expected_reward / (1 - gamma * continuation)).reshape(mdp.action_mask.shape)
    best = compute_masked_argmax(repeated_value, mdp.action_mask)[1][~mdp.terminal]
    return float(best.min()) if len(best) else 0.0


def _solve_discounted(mdp: Mdp, gamma: float, callback: IterationCallback) -> tuple[FloatArray, Policy]:
    search = BackwardReachability(mdp).expand_over(mdp.action_mask)
    values = np.full(mdp.n_states, compute_value_lower_bound(mdp, gamma) if mdp.can_terminate else 0.0)
    myopic = compute_masked_argmax(mdp.expected_reward.reshape(mdp.action_mask.shape), mdp.action_mask)[0]
    policy = np.where(search.reached, search.policy, myopic)
    values = _iterate_values(mdp, gamma, mdp.action_mask, search.order, values, policy, callback)
    q = mdp.compute_q_values(values, gamma)
    return q, compute_greedy_policy(mdp, q)


def _solve_undiscounted(mdp: Mdp, callback: IterationCallback) -> tuple[FloatArray, Policy]:
    """Start from a proper policy's values. From zeros, a zero-reward cycle could retain an unearned value."""
    zero_reward = reachability.find_zero_reward_pairs(mdp)
    absorbing = zero_reward.sum(axis=1) > 0
    allowed, search = reachability.find_almost_sure_termination(mdp, mdp.action_mask, absorbing)
    improper, order, policy = ~search.reached & ~mdp.terminal, search.order, search.policy
    if improper.any() and mdp.expected_reward.max() > 0:
        # Detect a positive-reward cycle among improper states, by allowing every state to stop with value 0.
        stop_policy = np.full(mdp.n_states, NO_ACTION)
        _iterate_values(mdp, 1, mdp.action_mask, order, np.zeros(mdp.n_states), stop_policy, callback)
    if mdp.start_distribution[improper].any():
        raise _make_divergence_error(
            "from the start, no policy terminates or reaches a zero-reward cycle with probability 1"
        )

    absorbing_action = zero_reward.argmax(axis=1)
    values = np.where(improper, 0, evaluate_policy(mdp, np.where(absorbing, absorbing_action, policy), 1))
    values = _iterate_values(mdp, 1, allowed, order[~improper[order]], values, policy, callback)
    q = np.where(allowed, mdp.compute_q_values(values, 1), np.nan)
    # Strict improvements keep the policy proper. Among ties, prefer the actions that terminate sooner.
    policy = np.where(absorbing & (policy == NO_ACTION), absorbing_action, policy)
    best = q[np.arange(mdp.n_states), policy][:, None]
    ties = BackwardReachability(mdp).expand_over(q >= best - reachability.TIE_TOLERANCES[-1] * np.abs(best))
    return q, np.where(ties.reached, ties.policy, policy)


def _iterate_values(
    mdp: Mdp,
    gamma: float,
    allowed: BoolArray,
    order: IndexArray,
    initial_values: FloatArray,
    policy: Policy,
    on_iteration: IterationCallback,
) -> FloatArray:
    """Alternate evaluation and improvement until convergence. Update `policy` in place and return the values.

    With gamma 1, a state with NO_ACTION has the value 0 until an action exceeds it.
    """
    system, states = bellman.build_bellman_system(mdp, order, gamma)
    order, values = states[: len(order)].astype(np.uint32), np.append(initial_values, 0)[states]
    actions, first_rows = policy[order], np.arange(len(order)) * mdp.n_actions
    kind = ActionEliminationImprovement if system.continuing else GaussSeidelImprovement
    improver = kind(system, allowed.take(order, axis=0), values, actions)
    tolerance = max(_RELATIVE_ERROR * (1 - gamma), improvement.MIN_RELATIVE_GAIN)
    current = bellman.PolicySystem(system)
    sweeps, next_cycle_check, evaluation_tolerance = 0, 0, _MAX_EVALUATION_TOLERANCE
    while True:
        current.update_rows(np.where(actions == NO_ACTION, -1, first_rows + actions))
        if is_exact := sweeps >= bellman.MAX_SWEEPS:
            bellman.solve_linear_system(current.system, values)
        else:
            sweeps += bellman.run_sweeps(current.system, values, evaluation_tolerance, _SWEEPS_PER_ITERATION)
        residual, n_changed = improver.improve_policy(current.system)
        converged = residual <= tolerance or (is_exact and not n_changed)
        if gamma == 1 or converged:
            policy[order] = actions
        if gamma == 1 and (converged or sweeps >= min(next_cycle_check, bellman.MAX_SWEEPS)):
            _check_policy_is_proper(mdp, policy)
            next_cycle_check = 2 * sweeps
        if converged:
            values[states] = values.copy()
            return values[:-1]
        # Evaluate coarsely while many actions still change.
        factor = min(_MAX_EVALUATION_TOLERANCE, 30 * n_changed / len(order))
        evaluation_tolerance = max(tolerance / 2, min(residual, 1) * factor)
        on_iteration()


def _check_policy_is_proper(mdp: Mdp, policy: Policy) -> None:
    """Strict improvements make a proper policy improper only through a positive-reward cycle."""
    search = BackwardReachability(mdp, policy == NO_ACTION)
    if not search.expand_over(mdp.action_mask & (policy[:, None] == np.arange(mdp.n_actions))).reached.all():
        raise _make_divergence_error("a cycle of states has a positive total reward")


def _make_divergence_error(reason: str) -> Invalid:
    return Invalid(f"With gamma 1 this problem has no finite value: {reason}. Use a gamma below 1.")
