"""Builds a Q-table from a sheet, in the layout that `infer_layout` finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid, format_value
from qdepot.formats.cell_parser import parse_tuple_reprs
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables import extra_rows
from qdepot.formats.tables.builder import ParsedTable, build_labeled_table, check_cell_count
from qdepot.formats.tables.feature_evidence import has_action_names
from qdepot.formats.tables.layout import Layout, infer_layout, infer_minimize
from qdepot.formats.tables.segments import make_segment
from qdepot.formats.tables.sheet import Column, Sheet
from qdepot.schemas.policies import ImportQuery, TableLayout
from qdepot.schemas.table_files import CategoricalFeatureSpec, FeatureSpec, IntegerFeatureSpec, TableMetadata
from qdepot.spaces.labels import get_label_sort_key


def read_sheet(sheet: Sheet, options: ImportQuery) -> ParsedTable:
    check_has_rows(sheet)
    sheet.minimize = bool(options.minimize)
    full_sheet, ignored_rows = sheet, extra_rows.select_ignored_rows(sheet, options.ignore_rows)
    if ignored_rows:
        check_has_rows(sheet := sheet.drop_rows(ignored_rows))
        if not ignored_rows[0]:
            sheet.caption += "".join(f" {column.get_cell(0)}" for column in full_sheet.columns[:8])
    if options.transpose:
        with sheet.collect_errors():
            sheet = _transpose_sheet(sheet, options)
    with sheet.collect_errors():
        layout = infer_layout(sheet, options)
        if ignored_rows and options.ignore_rows is None and not layout.state:
            # The states are the row numbers, so dropping a row would renumber them.
            raise extra_rows.make_extra_row_error(full_sheet, extra_rows.find_extra_rows(full_sheet))
        minimize = infer_minimize(sheet, layout) if options.minimize is None else options.minimize
        states = read_states(layout.state) if layout.state else list(range(sheet.row_count))
        if layout.action:
            states, actions, q = _pivot_rows(states, layout.action, layout.value)
        else:
            check_cell_count(len(states) * len(layout.q_columns))
            q, actions = stack_q_values(layout.q_columns), _read_wide_actions(layout, options)
    metadata = TableMetadata(state_parts=_describe_features(layout.state, len(states)))
    states, actions = (parse_tuple_reprs(labels) or labels for labels in (states, actions))
    table = build_labeled_table(states, actions, {"q": 0 - q if minimize else q}, metadata)
    description = _describe_layout(sheet, layout, len(states))
    description.minimize = minimize
    description.ignored_rows = [index + 1 for index in ignored_rows[: limits.IGNORED_COLUMNS_LISTED]]
    return ParsedTable(table, description)


def check_has_rows(sheet: Sheet) -> None:
    if not sheet.row_count:
        problem = "no actions" if len(sheet.columns) == 1 else "no states"
        raise Invalid(
            f"The table has {problem}. Give a header such as state,A1,A2, and a row for each state."
        )


def read_states(columns: Sequence[Column]) -> list[Any]:
    if len(columns) > limits.STATE_FEATURES:
        raise Invalid(f"?state= may list at most {limits.STATE_FEATURES} columns.")
    if len(columns) > 1:
        return [
            ["" if x is None else x for x in row] for row in zip(*(c.labels for c in columns), strict=True)
        ]
    if None in (labels := columns[0].labels):
        columns[0].reject_rows([label is None for label in labels], "it is empty. Name the row's state")
    return labels


def read_action_titles(columns: Sequence[Column]) -> list[Any]:
    try:
        return [column.sheet.parse_label(column.title) for column in columns]
    except ValueError as error:
        raise Invalid(f"The header has an invalid action: {error}.") from None


def stack_q_values(columns: Sequence[Column]) -> NDArray[np.float64]:
    return np.ascontiguousarray(np.array([column.numbers for column in columns]).T)


def _read_wide_actions(layout: Layout, options: ImportQuery) -> list[Any]:
    first = layout.q_columns[0]
    if not first.sheet.has_header:
        return list(range(len(layout.q_columns)))
    actions = read_action_titles(layout.q_columns)
    if options.transpose is None and options.actions is None and _is_possibly_transposed(layout, actions):
        hint = "Send ?transpose=true if each column is a state, or else ?transpose=false"
        raise roles.make_ambiguity_error(first, "a state's or an action's Q-values", hint)
    return actions


def _is_possibly_transposed(layout: Layout, actions: list[Any]) -> bool:
    """Return whether the header looks like states, or the rows' labels look like actions."""
    sheet = layout.q_columns[0].sheet
    if len(layout.state) > 1 or (sheet.is_state_named and any(c.key == "state" for c in layout.state)):
        return False
    labels = layout.state[0].labels if layout.state else [0]
    if parse_tuple_reprs(actions):
        return not parse_tuple_reprs(labels[:1])
    return len(labels) <= len(actions) and has_action_names(labels) and not has_action_names(actions)


