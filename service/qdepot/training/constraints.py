"""Applies a request's `forbid` and `actions` to a problem.

Bins are split at the thresholds of `forbid`, so that the permitted actions are constant within each state.
Planning is then exact, and the argmax of an exported table satisfies the constraints.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.columns import remap_codes
from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.policy.constraints import Constraints, parse_rules
from qdepot.policy.qtable import QTable, check_table_size
from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import ABSENT, BinnedFeature, CategoricalFeature, Feature, Indices
from qdepot.training.encoding import EncodedTransitions, encode_transitions

Discretizers = Mapping[int, BinnedFeature]


def constrain_table(table: QTable, request: TrainRequest, *, is_log: bool = False) -> QTable:
    """Return the untrained `table` with the request's constraints. Reject those that are likely typos."""
    if request.actions is not None:
        table = table.with_declared_actions(request.actions)
    table = table.with_rules(_dump_rules(request))
    constraints, labels = table.constraints, list(table.action_labels)
    labels += [] if table.fallback_action is None else [table.fallback_action]
    if is_log:  # A declared action may not have been logged yet.
        labels += constraints.actions or ()
    known = Constraints(actions=tuple(labels))
    for action in constraints.actions or ():
        _check_action_exists("actions", action, known)
    for index, rule in enumerate(constraints.rules):
        _check_action_exists(f"forbid[{index}]", rule.action, known)
        for condition in rule.conditions:
            feature = table.states.features[condition.feature_index]
            is_text = isinstance(feature, CategoricalFeature) and set(map(type, feature.labels)) == {str}
            if condition.bounds and is_text:
                raise Invalid(
                    f"forbid[{index}] compares {format_value(condition.feature_name)} with a number, but its "
                    'values are text. List them with "in".'
                )
    if table.fallback_action is not None and not constraints.declares(table.fallback_action):
        raise Invalid(f"fallback_action {format_value(table.fallback_action)} is not in actions.")
    if not table.states.is_tree:  # An untrained tree has one leaf for all states.
        check_any_action_is_permitted(table, table.permitted)
    return table


def check_any_action_is_permitted(table: QTable, permitted: BoolArray) -> None:
    if not permitted.any():
        raise Invalid(
            f"forbid and actions leave no action in any state. The problem's actions are "
            f"{format_value(table.action_labels)}."
        )


def split_bins(features: Sequence[Feature], request: TrainRequest) -> tuple[Feature, ...]:
    """Return `features` with an additional bin edge wherever a rule of `forbid` starts or stops to match."""
    constraints = Constraints(parse_rules(_dump_rules(request), features, str))
    return tuple(
        feature.refine(BinnedFeature(constraints.list_edges(i)))
        if isinstance(feature, BinnedFeature)
        else feature
        for i, feature in enumerate(features)
    )


def encode_with_split_bins(
    transitions: Transitions, discretizers: Discretizers, request: TrainRequest
) -> EncodedTransitions:
    """Like `encode_transitions`, with `split_bins`. Every part of a split bin becomes a state."""
    names = enumerate(transitions.state_names)
    features: list[Any] = [discretizers.get(i) or CategoricalFeature((), name) for i, name in names]
    split = Encoder(split_bins(features, request)).discretizers
    rows = encode_transitions(transitions, split)
    if split == discretizers or (members := rows.states.members) is None:
        return rows
    for index, discretizer in discretizers.items():
        parents = _find_parent_bins(rows.states.features[index], discretizer)
        members = members.copy()
        members[:, index] = parents.searchsorted(parents[members[:, index]])  # The first part of each bin.
        members = np.unique(members, axis=0)
        counts = np.bincount(parents)[parents[members[:, index]]]
        check_table_size(int(counts.sum()), rows.actions.size)
        members = members.repeat(counts, axis=0)
        members[:, index] += np.arange(len(members)) - np.repeat(counts.cumsum() - counts, counts)
    states = Encoder(rows.states.features, np.unique(members, axis=0))
    indices = rows.states.map_indices_to(states)
    state, next_state = remap_codes(rows.state, indices), remap_codes(rows.next_state, indices)
    return replace(rows, states=states, state=state, next_state=next_state)


def fill_split_bins(table: QTable, discretizers: Discretizers, candidates: BoolArray) -> QTable:
    """Give the states in `candidates` that have no action the mean Q-values of the other parts of their bin.

    Splitting a bin then never makes a state unknown. `discretizers` are the bins before they were split.
    """
    recipients = candidates & (table.policy == ABSENT) & ~table.terminal
    if not (table.constraints.rules and discretizers and recipients.any()):
        return table
    columns = table.states.unravel_indices(np.arange(table.states.size))
    for index, discretizer in discretizers.items():
        columns[index] = _find_parent_bins(table.states.features[index], discretizer)[columns[index]]
    groups = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
    by_group: Any = np.s_[..., groups, :]
    is_target = recipients[:, None] & table.permitted

    def fill_q_values(q: FloatArray) -> FloatArray:
        weights = ~np.isnan(q) * (table.visits + 1.0)
        sums, totals = np.zeros((2, *q.shape))
        np.add.at(sums, by_group, np.nan_to_num(q) * weights)
        np.add.at(totals, by_group, weights)
        means = np.divide(sums, totals, out=np.full(q.shape, np.nan), where=totals > 0)
        return np.where(is_target, means[by_group], q)

    q, later_q = fill_q_values(table.q), None if table.later_q is None else fill_q_values(table.later_q)
    return replace(table, q=q, later_q=later_q, legal=table.legal | ~np.isnan(q))


def iterate_constraint_notes(table: QTable) -> Iterator[str]:
    for index, rule in enumerate(table.constraints.rules):
        if not rule.compute_state_mask(table.states).any():
            yield f"forbid[{index}] matches no state of the problem. It still holds in queries."


def make_dead_end_error(table: QTable, legal: BoolArray, has_no_action: NDArray[np.bool_]) -> Invalid:
    """`has_no_action` is the mask of the start states from which no policy satisfies the constraints."""
    dead_ends = np.asarray(legal.any(axis=1) & ~(legal & table.permitted).any(axis=1))
    starts = has_no_action & dead_ends if (has_no_action & dead_ends).any() else has_no_action
    start, dead_end = table.states.decode(np.array([starts.argmax(), dead_ends.argmax()]))
    if dead_ends[starts.argmax()]:
        cause = f"state {format_value(start)}"
    else:
        cause = (
            f"{np.count_nonzero(dead_ends):,} of the states, such as {format_value(dead_end)}, and from "
            f"the start state {format_value(start)} every policy can reach one of them"
        )
    return Invalid(f"forbid and actions leave no action in {cause}. Permit an action there.")


def _dump_rules(request: TrainRequest) -> list[dict[str, Any]]:
    return [rule.model_dump() for rule in request.forbid or ()]


def _check_action_exists(field: str, action: Value, known: Constraints) -> None:
    if not known.declares(action):
        labels = list(known.actions or ())
        raise Invalid(
            f"{field} names the action {format_value(action)}, and the problem's actions are "
            f"{format_value(labels)}.{format_suggestion(str(action), map(str, labels))}"
        )


def _find_parent_bins(feature: Feature, coarse: BinnedFeature) -> Indices:
    """Return the index in `coarse` of each bin of its refinement `feature`."""
    coarse = replace(coarse, has_empty_bin=True)
    return np.array([coarse.encode(feature.decode(index)) for index in range(feature.size)])
