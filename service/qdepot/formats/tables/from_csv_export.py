"""Reads qdepot's own CSV export, which METADATA_COLUMN identifies. Its layout is fixed, not inferred."""

from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from qdepot.errors import Invalid, format_value
from qdepot.formats.readers.raw_batch import RawColumn
from qdepot.formats.tables.builder import Arrays, ParsedTable, build_labeled_table, validate_model
from qdepot.formats.tables.column_roles import STATE_NAME
from qdepot.formats.tables.csv_cells import METADATA_COLUMN, STEPS_LEFT_COLUMN
from qdepot.formats.tables.from_sheet import check_has_rows, read_action_titles, read_states, stack_q_values
from qdepot.formats.tables.sheet import Column, Sheet
from qdepot.schemas.policies import TableLayout
from qdepot.schemas.table_files import RowMetadata, TableMetadata


def read_export_sheet(sheet: Sheet) -> ParsedTable:
    check_has_rows(sheet)
    state = next((column for column in sheet.columns if STATE_NAME.fullmatch(column.key)), sheet.columns[0])
    metadata_column = next(column for column in sheet.columns if column.name.startswith(METADATA_COLUMN))
    following = [column for column in sheet.columns[state.index + 1 :] if column is not metadata_column]
    if unnamed := [column for column in following if not column.name and column.kind != "empty"]:
        raise Invalid(f"Column {unnamed[0].reference} has no action. Name it in the header.")
    if not (q_columns := [column for column in following if column.name]):
        raise Invalid("The table has no actions. Leave its columns as they were exported.")
    data = _parse_json_cell(metadata_column.name.removeprefix(METADATA_COLUMN))
    metadata = validate_model(TableMetadata, data, f"The name of the {METADATA_COLUMN} column")
    steps_column = q_columns.pop(0) if metadata.horizon else None
    if steps_column is not None and (steps_column.name != STEPS_LEFT_COLUMN or not q_columns):
        raise Invalid(
            f"With a horizon, the column {STEPS_LEFT_COLUMN} must be between the state and the actions."
        )
    with sheet.collect_errors():
        states, actions = read_states([state]), read_action_titles(q_columns)
        arrays = {"q": stack_q_values(q_columns)} | _parse_masks(metadata_column.get_cells(), actions)
    if steps_column is not None and metadata.horizon:
        states, arrays = _stack_stages(states, steps_column, arrays, metadata.horizon)
    table = build_labeled_table(states, actions, arrays, metadata)
    return ParsedTable(table, TableLayout(kind="export"))


def _stack_stages(states: list[Any], steps: Column, arrays: Arrays, horizon: int) -> tuple[list[Any], Arrays]:
    """Convert a row for each state and number of steps left into a row for each state, with `later_q`."""
    is_invalid = ~np.isin(steps.numbers, np.arange(1, horizon + 1))
    steps.reject_rows(is_invalid, f"it is not an integer from 1 to {horizon:,}")
    index_by_state: dict[str, int] = {}
    indices = np.array([index_by_state.setdefault(repr(state), len(index_by_state)) for state in states])
    keys = indices * horizon + steps.numbers.astype(np.int64) - 1
    rows = np.argsort(keys)
    is_misplaced = np.append(keys[rows] != np.arange(len(rows)), len(rows) % horizon != 0)
    if is_misplaced.any():
        state = states[rows[max(int(is_misplaced.argmax()) - 1, 0)]]
        raise Invalid(
            f"Each state must have exactly one row for each {STEPS_LEFT_COLUMN} from 1 to {horizon:,}. "
            f"Check the rows near the state {format_value(state)}."
        )
    rows = rows.reshape(-1, horizon)
    stacked = {name: array[rows[:, -1]] for name, array in arrays.items()}
    return [states[row] for row in rows[:, -1]], stacked | {"later_q": arrays["q"][rows[:, :-1]]}


def _parse_json_cell(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    raise Invalid(f"The {METADATA_COLUMN} column contains {format_value(text)}. Leave it as it was exported.")


def _parse_masks(metadata_cells: list[Any], actions: list[Any]) -> Arrays:
    """Return the `terminal` and `legal` arrays from each row's METADATA_COLUMN cell."""
    column, subject = RawColumn.from_cells(metadata_cells), f"A cell of the {METADATA_COLUMN} column"
    texts = [str(cell).strip() or "{}" for cell in (*column.get_values(), "")]  # The last is for null.
    rows = [validate_model(RowMetadata, _parse_json_cell(text), subject) for text in texts]
    illegal_sets, keys = [set(map(repr, row.illegal)) for row in rows], list(map(repr, actions))
    legal = np.array([[key not in illegal for key in keys] for illegal in illegal_sets])
    return {"terminal": np.array([row.terminal for row in rows])[column.codes], "legal": legal[column.codes]}