def _pivot_rows(
    states: list[Any], action: Column, value: Column | None
) -> tuple[list[Any], list[Any], NDArray[np.float64]]:
    """Return the distinct states and actions, and their Q-values. A policy's missing values are 0."""
    distinct_states, rows = _factorize_labels(states)
    actions, columns = _factorize_labels(action.labels)
    values = value.numbers if value else np.zeros(len(states))
    is_policy = len(distinct_states) == len(states)
    if None in actions and not is_policy:
        action.reject_rows([label is None for label in action.labels], "it is empty. Name the row's action")
    check_cell_count(len(distinct_states) * len(actions))
    cells = rows * len(actions) + columns
    if (is_duplicate := np.bincount(cells)[cells] > 1).any():
        is_duplicate[np.unique(cells, return_index=True)[1]] = False
        action.reject_rows(
            is_duplicate,
            lambda row: (
                f"state {format_value(states[row])} has action {format_value(action.labels[row])} twice. "
                "Remove a row, or list all of the state's columns in ?state="
            ),
        )
    q = np.full((len(distinct_states), len(actions)), np.nan)
    q[rows, columns] = np.where(np.isnan(values), 0, values) if is_policy else values
    order = [index for index, label in enumerate(actions) if label is not None]
    if is_policy and all(isinstance(actions[index], int | float | str) for index in order):
        order.sort(key=lambda index: get_label_sort_key(actions[index]))
    return distinct_states, [actions[index] for index in order], q[:, order]


def _factorize_labels(labels: list[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """Return the distinct labels in order of occurrence, and each row's index among them."""
    keys = [repr(label) if isinstance(label, list | dict) else label for label in labels]
    distinct = dict(zip(keys, labels, strict=True))
    index_by_key = {key: index for index, key in enumerate(distinct)}
    return list(distinct.values()), np.fromiter(map(index_by_key.__getitem__, keys), np.int64, len(keys))


def _describe_features(columns: Sequence[Column], state_count: int) -> list[FeatureSpec] | None:
    if not columns:
        return [IntegerFeatureSpec(kind="range", size=state_count)]
    if len(columns) == 1:
        return None
    names = [column.name[: limits.LABEL_CHARACTERS] for column in columns]
    has_names = columns[0].sheet.has_header and all(names) and len(set(names)) == len(names)
    return [CategoricalFeatureSpec(kind="labels", name=name if has_names else None) for name in names]


def _describe_layout(sheet: Sheet, layout: Layout, state_count: int) -> TableLayout:
    def list_references(columns: Sequence[Column]) -> list[str]:
        return [column.reference[:200] for column in columns[: limits.IGNORED_COLUMNS_LISTED]]

    return TableLayout(
        kind="wide" if layout.q_columns else "policy" if state_count == sheet.row_count else "long",
        header=sheet.has_header,
        state=list_references(layout.state),
        actions=list_references(layout.q_columns),
        action=layout.action.reference if layout.action else None,
        value=layout.value.reference if layout.value else None,
        ignored=list_references(layout.list_unused_columns(sheet)),
    )


def _transpose_sheet(sheet: Sheet, options: ImportQuery) -> Sheet:
    """Turn the header into the state column, and a first column of labels into the header."""
    first, *others = columns = [c for c in sheet.columns if c.name or c.kind != "empty"]
    has_actions = first.kind == "text" or not first.name or first.key in ("state", "action")
    if sheet.row_count > limits.UPLOAD_COLUMNS:
        raise Invalid(f"With ?transpose=true a table has at most {limits.UPLOAD_COLUMNS:,} rows.")
    columns = others if has_actions else columns
    transposed = Sheet(sheet.parser, caption=sheet.caption, minimize=sheet.minimize)
    states = [column.title for column in columns] if sheet.has_header else list(range(len(columns)))
    transposed.add_column("state", [make_segment(states)])
    actions = read_states([first]) if has_actions else range(sheet.row_count)
    for action, values in zip(actions, stack_q_values(columns), strict=True) if columns else ():
        transposed.add_column(action, [values])
    if options.ignore_rows is None and (rows := extra_rows.find_extra_rows(transposed)):
        hint = "Remove it, or send ?ignore_rows= with no value if it is a state"
        raise roles.make_ambiguity_error(columns[rows[0].row_index], "a statistic of the other columns", hint)
    return transposed
