"""The `tree` part of a table file: plain JSON arrays, as `schemas.tree_files.TreeSpec` describes them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qdepot.errors import Invalid
from qdepot.policy.qtable import LeafStatistics, QTable
from qdepot.spaces.labels import Label, get_label_sort_key
from qdepot.spaces.regions import Split
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawFeature, RawNumericFeature

_STATISTICS_FIELDS = ("rows", "advantage", "advantage_error")


def serialize_tree(table: QTable) -> dict[str, Any] | None:
    if not isinstance(table.states, TreeEncoder):
        return None
    nodes = table.states.tree.nodes
    arrays = zip(_STATISTICS_FIELDS, table.leaf_statistics or (), strict=False)
    return {
        "features": list(map(_serialize_feature, table.states.features)),
        "feature": [split and split.feature for split in nodes],
        "threshold": [split and split.threshold for split in nodes],
        "labels": [split and sorted(split.labels, key=get_label_sort_key) for split in nodes],
        **{name: array.tolist() for name, array in arrays},
    }


def attach_tree(table: QTable, fields: Mapping[str, Any]) -> QTable:
    """Replace the states of `table`, which are the leaves' indices, with the tree."""
    try:
        features = tuple(map(_deserialize_feature, fields["features"]))
        nodes = tuple(
            None if index is None else Split(index, threshold, _parse_labels(features[index], labels or ()))
            for index, threshold, labels in zip(
                fields["feature"], fields["threshold"], fields["labels"], strict=True
            )
        )
        tree = DecisionTree(nodes)
        if table.states.decode(np.arange(min(table.states.size, tree.size + 1))) != [
            *range(len(tree.regions))
        ]:
            raise ValueError(f"the table's states must be its leaves, numbered from 0 to {tree.size - 1}")
        statistics = _deserialize_statistics(fields, table.q.shape)
    except ValueError as error:
        raise Invalid(f"The table's tree is invalid: {error}.") from None
    return replace(table, states=TreeEncoder(features, tree=tree), leaf_statistics=statistics)


def _serialize_feature(feature: RawFeature) -> dict[str, Any]:
    if isinstance(feature, RawCategoricalFeature):
        return {"kind": "labels", "name": feature.name, "labels": feature.labels}
    bounds = {"minimum": feature.minimum, "maximum": feature.maximum}
    return {"kind": "numbers", "name": feature.name, **bounds, "null_labels": feature.null_labels}


def _deserialize_feature(fields: Mapping[str, Any]) -> RawFeature:
    if fields["kind"] == "labels":
        return RawCategoricalFeature(
            [*map(RawCategoricalFeature.parse_value, fields["labels"])], fields["name"]
        )
    return RawNumericFeature(
        (), fields["name"], fields["minimum"], fields["maximum"], (*fields["null_labels"],)
    )


def _parse_labels(feature: RawFeature, labels: Iterable[object]) -> frozenset[Label]:
    return frozenset(map(feature.parse_value, labels))


def _deserialize_statistics(fields: Mapping[str, Any], shape: tuple[int, ...]) -> LeafStatistics | None:
    rows, *tables = (fields.get(name) or [] for name in _STATISTICS_FIELDS)
    if not rows and not any(tables):
        return None
    if len(rows) != shape[0] or any([*map(len, table)] != [shape[1]] * shape[0] for table in tables):
        raise ValueError(
            "rows needs an item, and advantage and advantage_error a row of actions, for each leaf"
        )
    return LeafStatistics(np.array(rows, np.int64), *(np.array(table, np.float64) for table in tables))
