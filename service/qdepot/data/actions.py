"""The action column of Transitions: its features, its encoder, and the illegal actions of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qdepot.data.columns import decode_labels, encode_labels, index_combinations, list_labels, remap_codes
from qdepot.data.selection import get_state, take_rows
from qdepot.data.transitions import CategoricalColumn, Transitions
from qdepot.errors import InvalidRows, format_value
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature


def make_action_encoder(rows: Transitions) -> Encoder:
    """Return the encoder whose indices are the codes of `rows.action`."""
    labels = rows.action.labels.tolist()
    if len(rows.action_names) == 1:
        return Encoder((CategoricalFeature(labels),))
    columns = [encode_labels(feature_labels) for feature_labels in zip(*labels, strict=True)]
    features = map(CategoricalFeature, (list_labels(column.labels) for column in columns), rows.action_names)
    return Encoder(tuple(features), np.column_stack([column.codes for column in columns]))


def combine_action_features(features: Sequence[CategoricalColumn]) -> CategoricalColumn:
    """Return one column of tuples, which is MISSING where any of `features` is."""
    if len(features) == 1:
        return features[0]
    _, first_rows, codes = np.unique(index_combinations(features), return_index=True, return_inverse=True)
    columns = [decode_labels(CategoricalColumn(c.labels, c.codes[first_rows])) for c in features]
    actions: list[Any] = [None if None in action else action for action in zip(*columns, strict=True)]
    encoded = encode_labels(actions)
    return CategoricalColumn(encoded.labels, remap_codes(codes, encoded.codes))


def remove_illegal_actions(rows: Transitions) -> Transitions:
    """Remove every row of a model's state-action pairs that have an outcome with the reward -inf."""
    if rows.probability is None or not (is_infinite := np.isneginf(rows.reward)).any():
        return rows
    pairs, states = index_combinations([*rows.state, rows.action]), index_combinations(rows.state)
    # A dense model lists every next state of an illegal action, some with probability 0.
    is_possible = (rows.probability > 0) | (np.bincount(pairs, rows.probability) == 0)[pairs]
    is_legal = ~is_infinite & ~np.isin(pairs, pairs[is_infinite & is_possible])
    if not (has_legal_action := np.isin(states, states[is_legal])).all():
        row = int(has_legal_action.argmin())
        raise InvalidRows(
            f"Every action of state {format_value(get_state(rows, row))}, first in row {row + 1}, has "
            "the reward -inf. Give one a finite reward, or remove the state's rows if it is terminal."
        )
    return take_rows(rows, is_legal)


def list_actions(column: CategoricalColumn, max_count: int | None = None) -> list[Any]:
    """Return the distinct actions as JSON values."""
    actions: list[Any] = list_labels(column.labels[:max_count])
    return [list(action) if type(action) is tuple else action for action in actions]
