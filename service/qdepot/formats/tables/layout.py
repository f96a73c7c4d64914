"""The layout step: assigns a role to each column of a table, whatever the file format.

A role comes from a parameter, or else from the column's name and values. If two readings remain, the error
names the column and the parameter that selects one.
"""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from qdepot.data.column_names import normalize_column_name
from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.formats.cell_parser import parse_tuple_reprs
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables.ambiguous_columns import check_action_chart, check_q_columns
from qdepot.formats.tables.costs import check_maximized_columns, has_cost_name, is_cost_column
from qdepot.formats.tables.sheet import Column, Sheet
from qdepot.formats.tables.state_columns import find_named_state, infer_row_state, infer_wide_state
from qdepot.schemas.column_roles import split_column_names
from qdepot.schemas.policies import ImportQuery

_GENERIC_ACTION_NAME = re.compile(r"(?:a|q|action)?[0-9]+|[a-z]")
_ROUNDING_TOLERANCE = 0.01


@dataclass(frozen=True)
class Layout:
    """Either `q_columns`, one for each action, or an `action` column with an optional `value`."""

    state: list[Column]
    """Empty if the states are the row numbers."""
    q_columns: list[Column] = field(default_factory=list)
    action: Column | None = None
    value: Column | None = None

    def list_unused_columns(self, sheet: Sheet) -> list[Column]:
        used = {*self.state, *self.q_columns, self.action, self.value}
        return [c for c in sheet.columns if c not in used and (c.name or c.kind != "empty")]


@np.errstate(over="ignore", invalid="ignore")  # A statistic that overflows matches nothing.
def infer_layout(sheet: Sheet, options: ImportQuery) -> Layout:
    if {"action", "reward", "nextstate"} <= {column.key for column in sheet.columns}:
        raise Invalid("The file contains transitions, not Q-values. Upload it as a dataset.")
    selected = _select_columns(sheet, options)
    assigned = {column for columns in selected.values() for column in columns}
    free = [c for c in sheet.columns if c not in assigned and (c.name or c.kind != "empty")]
    state = selected["state"] if "state" in selected else find_named_state(free)
    free = [column for column in free if column not in (state or [])]
    if state:
        free = [c for c in free if c.index > state[0].index or not roles.is_row_number_column(c)]
    if q_columns := selected.get("actions"):
        return Layout(_infer_remaining_state(free, q_columns) if state is None else state, q_columns)
    action, value = (next(iter(selected.get(role, [])), None) for role in ("action", "value"))
    if action is None and "action" not in selected:
        candidates = sorted(
            filter(roles.is_action_column, free), key=lambda c: not roles.ACTION_NAME.match(c.key)
        )
        action = next(iter(candidates), None) or _find_short_action_name(free)
        if action and value is None and (layout := _match_wide_layout(state, free, candidates or [action])):
            return layout
    if action is None and value is None:
        return _infer_wide_layout(state, free)
    if action is None:
        raise Invalid("?value= needs the column that names each row's action. Send it as ?action=.")
    others = [column for column in free if column is not action]
    layout = _infer_row_layout(state, others, action, value, "value" in selected)
    if "action" not in selected:
        check_action_chart(action, others, layout.state)
    return layout


def infer_minimize(sheet: Sheet, layout: Layout) -> bool:
    """Return whether the numbers are costs. Raise Invalid if they may be."""
    if layout.q_columns:
        check_maximized_columns(layout.q_columns, layout.list_unused_columns(sheet))
    return layout.value is not None and is_cost_column(layout.value)


def _select_columns(sheet: Sheet, options: ImportQuery) -> dict[str, list[Column]]:
    """Return the columns that each given parameter lists."""
    selected = {}
    for role in ("state", "action", "value", "actions", "ignore"):
        if (names := getattr(options, role)) is not None:
            is_one_name = role in ("action", "value") or any(c.name == names for c in sheet.columns)
            references = filter(str.strip, [names] if is_one_name else split_column_names(names))
            selected[role] = [_find_column(sheet, role, reference) for reference in references]
    if selected.get("actions") and (selected.get("action") or selected.get("value")):
        raise Invalid("Send either ?actions=, for a column per action, or ?action= and ?value=.")
    listed = [column for columns in selected.values() for column in columns]
    if len(set(listed)) < len(listed):
        repeated = next(column for column in listed if listed.count(column) > 1)
        raise Invalid(
            f"The parameters list column {format_value(repeated.reference)} twice. Give it one role."
        )
    return selected


def _find_column(sheet: Sheet, role: str, reference: str) -> Column:
    key = normalize_column_name(reference)
    matches = (
        [column for column in sheet.columns if column.name == reference.strip()]
        or [column for column in sheet.columns if column.key == key]
        or [column for column in sheet.columns if str(column.index + 1) == key]
    )
    if len(matches) == 1:
        return matches[0]
    names = [column.reference for column in sheet.columns]
    problem = "several columns have that name" if matches else f"the columns are {format_value(names, 300)}"
    suggestion = "" if matches else format_suggestion(reference, names)
    raise Invalid(f"?{role}= lists {format_value(reference)}, but {problem}.{suggestion}")


def _infer_remaining_state(free: Sequence[Column], q_columns: Sequence[Column]) -> list[Column]:
    features = [column for column in free if column.index < min(c.index for c in q_columns)]
    has_index = (
        len(features) > 1 and roles.is_row_number_column(features[0]) and roles.is_unique(features[1:])
    )
    return features[1:] if has_index else features


