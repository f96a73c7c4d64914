"""Converts an Excel workbook to CSV, so that rows and tables need no reader of their own for it."""

import csv
import io
from collections.abc import Iterator
from datetime import date, time
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from qdepot.data.columns import FLOAT_INTEGER_LIMIT
from qdepot.errors import Invalid, format_value

_ROWS_PER_BLOCK = 4096


def iter_workbook_csv(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the first visible worksheet that has a table as UTF-8 CSV. A formula gives its stored result.

    Only the parser subprocess may call this, since a small workbook can expand to any size.
    """
    sheet = _load_first_sheet(file)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell that is merged across rows, as in pandas' index of several levels, applies to each of them.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if left == right < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        text, block = io.StringIO(), rows[start : start + _ROWS_PER_BLOCK]
        csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in block)
        yield text.getvalue().encode()


def _load_first_sheet(file: IO[bytes]) -> CalamineSheet:
    try:
        workbook = CalamineWorkbook.from_filelike(file)
        sheets = []
        for entry in workbook.sheets_metadata:
            if entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=True)
                if sheet.height > 1 and sheet.width > 1:  # A cover sheet has one column of notes.
                    return sheet
                sheets += [sheet] if sheet.start is not None else []
    except CalamineError as error:
        raise Invalid(
            f"The workbook cannot be read: {format_value(str(error), 200)}. Save it again."
        ) from None
    if not sheets:
        raise Invalid("The workbook has no visible worksheet with cells.")
    return sheets[0]


def _format_cell(value: object) -> object:
    if isinstance(value, float):  # A workbook stores every number as a float.
        return int(value) if value.is_integer() and abs(value) < FLOAT_INTEGER_LIMIT else value
    if isinstance(value, CellError):
        return value.value
    return value.isoformat() if isinstance(value, date | time) else value
