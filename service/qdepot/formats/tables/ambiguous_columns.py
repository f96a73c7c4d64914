"""Finds a column whose name or values suggest another role than the one that the layout gives it."""

import re
from collections.abc import Sequence

import numpy as np

from qdepot.errors import Invalid
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables.feature_evidence import is_feature_like, is_possible_key
from qdepot.formats.tables.sheet import Column

_STATISTIC_NAME = re.compile(
    r"(?:n|num|total)?(?:visit|update|sample)(?:s|counts?)|counts?|total|sum|mean|average|(?:is)?terminal"
    r"|episodes?|(?:expected|total|mean|avg)?(?:reward|cost|profit|score|revenue)"
    r"|epsilon|learningrate|tderror|entropy|advantage|regret|confidence|variance|std|iteration|timestamp"
)
_MIN_PATTERN_ROWS = 4
"""With fewer rows, Q-values match a pattern by chance too often."""
_CHART_SAMPLE_ROWS = 200
_RANGE_MARGIN = 2
"""How far, in widths of the other actions' range, an action's Q-values may lie outside that range."""
_EDGE_COLUMNS = 8
"""Other columns come before or after the Q-values, so the middle of a very wide table is not examined."""


def check_q_columns(q_columns: Sequence[Column], *, has_state: bool, is_state_named: bool) -> None:
    """Raise Invalid for the first column whose name or values set it apart from the others."""
    for index, column in enumerate(q_columns):
        if _EDGE_COLUMNS <= index < len(q_columns) - _EDGE_COLUMNS:
            continue
        others = [*q_columns[:index], *q_columns[index + 1 :]]
        role = _describe_by_name(column, others, is_state_named)
        if role := role or _describe_by_values(column, others, is_state_named):
            raise _make_column_error(column, role, q_columns)
        if not _is_in_series(column, others) and is_feature_like(column, others, has_state=has_state):
            raise _make_column_error(column, "a state feature", q_columns)
    if not has_state and is_possible_key(q_columns[0], q_columns[1:]):
        raise _make_column_error(q_columns[0], "the state", q_columns)


def check_action_chart(action: Column, others: Sequence[Column], state: Sequence[Column]) -> None:
    """Raise Invalid if more columns hold the labels of `action`, and the state does not need them."""
    labels = set(map(str, action.get_cells(stop=_CHART_SAMPLE_ROWS)))
    texts = [column for column in others if column.is_annotation]
    samples = [set(map(str, column.get_cells(stop=_CHART_SAMPLE_ROWS))) for column in texts]
    alike = [c for c, cells in zip(texts, samples, strict=True) if 2 * len(cells & labels) > len(cells)]
    features = [column for column in state if column not in alike]
    if len(alike) >= 2 and features and roles.is_unique(features):
        hint = (
            f"Send {roles.format_parameter('action', [action])} if only that column has the actions. "
            "Save a chart of actions with a row for each of its cells: both features, then the action"
        )
        raise roles.make_ambiguity_error(alike[0], "actions, as in a strategy chart", hint)


def _make_column_error(column: Column, role: str, q_columns: Sequence[Column]) -> Invalid:
    hint = (
        f"Send it as ?ignore=, as ?action= or among the columns of ?state=. If it is an action, "
        f"send {roles.format_parameter('actions', q_columns)}"
    )
    return roles.make_ambiguity_error(column, f"{role}, or an action's Q-values", hint)


def _describe_by_name(column: Column, others: Sequence[Column], is_state_named: bool) -> str | None:
    is_only_value = "value" in column.key and len(others) >= 2 and all("value" not in o.key for o in others)
    if roles.VALUE_NAME.fullmatch(column.key) or is_only_value:
        return "the state's value"
    if _STATISTIC_NAME.fullmatch(column.key):
        return "a statistic"
    if roles.BEST_ACTION_NAME.fullmatch(column.key) and column.kind == "integer":
        return "the best action"
    if roles.has_feature_name(column) and sum(not roles.has_feature_name(other) for other in others) >= 2:
        return None if _is_in_series(column, others) else "a state feature"
    precedes_series = (
        len(others) >= 2 and column.index < others[-2].index and _is_in_series(others[-1], others[:-1])
    )
    return "a state feature" if precedes_series and not is_state_named and not _is_numbered(column) else None


def _describe_by_values(column: Column, others: Sequence[Column], is_state_named: bool) -> str | None:
    if not others or _is_in_series(column, others) or column.kind == "empty":
        return None
    values, has_many_rows = roles.sample_numbers(column), len(column) >= _MIN_PATTERN_ROWS
    if len(np.unique(values)) < 2:
        return None
    if not is_state_named and _is_on_another_scale(column, others):
        return "a state feature"
    has_float_neighbours = any(other.kind == "float" for other in others)
    is_at_end = column.index < others[0].index or column.index > others[max(-2, -len(others))].index
    if column.is_written_as_integers:
        if is_at_end and (has_many_rows or has_float_neighbours) and roles.is_best_action(column, others):
            return "the best action"
        # Two rows under a `state` header are more likely typed by hand, with round numbers.
        is_typed = is_state_named and len(column) < 3 and not _is_in_series(others[-1], others[:-1])
        if has_float_neighbours and np.nanmin(values) >= 0 and not is_typed:
            return "a state feature, a count or the best action"
    if (
        is_at_end
        and (has_many_rows or re.match(roles.BEST, column.key))
        and roles.is_best_value(column, others)
    ):
        is_copy = any(np.array_equal(values, roles.sample_numbers(o), equal_nan=True) for o in others)
        return None if is_copy else "the state's value"
    return None


def _is_on_another_scale(column: Column, others: Sequence[Column]) -> bool:
    """Return whether `column` precedes two Q columns, and most of its values are far outside their range."""
    if len(others) < 2 or column.index > others[-2].index:
        return False
    q = np.concatenate([roles.sample_numbers(other) for other in others[-2:]])
    if not len(q := q[np.isfinite(q)]):
        return False
    values, margin = roles.sample_numbers(column), _RANGE_MARGIN * (float(q.max()) - float(q.min()))
    return bool(((values < float(q.min()) - margin) | (values > float(q.max()) + margin)).mean() > 0.5)


def _is_numbered(column: Column) -> bool:
    return "0" in roles.get_name_stem(column.name)


def _is_in_series(column: Column, others: Sequence[Column]) -> bool:
    """Return whether `column` is numbered like the last of `others`, as A1 is like A3."""
    stem = roles.get_name_stem(column.name)
    return any(roles.get_name_stem(other.name) == stem for other in (*others[-1:], *others[-3:-2]))