def _find_short_action_name(free: Sequence[Column]) -> Column | None:
    """Return the `a` of a header such as s,a,q."""
    if len(free) >= 2 and free[-2].key == "a" and roles.VALUE_NAME.fullmatch(free[-1].key):
        return free[-2]
    return None


def _match_wide_layout(
    state: list[Column] | None, free: list[Column], actions: list[Column]
) -> Layout | None:
    """Return the layout in which `actions` only repeat the argmax of Q columns, if the values confirm it."""
    others, action = [column for column in free if column not in actions], actions[0]
    has_q_columns = len(others) >= 2 and roles.has_column_names(action, others)
    try:
        # Unless the columns are known to hold Q-values, an invalid cell only rules out this layout.
        with nullcontext() if has_q_columns else action.sheet.collect_errors():
            layout = _infer_wide_layout(state, others)
    except Invalid:
        if has_q_columns:
            raise
        return None
    if roles.is_best_action(action, layout.q_columns):
        return layout
    is_doubtful = action.kind == "float" or (
        len(layout.q_columns) > 1 and not roles.ACTION_NAME.fullmatch(action.key)
    )
    if has_q_columns or (is_doubtful and layout.q_columns):
        raise _make_best_action_error(action, layout.q_columns)
    return None


def _make_best_action_error(action: Column, q_columns: Sequence[Column]) -> Invalid:
    hint = (
        f"Send {roles.format_parameter('action', [action])} to serve it, or list the Q-value columns, as in "
        f"{roles.format_parameter('actions', q_columns)}. If they are costs, send ?minimize=true"
    )
    readings = "the action to serve, though it is not the best of the other columns"
    return roles.make_ambiguity_error(action, readings, hint)


def _infer_wide_layout(state: list[Column] | None, free: list[Column]) -> Layout:
    is_state_named = state is not None
    if state is None and free:
        state = infer_wide_state(free)
        free = [column for column in free if column.index > (state[-1].index if state else -1)]
    if not free or state is None:
        raise Invalid("The table has no actions. Start it with a header such as state,A1,A2.")
    for column in free:
        if not column.name and column.index > max((c.index for c in state), default=-1):
            is_filled = [label is not None for label in column.labels]
            column.reject_rows(is_filled, "the column has no action. Name it in the header")
    texts = [column for column in free if column.is_annotation]
    numeric = [column for column in free if column.name and not column.is_annotation]
    values = [column for column in numeric if roles.VALUE_NAME.fullmatch(column.key)]
    q_columns = [column for column in numeric if column not in values]
    if not q_columns and len(texts) == 1:
        return _infer_row_layout(state, values, texts[0], None, False)
    if len(q_columns) < 2:
        _check_single_action(numeric, texts)
    if not all(roles.is_best_value(column, q_columns, _ROUNDING_TOLERANCE) for column in values):
        q_columns = numeric
    for column in texts:
        if roles.has_column_names(column, q_columns) and not roles.is_best_action(column, q_columns):
            raise _make_best_action_error(column, q_columns)
    check_q_columns(q_columns, has_state=bool(state) or is_state_named, is_state_named=is_state_named)
    return Layout(state, q_columns)


def _check_single_action(numeric: Sequence[Column], texts: Sequence[Column]) -> None:
    """A table with one action decides nothing, so the file is more likely to be a policy."""
    column = next(iter([*texts, *numeric]), None)
    if column is None:
        raise Invalid("The table has no actions. Start it with a header such as state,A1,A2.")
    is_policy_like = column.is_annotation or len(numeric) > 1
    if (
        column.kind != "text"
        and not parse_tuple_reprs([column.name])
        and not (_GENERIC_ACTION_NAME.fullmatch(column.key) and column.sheet.has_header)
    ):
        is_policy_like |= len(np.unique(column.numbers)) > 1
    if is_policy_like:
        hint = (
            f"Send {roles.format_parameter('action', [column])} (and the Q-value's column as ?value=), "
            "or list the columns that each have one action's Q-values in ?actions="
        )
        raise roles.make_ambiguity_error(column, "each row's action, or something else", hint)


def _infer_row_layout(
    state: list[Column] | None, free: list[Column], action: Column, value: Column | None, is_value_given: bool
) -> Layout:
    values = [c for c in free if roles.VALUE_NAME.fullmatch(c.key) and c.kind != "text"]
    others = [column for column in free if column not in values]
    if state is None:
        state = infer_row_state(others, action)
    has_one_row_per_state = not state or roles.is_unique(state)
    if not is_value_given and not has_one_row_per_state:
        values = values or [column for column in others if roles.PROBABILITY_NAME.fullmatch(column.key)]
        candidates = values or [c for c in others if c not in state and c.kind in ("integer", "float")]
        values = candidates if all(map(has_cost_name, candidates)) else values
        if len(values) != 1:
            raise Invalid(
                f"A state has several rows in {roles.format_parameter('state', state)}. Send the column of "
                f"Q-values, as in {roles.format_parameter('value', candidates[:1])}, or list the state's "
                "columns in ?state=."
            )
    # A policy does not depend on its values, so a column that cannot be parsed is ignored.
    if not is_value_given and len(values) == 1:
        is_finite = values[0].is_numeric and not values[0].has_infinity
        value = values[0] if is_finite or not has_one_row_per_state else None
    return Layout(state, action=action, value=value)
