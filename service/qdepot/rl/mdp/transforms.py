"""Reductions of semi-Markov and constrained problems to an ordinary MDP, which every solver accepts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.mdp.model import Mdp


class DiscountedMdp(NamedTuple):
    mdp: Mdp
    gamma: float


def factor_discounts(duration: FloatArray, terminated: BoolArray, gamma: float) -> tuple[float, FloatArray]:
    """Return the largest γ^duration of the continuing transitions, and each one's further factor."""
    min_duration = 1.0 if terminated.all() else float(duration[~terminated].min())
    return gamma**min_duration, gamma ** np.where(terminated, 0, duration - min_duration)


def reduce_semi_markov(
    mdp: Mdp, columns: dict[str, NDArray[Any]], duration: FloatArray, gamma: float
) -> DiscountedMdp:
    """Return the MDP whose Q-values solve Q(s, a) = Σ p · (r + γ^duration · max Q(s′, ·)).

    Its discount is γ^d, for the minimum duration d. A longer transition also terminates with probability
    1 − γ^(duration − d), which leaves every expected return unchanged (Puterman, sections 5.3 and 11.3).
    `columns` are the arguments of `Mdp.from_transitions` for `mdp`, each with the shape of `duration`.
    """
    common_discount, survival = factor_discounts(duration, columns["terminated"], gamma)
    if len(rows := np.flatnonzero(survival < 1)):
        weights = columns["probability"]
        columns = {name: np.append(column, column[rows]) for name, column in columns.items()}
        columns["probability"] = np.append(weights * survival, weights[rows] * (1 - survival[rows]))
        columns["terminated"][len(duration) :] = True
        start, step_limit = mdp.start_distribution, mdp.step_limit
        mdp = Mdp.from_transitions(mdp.n_states, mdp.n_actions, **columns, start=start, step_limit=step_limit)
    return DiscountedMdp(mdp, common_discount)


def restrict_actions(mdp: Mdp, closed: BoolArray) -> Mdp:
    """Return `mdp` with only the pairs in `closed`, which is a result of `reachability.find_closed_set`."""
    lengths = np.diff(mdp.offsets)
    mask = np.repeat(closed.ravel(), lengths)
    return replace(
        mdp,
        offsets=np.append(0, np.cumsum(lengths * closed.ravel())).astype(np.uint32),
        next_state=mdp.next_state[mask],
        probability=mdp.probability[mask],
        transition_reward=None if mdp.transition_reward is None else mdp.transition_reward[mask],
        expected_reward=np.where(closed.ravel(), mdp.expected_reward, 0),
    )
