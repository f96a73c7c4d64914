"""Formats states and actions for display. All become strings, since JavaScript rounds large integers."""

from typing import Any

from qdepot.policy.qtable import QTable
from qdepot.policy.rule_text import describe_conditions
from qdepot.policy.rules import describe_region
from qdepot.policy.selection import format_action_key
from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import ABSENT, Feature, Indices
from qdepot.spaces.tree_encoder import TreeEncoder


def describe_states(table: QTable, rows: Indices) -> list[dict[str, Any]]:
    """Return each row's feature values, its display label, its greedy action and its value."""
    encoder = table.states
    actions, values = table.policy[rows].tolist(), table.values[rows].tolist()
    return [
        {
            "features": list_feature_texts(state),
            "label": label,
            "action": format_action(table, action),
            "value": value,
        }
        for state, label, action, value in zip(
            encoder.decode(rows), list_state_labels(encoder, rows), actions, values, strict=True
        )
    ]


def format_action(table: QTable, action_index: int) -> str | None:
    if action_index == ABSENT:
        return None
    names = table.action_names
    return names[action_index] if names else format_action_key(table.action_labels[action_index])


def format_feature_value(feature: Feature, index: int) -> str:
    return f"{feature.name} {feature.describe(index)}" if feature.name else feature.describe(index)


def list_state_labels(encoder: Encoder, rows: Indices) -> list[str]:
    if isinstance(encoder, TreeEncoder):
        regions = (encoder.tree.regions[row] for row in rows.tolist())
        return [describe_conditions(describe_region(encoder, region), encoder) for region in regions]
    indices = zip(*(index.tolist() for index in encoder.unravel_indices(rows)), strict=True)
    return [", ".join(map(format_feature_value, encoder.features, index)) for index in indices]


def list_feature_texts(state: Value) -> list[str]:
    """Return the text of each feature's field in the query form."""
    return list(map(str, state if isinstance(state, list) else [state]))
