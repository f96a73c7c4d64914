"""Random tree versions, and states on and around their splits."""

import math
from dataclasses import replace

import numpy as np

from qdepot.data.columns import encode_labels
from qdepot.data.transitions import Transitions, UnmappedColumn
from qdepot.policy.qtable import LeafStatistics, QTable
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature
from qdepot.spaces.labels import canonicalize_label
from qdepot.spaces.regions import NULL_SET, Split
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawNumericFeature

THRESHOLDS = [-2.5, 0.0, 0.1, 0.6, 30.0, 1e-7, 12345.678]
LABELS = ["ios", "o'neil", 'say "hi"', "a\\b", "x\n--", "100%", "雪", 7, ""]
FEATURES = (
    RawNumericFeature((), "amount", -10, 20_000, ("",)),
    RawNumericFeature((), 'wear" OR 1=1 --', -10, 20_000),
    RawCategoricalFeature(LABELS, "it's a device"),
    RawCategoricalFeature([0, 1], "is_member"),
)
ACTIONS = ["none", "it's free", "'); DROP TABLE states; --"]
FORBID = [
    {"action": "none", "when": {"amount": {"gte": 0.6, "lt": 30}, "is_member": 1}},
    {"action": "it's free", "when": {FEATURES[1].name: {"gt": 0.1}}},
    {"action": "it's free", "when": {"it's a device": {"in": ["ios", "web"]}, "amount": {"in": [0, 30]}}},
    {"action": ACTIONS[2], "when": {"amount": {"lte": 5}, "it's a device": "雪"}},
]


def make_tree_table(nodes, q, features=FEATURES, actions=ACTIONS):
    states = TreeEncoder(features, tree=DecisionTree(tuple(nodes)))
    q = np.array(q, float)
    statistics = LeafStatistics(
        np.full(len(q), 100), q - q.mean(axis=1, keepdims=True), np.full(q.shape, 0.1)
    )
    table = QTable.create_empty(states, Encoder((CategoricalFeature(actions),)), leaf_statistics=statistics)
    return table.with_q_values(q)


def make_wide_tree_table(leaf_count, label_size):
    """Return a table whose every rule lists 50 labels of `label_size` characters."""

    def split_range(region, bounds):
        if bounds is None:
            return Split(1, None, frozenset(labels)), (0, leaf_count // 2), (0, leaf_count // 2)
        low, high = bounds
        middle = (low + high) // 2
        return (
            (Split(0, float(middle), frozenset()), (low, middle), (middle, high)) if high - low > 1 else None
        )

    labels = [f"{'c' * label_size}{index}" for index in range(50)]
    features = (
        RawNumericFeature((), "x", 0, leaf_count),
        RawCategoricalFeature([*labels, "other"], "category"),
    )
    tree, _ = DecisionTree((None,)).grow_leaves([None], split_range)
    return make_tree_table(tree.nodes, np.tile(np.eye(2), (leaf_count // 2, 1)), features, ["a", "b"])


def sample_tree_table(seed, max_depth=5):
    rng = np.random.default_rng(seed)

    def sample_split(region, depth):
        if depth == max_depth:
            return None
        index = int(rng.integers(len(FEATURES)))
        if index >= 2:
            split = Split(index, None, frozenset(x for x in FEATURES[index].labels if rng.random() < 0.4))
        else:
            threshold = [*THRESHOLDS, None][rng.integers(len(THRESHOLDS) + 1)]
            split = Split(index, threshold, NULL_SET if rng.random() < 0.5 else frozenset())
        return split, depth + 1, depth + 1

    tree, _ = DecisionTree((None,)).grow_leaves([0], sample_split)
    return make_tree_table(tree.nodes, rng.normal(size=(tree.size, len(ACTIONS))))


def sample_states(count, seed):
    rng = np.random.default_rng(seed)
    numbers = [
        math.nextafter(x, to) for x in [*THRESHOLDS, 5.0] for to in (-math.inf, x, math.inf) if x or x == to
    ]
    choices = [[*numbers, None, 1e9]] * 2 + [[*LABELS, None, "web", "unseen"], [True, False, None]]
    return [[values[rng.integers(len(values))] for values in choices] for _ in range(count)]


def build_transitions(states, actions, rewards, next_states=None, *, one_step=True, **fields):
    """Return a log from arrays of raw values. `states`, `covariates` and `unmapped` are dicts by name."""
    row_count = len(actions)
    sides = [states] if next_states is None else [states, next_states]
    columns = [_encode_values([value for side in sides for value in side[name].tolist()]) for name in states]
    covariates = {
        name: _encode_values(values.tolist()) for name, values in fields.pop("covariates", {}).items()
    }
    unmapped = {
        name: UnmappedColumn(np.uint8(values + 1), True)
        for name, values in fields.pop("unmapped", {}).items()
    }
    return Transitions(
        tuple(states),
        tuple(replace(column, codes=column.codes[:row_count]) for column in columns),
        _encode_values(actions.tolist()),
        np.asarray(rewards, float),
        next_states and tuple(replace(column, codes=column.codes[row_count:]) for column in columns),
        **{"terminated": np.full(row_count, one_step), "covariates": covariates, "unmapped": unmapped}
        | fields,
        one_step=one_step,
    )


def _encode_values(values):
    return encode_labels([None if value is None else canonicalize_label(value) for value in values])
