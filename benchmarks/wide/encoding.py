"""Conversion of raw columns to the float matrices that the learners take."""

import numpy as np

from benchmarks.wide.simulator import Columns, FloatArray


class ColumnEncoder:
    """Maps labels and booleans to integer codes, null to NaN and unseen labels to one further code."""

    def __init__(self, columns: Columns) -> None:
        self.names = list(columns)
        self._labels = {
            name: np.unique(values) for name, values in columns.items() if values.dtype.kind != "f"
        }
        self.is_categorical = np.array([name in self._labels for name in self.names])

    def encode_columns(self, columns: Columns) -> FloatArray:
        return np.column_stack([self._encode_column(columns, name) for name in self.names])

    def _encode_column(self, columns: Columns, name: str) -> FloatArray:
        values = columns[name]
        if name not in self._labels:
            return values
        labels = self._labels[name]
        codes = np.minimum(np.searchsorted(labels, values), len(labels) - 1)
        encoded = np.where(labels[codes] == values, codes, len(labels)).astype(float)
        return np.where(values == "", np.nan, encoded) if values.dtype.kind == "U" else encoded
