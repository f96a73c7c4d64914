"""Infers which rows of a log terminate their episode."""

from typing import Literal, NamedTuple

import numpy as np

from qdepot.data.transitions import MISSING
from qdepot.errors import InvalidRows, format_value
from qdepot.rl.arrays import BoolArray
from qdepot.rl.evaluation.exact import evaluate_mrp
from qdepot.rl.offline.learner import OfflineFit
from qdepot.schemas.training import TrainRequest
from qdepot.training.data_checks import MIN_RECORDED_ROWS
from qdepot.training.encoding import EncodedTransitions

_ROWS_PER_STRAY = 500


class Termination(NamedTuple):
    terminated: BoolArray
    """By row."""
    ends: Literal["terminated", "truncated"] | None = None
    note: str | None = None
    is_ambiguous: bool = False
    """Whether the `terminated` rows may be truncated instead."""


def infer_termination(rows: EncodedTransitions, request: TrainRequest) -> Termination:
    if rows.terminated is not None:
        if rows.terminated_missing is not None and request.ends == "terminated":
            # An append added the column, and `ends` still applies to the rows without it.
            return Termination(rows.terminated | (_find_stops(rows) & rows.terminated_missing), request.ends)
        note = "`ends` was not used, since the rows have a `terminated` column." if request.ends else None
        return Termination(rows.terminated, note=note)
    stops = _find_stops(rows)
    if request.ends:
        return Termination(stops & (request.ends == "terminated"), request.ends)
    if not stops.any() or _has_only_stray_stops(rows, stops):
        return Termination(np.zeros_like(stops))
    note = (
        "No column marks where episodes end. The policy is the same whether they terminate or are truncated "
        "where the log stops; its values assume that they terminate. Set `ends` to specify which."
    )
    return Termination(stops, "terminated", note, is_ambiguous=True)


def find_terminal_states(rows: EncodedTransitions, termination: Termination) -> BoolArray:
    """Return the mask of the states that have no rows, and that only terminating rows lead to."""
    if termination.is_ambiguous:
        return np.zeros(rows.states.size, bool)
    terminal: BoolArray = (rows.state_counts == 0) & rows.make_state_mask(
        rows.next_state[termination.terminated]
    )
    return terminal & ~rows.make_state_mask(rows.next_state[~termination.terminated])


def check_termination_is_immaterial(
    rows: EncodedTransitions, stops: BoolArray, terminated_fit: OfflineFit, truncated_fit: OfflineFit | None
) -> None:
    """Raise InvalidRows if the best action depends on whether the `stops` terminate their episodes.

    `truncated_fit` is None if it has no finite value, as with gamma 1.
    """
    dataset, policy = terminated_fit.problem.dataset, terminated_fit.policy
    differs = policy == policy.max()
    if truncated_fit is not None:
        other = truncated_fit.policy
        values, other_values = (evaluate_mrp(dataset.build_mrp(p), dataset.gamma) for p in (policy, other))
        differs = (policy != other) & ~np.isclose(other_values, values, 1e-9, 0, equal_nan=True)
    if differs.any():
        state = rows.states.decode(np.flatnonzero(differs)[:1])[0]
        raise make_ambiguous_end_error(stops, state)


def make_ambiguous_end_error(stops: BoolArray, state: object) -> InvalidRows:
    return InvalidRows(
        f"The log stops at {np.count_nonzero(stops):,} of its rows, first at row {stops.argmax() + 1:,}, "
        "and does not specify whether the episode terminated there. The best action in state "
        f"{format_value(state)} depends on it. Add a `terminated` column, or train with "
        '"ends": "terminated" if the episodes ended, or "ends": "truncated" if recording stopped.'
    )


def _has_only_stray_stops(rows: EncodedTransitions, stops: BoolArray) -> bool:
    """Return whether a recorded log stops only at its last row, and at a few states that occur just once."""
    earlier = np.flatnonzero(stops[:-1])
    if len(stops) < MIN_RECORDED_ROWS or len(earlier) > 2 + len(stops) // _ROWS_PER_STRAY:
        return False
    states = rows.next_state[earlier]
    return len(set(states)) == len(states) and bool(
        ((states != MISSING) & (rows.state_counts[states] == 0)).all()
    )


def _find_stops(rows: EncodedTransitions) -> BoolArray:
    """Return the mask of the rows that the log does not continue, except those marked `truncated`."""
    stops: BoolArray = np.append(rows.state_counts == 0, True)[rows.next_state]
    if rows.is_episode_end is not None:
        stops |= rows.is_episode_end
    return stops if rows.truncated is None else stops & ~rows.truncated
