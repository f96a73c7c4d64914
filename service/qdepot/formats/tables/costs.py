"""Decides whether a table's numbers are Q-values, to maximize, or costs, to minimize."""

from collections.abc import Sequence

from qdepot.data.column_names import split_words
from qdepot.errors import Invalid, format_value
from qdepot.formats.tables import column_roles as roles
from qdepot.formats.tables.sheet import Column

_COST_WORDS = {"cost", "costs", "expense", "expenses", "loss", "losses", "penalty", "regret"}
_HINT = "Send ?minimize=true if the best action has the lowest number, or else ?minimize=false"
_READINGS = "costs or Q-values"


def has_cost_name(column: Column) -> bool:
    return not _COST_WORDS.isdisjoint(column.words)


def is_cost_column(value: Column) -> bool:
    """Return whether a long table's `value` has costs. Raise Invalid if they may be negated already."""
    if not has_cost_name(value):
        check_caption(value.sheet.caption)
        return False
    numbers = roles.sample_numbers(value)
    if (numbers < 0).sum() > (numbers > 0).sum():
        raise roles.make_ambiguity_error(value, "costs, or costs that are negated already", _HINT)
    return True


def check_maximized_columns(q_columns: Sequence[Column], unused: Sequence[Column]) -> None:
    """Raise Invalid if the names of a wide table's `q_columns`, or an `unused` column, suggest costs.

    Neither is proof: `low_cost` and `high_cost` may be the names of two actions.
    """
    if 2 * sum(map(has_cost_name, q_columns)) > len(q_columns) > 1:
        raise roles.make_ambiguity_error(next(filter(has_cost_name, q_columns)), _READINGS, _HINT)
    check_caption(q_columns[0].sheet.caption)
    for column in unused:
        if _is_row_minimum(column, q_columns):
            hint = f"Column {format_value(column.reference)} gives the lowest in each row. {_HINT}"
            raise roles.make_ambiguity_error(q_columns[0], _READINGS, hint)


def check_caption(caption: str) -> None:
    if {"cost", "costs"} & set(split_words(caption)):
        raise Invalid(f"The table, {format_value(caption.strip())}, may hold {_READINGS}. {_HINT}.")


def _is_row_minimum(column: Column, q_columns: Sequence[Column]) -> bool:
    if column.is_annotation or roles.is_action_column(column) or roles.BEST_ACTION_NAME.fullmatch(column.key):
        is_worst = roles.is_best_action(column, q_columns, invert=True)
        return is_worst and not roles.is_best_action(column, q_columns)
    if column.is_numeric and (roles.VALUE_NAME.fullmatch(column.key) or has_cost_name(column)):
        is_lowest = roles.is_best_value(column, q_columns, invert=True)
        return is_lowest and not roles.is_best_value(column, q_columns)
    return False
