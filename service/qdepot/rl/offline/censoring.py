"""What is assumed where an episode continued and the log does not show how."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qdepot.rl.arrays import TERMINAL, BoolArray, FloatArray
from qdepot.rl.mdp.reachability import BackwardReachability
from qdepot.rl.offline.dataset import CENSORED, TransitionDataset

WELL_SAMPLED_COUNT = 10
"""From this many rows, a state or a pair is no longer called thin."""
_PENALTY_STEPS = 100


class Continuation(NamedTuple):
    dataset: TransitionDataset
    penalty: FloatArray | float = 0
    """What the learner subtracts from each pair's reward for leaving the log's support."""
    out_of_support_count: int = 0
    out_of_support_value: float = 0


def close_model(dataset: TransitionDataset, has_horizon: bool) -> Continuation:
    """Give every row a continuation within the log's own states. Changes the rows in place.

    A row that leaves the log's support continues with the lowest value that any state has under the behaviour
    policy. The learner also counts up to 100 steps of the worst mean reward, so that no logged course of
    action looks worse than the unknown.
    """
    next_state, gamma = dataset.next_state, dataset.gamma
    state_counts = dataset.counts.sum(axis=1)
    leaves = np.append(state_counts == 0, [False, False])[next_state] | _find_trapped_rows(dataset)
    observed_counts = dataset.counts - dataset.count_rows(next_state == CENSORED)
    # A log has to stop somewhere, so a single such row of a well-sampled pair counts as censored.
    is_stray = (dataset.count_rows(leaves) == 1) & (observed_counts > WELL_SAMPLED_COUNT)
    stray = leaves & dataset.expand_to_rows(is_stray)
    next_state[stray] = CENSORED
    leaves = (leaves & ~stray) | dataset.expand_to_rows(observed_counts == 0)
    if not leaves.any():
        return Continuation(dataset)

    # To find the values of a continuing task, the rows first rejoin the most frequent state.
    is_episodic, hub = gamma == 1 or (next_state == TERMINAL).any(), state_counts.argmax()
    next_state[leaves] = TERMINAL if is_episodic else hub
    values, leaving_counts = dataset.behaviour_values, dataset.count_rows(leaves)
    lowest = float(np.nanmin(values[state_counts > 0], initial=0 if is_episodic else np.inf))
    rewards = dataset.mean_reward[(leaving_counts == 0) & (observed_counts > 0)]
    reward_range = float(np.abs(rewards).max(initial=0))
    lower_bound = rewards.min(initial=0) * (1 / (1 - gamma) if gamma < 1 else _PENALTY_STEPS)
    shortfall = np.clip(lowest - lower_bound, 0, _PENALTY_STEPS * reward_range) + 1e-6 * (reward_range or 1)
    discount = gamma * (dataset.discount if len(dataset.discount) else 1)
    # Over a long horizon the values move with the policy's average reward, which a constant would not follow.
    rejoins = not (is_episodic or has_horizon) and gamma > 1 - 1 / _PENALTY_STEPS
    next_state[leaves] = hub if rejoins else TERMINAL
    is_censored = next_state == CENSORED
    fraction = leaves + is_censored * dataset.expand_to_rows(leaving_counts / np.maximum(observed_counts, 1))
    dataset.reward[:] += np.minimum(fraction, 1) * discount * (lowest - rejoins * values[hub])
    penalty = gamma * shortfall * leaving_counts / np.maximum(dataset.counts, 1)
    return Continuation(replace(dataset), penalty, int(leaving_counts.sum()), lowest)


def _find_trapped_rows(dataset: TransitionDataset) -> BoolArray | bool:
    """Thin states that lead only to each other are where recording stopped, and no absorbing class."""
    behaviour = dataset.behaviour
    counts = behaviour.counts[:, 0]
    is_thin = (counts > 0) & (counts < WELL_SAMPLED_COUNT)
    if not is_thin.any() or (dataset.gamma < 1 and not dataset.dispersion):
        return False
    process = behaviour.build_mrp(np.zeros(dataset.n_states, np.int64))
    trapped = is_thin & ~BackwardReachability(process, ~is_thin).expand_over(process.action_mask).reached
    if counts[trapped].sum() > len(dataset.reward) // 20:
        return False
    rows: BoolArray = behaviour.expand_to_rows(trapped) & (dataset.next_state >= 0)
    return rows
