"""Chooses a visualization for a Q-table and builds its data, whose size is bounded for any table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qdepot.dashboard.heatmap import Axis, build_heatmap
from qdepot.dashboard.label_order import sort_labels
from qdepot.dashboard.labels import describe_states, format_feature_value, list_feature_texts
from qdepot.dashboard.taxi import build_taxi_map, is_taxi
from qdepot.policy.qtable import QTable
from qdepot.policy.rule_text import list_condition_texts
from qdepot.policy.rules import get_rule_set
from qdepot.policy.selection import format_action_key
from qdepot.spaces.features import ABSENT, BinnedFeature, CategoricalFeature, Feature, Indices, IntegerFeature
from qdepot.spaces.labels import EMPTY_LABEL
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawNumericFeature

_DIRECTIONS = {"up", "down", "left", "right"}
_MAX_CURVE_POINTS = 400
_MAX_PANELS = 4
_MAX_LISTED_LABELS = 30
_MAX_SUGGESTED_LABELS = 100
_MAX_SORTED_LABELS = 5000
_STRIP_WIDTH = 20
_TAXI_EXAMPLE = 328


def build_visualization(table: QTable, around: int | None) -> dict[str, Any]:
    """`kind` is grid, taxi, map, curve, tree or none. `around` is the index of a state to zoom in on."""
    trained = np.flatnonzero(table.policy != ABSENT)
    metadata = {
        "features": list(map(_describe_feature, table.states.features)),
        "example": describe_states(table, _choose_example(table, trained)),
        "action_names": list(
            zip(map(format_action_key, table.action_labels), table.action_names or (), strict=False)
        ),
        "numeric_actions": _has_numeric_actions(table),
        "forbid": [rule.serialize() for rule in table.constraints.rules],
    }
    return metadata | (_build_plot(table, trained, around) if len(trained) else {"kind": "none"})


def _describe_feature(feature: Feature) -> dict[str, Any]:
    """`labels` are suggestions for the feature's field, and `hint` is its range."""
    labels, hint = [], None
    if isinstance(feature, CategoricalFeature):
        known = feature.labels[:_MAX_SUGGESTED_LABELS]
        labels = [str(known[index]) for index in sort_labels(known) if known[index] != EMPTY_LABEL]
    elif isinstance(feature, IntegerFeature):
        hint = feature.describe_domain()
    elif isinstance(feature, RawNumericFeature):
        hint = f"{feature.minimum:.10g} to {feature.maximum:.10g} in the log"
    return {"name": feature.name, "labels": labels, "hint": hint}


