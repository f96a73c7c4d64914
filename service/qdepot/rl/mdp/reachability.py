"""Graph analysis of an MDP: which states can terminate, and by which actions.

A mask of state-action pairs has shape (n_states, n_actions).
"""

from typing import Self

import numpy as np

from qdepot.rl.arrays import (
    NO_ACTION,
    BoolArray,
    FloatArray,
    IndexArray,
    IntArray,
    Policy,
    find_first_index,
    select_max,
)
from qdepot.rl.jit.decorators import jit_kernel
from qdepot.rl.mdp.model import Mdp

TIE_TOLERANCES = (1e-14, 1e-12)
"""Relative tolerances for tied Q-values. Each applies only to states that cannot terminate under the last."""


class BackwardReachability:
    """Breadth-first search back from termination. `policy` has an action towards it for reached states."""

    def __init__(self, mdp: Mdp, absorbing: BoolArray | None = None) -> None:
        """An `absorbing` state counts as terminal, and gets no action."""
        self._mdp = mdp
        self.policy: Policy = np.full(mdp.n_states, NO_ACTION)
        self._distance = np.full(mdp.n_states + 1, np.inf)
        self._queue = np.empty(mdp.n_states, np.uint32)
        sources = np.flatnonzero(False if absorbing is None else absorbing)
        self._count = len(sources)
        self._queue[: self._count] = sources
        self._distance[sources] = 0

    @property
    def reached(self) -> BoolArray:
        return self._distance[:-1] < np.inf

    @property
    def order(self) -> IndexArray:
        """All non-terminal states, those nearest to termination first."""
        unreached = np.flatnonzero(~self.reached & ~self._mdp.terminal).astype(np.uint32)
        return np.concatenate([self._queue[: self._count], unreached])

    def expand_over(self, allowed: BoolArray) -> Self:
        """Search over the `allowed` pairs, first from the terminal transitions with the highest reward."""
        mdp, distance, queue = self._mdp, self._distance, self._queue
        if not mdp.can_terminate and not self._count:
            return self
        pairs, rewards = mdp.terminal_transitions
        is_allowed = allowed.ravel()[pairs]
        pairs, rewards = pairs[is_allowed], rewards[is_allowed]
        is_best = rewards == rewards.max(initial=-np.inf)
        for sources in (pairs,) if is_best.all() else (pairs[is_best], pairs):
            start, graph = self._count, (*mdp.predecessors, allowed.ravel(), mdp.n_actions)
            self._count = _search_backward(*graph, sources, distance, queue, start)
            distance[-1] = 0
            model, states = (mdp.offsets, mdp.next_state, mdp.probability), queue[start : self._count]
            _select_progress_actions(*model, allowed, distance, states, self.policy)
        return self


def compute_greedy_policy(mdp: Mdp, q: FloatArray, tolerances: tuple[float, ...] = TIE_TOLERANCES) -> Policy:
    """Return the argmax of `q`, skipping NaN. Ties go to the action that progresses towards termination."""
    argmax, best = compute_masked_argmax(q, mdp.action_mask)
    if not mdp.can_terminate:
        return argmax
    search = BackwardReachability(mdp)
    for tolerance in tolerances:
        search.expand_over(mdp.action_mask & (q >= (best - tolerance * np.abs(best))[:, None]))
        if search.reached[argmax != NO_ACTION].all():
            break
    return np.where(search.reached, search.policy, argmax)


def compute_masked_argmax(q: FloatArray, allowed: BoolArray) -> tuple[Policy, FloatArray]:
    """Return each state's first maximal `allowed` action and its value; NO_ACTION and -inf if all are NaN."""
    actions, values = np.empty(len(q), np.int64), np.empty(len(q))
    _fill_masked_argmax(np.require(q, float, ["C", "W"]), allowed, actions, values)
    return actions, values


