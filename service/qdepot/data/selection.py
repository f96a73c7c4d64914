"""Selects rows of Transitions."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from qdepot.data.columns import RowIndex, decode_labels, slice_column
from qdepot.data.transitions import CategoricalColumn, Transitions


def take_rows(rows: Transitions, index: RowIndex) -> Transitions:
    """Return the rows at `index`, with only the labels that they use."""
    changes: dict[str, Any] = {
        field.name: array[index]
        for field in fields(rows)
        if isinstance(array := getattr(rows, field.name), np.ndarray) and field.name != "episode_labels"
    }
    if rows.episode is not None and rows.episode_labels is not None:
        episode = slice_column(CategoricalColumn(rows.episode_labels, rows.episode), index)
        changes |= {"episode": episode.codes, "episode_labels": episode.labels}
    if rows.next_state is None:
        changes["state"] = tuple(slice_column(column, index) for column in rows.state)
    else:
        features = (_slice_feature(*pair, index) for pair in zip(rows.state, rows.next_state, strict=True))
        changes["state"], changes["next_state"] = zip(*features, strict=True)
    return replace(
        rows,
        action=slice_column(rows.action, index),
        covariates={name: slice_column(column, index) for name, column in rows.covariates.items()},
        unmapped={name: column.take_rows(index) for name, column in rows.unmapped.items()},
        **changes,
    )


def get_state(rows: Transitions, row: int) -> Any:
    """Return the state of one row as a JSON value."""
    features = [decode_labels(slice_column(column, slice(row, row + 1)))[0] for column in rows.state]
    return features if len(features) > 1 else features[0]


def _slice_feature(
    state: CategoricalColumn, next_state: CategoricalColumn, index: RowIndex
) -> tuple[CategoricalColumn, CategoricalColumn]:
    """If both columns share their labels, so do the results."""
    if state.labels is not next_state.labels:
        return slice_column(state, index), slice_column(next_state, index)
    codes = np.concatenate([state.codes[index], next_state.codes[index]])
    both = slice_column(CategoricalColumn(state.labels, codes), slice(None))
    state_codes, next_codes = np.split(both.codes, 2)
    return CategoricalColumn(both.labels, state_codes), CategoricalColumn(both.labels, next_codes)
