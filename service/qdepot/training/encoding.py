"""Encodes the labels in `Transitions` as state and action indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.actions import make_action_encoder
from qdepot.data.column_names import normalize_column_name
from qdepot.data.episodes import sort_by_episode
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.errors import Invalid, InvalidRows, format_suggestion, format_value
from qdepot.formats.number_parser import NumberFormatError, parse_finite_candidates, parse_number_column
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.schemas.feature_names import list_feature_keys
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT, BinnedFeature, CategoricalFeature, Feature
from qdepot.spaces.labels import EMPTY_LABEL

Codes = NDArray[np.int32]
_Side = tuple[tuple[CategoricalColumn, ...], BoolArray | None]
"""The columns of state or next_state, and, if features may be empty, the mask of the rows that have one."""

# Up to this many combinations, a bitmap finds the distinct ones faster than sorting.
_MAX_BITMAP_SIZE = 2**24


@dataclass(frozen=True, eq=False)
class EncodedTransitions:
    """Replaces `Transitions` in training. Each array has shape (n_rows,)."""

    states: Encoder
    actions: Encoder
    state: Codes
    action: Codes
    next_state: Codes
    """MISSING where an episode stops in an unrecorded state."""
    is_episode_end: BoolArray | None
    reward: FloatArray
    probability: FloatArray | None
    terminated: BoolArray | None
    truncated: BoolArray | None
    terminated_missing: BoolArray | None

    @cached_property
    def state_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.state, minlength=self.states.size)

    def make_state_mask(self, indices: Codes) -> BoolArray:
        """Return the mask of the states in `indices`, which may contain MISSING."""
        mask = np.zeros(self.states.size + 1, bool)
        mask[indices] = True
        return mask[:-1]

    def create_empty_table(self, fallback_action: object) -> QTable:
        return QTable.create_empty(self.states, self.actions).with_fallback(fallback_action)

    def compute_start_distribution(self, start_states: Sequence[object] | None) -> FloatArray:
        """Return the uniform distribution over `start_states`, by default over all states with rows."""
        indices = (
            np.flatnonzero(self.state_counts)
            if start_states is None
            else [*map(self._encode_start, start_states)]
        )
        return np.bincount(indices, minlength=self.states.size) / len(indices)

    def _encode_start(self, state: object) -> int:
        try:
            _, index = self.states.encode(state)
        except ValueError as error:
            raise Invalid(f"{format_value(state)} in start_states is not a state: {error}.") from None
        if index == ABSENT or not self.state_counts[index]:
            raise Invalid(f"No row has the state {format_value(state)}. Remove it from start_states.")
        return index


def encode_transitions(rows: Transitions, discretizers: dict[int, BinnedFeature]) -> EncodedTransitions:
    """Encode `rows`. The state features whose index is not in `discretizers` are categorical."""
    features, code_maps = zip(
        *(_fit_feature(rows, i, discretizers.get(i)) for i in range(len(rows.state))), strict=True
    )
    sides = [rows.state] if rows.next_state is None else [rows.state, rows.next_state]
    has_empty_features = any(code_map is not None and code_map[MISSING] != MISSING for code_map in code_maps)
    masks = [None, rows.has_next_state if has_empty_features else None]
    states, (state, *others) = _encode_states(features, code_maps, list(zip(sides, masks, strict=False)))
    next_state, is_episode_end = others[0] if others else np.full_like(state, MISSING), None
    if rows.episode is not None:
        earlier, later = _find_consecutive_rows(rows.episode, rows.step)
        is_episode_end = np.ones(len(rows), bool)
        is_episode_end[earlier] = False
        next_state = next_state.copy()
        next_state[earlier] = np.where(next_state[earlier] == MISSING, state[later], next_state[earlier])
    actions = make_action_encoder(rows)
    unchanged = rows.reward, rows.probability, rows.terminated, rows.truncated, rows.terminated_missing
    return EncodedTransitions(
        states, actions, state, rows.action.codes, next_state, is_episode_end, *unchanged
    )


def build_discretizers(
    names: tuple[str | None, ...], bins: list[list[float]] | dict[str, list[float]] | None
) -> dict[int, BinnedFeature]:
    """Return the discretizers that a request's `bins` specifies, by feature index."""
    if isinstance(bins, list):
        if len(bins) != len(names):
            raise Invalid(
                f"bins has {len(bins)} lists of edges, and the state has {len(names)} features. Give a list "
                'for each feature ([] for no bins), or name the features: {"amount": [10, 100]}.'
            )
        edges_by_index = dict(enumerate(bins))
    else:
        keys = list_feature_keys(names)
        normalized, edges_by_index = {normalize_column_name(key): i for i, key in enumerate(keys)}, {}
        for key, edges in (bins or {}).items():
            if (
                index := keys.index(key) if key in keys else normalized.get(normalize_column_name(key))
            ) is None:
                raise Invalid(
                    f"bins names {format_value(key)}, and the features of the state are "
                    f"{', '.join(map(format_value, keys))}.{format_suggestion(key, keys)}"
                )
            edges_by_index[index] = edges
    return {i: BinnedFeature(tuple(edges), names[i]) for i, edges in edges_by_index.items() if edges}


