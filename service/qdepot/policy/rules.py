"""The policy of a tree version as rules: disjoint regions of raw states, each with the served action."""

import math
import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import orjson

from qdepot import limits
from qdepot.confidence import Z_95
from qdepot.errors import Invalid, TooLarge
from qdepot.policy.qtable import QTable
from qdepot.policy.rule_text import describe_conditions
from qdepot.policy.tree_constraints import split_by_constraints
from qdepot.spaces.encoder import Value, list_feature_names
from qdepot.spaces.features import ABSENT
from qdepot.spaces.labels import EMPTY_LABEL, get_label_sort_key
from qdepot.spaces.regions import NULL_SET, Region, ValueSet
from qdepot.spaces.tree import DecisionTree
from qdepot.spaces.tree_encoder import TreeEncoder

Json = dict[str, Any]


class RuleSet(NamedTuple):
    tree: DecisionTree
    """Its leaves are the rules."""
    rules: list[Json]
    """Each has the fields of `schemas.rules.Rule`."""
    max_rule_bytes: int

    def find_rule(self, state: Value) -> Json:
        return self.rules[self.tree.encode(state if isinstance(state, list) else [state])]


_rule_sets = WeakKeyDictionary[QTable, RuleSet]()
# Concurrent requests would each build the rules, which takes up to a second and tens of megabytes.
_build_lock = threading.Lock()


def get_rule_set(table: QTable) -> RuleSet:
    """Return the rules of `table`, which are built on first use. Raise Invalid if it has no tree."""
    if not isinstance(table.states, TreeEncoder):
        raise Invalid(
            "This version has no rules, because its states are not a tree. Train on a log with "
            '"discretizer": "tree", or export its table.'
        )
    if (rule_set := _rule_sets.get(table)) is None:
        with _build_lock:
            rule_set = _rule_sets[table] = _rule_sets.get(table) or _build_rule_set(table, table.states)
    return rule_set


def describe_region(states: TreeEncoder, region: Region) -> list[Json]:
    """Return the conditions of `region`, each with the fields of `schemas.rules.RuleCondition`."""
    names = list_feature_names(states.features)
    return [{"feature": names[index], **_describe_values(values)} for index, values in region.items()]


def _build_rule_set(table: QTable, states: TreeEncoder) -> RuleSet:
    rankings = [_rank_actions(table, leaf) for leaf in range(states.size)]
    refined, origins = split_by_constraints(table.constraints, states, rankings)
    tree, rule_indices = refined.merge_siblings([repr(action) for _, action in origins])
    leaves = np.array([leaf for leaf, _ in origins])
    rules, max_bytes, total_bytes = [], 0, 0
    for index, region in enumerate(tree.regions):
        members, conditions = rule_indices == index, describe_region(states, region)
        action, rule_leaves = origins[int(members.argmax())][1], np.unique(leaves[members])
        rule = {"id": index + 1, "conditions": conditions, "when": describe_conditions(conditions, states)}
        rule |= {"action": action, **dict.fromkeys(("share", "advantage", "advantage_error", "interval"))}
        # The statistics of a leaf do not apply to a part of it.
        if not np.isin(leaves[~members], rule_leaves).any():
            rule |= _pool_statistics(table, rule_leaves.tolist(), action)
        rules.append(rule)
        max_bytes = max(max_bytes, size := len(orjson.dumps(rule)))
        if (total_bytes := total_bytes + size) > limits.RULES_BYTES:
            raise TooLarge(
                f"This version's rules exceed the limit of {limits.RULES_BYTES // limits.MIB} MiB. "
                "Train with a smaller max_leaves, or export its table."
            )
    return RuleSet(tree, rules, max_bytes)


def _rank_actions(table: QTable, leaf: int) -> list[Value]:
    """Return the actions in the order in which `select_action` tries them."""
    q, labels, fallback = table.q[leaf], table.action_labels, table.fallback_action
    ranking = [labels[column] for column in np.argsort(-q, kind="stable")[: np.count_nonzero(~np.isnan(q))]]
    if fallback is None or (table.terminal[leaf] and not ranking):
        return ranking
    column = slice(None) if table.fallback_index == ABSENT else table.fallback_index
    return [*ranking, fallback] if table.legal[leaf, column].all() else ranking


def _pool_statistics(table: QTable, leaves: list[int], action: Value | None) -> Json:
    """Weight each leaf's advantage by its rows. The leaves' errors are independent."""
    if (statistics := table.leaf_statistics) is None or not statistics.row_counts.any():
        return {}
    leaves = [leaf for leaf in leaves if statistics.row_counts[leaf]]
    counts = statistics.row_counts[leaves]
    pooled: Json = {"share": float(counts.sum() / statistics.row_counts.sum())}
    if not leaves or action not in table.action_labels:
        return pooled
    weights, column = counts / counts.sum(), table.action_labels.index(action)
    mean = float(weights @ statistics.advantages[leaves, column])
    error = float(np.linalg.norm(weights * statistics.advantage_errors[leaves, column]))
    if math.isnan(mean + error):
        return pooled
    interval = [mean - Z_95 * error, mean + Z_95 * error]
    return pooled | {"advantage": mean, "advantage_error": error, "interval": interval}


def _describe_values(values: ValueSet) -> Json:
    fields: Json = {}
    for bound, name, shifted_name in ((values.lower, "gt", "gte"), (values.upper, "lte", "lt")):
        if math.isfinite(bound):
            # A `forbid` bound such as "< 0.6" is stored as "<= 0.5999999999999999".
            shifted = math.nextafter(bound, math.inf) + 0.0
            is_shifted = math.isfinite(shifted) and (len(repr(shifted)) + 3 < len(repr(bound)) or not shifted)
            fields |= {shifted_name: shifted} if is_shifted else {name: bound}
    if values.included is not None:
        fields["in"] = sorted(values.included - NULL_SET, key=get_label_sort_key)
    elif excluded := values.excluded - NULL_SET:
        fields["not_in"] = sorted(excluded, key=get_label_sort_key)
    return fields | {"null": EMPTY_LABEL in values}
