"""The evidence for a table column's role: what its name says, and how its values relate to the others'."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from qdepot.data.column_names import normalize_column_name
from qdepot.errors import Invalid, format_value
from qdepot.formats.tables.sheet import Column

# The patterns match normalized names.
BEST = "(?:best|optimal|opt|greedy|chosen|selected|recommended|max|maximum|argmax|min|minimum|argmin)"
STATE_NAME = re.compile("states?")
STATE_FEATURE_NAME = re.compile(r"(?:current)?(?:state|obs|observation|feature)(?!values?$).*|.*state")
COORDINATE_NAME = re.compile(
    r"[xyzij]|row|col|column|[xy]?(?:pos|position|vel|velocity|coord)[xy0-9]?|angle|theta|.+(?:bin|idx|index|id)"
)
ROW_NUMBER_NAME = re.compile(r"|unnamed:?0|indexlevel0|index|id|row|no|#")
ACTION_NAME = re.compile(
    rf"{BEST}?(?:actions?|policy)(?:id|index|idx|name|label|taken)?|{BEST}(?:a|move|choice|decision)|argm(?:ax|in).*"
)
TEXT_ACTION_NAME = re.compile(r".*action|a|act|move|choice|decision|direction|recommendation|pi|best")
VALUE_NAME = re.compile(
    rf"(?:{BEST}|state|action|stateaction|expected)?(?:q|v|q?val|[qv]?values?|utility|qscore)(?:max|\*)?"
    r"(?:\(s(?:,a)?\))?|expected(?:return|reward)"
)
BEST_ACTION_NAME = re.compile("(?:best|optimal|greedy|chosen|recommended).*")
PROBABILITY_NAME = re.compile("prob|probability")
_Q_AFFIX = re.compile(r"^(?:q?value|q|action)\(?|\)$|(?:q?value|q)$")


_SAMPLE_ROWS = 2000


def is_action_column(column: Column) -> bool:
    pattern_matches = TEXT_ACTION_NAME.fullmatch(column.key) and column.is_annotation
    return column.kind != "empty" and bool(ACTION_NAME.fullmatch(column.key) or pattern_matches)


def has_feature_name(column: Column) -> bool:
    return bool(STATE_FEATURE_NAME.fullmatch(column.key) or COORDINATE_NAME.fullmatch(column.key))


def is_row_number_column(column: Column) -> bool:
    return bool(ROW_NUMBER_NAME.fullmatch(column.key)) and column.kind == "integer" and is_unique([column])


def is_unique(columns: Sequence[Column]) -> bool:
    """Return whether no two rows have the same values in `columns`."""
    if len(columns) == 1 and columns[0].kind == "integer":
        return bool(np.diff(np.sort(columns[0].numbers)).all())
    rows = zip(*(map(str, column.labels) for column in columns), strict=True)
    return len(set(rows)) == len(columns[0])


def get_name_stem(name: str) -> str:
    """Return the part that numbered names such as A1 and A2 share."""
    return re.sub(r"[-+]?[0-9]+(?:[.,][0-9]+)?", "0", name.strip().casefold())


def has_column_names(column: Column, others: Sequence[Column]) -> bool:
    """Return whether every value in `column` is the name of one of `others`."""
    return _find_named_indices(column, others) is not None


def is_best_action(column: Column, q_columns: Sequence[Column], *, invert: bool = False) -> bool:
    """Return whether `column` gives a best one of `q_columns` in each row: by name, or from 0 or from 1.

    `invert` tests for the worst one.
    """
    if len(q_columns) < 2:
        return False
    q = _sample_q_values(q_columns, invert)
    candidates = [_find_named_indices(column, q_columns)]
    if column.kind == "integer":
        candidates += [sample_numbers(column) - first for first in (0, 1)]
    for indices in candidates:
        if indices is not None and (is_given := ~np.isnan(indices)).any():
            chosen, rows = indices[is_given], q[is_given]
            if 0 <= chosen.min() <= chosen.max() < len(q_columns):
                selected = rows[np.arange(len(rows)), chosen.astype(int)]
                if (selected == rows.max(axis=1)).all():
                    return True
    return False


def is_best_value(
    column: Column, q_columns: Sequence[Column], tolerance: float = 0.0, *, invert: bool = False
) -> bool:
    if len(q_columns) < 2:
        return False
    values, maxima = _sample_q_values([column], invert)[:, 0], _sample_q_values(q_columns, invert).max(axis=1)
    return bool(np.isclose(values, maxima, rtol=tolerance, atol=tolerance).all())


def is_grid(columns: Sequence[Column]) -> bool:
    """Return whether the leading `columns` list evenly spaced numbers, or all combinations of some."""
    row_count, combination_count = len(columns[0]), 1
    steps = np.diff(columns[0].numbers[~np.isinf(columns[0].numbers)])
    if len(steps) >= 2 and steps[0] and np.allclose(steps, steps[0], atol=0):
        return True
    for count, column in enumerate(columns[:-1], 1):
        distinct_count = len(np.unique(column.numbers))
        combination_count *= distinct_count
        if distinct_count == 1 or combination_count >= row_count:
            return count > 1 and combination_count == row_count and is_unique(columns[:count])
    return False


def make_ambiguity_error(column: Column, readings: str, hint: str) -> Invalid:
    detail = f"Column {format_value(column.reference)} may hold {readings}. {hint}."
    return Invalid(detail, column=column.reference[:200])


def format_parameter(name: str, columns: Sequence[Column]) -> str:
    references = [format_value(column.reference, 40).strip("'") for column in columns[:8]]
    return f"?{name}={','.join(references)}{',…' if len(columns) > 8 else ''}"


def _find_named_indices(column: Column, others: Sequence[Column]) -> NDArray[np.float64] | None:
    index_by_key = {_Q_AFFIX.sub("", other.key): index for index, other in enumerate(others)}
    index_by_key |= {other.key: index for index, other in enumerate(others)}
    with suppress(KeyError, ValueError):
        labels = map(column.sheet.parse_label, column.get_cells()[:: _get_sample_step(column)])
        return np.array(
            [np.nan if x is None else index_by_key[normalize_column_name(str(x))] for x in labels]
        )
    return None


def _get_sample_step(column: Column) -> int:
    return len(column) // _SAMPLE_ROWS | 1  # An even step would skip every second value of a grid's feature.


def sample_numbers(column: Column) -> NDArray[np.float64]:
    """An infinity is NaN here, since it marks an illegal action as an empty cell does."""
    numbers = column.numbers[:: _get_sample_step(column)]
    return np.where(np.isinf(numbers), np.nan, numbers)


def _sample_q_values(columns: Sequence[Column], invert: bool) -> NDArray[np.float64]:
    q = np.column_stack([sample_numbers(column) for column in columns])
    return np.where(np.isnan(q), -np.inf, -q if columns[0].sheet.minimize != invert else q)
