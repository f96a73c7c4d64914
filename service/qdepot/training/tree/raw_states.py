"""The raw states of a log: each feature's type and values, and the links between rows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.columns import list_labels
from qdepot.data.episodes import sort_by_episode
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.formats.number_parser import NumberFormatError, parse_number_candidates, parse_number_column
from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.tree.feature_types import is_order_meaningless
from qdepot.spaces.encoder import Encoder, try_encode
from qdepot.spaces.labels import EMPTY_LABEL
from qdepot.spaces.tree import RawColumn
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawFeature, RawNumericFeature

_MAX_NULL_MARKERS = 3
_MIN_NUMBERS_AMONG_TEXT = 20
"""A column with text is numeric if it has this many distinct numbers, and few other labels, such as "N/A"."""
_MAX_IDENTIFIERS = 1000
_TYPE_SAMPLE_ROWS = 300_000


@dataclass(frozen=True, eq=False)
class RawStates:
    """The state of each row, followed by the next states that are not the state of the following row."""

    features: tuple[RawFeature, ...]
    columns: dict[int, RawColumn]
    count: int
    next_index: IntArray
    """By row, as are the other arrays: the index of its next state, or MISSING."""
    episode: IntArray
    step: IntArray
    """The number of rows before it in its episode."""

    def build_matrix(self, indices: IntArray) -> FloatArray:
        """Return the states at `indices`, with shape (n, n_features), categories as codes and null as NaN."""
        matrix = np.empty((len(indices), len(self.features)), order="F")
        for index, column in self.columns.items():
            values = column.values[indices]
            matrix[:, index] = (
                values if column.labels is None else np.where(values == MISSING, np.nan, values)
            )
        return matrix

    def encode_with(self, encoder: Encoder) -> IntArray:
        """Return the index of each state in the compatible `encoder`, or ABSENT."""
        if isinstance(encoder, TreeEncoder):
            return encoder.tree.encode_columns(self.columns, self.count)
        feature_indices = []
        for feature, (codes, labels) in zip(encoder.features, self.columns.values(), strict=True):
            if labels is None:
                numbers, codes = np.unique(codes, return_inverse=True)
                labels = [EMPTY_LABEL if number != number else number for number in numbers.tolist()]
            feature_indices.append(np.array([try_encode(feature, label) for label in labels])[codes])
        return encoder.ravel_indices(feature_indices)


def extract_raw_states(rows: Transitions) -> RawStates:
    row_count = len(rows)
    order = np.arange(row_count) if rows.episode is None else sort_by_episode(rows.episode, rows.step)
    earlier, later = order[:-1], order[1:]
    continues = np.ones(row_count, bool) if rows.terminated is None else ~rows.terminated
    is_repeated = rows.has_next_state[earlier]
    for column, next_column in zip(rows.state, rows.next_state or (), strict=False):
        is_repeated &= next_column.codes[earlier] == column.codes[later]
    in_episode = is_repeated if rows.episode is None else rows.episode[earlier] == rows.episode[later]
    in_episode = in_episode & continues[earlier]
    is_linked = in_episode & (is_repeated | ~rows.has_next_state[earlier])

    next_index = np.full(row_count, MISSING)
    next_index[earlier[is_linked]] = later[is_linked]
    appended = np.flatnonzero(continues & rows.has_next_state & (next_index == MISSING))
    next_index[appended] = row_count + np.arange(len(appended))
    step, positions = np.zeros(row_count, np.int64), np.arange(1, row_count)
    step[later] = positions - np.maximum.accumulate(positions * ~in_episode)
    episode = np.cumsum(step == 0) - 1 if rows.episode is None else rows.episode.astype(np.int64)

    features, columns = [], {}
    for index, (name, column) in enumerate(zip(rows.state_names, rows.state, strict=True)):
        codes = (
            np.append(column.codes, rows.next_state[index].codes[appended])
            if rows.next_state
            else column.codes
        )
        feature, columns[index] = _fit_feature(name, column, codes, rows)
        features.append(feature)
    return RawStates(tuple(features), columns, row_count + len(appended), next_index, episode, step)


def drop_unused_labels(states: TreeEncoder) -> TreeEncoder:
    """Return `states` with only one example label for each categorical feature that has no split."""
    features = (
        replace(
            feature, labels=[*islice((label for label in feature.labels if isinstance(label, str)), 1)] or [0]
        )
        if isinstance(feature, RawCategoricalFeature) and index not in states.tree.split_features
        else feature
        for index, feature in enumerate(states.features)
    )
    return replace(states, features=tuple(features))


def _fit_feature(
    name: str | None, column: CategoricalColumn, codes: NDArray[np.int32], rows: Transitions
) -> tuple[RawFeature, RawColumn]:
    """`codes` are those of `column`, and then of the appended next states."""
    counts = np.roll(np.bincount(column.codes + 1, minlength=len(column.labels) + 1), -1)  # Null is last.
    numbers = _parse_numbers(column.labels)
    if numbers is None or _is_categorical(numbers, counts, column, rows):
        labels = [*list_labels(column.labels), EMPTY_LABEL]
        frequent = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), limits.TREE_CATEGORIES)]
        return RawCategoricalFeature([labels[code] for code in frequent], name), RawColumn(codes, labels)
    logged = numbers[counts > 0]
    markers = column.labels[np.isnan(numbers[:-1])].tolist()
    null_labels = (*markers, EMPTY_LABEL) if markers or counts[-1] else ()
    feature = RawNumericFeature((), name, float(np.nanmin(logged)), float(np.nanmax(logged)), null_labels)
    return feature, RawColumn(numbers[codes])


def _parse_numbers(labels: NDArray[Any]) -> FloatArray | None:
    """Return the number of each label and then NaN for null, or None if the labels are text."""
    if labels.dtype != object:
        return np.append(labels.astype(np.float64), np.nan)
    texts = (
        i for i, label in enumerate(labels) if isinstance(label, str) and not parse_number_candidates(label)
    )
    markers = [*islice(texts, _MAX_NULL_MARKERS + 1)]
    if len(markers) <= _MAX_NULL_MARKERS and len(labels) - len(markers) >= _MIN_NUMBERS_AMONG_TEXT:
        with suppress(NumberFormatError):
            numbers, indices = np.full(len(labels) + 1, np.nan), np.delete(np.arange(len(labels)), markers)
            numbers[indices] = parse_number_column(labels[indices])
            return numbers
    return None


def _is_categorical(
    numbers: FloatArray, counts: IntArray, column: CategoricalColumn, rows: Transitions
) -> bool:
    """Return whether the numbers are booleans, or identifiers whose order means nothing."""
    logged = numbers[(counts > 0) & ~np.isnan(numbers)]
    if np.isin(logged, (0, 1)).all():
        return True
    if len(logged) > _MAX_IDENTIFIERS or (logged != np.rint(logged)).any():
        return False
    sample = np.flatnonzero(~np.isnan(numbers)[column.codes])[-_TYPE_SAMPLE_ROWS:]
    levels = np.argsort(np.argsort(numbers))[column.codes[sample]]
    return is_order_meaningless(levels, rows.action.codes[sample].astype(np.int64), rows.reward[sample])
