"""Dictionary encoding, slicing and concatenation of categorical columns."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.transitions import MISSING, CategoricalColumn
from qdepot.spaces.labels import Label, canonicalize_label, get_label_sort_key

FLOAT_INTEGER_LIMIT = 2**53
_SAMPLE_STRIDE, _SAMPLES_PER_BUCKET = 256, 512

RowIndex = slice | NDArray[Any]
"""A slice, a mask or an array of row indices."""


def encode_labels(labels: Sequence[Any]) -> CategoricalColumn:
    """Encode one canonical label, tuple of labels or None per row."""
    distinct = set(labels)
    # The order of `get_label_sort_key`, several times faster than sorting with the key.
    ordered: list[Any] = sorted(label for label in distinct if isinstance(label, int | float))
    ordered += sorted(label for label in distinct if isinstance(label, str))
    tuples = (label for label in distinct if isinstance(label, tuple))
    ordered += sorted(tuples, key=lambda label: list(map(get_label_sort_key, label)))
    code_by_label: dict[Any, int] = dict(zip(ordered, range(len(ordered)), strict=True))
    code_by_label[None] = MISSING
    codes = np.fromiter(map(code_by_label.__getitem__, labels), np.int32, len(labels))
    return CategoricalColumn(_to_label_array(ordered), codes)


def encode_numbers(numbers: NDArray[Any]) -> CategoricalColumn:
    """Encode one finite int64 or float64 per row."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    if distinct.dtype.kind == "f":
        if not _is_exact_in_float64(distinct):
            return encode_labels([canonicalize_label(number) for number in numbers.tolist()])
        # Adding zero turns -0.0 into 0.0.
        distinct = distinct.astype(np.int64) if (distinct == np.rint(distinct)).all() else distinct + 0.0
    return CategoricalColumn(distinct, codes.astype(np.int32))


def decode_labels(column: CategoricalColumn) -> list[Label | None]:
    """The inverse of `encode_labels`."""
    labels = [*list_labels(column.labels), None]
    return list(map(labels.__getitem__, column.codes.tolist()))


def remap_codes(codes: NDArray[np.integer[Any]], new_codes: NDArray[np.integer[Any]]) -> NDArray[np.int32]:
    """Return `new_codes[codes]`, where MISSING stays MISSING."""
    lookup = np.empty(len(new_codes) + 1, np.int32)
    lookup[:-1], lookup[MISSING] = new_codes, MISSING
    return lookup.take(codes)


def slice_column(column: CategoricalColumn, rows: RowIndex) -> CategoricalColumn:
    """Return `rows` of the column, with only the labels that they use."""
    codes = column.codes[rows]
    is_used = np.bincount(codes[codes != MISSING], minlength=len(column.labels)) > 0
    return CategoricalColumn(column.labels[is_used], remap_codes(codes, np.cumsum(is_used) - 1))


def make_null_column(row_count: int) -> CategoricalColumn:
    return CategoricalColumn(np.empty(0, np.int64), np.full(row_count, MISSING, np.int32))


def index_combinations(columns: Sequence[CategoricalColumn]) -> NDArray[np.int64]:
    """Return an index for each row, equal for rows with equal codes, and at most twice the row count."""
    indices, index_count = np.zeros(len(columns[0].codes), np.int64), 1
    for column in columns:
        indices *= len(column.labels) + 1
        indices += column.codes
        indices += 1  # For MISSING.
        index_count *= len(column.labels) + 1
        if index_count > 2 * len(indices):
            distinct, indices = np.unique(indices, return_inverse=True)
            index_count = len(distinct)
    return indices


def concatenate_columns(columns: Sequence[CategoricalColumn]) -> CategoricalColumn:
    """Return the rows of all `columns` in order, encoded with the union of their labels."""
    if len(columns) == 1:
        return CategoricalColumn(columns[0].labels, columns[0].codes.astype(np.int32, copy=False))
    arrays = [column.labels for column in columns]
    kinds = {array.dtype.kind for array in arrays}
    needs_objects = "O" in kinds or ("f" in kinds and not all(map(_is_exact_in_float64, arrays)))
    labels, code_maps = _merge_objects(arrays) if needs_objects else _merge_numbers(arrays)
    codes = np.empty(sum(len(column.codes) for column in columns), np.int32)
    start = 0
    for column, new_codes in zip(columns, code_maps, strict=True):
        codes[start : start + len(column.codes)] = remap_codes(column.codes, new_codes)
        start += len(column.codes)
    return CategoricalColumn(labels, codes)


def _merge_objects(arrays: list[NDArray[Any]]) -> tuple[NDArray[Any], list[NDArray[np.int32]]]:
    """Return the sorted union of the label `arrays`, and each array's indices in it."""
    merged = encode_labels(list(chain.from_iterable(map(list_labels, arrays))))
    return merged.labels, np.split(merged.codes, np.cumsum([len(array) for array in arrays[:-1]]))


def _merge_numbers(arrays: list[NDArray[Any]]) -> tuple[NDArray[Any], list[NDArray[np.int32]]]:
    """As `_merge_objects`, by sample sort: one sort of 20 million values fits neither cache nor memory."""
    sample = np.sort(np.concatenate([array[::_SAMPLE_STRIDE] for array in arrays]))
    splitters = sample[_SAMPLES_PER_BUCKET::_SAMPLES_PER_BUCKET]
    boundaries = [[0, *array.searchsorted(splitters).tolist(), len(array)] for array in arrays]
    labels = np.empty(sum(map(len, arrays)), sample.dtype)
    code_maps = [np.empty(len(array), np.int32) for array in arrays]
    label_count = 0
    for bucket in range(len(splitters) + 1):
        spans = [slice(offsets[bucket], offsets[bucket + 1]) for offsets in boundaries]
        numbers = np.concatenate([array[span] for array, span in zip(arrays, spans, strict=True)])
        distinct, codes = np.unique(numbers, return_inverse=True)
        labels[label_count : label_count + len(distinct)] = distinct
        for code_map, span in zip(code_maps, spans, strict=True):
            size = span.stop - span.start
            code_map[span], codes = codes[:size] + label_count, codes[size:]
        label_count += len(distinct)
    return labels[:label_count], code_maps


def list_labels(labels: NDArray[Any]) -> list[Label]:
    values: list[Label] = labels.tolist()
    return list(map(canonicalize_label, values)) if labels.dtype.kind == "f" else values


def _to_label_array(ordered: list[Label]) -> NDArray[Any]:
    types = set(map(type, ordered))
    if types <= {int}:
        return np.array(ordered, np.int64)
    is_float = types <= {int, float} and _is_exact_in_float64(ordered)
    return np.fromiter(ordered, np.float64 if is_float else object, len(ordered))


def _is_exact_in_float64(ordered: Any) -> bool:
    """Whether the ascending numbers are all in the range where float64 represents every integer."""
    return not len(ordered) or bool(ordered[0] > -FLOAT_INTEGER_LIMIT and ordered[-1] < FLOAT_INTEGER_LIMIT)
