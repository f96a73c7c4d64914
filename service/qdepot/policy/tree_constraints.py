"""Applies `forbid` rules to the leaves of a tree, which are regions of states instead of single states."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from qdepot.errors import Invalid
from qdepot.policy.constraints import Condition, Constraints, ForbiddenAction
from qdepot.spaces.encoder import Value
from qdepot.spaces.labels import EMPTY_LABEL
from qdepot.spaces.regions import NULL_SET, Region, Split, partition_region
from qdepot.spaces.tree import DecisionTree, RawColumn
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawFeature

_Test = tuple[Split, bool]
"""A split, and whether the matching values go left."""
_Pending = tuple[tuple[Value, ...], int, int]
"""The remaining actions, the index of a rule of the first one, and of that rule's next test."""


def compute_leaf_mask(
    constraints: Constraints, states: TreeEncoder, actions: Sequence[Value]
) -> NDArray[np.bool_]:
    """Return whether each action is permitted throughout each leaf, with shape (n_leaves, n_actions)."""
    mask = np.tile(np.fromiter(map(constraints.declares, actions), bool), (states.size, 1))
    for rule in constraints.rules:
        if rule.action in actions:
            tests = _list_tests(rule, states.features)
            mask[:, actions.index(rule.action)] &= [not _can_match(r, tests) for r in states.tree.regions]
    return mask


def compute_state_mask(
    constraints: Constraints,
    features: Sequence[RawFeature],
    columns: Mapping[int, RawColumn],
    actions: Sequence[Value],
) -> NDArray[np.bool_]:
    """Return whether each action is permitted in each state of `columns`, shape (n_states, n_actions)."""
    state_count = len(columns[0].values)
    mask = np.tile(np.fromiter(map(constraints.declares, actions), bool), (state_count, 1))
    for rule in (rule for rule in constraints.rules if rule.action in actions):
        rows = np.arange(state_count)
        for split, matches_left in _list_tests(rule, features):
            rows = rows[columns[split.feature].evaluate_split(split, rows) == matches_left]
        mask[rows, actions.index(rule.action)] = False
    return mask


def list_thresholds(constraints: Constraints, features: Sequence[RawFeature]) -> dict[int, list[float]]:
    """Return, by feature index, the thresholds at which the permitted actions can change."""
    thresholds: dict[int, list[float]] = {}
    for split, _ in (test for rule in constraints.rules for test in _list_tests(rule, features)):
        if split.threshold is not None:
            thresholds.setdefault(split.feature, []).append(split.threshold)
    return thresholds


def split_by_constraints(
    constraints: Constraints, states: TreeEncoder, rankings: Sequence[Sequence[Value]]
) -> tuple[DecisionTree, list[tuple[int, Value | None]]]:
    """Split each leaf until the first permitted action in its item of `rankings` is the same throughout.

    Return the new tree and, for each of its leaves, the original leaf and that action, or None.
    """
    tests_by_action: dict[str, list[list[_Test]]] = {}
    for rule in constraints.rules:
        tests_by_action.setdefault(repr(rule.action), []).append(_list_tests(rule, states.features))

    def find_split(region: Region, pending: _Pending) -> tuple[Split, _Pending, _Pending] | None:
        actions, rule_index, test_index = pending
        rules = tests_by_action.get(repr(actions[0]), []) if actions else []
        while rule_index < len(rules) and not _can_match(region, rules[rule_index]):
            rule_index, test_index = rule_index + 1, 0
        if rule_index == len(rules):
            return None
        split, matches_left = rules[rule_index][test_index]
        is_last = test_index + 1 == len(rules[rule_index])
        matched = (actions[1:], 0, 0) if is_last else (actions, rule_index, test_index + 1)
        unmatched = actions, rule_index + 1, 0
        return (split, matched, unmatched) if matches_left else (split, unmatched, matched)

    contexts = [(tuple(filter(constraints.declares, ranking)), 0, 0) for ranking in rankings]
    try:
        tree, origins = states.tree.grow_leaves(contexts, find_split)
    except Invalid as error:
        raise Invalid(f"{error.detail} Give fewer conditions in forbid.") from None
    return tree, [(leaf, next(iter(pending[0]), None)) for leaf, pending in origins]


def _can_match(region: Region, tests: Sequence[_Test]) -> bool:
    for split, matches_left in tests:
        if (part := partition_region(region, split)[not matches_left]) is None:
            return False
        region = part
    return True


def _list_tests(rule: ForbiddenAction, features: Sequence[RawFeature]) -> list[_Test]:
    """A rule without conditions gets one test that every value passes."""
    tests = [test for c in rule.conditions for test in _convert_condition(c, features[c.feature_index])]
    return tests or [(Split(0, None, frozenset()), False)]


def _convert_condition(condition: Condition, feature: RawFeature) -> Iterator[_Test]:
    index, (lower, upper) = condition.feature_index, condition.interval
    if condition.values is not None:
        yield Split(index, None, frozenset(filter(condition.matches, condition.values))), True
    elif isinstance(feature, RawCategoricalFeature):  # An unseen label counts as matching.
        labels = frozenset(label for label in feature.labels if not condition.matches(label))
        yield Split(index, None, labels), False
    else:
        null_matches = condition.matches(EMPTY_LABEL)
        for bound, matches_left in ((lower, False), (upper, True)):
            if math.isfinite(threshold := math.nextafter(bound, -math.inf)) and math.isfinite(bound):
                yield (
                    Split(index, threshold, NULL_SET if null_matches == matches_left else frozenset()),
                    matches_left,
                )
