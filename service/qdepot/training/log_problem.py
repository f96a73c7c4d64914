"""A prepared log under a request's constraints and horizon."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qdepot.data.transitions import MISSING
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import TERMINAL, BoolArray, IntArray
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import TransitionDataset
from qdepot.rl.offline.evaluator import PolicyEvaluation, evaluate_policy
from qdepot.rl.offline.finite_horizon import FiniteHorizon, compute_surrogate_gamma, evaluate_stages
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.preparation import PreparedLog, prepare_log
from qdepot.training.encoding import EncodedTransitions

_DEAD_END_STEPS = 100
_MIN_FULL_EPISODES = 5


@dataclass(frozen=True, eq=False)
class LogProblem(PreparedLog):
    allowed: BoolArray | None = None
    """The pairs that planning may use. In a dead end it is all of them, at a large `penalty`."""
    dead_ends: BoolArray | None = None
    """The mask of the states with rows, but none of a permitted action."""
    horizon: FiniteHorizon | None = None


def prepare_problem(logged: LoggedRows, permitted: BoolArray, steps: int | None = None) -> LogProblem:
    """`permitted` has shape (n_states, n_actions), and `steps` is the horizon."""
    gamma = logged.gamma if steps is None else compute_surrogate_gamma(logged.gamma, steps)
    log = LogProblem(
        **vars(prepare_log(replace(logged, gamma=gamma, has_horizon=steps is not None), OfflineConfig()))
    )
    if steps:
        dataset, continuation = log.training, log.continuation
        exits = (dataset.next_state == TERMINAL) & (logged.next_state[log.row_index] != TERMINAL)
        discount = gamma * (dataset.discount if len(dataset.discount) else 1)
        exit_reward = exits.astype(float) * discount * continuation.out_of_support_value
        log = replace(log, horizon=FiniteHorizon(steps, logged.gamma, exit_reward, continuation.penalty))
    return log if permitted.all() else _restrict_log(log, permitted)


def evaluate_served_policy(
    dataset: TransitionDataset, policy: IntArray, horizon: FiniteHorizon | None
) -> PolicyEvaluation:
    """`policy` has shape (n_states,), or with a horizon it may have a row for each number of steps left."""
    if horizon is None:
        return evaluate_policy(dataset, policy, OfflineConfig())
    policies = np.broadcast_to(policy, (horizon.steps, dataset.n_states))
    return evaluate_stages(dataset, policies, horizon, OfflineConfig())


def get_served_policy(table: QTable, horizon: FiniteHorizon | None) -> IntArray:
    return table.policy_with_fallback if horizon is None else table.compute_stage_policies(horizon.steps)


def truncate_at_time_limit(
    rows: EncodedTransitions, episode: NDArray[np.int32] | None
) -> tuple[EncodedTransitions, list[str]]:
    """Return `rows` with the ends at a time limit as truncations, and a note if there are any.

    The longest episodes show a time limit if they all end in the same way. That applies only to the pairs
    that also occur earlier in episodes: a state that encodes the time keeps its real end.
    """
    if episode is None and rows.terminated is not None:
        continues = (rows.next_state[:-1] == rows.state[1:]) | rows.terminated[:-1]
        episode = np.append(0, np.cumsum(rows.terminated[:-1])) if continues.all() else None
    if (
        episode is None
        or (is_end := rows.terminated if rows.is_episode_end is None else rows.is_episode_end) is None
    ):
        return rows, []
    lengths = np.bincount(episode)
    is_last = is_end & (lengths == lengths.max())[episode]
    if is_last.sum() < _MIN_FULL_EPISODES or not (rows.terminated is None or rows.terminated[is_last].all()):
        return rows, []
    pair = rows.state.astype(np.int64) * rows.actions.size + rows.action
    if not (is_last := is_last & np.isin(pair, pair[~is_last])).any():
        return rows, []
    truncated = is_last if rows.truncated is None else is_last | rows.truncated
    # These rows do not show which of them would have terminated anyway, so none of their next states is used.
    next_state = np.where(is_last, np.int32(MISSING), rows.next_state)
    terminated = None if rows.terminated is None else rows.terminated & ~is_last
    note = (
        f"No episode is longer than {lengths.max():,} steps. That was taken for a time limit, so "
        f"{np.count_nonzero(is_last):,} rows at that step count as truncated."
    )
    return replace(rows, next_state=next_state, terminated=terminated, truncated=truncated), [note]


def _restrict_log(log: LogProblem, permitted: BoolArray) -> LogProblem:
    """A dead end gets the lowest mean reward of the log, and planning a penalty of up to 100 reward ranges.

    Where an action is permitted but unlogged, the penalty grows with the state's row count.
    """
    counts = log.training.counts
    dead_ends = np.asarray(counts.any(axis=1) & ~(counts * permitted).any(axis=1))
    log = replace(log, allowed=permitted | dead_ends[:, None], dead_ends=dead_ends)
    if not dead_ends.any():
        return log
    rewards = log.training.mean_reward[counts > 0]
    steps = np.where(permitted.any(axis=1), np.minimum(counts.sum(axis=1), _DEAD_END_STEPS), _DEAD_END_STEPS)
    penalty = dead_ends * steps * (float(np.ptp(np.append(rewards, 0))) or 1)

    def lower_rewards(dataset: TransitionDataset) -> TransitionDataset:
        excess = np.where(dead_ends[:, None], np.nan_to_num(dataset.mean_reward) - rewards.min(), 0)
        return replace(dataset, reward=dataset.reward - dataset.expand_to_rows(excess))

    training, evaluation = lower_rewards(log.training), lower_rewards(log.evaluation)
    return replace(log, training=training, evaluation=evaluation, penalty=log.penalty + penalty[:, None])
