"""Groups a log's rows into episodes: separates reused ids, and removes the rows that are not decisions."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.selection import take_rows
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.errors import InvalidRows
from qdepot.schemas.datasets import DatasetSchema

_Mask = NDArray[np.bool_]
_Indices = NDArray[np.int32]
_MAX_PADDING_REWARDS = 4


def sort_by_episode(episode: _Indices, step: NDArray[np.float64] | None) -> _Indices:
    """Return the row indices ordered by episode, then by step, then by position."""
    order = np.argsort(episode, kind="stable").astype(np.int32)
    if step is not None and ((np.diff(episode[order]) == 0) & (np.diff(step[order]) < 0)).any():
        return np.lexsort((step, episode)).astype(np.int32)
    return order


def resolve_episodes(rows: Transitions, schema: DatasetSchema) -> Transitions:
    """Return the decisions of `rows`, with a code for each episode in place of the code for each id."""
    if rows.episode is None:
        return rows
    episode, step, has_no_id = rows.episode, rows.step, rows.episode == MISSING
    if has_no_id.any():
        episode = np.where(has_no_id, episode.max() + np.cumsum(has_no_id, dtype=np.int32), episode)
    if step is not None and (has_no_step := np.isnan(step)).any():
        step = np.where(has_no_step, np.arange(len(step)), step)
    rows = replace(rows, episode=episode, step=step)
    if schema.kind == "log" and not rows.one_step:
        rows = _split_episodes(rows, episode, may_be_padded=not schema.ordered)
    if has_no_id.any() and schema.order == "next_state":
        # Otherwise every row without an id would count as the end of an episode.
        rows = replace(rows, episode=None, step=None)
    return replace(rows, is_upload_start=None)


def _split_episodes(rows: Transitions, episode: _Indices, *, may_be_padded: bool) -> Transitions:
    """Start a new episode where the steps of an id restart, and at a decision that follows an end."""
    is_state_only = rows.action.codes == MISSING
    is_end = is_state_only.copy()
    for mask in (rows.terminated, rows.truncated):
        is_end |= False if mask is None else mask
    if rows.step is None and not is_end.any():
        return rows
    starts = rows.is_upload_start
    upload = np.zeros(len(rows), np.int32) if starts is None else np.cumsum(starts, dtype=np.int32)
    if rows.step is not None:
        episode = _split_restarted_steps(episode, rows.step, upload, is_end)
    order = sort_by_episode(episode, rows.step)
    is_first, is_end, is_state_only = _find_changes(episode[order]), is_end[order], is_state_only[order]
    follows_end = _shift_mask(is_end) & ~is_first
    if not (follows_end.any() or is_state_only.any()):
        return replace(rows, episode=episode)
    is_padding = np.zeros(len(rows), bool)
    if may_be_padded:
        is_segment_start = is_first | _find_changes(upload[order]) | _shift_mask(is_state_only)
        is_padding = _find_padding(rows, order, is_segment_start, is_end & ~is_state_only) & ~is_state_only
    is_decision = ~(is_padding | is_state_only)
    is_first |= follows_end & is_decision
    rows = replace(rows, episode=_assign_episode_codes(order, is_first))
    if is_decision.all():
        return rows
    if not is_decision.any():
        raise InvalidRows("Every row has only a state. Append rows that have an action and a reward.")
    if count := np.count_nonzero(is_padding):
        note = (
            f"{count:,} of the rows, first row {order[is_padding].min() + 1:,}, follow the end of their "
            "episode and were not used as decisions. If they are, give them another episode id."
        )
        rows = replace(rows, notes=(*rows.notes, note))
    rows = _copy_final_flags(rows, order, is_state_only & ~is_first & ~follows_end)
    return take_rows(_fill_next_states(rows, order, is_first), np.sort(order[is_decision]))


def _split_restarted_steps(
    episode: _Indices, step: NDArray[np.float64], upload: _Indices, is_end: _Mask
) -> _Indices:
    """Start a new episode where an id repeats its first step, or a step that an earlier upload has.

    Equal steps in consecutive rows are tied timestamps, and steps may arrive in any order.
    """
    order = sort_by_episode(episode, None)
    episode_ids, step, upload = episode[order], step[order], upload[order]
    is_first, follows_end = _find_changes(episode_ids), _shift_mask(is_end[order])
    is_segment_start = is_first | _find_changes(upload)
    increments = np.diff(step, prepend=-np.inf)
    if not (~is_first & ((increments < 0) | ((increments == 0) & (is_segment_start | follows_end)))).any():
        return episode
    min_steps = np.minimum.reduceat(step, np.flatnonzero(is_first))
    is_min_step = step == min_steps[np.cumsum(is_first) - 1]
    is_tie = (increments == 0) & ~follows_end & ~(is_segment_start & is_min_step)

    by_step = np.lexsort((step, episode_ids))
    is_new_step = _find_changes(episode_ids[by_step]) | _find_changes(step[by_step])
    is_from_earlier_upload = np.empty(len(step), bool)
    is_from_earlier_upload[by_step] = _find_changes(upload[by_step])
    is_repeat = ~is_new_step & (~is_tie & (is_from_earlier_upload | is_min_step))[by_step]
    repeat_counts, occurrence = np.cumsum(is_repeat), np.empty(len(step), np.int64)
    occurrence[by_step] = repeat_counts - repeat_counts[_find_last_true(is_new_step)]
    # The n-th episode of an id starts at the first row whose step occurs for the n-th time.
    keys = np.maximum.accumulate(episode_ids.astype(np.int64) * len(step) + occurrence)
    restarts = np.flatnonzero(_find_changes(keys) & ~is_first)
    # An upload may be in any order, so all its rows start the new episode, unless they end the previous one.
    moves = (is_from_earlier_upload & ~(is_min_step & follows_end))[restarts]
    is_first[np.where(moves, _find_last_true(is_segment_start)[restarts], restarts)] = True
    return _assign_episode_codes(order, is_first)


def _find_padding(rows: Transitions, order: _Indices, is_segment_start: _Mask, is_end: _Mask) -> _Mask:
    """Return the mask of the padding, in `order`. A segment is the rows of one id in one upload.

    The rows after a segment's first end are padding, unless the log shows that an id, such as a customer's,
    has several episodes: some of those rows have a reward of their own, which is neither 0 nor in a copy of
    the previous row, and either some end again or a segment has more than _MAX_PADDING_REWARDS of them.
    """
    follows_end = _shift_mask(is_end) & ~is_segment_start
    segment = _find_last_true(is_segment_start)
    is_trailing = _find_last_true(follows_end) > segment
    reward = np.nan_to_num(rows.reward[order])
    differs = _find_changes(reward)
    for column in (*rows.state, rows.action):
        differs |= _find_changes(column.codes[order])
    reward_count = np.bincount(segment[is_trailing & differs & (reward != 0)]).max(initial=0)
    if reward_count <= (0 if (is_trailing & is_end).any() else _MAX_PADDING_REWARDS):
        return is_trailing
    # Each of those episodes may still be followed by one row for its final observation.
    is_segment_end = np.roll(is_segment_start, -1)
    has_final_rows = follows_end[is_segment_end].all() and not (follows_end & (is_end | (reward != 0))).any()
    return follows_end if has_final_rows else np.zeros_like(follows_end)


def _copy_final_flags(rows: Transitions, order: _Indices, is_final: _Mask) -> Transitions:
    """Copy `terminated` and `truncated` from each row in `is_final` to the decision that led to it."""
    changes: dict[str, Any] = {}
    for name in ("terminated", "truncated"):
        if (mask := getattr(rows, name)) is not None:
            changes[name] = mask.copy()
            changes[name][order[np.roll(is_final, -1)]] = mask[order[is_final]]
    return replace(rows, **changes)


def _fill_next_states(rows: Transitions, order: _Indices, is_first: _Mask) -> Transitions:
    """Give each row that has no next state the state of the following row of its episode."""
    is_filled = ~is_first[1:] & ~rows.has_next_state[order[:-1]]
    earlier, later = order[:-1][is_filled], order[1:][is_filled]
    has_next_state, next_state = rows.has_next_state.copy(), []
    has_next_state[earlier] = True
    for index, column in enumerate(rows.state):
        codes = (
            rows.next_state[index].codes.copy() if rows.next_state else np.full_like(column.codes, MISSING)
        )
        codes[earlier] = column.codes[later]
        next_state.append(CategoricalColumn(column.labels, codes))
    is_empty = has_next_state & np.logical_and.reduce([column.codes == MISSING for column in next_state])
    return replace(
        rows, next_state=tuple(next_state), is_next_state_empty=is_empty if is_empty.any() else None
    )


def _assign_episode_codes(order: _Indices, is_first: _Mask) -> _Indices:
    episode = np.empty(len(order), np.int32)
    episode[order] = np.cumsum(is_first, dtype=np.int32) - 1
    return episode


def _find_changes(values: NDArray[Any]) -> _Mask:
    """Return the mask of the first value and of each that differs from its predecessor."""
    return np.append(True, values[1:] != values[:-1])


def _shift_mask(mask: _Mask) -> _Mask:
    return np.append(False, mask[:-1])


def _find_last_true(mask: _Mask) -> _Indices:
    """Return, for each position, the index of the last True at or before it, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask), dtype=np.int32), np.int32(-1)))
