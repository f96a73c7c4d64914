"""Checks a learner's Q-values against the solver's solution, which is never copied into them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdepot.rl.arrays import NO_ACTION, BoolArray, FloatArray, IntArray, Policy
from qdepot.rl.dp.value_iteration import Solution, compute_value_lower_bound
from qdepot.rl.evaluation.exact import evaluate_mrp, induce_mrp
from qdepot.rl.mdp import reachability
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.td.config import TdConfig
from qdepot.rl.td.update_rules import ON_POLICY

MAX_VALUE_ERROR = 0.02
"""The maximum error of a state's value, as a fraction of the range of the optimal values."""
MAX_REGRET = 0.01
"""The maximum regret from the start distribution, as a fraction of the optimal value."""

_NOISY_TIE_TOLERANCES = (*reachability.TIE_TOLERANCES, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
_TOLERANCE, _CURVE_TOLERANCE = 1e-9, 1e-6
_SOLVER_ERROR = 1e-7
_MAX_POLICY_ITERATIONS = 100


@dataclass(frozen=True)
class ConvergenceResult:
    policy: Policy
    value: float | None
    error: float
    """The maximum ratio of an error to its limit. Below 1, the table has converged."""


class ConvergenceChecker:
    def __init__(self, mdp: Mdp, config: TdConfig, solution: Solution) -> None:
        self._mdp, self._gamma = mdp, config.gamma
        self._epsilon = epsilon = config.epsilon.end if config.rule in ON_POLICY else 0
        self._target = _solve_epsilon_greedy(mdp, config.gamma, epsilon, solution) if epsilon else solution
        self._states = np.flatnonzero(self._target.policy != NO_ACTION)

    def check_convergence(self, q: FloatArray) -> ConvergenceResult:
        """`q` has shape (n_states, n_actions), and is NaN for unvisited pairs."""
        mdp, gamma, policy = self._mdp, self._gamma, self._extract_policy(q)
        mrp = induce_mrp(mdp, policy)
        true_values = evaluate_mrp(mrp, gamma, _TOLERANCE)
        start_value = mdp.compute_start_value(true_values)

        visited = self._states[policy[self._states] != NO_ACTION]
        required = visited if len(visited) == len(self._states) else np.union1d(visited, self._start_states)
        error = self._compute_value_error(q[required, policy[required]], required)
        if error < 1:
            if self._epsilon:
                behaviour_values = evaluate_mrp(induce_mrp(mdp, policy, self._epsilon), gamma, _TOLERANCE)
                true_values = mdp.compute_q_values(behaviour_values, gamma)[np.arange(mdp.n_states), policy]
            value_error = self._compute_value_error(true_values[visited], visited)
            regret = mdp.compute_start_value(self._target.values - true_values)
            regret_error = np.inf if regret is None else _scale_error(regret, self._max_regret)
            error = max(error, value_error, regret_error)
        if error < 1 and (self._must_terminate & ~_find_terminating_states(mrp))[visited].any():
            error = np.inf
        return ConvergenceResult(policy, start_value, error)

    def estimate_start_value(self, q: FloatArray) -> float | None:
        """Return the greedy policy's value, for the learning curve. Far cheaper than `check_convergence`.

        An unvisited state takes its first legal action. Its lower bound could be below any policy's value.
        """
        policy = self._extract_policy(q)
        policy = np.where(policy == NO_ACTION, self._mdp.action_mask.argmax(axis=1), policy)
        mrp = induce_mrp(self._mdp, policy)
        return self._mdp.compute_start_value(evaluate_mrp(mrp, self._gamma, _CURVE_TOLERANCE))

    def has_unvisited_states(self, policy: Policy) -> bool:
        return bool((policy[self._states] == NO_ACTION).any())

    def is_fixed_point(self, q: FloatArray) -> bool:
        """Whether no update on a deterministic model would change `q` by more than rounding error."""
        mdp, expected = self._mdp, self._target.q
        finite = ~np.isnan(expected)
        if not self._epsilon:
            _, values = reachability.compute_masked_argmax(q, mdp.action_mask)
            expected = mdp.compute_q_values(values, self._gamma)
        return bool(np.allclose(q[finite], expected[finite], rtol=1e-13, atol=1e-13 * self._value_range))

    @cached_property
    def _start_states(self) -> IntArray:
        return self._states[self._mdp.start_distribution[self._states] > 0]

    @cached_property
    def _value_range(self) -> float:
        """The range of the target values or, if they are all equal, their magnitude or the rewards'."""
        values = self._target.values[self._states]
        magnitude = float(np.abs(values).max(initial=0))
        if len(values) and (spread := float(np.ptp(values))) > _SOLVER_ERROR * magnitude:
            return spread
        return magnitude or float(np.abs(self._mdp.reward).max(initial=0))

    @cached_property
    def _must_terminate(self) -> BoolArray:
        """The states with a non-zero value from which the target policy can terminate."""
        terminating = _find_terminating_states(induce_mrp(self._mdp, self._target.policy))
        return np.where(self._target.values == 0, False, terminating)

    @cached_property
    def _max_regret(self) -> float:
        best = self._mdp.compute_start_value(self._target.values) or 0.0
        limit = MAX_REGRET * abs(best)
        if self._gamma < 1 and not self._epsilon:
            # On a long path all policies have nearly equal values, so also compare with the lower bound.
            limit = min(limit, 10 * MAX_REGRET * (best - compute_value_lower_bound(self._mdp, self._gamma)))
        return max(limit, _SOLVER_ERROR * (abs(best) or self._value_range))

    def _extract_policy(self, q: FloatArray) -> Policy:
        # With gamma 1 a zero-reward cycle ties with the best action, and noise puts it slightly ahead.
        tolerances = _NOISY_TIE_TOLERANCES if self._gamma == 1 else reachability.TIE_TOLERANCES
        return reachability.compute_greedy_policy(self._mdp, q, tolerances)

    def _compute_value_error(self, values: FloatArray, states: IntArray) -> float:
        error = np.abs(values - self._target.values[states]).max(initial=0)
        return _scale_error(error, MAX_VALUE_ERROR * self._value_range)


def _scale_error(error: float, limit: float) -> float:
    if error <= 0:
        return 0.0
    return float(error / limit) if limit and np.isfinite(error) else np.inf


def _find_terminating_states(mrp: Mdp) -> BoolArray:
    return reachability.BackwardReachability(mrp).expand_over(mrp.action_mask).reached


def _solve_epsilon_greedy(mdp: Mdp, gamma: float, epsilon: float, solution: Solution) -> Solution:
    """Return SARSA's fixed point, the optimal ε-greedy policy, by policy iteration from `solution`."""
    policy, states = solution.policy, np.arange(mdp.n_states)
    for _ in range(_MAX_POLICY_ITERATIONS):
        q = mdp.compute_q_values(evaluate_mrp(induce_mrp(mdp, policy, epsilon), gamma), gamma)
        values, greedy = q[states, policy], reachability.compute_greedy_policy(mdp, q)
        improves = q[states, greedy] > values + _TOLERANCE * np.abs(values)
        if not improves.any():
            break
        policy = np.where(improves, greedy, policy)
    return Solution(q, np.where(mdp.terminal, 0, q[states, policy]), policy)
