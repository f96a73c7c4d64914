"""Compares the greedy policies of two versions: on the common refinement of their states, or on rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.dashboard.labels import format_action, list_state_labels
from qdepot.dashboard.state_list import make_page
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import ABSENT, Indices
from qdepot.spaces.tree_encoder import TreeEncoder

_TIE_TOLERANCE = 1e-9
_MAX_REFINED_STATES = 4_000_000
_INCOMPATIBLE = "These versions have different kinds of state or action, so they cannot be compared."
_TOO_MANY_STATES = "Together, these versions have too many states to compare. Evaluate both on a dataset."


def compare_policies(old: QTable, new: QTable, page: slice) -> dict[str, Any]:
    """List the states whose greedy action changed, by descending regret V_new(s) - Q_new(s, old action).

    If they cannot be compared, the result has only `reason`.
    """
    if not old.is_compatible_with(new):
        return {"reason": _INCOMPATIBLE}
    try:
        states = _refine_states(new.states, old.states)
    except Invalid:
        return {"reason": _TOO_MANY_STATES}
    pairs = _StatePairs(old, new, *(states.map_indices_to(table.states) for table in (old, new)))
    regret, values = pairs.compute_regret(), new.values[pairs.new_rows[pairs.changed]]
    shown = pairs.changed[np.argsort(-np.nan_to_num(regret, nan=np.inf), kind="stable")[page]]
    # An old state that `states` lacks is lost as a whole.
    is_unlisted = old.policy != ABSENT
    is_unlisted[pairs.old_rows[pairs.old_rows != ABSENT]] = False
    return make_page(pairs.describe(shown, list_state_labels(states, shown)), page, len(pairs.changed)) | {
        "shared": pairs.count_states(has_old=True, has_new=True),
        "ties": int(np.count_nonzero(regret <= _TIE_TOLERANCE * np.abs(values))),
        "gained": pairs.count_states(has_old=False, has_new=True),
        "lost": pairs.count_states(has_old=True, has_new=False) + int(np.count_nonzero(is_unlisted)),
        "refined": states.size != new.states.size or states.is_tree,
    }


def compare_on_rows(old: QTable, new: QTable, states: Sequence[Value], page: slice) -> dict[str, Any]:
    """Group the logged `states` whose action changed by their state in each table, most frequent first."""
    if not old.is_compatible_with(new):
        return {"reason": _INCOMPATIBLE}
    pairs = _StatePairs(old, new, old.states.encode_values(states), new.states.encode_values(states))
    changed = pairs.changed
    keys = pairs.old_rows[changed] * new.states.size + pairs.new_rows[changed]
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[page]
    shown = changed[first[order]]
    labels = _describe_overlaps(old.states, new.states, [states[index] for index in shown.tolist()])
    items = [
        item | {"share": count / len(states)}
        for item, count in zip(pairs.describe(shown, labels), counts[order].tolist(), strict=True)
    ]
    return make_page(items, page, len(counts)) | {
        "rows": len(states),
        "changed_rows": len(changed),
        "gained": pairs.count_states(has_old=False, has_new=True),
        "lost": pairs.count_states(has_old=True, has_new=False),
    }


class _StatePairs:
    """States with their row in each table, or ABSENT. `changed` indexes those whose actions differ."""

    def __init__(self, old: QTable, new: QTable, old_rows: Indices, new_rows: Indices) -> None:
        self.old, self.new, self.old_rows, self.new_rows = old, new, old_rows, new_rows
        self._old_actions = np.append(old.policy, ABSENT)[old_rows]
        self._new_actions = np.append(new.policy, ABSENT)[new_rows]
        # Not `align_to`, which would hide an old action that the new table lacks.
        self._old_columns = old.actions.map_indices_to(new.actions)[self._old_actions]
        is_shared = (self._old_actions != ABSENT) & (self._new_actions != ABSENT)
        self.changed = np.flatnonzero(is_shared & (self._old_columns != self._new_actions))

    def count_states(self, *, has_old: bool, has_new: bool) -> int:
        matches = ((self._old_actions != ABSENT) == has_old) & ((self._new_actions != ABSENT) == has_new)
        return int(np.count_nonzero(matches))

    def compute_regret(self) -> NDArray[np.float64]:
        """For each of `changed`; NaN if the new table has no Q-value for the old action."""
        rows, columns = self.new_rows[self.changed], self._old_columns[self.changed]
        return self.new.values[rows] - np.where(columns == ABSENT, np.nan, self.new.q[rows, columns])

    def describe(self, indices: Indices, labels: list[str]) -> list[dict[str, Any]]:
        return [
            {
                "label": label,
                "old_action": format_action(self.old, self._old_actions[index]),
                "action": format_action(self.new, self._new_actions[index]),
                "old_value": float(self.old.values[self.old_rows[index]]),
                "value": float(self.new.values[self.new_rows[index]]),
            }
            for index, label in zip(indices, labels, strict=True)
        ]


def _refine_states(new: Encoder, old: Encoder) -> Encoder:
    """Return states in each of which both encoders have one index. Raise Invalid if there are too many."""
    if isinstance(new, TreeEncoder) and isinstance(old, TreeEncoder):
        has_same_kinds = list(map(type, new.features)) == list(map(type, old.features))
        return replace(new, tree=new.tree.refine(old.tree)) if has_same_kinds else new
    return _split_bins(old, new) if new.is_tree else _split_bins(new, old)


def _split_bins(states: Encoder, other: Encoder) -> Encoder:
    """Replace each state by the cells into which `other` divides it."""
    features, columns = list(states.features), None
    for index, bins in states.discretizers.items():
        if (refined := bins.refine(other.get_bins(index))) is bins:
            continue
        columns = columns or states.unravel_indices(np.arange(states.size))
        parents = np.array([bins.encode(refined.decode(cell)) for cell in range(refined.size)])
        counts = np.bincount(parents)[columns[index]]
        if counts.sum() > _MAX_REFINED_STATES:
            raise Invalid(_TOO_MANY_STATES)
        offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        columns = [np.repeat(column, counts) for column in columns]
        features[index], columns[index] = refined, parents.searchsorted(columns[index]) + offsets
    # The members are not sorted, which only `encode` would need.
    return states if columns is None else Encoder(tuple(features), np.stack(columns, axis=1))


def _describe_overlaps(old: Encoder, new: Encoder, states: Sequence[Value]) -> list[str]:
    """For each of `states`, describe the states that have the same index as it in both encoders."""
    encoders = [old, new]
    if old.is_tree and list(map(type, new.features)) == list(map(type, old.features)):
        with suppress(Invalid):
            encoders = [_refine_states(new, old)]
    labels = [list_state_labels(encoder, encoder.encode_values(states)) for encoder in encoders]
    return ["; ".join(parts) for parts in zip(*labels, strict=True)]