def _choose_example(table: QTable, trained: Indices) -> Indices:
    """Return the query form's initial state, if any: a start, the largest leaf, or the median state."""
    start = "".join(table.grid or ()).find("S")
    if start >= 0 and table.policy[start] != ABSENT:
        return np.array([start])
    if table.leaf_statistics is not None and len(trained):
        return trained[[table.leaf_statistics.row_counts[trained].argmax()]]
    if is_taxi(table) and table.policy[_TAXI_EXAMPLE] != ABSENT:
        return np.array([_TAXI_EXAMPLE])
    return trained[len(trained) // 2 :][:1]


def _build_plot(table: QTable, trained: Indices, around: int | None) -> dict[str, Any]:
    features = table.states.features
    if isinstance(table.states, TreeEncoder):
        return {"kind": "tree"} | _build_rules(table, table.states)
    if is_taxi(table):
        return {"kind": "taxi"} | build_taxi_map(table)
    if table.grid and set(table.action_names or ()) == _DIRECTIONS:
        return {"kind": "grid"} | _build_grid(table, table.grid, around)
    if len(features) == 1 and _is_numeric(features[0]) and _has_numeric_actions(table) and len(trained) > 2:
        return {"kind": "curve", "cells": _build_curve(table, trained)}
    if len(features) <= 3 and (axes := _choose_axes(table, trained)):
        return {"kind": "map"} | build_heatmap(table, trained, axes, around)
    return {"kind": "none"}


def _build_grid(table: QTable, grid: tuple[str, ...], around: int | None) -> dict[str, Any]:
    letters = np.frombuffer("".join(grid).encode("ascii", "replace"), "S1")
    states = np.arange(len(letters))
    rows, columns = np.divmod(states, len(grid[0]))
    axes = (Axis.create_singleton(states), Axis("row", rows, str), Axis("column", columns, str))
    # When downsampling, prefer a goal, then a start, then a floor cell, to a wall or a pit.
    priority_by_byte = np.zeros(256, np.int64)
    priority_by_byte[list(b".SG")] = 1, 2, 3
    heatmap = build_heatmap(table, states, axes, around, priority_by_byte[letters.view(np.uint8)])
    for cell in heatmap["cells"]:
        cell["mark"] = letters[cell["index"]].decode()
    return heatmap


def _build_rules(table: QTable, states: TreeEncoder) -> dict[str, Any]:
    rule_set = get_rule_set(table)
    examples = replace(states, tree=rule_set.tree).decode()
    return {
        "rules": [
            rule
            | {
                "condition_texts": list_condition_texts(rule["conditions"], states),
                "example": list_feature_texts(example),
            }
            for rule, example in zip(rule_set.rules, examples, strict=True)
        ]
    }


def _build_curve(table: QTable, trained: Indices) -> list[dict[str, Any]]:
    """A point is at `x`. That of a bin extends to `x_end`; the two unbounded bins get the mean bin width."""
    rows = trained[np.linspace(0, len(trained) - 1, min(len(trained), _MAX_CURVE_POINTS)).round().astype(int)]
    points, feature = describe_states(table, rows), table.states.features[0]
    if not isinstance(feature, BinnedFeature):
        return sorted((p | {"x": float(p["features"][0])} for p in points), key=lambda point: point["x"])
    edges = feature.edges
    width = (edges[-1] - edges[0]) / (len(edges) - 1)
    bounds = [edges[0] - width, *edges, edges[-1] + width]
    bins = table.states.unravel_indices(rows)[0].tolist()
    return [point | {"x": bounds[i], "x_end": bounds[i + 1]} for point, i in zip(points, bins, strict=True)]


def _choose_axes(table: QTable, trained: Indices) -> tuple[Axis, Axis, Axis] | None:
    """Return the panel, row and column axes, or None if the states do not fit a heatmap."""
    features, singleton = table.states.features, Axis.create_singleton(trained)
    indices = table.states.unravel_indices(trained)
    axes = list(map(_build_axis, features, indices))
    if len(axes) == 3:
        index = min((2, 1, 0), key=lambda index: axes[index].size)
        panels = _build_axis(features[index], indices[index], titled=True)
        rows, columns = axes[:index] + axes[index + 1 :]
        return (panels, rows, columns) if panels.size <= _MAX_PANELS else None
    if len(axes) == 2:
        return singleton, axes[0], axes[1]
    if axes[0].is_categorical:
        return (singleton, axes[0], singleton) if len(trained) <= _MAX_LISTED_LABELS else None
    return (singleton, singleton, axes[0]) if len(trained) <= _STRIP_WIDTH else _wrap_axis(axes[0], singleton)


def _build_axis(feature: Feature, indices: Indices, *, titled: bool = False) -> Axis:
    """Build an axis of only the values that occur. Blackjack, for example, has many unreachable states."""
    values = np.flatnonzero(np.bincount(indices))
    if isinstance(feature, CategoricalFeature) and len(values) <= _MAX_SORTED_LABELS:
        values = values[sort_labels([feature.labels[index] for index in values.tolist()])]
    positions = np.zeros(values.max() + 1, np.int64)
    positions[values] = np.arange(len(values))
    format_label = partial(format_feature_value, feature) if titled else partial(feature.describe, short=True)
    return Axis(
        feature.name,
        positions[indices],
        lambda index: format_label(int(values[index])),
        is_categorical=isinstance(feature, CategoricalFeature) and not _is_numeric(feature),
    )


def _wrap_axis(axis: Axis, singleton: Axis) -> tuple[Axis, Axis, Axis]:
    """Wrap one long axis into rows of `_STRIP_WIDTH` cells."""
    lines, positions = np.divmod(axis.positions, _STRIP_WIDTH)
    rows = Axis(axis.name or "state", lines, lambda line: axis.format_tick(line * _STRIP_WIDTH))
    return singleton, rows, Axis(None, positions, lambda _: "")


def _has_numeric_actions(table: QTable) -> bool:
    features = table.actions.features
    return not table.action_names and len(features) == 1 and _is_numeric(features[0])


def _is_numeric(feature: Feature) -> bool:
    if isinstance(feature, BinnedFeature):
        return not feature.has_empty_bin
    return not isinstance(feature, CategoricalFeature) or str not in set(map(type, feature.labels))
