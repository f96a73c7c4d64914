"""Infers which columns of a table hold the state, where no parameter names them."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables.sheet import Column


def find_named_state(columns: Sequence[Column]) -> list[Column] | None:
    """Return the column named `state`, or else those with names such as `state_x` and `state_y`."""
    for column in columns:
        if roles.STATE_NAME.fullmatch(column.key):
            return [column]
    named = [c for c in columns if roles.STATE_FEATURE_NAME.fullmatch(c.key) and c.kind != "float"]
    if named and all(column.kind == "text" for column in named[1:]) and roles.is_unique(named[:1]):
        return named[:1]  # An identifier, and descriptions of it.
    return named if named and roles.is_unique(named) else None


def infer_wide_state(columns: Sequence[Column]) -> list[Column]:
    """Return the leading columns that identify a row of Q-values; none if the states are row numbers."""
    first = columns[0]
    leading = list(takewhile(_can_be_feature, columns[: limits.STATE_FEATURES + 1]))
    has_floats = any(column.kind == "float" for column in columns)
    if roles.is_row_number_column(first):
        features = _find_unique_prefix(leading[1:])
        is_text = any(column.kind == "text" for column in features)
        if _is_complete_state(features, columns[1:]) and (len(features) > 1 or is_text):
            return features
        if not has_floats and len(features) > 1 and len(columns) > 4 and _is_sorted(features):
            raise _make_state_error(features)
        return [first]
    if not first.name:
        return [first]
    if not leading:
        numeric = list(takewhile(lambda column: column.kind != "text", columns))
        if roles.has_feature_name(first) or roles.is_grid(numeric) or _has_text_feature(columns):
            raise _make_state_error([first])
        return []
    features = _find_unique_prefix(leading)
    if first.kind == "text":
        if len(features) > 1 and not _is_complete_state(features, columns):
            raise _make_state_error(features)
        return features or [first]
    if _is_action_like(first, columns[1:]) or not _is_complete_state(features, columns):
        if _is_first_column_values(columns, has_floats):
            return []
        if _is_action_like(first, columns[1:]) or len(features) != 1 or not _is_sorted_key(columns):
            raise _make_state_error(features or [first])
    return features


def infer_row_state(columns: Sequence[Column], action: Column) -> list[Column]:
    """Return the columns before `action`, in a table with a row for each state and action."""
    features = [column for column in columns if column.index < action.index]
    if len(features) > 1 and roles.is_row_number_column(features[0]) and features[0].key != "row":
        features = features[1:]
    if not features and (others := [c for c in columns if not c.is_annotation] or columns):
        hint = "Send ?transpose=true if each column is a state, or name the state's columns in ?state="
        raise roles.make_ambiguity_error(others[0], "a state feature or one state's Q-values", hint)
    has_numeric_suffix = len(features) > 2 and all(column.kind != "text" for column in features[-2:])
    if any(c.kind == "float" for c in features[1:]) or (
        has_numeric_suffix and roles.is_unique(features[:-2])
    ):
        hint = f"Name the state's columns, as in {roles.format_parameter('state', features)}"
        raise roles.make_ambiguity_error(features[-1], "a state feature or Q-values", hint)
    return features


def _can_be_feature(column: Column) -> bool:
    return column.kind in ("text", "integer") and not column.has_infinity


def _find_unique_prefix(columns: list[Column]) -> list[Column]:
    return next((columns[:n] for n in range(1, len(columns) + 1) if roles.is_unique(columns[:n])), [])


def _is_complete_state(features: list[Column], columns: Sequence[Column]) -> bool:
    """Return whether `features` are followed by two or more columns that are clearly not features."""
    numeric = [column for column in columns[len(features) :] if column.kind != "text"]
    if not features or len(numeric) < 2:
        return False
    return numeric[0].kind == "float" or all(column.kind == "text" for column in features)


def _is_action_like(column: Column, others: Sequence[Column]) -> bool:
    """Return whether `column` is named as the next column is, like A1 beside A2, or has no header."""
    return any(roles.get_name_stem(column.name) == roles.get_name_stem(other.name) for other in others[-1:])


def _is_first_column_values(columns: Sequence[Column], has_floats: bool) -> bool:
    """Return whether a first column of integers cannot be the state, or its first feature."""
    first, numeric = columns[0], [column for column in columns if column.kind != "text"]
    is_typed_alike = not first.is_written_as_integers or (not has_floats and _is_action_like(first, columns))
    is_typed_alike |= len(numeric) > 1 and numeric[1].kind == "float" and not first.numbers.any()
    is_distinct = len(first) > 1 and roles.is_unique([first])
    return is_typed_alike and not is_distinct and len(numeric) == len(columns) and not roles.is_grid(numeric)


def _is_sorted_key(columns: Sequence[Column]) -> bool:
    """Return whether the unique integers of the first column are states, although the rest look alike."""
    has_actions = sum(column.kind != "text" for column in columns) > 2 or columns[-1].kind == "text"
    has_floats = any(column.kind == "float" for column in columns)
    return has_actions and (has_floats or _is_sorted(columns[:1]))


def _is_sorted(columns: Sequence[Column]) -> bool:
    rows = zip(*(column.numbers.tolist() for column in columns if column.kind != "text"), strict=True)
    return all(row < next_row for row, next_row in pairwise(rows))


def _has_text_feature(columns: Sequence[Column]) -> bool:
    """Return whether text precedes some of the numbers, and so may be a part of the state."""
    kinds = [column.kind for column in columns]
    return "text" in kinds and "float" in kinds[kinds.index("text") :]


def _make_state_error(features: Sequence[Column]) -> Invalid:
    hint = (
        f"Name the state's columns, as in {roles.format_parameter('state', features)}, or send ?state= with "
        "no value if the states are the row numbers. If a column names each row's action, send it as "
        "?action=, and the Q-values as ?value="
    )
    return roles.make_ambiguity_error(features[-1], "a state feature or an action's Q-values", hint)