def _fit_feature(
    rows: Transitions, index: int, discretizer: BinnedFeature | None
) -> tuple[Any, Codes | None]:
    """Return a state feature, and its index for each code and for MISSING (None for the identity)."""
    column, name = rows.state[index], rows.state_names[index]
    has_empty_values = _has_empty_values(rows, index)
    if discretizer is None and has_empty_values:
        feature = CategoricalFeature([*column.labels.tolist(), EMPTY_LABEL], name)
        return feature, np.arange(feature.size, dtype=np.int32)
    if discretizer is None:
        return CategoricalFeature(column.labels.tolist(), name), None
    is_number, values = _parse_feature_numbers(rows, index)
    discretizer = replace(discretizer, has_empty_bin=has_empty_values)
    code_map = np.full(len(column.labels) + 1, MISSING, np.int32)
    code_map[:-1][is_number] = discretizer.encode_batch(values)
    code_map[MISSING] = discretizer.encode(EMPTY_LABEL) if has_empty_values else MISSING
    return discretizer, code_map


def _parse_feature_numbers(rows: Transitions, index: int) -> tuple[BoolArray, NDArray[Any]]:
    """Return the mask of a feature's labels that are numbers, and their values.

    In a log, text that occurs only as a next state is an unknown state, so that one such row fails no job.
    """
    column, name = rows.state[index], rows.state_names[index] or "state"
    is_number = np.ones(len(column.labels), bool)
    if column.labels.dtype != object:
        return is_number, column.labels
    if rows.probability is None:
        for code in np.flatnonzero(np.bincount(column.codes + 1, minlength=len(is_number) + 1)[1:] == 0):
            is_number[code] = bool(parse_finite_candidates(column.labels[code]))
    try:
        return is_number, parse_number_column(column.labels[is_number])
    except NumberFormatError as error:
        code = np.flatnonzero(is_number)[error.label_index]
        row_numbers = np.flatnonzero(column.codes == code) + 1
        location = f" in row {row_numbers[0]:,}" if len(row_numbers) else ""
        label = format_value(column.labels[code])
        raise InvalidRows(
            f"{format_value(name)} cannot be binned: {label}{location} {error}.", column=name
        ) from None


def _has_empty_values(rows: Transitions, index: int) -> bool:
    if rows.state[index].codes.min() == MISSING:
        return True
    if rows.next_state is None or rows.next_state[index].codes.min() != MISSING:
        return False
    return bool((rows.has_next_state & (rows.next_state[index].codes == MISSING)).any())


def _encode_states(
    features: tuple[Feature, ...],
    code_maps: tuple[Codes | None, ...],
    sides: list[_Side],
) -> tuple[Encoder, list[Codes]]:
    """Return the encoder of the states in `sides` (state and next_state), and each side's state indices."""

    def encode_column(side: _Side, index: int) -> Codes:
        (columns, has_state), code_map = side, code_maps[index]
        codes = columns[index].codes if code_map is None else code_map[columns[index].codes]
        return codes if has_state is None else np.where(has_state, codes, np.int32(MISSING))

    if len(features) == 1:
        return Encoder(features), [encode_column(side, 0) for side in sides]
    # Each feature is one digit of a mixed-radix key, with 0 for MISSING. Ranking the keys prevents overflow.
    keys = np.zeros((len(sides), len(sides[0][0][0].codes)), np.int32)
    members = np.zeros((1, 0), np.int32)
    radices: list[int] = []
    for index, feature in enumerate(features):
        if radices and len(members) * math.prod(radices) * (feature.size + 1) > _MAX_BITMAP_SIZE:
            keys, members, radices = *_rank_keys(keys, members, radices), []
        radices.append(feature.size + 1)
        if len(members) * math.prod(radices) >= 2**31:
            keys = keys.astype(np.int64)
        for key, side in zip(keys, sides, strict=True):
            key *= feature.size + 1
            key += encode_column(side, index) + 1
    keys, members = _rank_keys(keys, members, radices)
    is_complete = (members != MISSING).all(axis=1)
    state_indices = np.where(is_complete, np.cumsum(is_complete) - 1, MISSING).astype(np.int32)
    return Encoder(features, members[is_complete]), [state_indices[key] for key in keys]


def _rank_keys(keys: NDArray[Any], members: Codes, radices: list[int]) -> tuple[Codes, Codes]:
    """Return the dense rank of each key, and the feature indices of each distinct key."""
    shape = (len(members), *radices)
    if math.prod(shape) <= _MAX_BITMAP_SIZE:
        bitmap = np.zeros(math.prod(shape), bool)
        bitmap[keys] = True
        distinct, ranks = np.flatnonzero(bitmap), (np.cumsum(bitmap, dtype=np.int32) - 1)[keys]
    else:
        distinct = np.sort(keys, axis=None)
        distinct = np.compress(np.append(True, distinct[1:] != distinct[:-1]), distinct)
        ranks = np.empty(keys.shape, np.int32)
        for rank, key in zip(ranks, keys, strict=True):
            order = key.argsort()  # Searching in sorted order avoids cache misses.
            rank[order] = distinct.searchsorted(key[order])
    prefix, *digits = np.unravel_index(distinct, shape)
    return ranks, np.column_stack([members[prefix], *(digit - 1 for digit in digits)]).astype(np.int32)


def _find_consecutive_rows(episode: Codes, step: FloatArray | None) -> tuple[Codes, Codes]:
    """Return the indices of each row that has a next row in its episode, and of that next row."""
    order = sort_by_episode(episode, step)
    same_episode = np.diff(episode[order]) == 0
    return order[:-1][same_episode], order[1:][same_episode]