def find_closed_set(mdp: Mdp, allowed: BoolArray) -> BoolArray:
    """Return the largest subset of `allowed` whose non-terminal next states all have a pair in the subset."""
    closed = allowed.copy()
    _prune_pairs(*mdp.predecessors, closed.ravel(), mdp.n_actions, closed.sum(axis=1))
    return closed


def find_zero_reward_pairs(mdp: Mdp) -> BoolArray:
    """Return the pairs from which some policy has an expected reward of 0 at every step."""
    return find_closed_set(mdp, mdp.action_mask & (mdp.expected_reward == 0).reshape(mdp.action_mask.shape))


def find_almost_sure_termination(
    mdp: Mdp, allowed: BoolArray, absorbing: BoolArray
) -> tuple[BoolArray, BackwardReachability]:
    """Return the `allowed` pairs from which a terminal or `absorbing` state is reachable almost surely."""
    while True:
        search = BackwardReachability(mdp, absorbing).expand_over(allowed)
        closed = find_closed_set(mdp, allowed & search.reached[:, None])
        if np.array_equal(closed, allowed):
            return allowed, search
        allowed = closed


@jit_kernel
def _fill_masked_argmax(q: FloatArray, allowed: BoolArray, actions: Policy, values: FloatArray) -> None:
    row = np.empty(q.shape[1])
    for state in range(len(q)):
        best = -np.inf
        for action in range(len(row)):
            row[action] = q[state, action] if allowed[state, action] else -np.inf
            best = select_max(row[action], best)
        actions[state], values[state] = find_first_index(best, row) if best > -np.inf else NO_ACTION, best


@jit_kernel
def _search_backward(
    offsets: IndexArray,
    pairs: IndexArray,
    allowed: BoolArray,
    n_actions: int,
    source_pairs: IndexArray,
    distance: FloatArray,
    queue: IndexArray,
    count: int,
) -> int:
    """Search from `source_pairs` and from the first `count` states of `queue`. Return the new count."""
    head, incoming, depth = 0, source_pairs, 1.0
    while True:
        for pair in incoming:
            if allowed[pair]:
                state = pair // np.uint32(n_actions)
                if distance[state] == np.inf:
                    distance[state] = depth
                    queue[count] = state
                    count += 1
        if head == count:
            return count
        state = queue[head]
        head, incoming, depth = head + 1, pairs[offsets[state] : offsets[state + 1]], distance[state] + 1


@jit_kernel
def _select_progress_actions(
    offsets: IndexArray,
    next_state: IndexArray,
    probability: FloatArray,
    allowed: BoolArray,
    distance: FloatArray,
    states: IndexArray,
    policy: Policy,
) -> None:
    """Among the actions that can reduce `distance`, select the one with the greatest expected reduction."""
    for state in states:
        max_progress = -np.inf
        for action in range(allowed.shape[1]):
            if allowed[state, action]:
                pair = state * allowed.shape[1] + action
                progress, can_progress = 0.0, False
                for transition in range(offsets[pair], offsets[pair + 1]):
                    reduction = distance[state] - distance[next_state[transition]]
                    progress += probability[transition] * (max(reduction, -1.0) if reduction <= 1 else 1e-9)
                    can_progress |= reduction > 0
                if can_progress and progress > max_progress:
                    max_progress, policy[state] = progress, action


@jit_kernel
def _prune_pairs(
    offsets: IndexArray, pairs: IndexArray, mask: BoolArray, n_actions: int, pair_counts: IntArray
) -> None:
    """Repeatedly remove from the flat `mask` the pairs that can lead to a state with no pair in it."""
    stack, size = np.empty(len(pair_counts), np.uint32), 0
    for state in range(len(pair_counts)):
        if pair_counts[state] == 0:
            stack[size] = state
            size += 1
    while size:
        size -= 1
        removed = stack[size]
        for pair in pairs[offsets[removed] : offsets[removed + 1]]:
            if mask[pair]:
                mask[pair] = False
                state = pair // n_actions
                pair_counts[state] -= 1
                if pair_counts[state] == 0:
                    stack[size] = state
                    size += 1
