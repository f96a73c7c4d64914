"""Parses the columns of a RawBatch by role."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.transitions import MISSING, CategoricalColumn
from qdepot.formats.cell_parser import CellParser
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.transitions.column_mapping import ColumnMapping

EMPTY_CELL = "it is empty, or marked as missing. Fill it in or remove the row"
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


class RoleReader:
    def __init__(self, batch: RawBatch, mapping: ColumnMapping, cell_parser: CellParser) -> None:
        self.batch, self.mapping, self.cell_parser = batch, mapping, cell_parser

    def has_role(self, role: str) -> bool:
        return role in self.mapping.indices

    def get_columns(self, role: str) -> list[tuple[RawColumn, str]]:
        """Return each of the role's columns with its name in the header."""
        return [(self.batch.columns[i], self.batch.header[i]) for i in self.mapping.indices.get(role, [])]

    def parse_labels(self, role: str) -> CategoricalColumn:
        column = self.cell_parser.parse_labels(self.batch, *self.get_columns(role)[0])
        self.reject_rows(column.codes == MISSING, role, EMPTY_CELL)
        return column

    def parse_numbers(self, role: str, parse: Callable[[Any], float | None] | None = None) -> Floats:
        """Return NaN for a blank cell. `parse` handles the values that are not plain numbers."""
        (column, name), parser = self.get_columns(role)[0], self.cell_parser
        values: Any = None if parser.is_ambiguous else column.cast_to_numbers(parser.decimal_separator or ".")
        if values is None and role in ("step", "time"):
            values = column.cast_to_seconds()
        if values is None:
            values = self.batch.parse_values(column, name, parse or parser.parse_number)
        lookup = np.empty(len(values) + 1)
        lookup[:-1], lookup[MISSING] = values, np.nan
        return lookup.take(column.codes)

    def parse_booleans(self, role: str) -> Floats | None:
        """Return 1, 0, or NaN for a blank cell."""
        if not self.has_role(role):
            return None
        column, name = self.get_columns(role)[0]
        values = self.batch.parse_values(column, name, self.cell_parser.parse_boolean)
        return np.array([*values, None], np.float64).take(column.codes)

    def reject_rows(self, mask: Mask, role: str, reason: str) -> None:
        self.batch.reject_rows(mask, self.get_columns(role)[0][1], reason)

    def reject_numbers(self, numbers: Floats, mask: Mask, role: str, predicate: str) -> None:
        """Reject the rows in `mask`, each with its number as the subject of `predicate`."""
        self.batch.reject_rows(
            mask, self.get_columns(role)[0][1], lambda row: f"{numbers[row]:g} {predicate}"
        )
