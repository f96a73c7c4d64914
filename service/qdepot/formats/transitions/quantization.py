"""Reduces each value of an unmapped column to one or two bytes, for the confounding check.

No value is rejected: one that does not fit its column's kind gets the code 0, as a null does.
"""

import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2s
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.column_names import normalize_column_name
from qdepot.data.transitions import UnmappedColumn
from qdepot.formats.cell_parser import CellParser, parse_timestamp
from qdepot.formats.number_parser import parse_number_candidates
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.formats.transitions.local_dates import convert_dates, infer_date_format
from qdepot.schemas.datasets import DatasetSchema, Quantizer
from qdepot.spaces.labels import canonicalize_label

_MAX_CODE = 255
_MAX_KNOTS, _CODES_PER_SEGMENT, _CODES_PER_DOUBLING = 31, 6, 4
_SAMPLE_VALUES, _SAMPLE_ROWS = 1000, 20_000
_MIN_NUMBER_FRACTION = 0.9
_MIN_IDENTIFIER_VALUES, _MIN_IDENTIFIER_FRACTION = 1000, 0.995
_MAX_EXACT_TEXTS, _MAX_HASH_KEYS = 48, 500
_MIN_RUNS_PER_VALUE = 10
_FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15
_MAX_MAGNITUDE = 1e150
_MAX_NUMBER_CHARACTERS = 100


class UnmappedQuantizers:
    """The quantizers of one upload: the dataset's, and one fitted to the first rows of each new column."""

    def __init__(self, schema: DatasetSchema | None) -> None:
        self._quantizers = {normalize_column_name(q.name): q for q in (schema.quantizers if schema else ())}
        self._identifier_names = set(schema.identifier_columns if schema else ())
        self._unchecked_names = dict.fromkeys(schema.unchecked_columns if schema else ())

    def get_schema_fields(self) -> dict[str, Any]:
        identifier_names = sorted(self._identifier_names)[: limits.UNMAPPED_COLUMNS]
        read_keys = self._quantizers.keys() | self._identifier_names
        unchecked = [name for name in self._unchecked_names if normalize_column_name(name) not in read_keys]
        return {
            "quantizers": list(self._quantizers.values()),
            "identifier_columns": identifier_names,
            "unchecked_columns": unchecked[: limits.IGNORED_COLUMNS_LISTED],
        }

    def select_columns(self, names: Mapping[int, str]) -> list[int]:
        """Return the indices of those unmapped columns that have a quantizer or may get one."""
        keys = {index: normalize_column_name(name) for index, name in names.items()}
        known = [index for index, key in keys.items() if key in self._quantizers]
        new = [
            i for i, key in keys.items() if key not in self._quantizers and key not in self._identifier_names
        ]
        capacity = limits.UNMAPPED_COLUMNS - len(self._quantizers)
        self._unchecked_names |= dict.fromkeys(names[index].strip()[:200] for index in new[capacity:])
        return known + new[:capacity]

    def quantize_columns(
        self, batch: RawBatch, indices: list[int], separator: str
    ) -> dict[str, UnmappedColumn]:
        """A reader omits from `batch` the columns that it cannot convert. `separator` is the decimal one."""
        columns = {}
        for index in (index for index in indices if index in batch.columns):
            raw, name = batch.columns[index], batch.header[index].strip()[:200]
            quantizer = self._quantizers.get(normalize_column_name(name)) or self._fit_quantizer(
                raw, name, separator
            )
            if quantizer is None:
                continue
            if quantizer.kind == "number":
                date_format = quantizer.date_format
                numbers = (
                    convert_dates(raw.get_values(), date_format)
                    if date_format
                    else _convert_to_numbers(raw, separator)
                )
                codes, hashes = _quantize_numbers(numbers, quantizer.knots), _hash_numbers(numbers)
            else:
                texts = map(_encode_text, raw.get_values())
                hashes, codes = np.divmod([_hash_text(text, quantizer.hash_key) for text in texts], 256)
            columns[quantizer.name] = UnmappedColumn(
                _expand_to_rows(codes, raw),
                quantizer.kind == "number",
                quantizer.id,
                _expand_to_rows(hashes, raw) if quantizer.may_be_id else None,
            )
        return columns

    def _fit_quantizer(self, raw: RawColumn, name: str, separator: str) -> Quantizer | None:
        """Return None for an identifier, and for a column that has no values yet."""
        sample = [value for value in raw.get_values(_SAMPLE_VALUES) if _encode_text(value)]
        non_null = [value for value in sample if not CellParser.is_null_number(value)]
        if not non_null:
            return None
        number_count = sum(math.isfinite(_convert_to_number(value, separator)) for value in non_null)
        if date_format := infer_date_format(non_null[0], raw):
            knots = _fit_knots(np.append(convert_dates(raw.get_values(), date_format), np.nan), raw.codes)
            quantizer = Quantizer(
                id="", name=name, kind="number", knots=knots, is_timestamp=True, date_format=date_format
            )
        elif number_count >= _MIN_NUMBER_FRACTION * len(non_null):
            numbers = np.append(_convert_to_numbers(raw, separator), np.nan)
            quantizer = Quantizer(id="", name=name, kind="number", knots=_fit_knots(numbers, raw.codes))
            quantizer.is_timestamp = _is_timestamp(non_null[0])
            is_integer = not (quantizer.is_timestamp or (np.nan_to_num(numbers) % 1).any())
            quantizer.may_be_id = is_integer and not (_is_unique(raw) or _has_few_values(raw, _MAX_KNOTS + 1))
        elif _is_unique(raw):
            self._identifier_names.add(normalize_column_name(name))
            return None
        else:
            quantizer = Quantizer(id="", name=name, kind="text", hash_key=_fit_hash_key(name, sample))
            quantizer.may_be_id = not _has_few_values(raw, _MAX_EXACT_TEXTS)
        quantizer.id = blake2s(quantizer.model_dump_json().encode(), digest_size=6).hexdigest()
        return self._quantizers.setdefault(normalize_column_name(name), quantizer)


def _expand_to_rows(by_value: NDArray[Any], raw: RawColumn) -> NDArray[np.uint8]:
    return np.append(by_value, 0).astype(np.uint8).take(raw.codes)


def _is_unique(raw: RawColumn) -> bool:
    """Nulls count as repeats, since whether a row has a value may matter."""
    row_count = len(raw.codes)
    return bool(raw.value_count >= max(_MIN_IDENTIFIER_VALUES, _MIN_IDENTIFIER_FRACTION * row_count))


def _has_few_values(raw: RawColumn, max_count: int) -> bool:
    """Each value must keep recurring, since a short or sorted batch does not show how many will follow."""
    run_count = np.count_nonzero(raw.codes[1:] != raw.codes[:-1])
    return bool(raw.value_count <= min(max_count, run_count / _MIN_RUNS_PER_VALUE))


def _is_timestamp(value: object) -> bool:
    is_text = isinstance(value, str) and len(value) <= _MAX_NUMBER_CHARACTERS
    return is_text and not parse_number_candidates(str(value)) and parse_timestamp(str(value)) is not None


def _fit_knots(numbers: NDArray[np.float64], codes: NDArray[Any]) -> list[float]:
    """Return a round number in each gap between distinct values, or in the gaps after the quantiles."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) <= 1:
        return [float(f"{distinct.sum():.2g}")]
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > _MAX_KNOTS:
        sample = numbers.take(codes[:: len(codes) // _SAMPLE_ROWS + 1])
        sample = np.append(sample[np.isfinite(sample)], distinct[0])
        quantiles = np.quantile(sample, np.linspace(0.002, 0.998, _MAX_KNOTS), method="lower")
        gaps = np.unique(distinct.searchsorted(quantiles).clip(max=len(distinct) - 2))
    bounds = zip(distinct[gaps].tolist(), distinct[gaps + 1].tolist(), strict=True)
    return sorted({round((a + b) / 2, -math.floor(math.log10(max((b - a) / 2, 1e-300)))) for a, b in bounds})


def _quantize_numbers(numbers: NDArray[np.float64], knots: list[float]) -> NDArray[np.float64]:
    """The code is linear between knots and logarithmic outside them, where later rows may lie."""
    inner_count = _CODES_PER_SEGMENT * (len(knots) - 1)
    positions = np.interp(numbers, knots, np.arange(len(knots)) * _CODES_PER_SEGMENT)
    unit = (knots[-1] - knots[0]) / inner_count if inner_count else abs(knots[0]) * 1e-5 or 1e-3
    with np.errstate(all="ignore"):
        excess = numbers - numbers.clip(knots[0], knots[-1])
        positions += np.sign(excess) * np.ceil(_CODES_PER_DOUBLING * np.log2(1 + np.abs(excess) / unit))
    codes = (np.floor(positions) + (_MAX_CODE + 1 - inner_count) // 2).clip(1, _MAX_CODE)
    return np.where(np.isnan(numbers), 0, codes)


def _fit_hash_key(name: str, sample: list[Any]) -> int:
    """Return a key under which a few distinct texts get distinct codes."""
    texts, first_key = set(map(_encode_text, sample)), zlib.crc32(name.encode(errors="replace"))
    keys = range(first_key, first_key + (_MAX_HASH_KEYS if len(texts) <= _MAX_EXACT_TEXTS else 0))
    return next(
        (key for key in keys if len({_hash_text(text, key) % 256 for text in texts}) == len(texts)), first_key
    )


def _hash_text(text: bytes, key: int) -> int:
    """Return two bytes, of which the low one is the code."""
    # CRC-32 is linear in its key, so the multiplication lets the key change which texts collide.
    mixed = (zlib.crc32(text) ^ key) * _FIBONACCI_MULTIPLIER % 2**64 >> 32
    return (mixed >> 24 << 8) + mixed % _MAX_CODE + 1 if text else 0


def _hash_numbers(numbers: NDArray[np.float64]) -> NDArray[np.uint64]:
    integers = np.nan_to_num(numbers).clip(-(2.0**62), 2.0**62).astype(np.int64).view(np.uint64)
    return integers * np.uint64(_FIBONACCI_MULTIPLIER) >> np.uint64(56)


def _encode_text(value: object) -> bytes:
    """Return the canonical label, so that all formats agree, or nothing for a null or nested value."""
    try:
        label = canonicalize_label(value[: limits.LABEL_CHARACTERS] if isinstance(value, str) else value)
    except ValueError:
        return b""
    return str(label).encode(errors="replace")


def _convert_to_numbers(raw: RawColumn, separator: str) -> NDArray[np.float64]:
    """Return a number for each of the column's values, or NaN."""
    if (numbers := raw.cast_to_numbers(separator)) is None and (numbers := raw.cast_to_seconds()) is None:
        numbers = np.array([_convert_to_number(value, separator) for value in raw.get_values()])
    return numbers.astype(np.float64).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def _convert_to_number(value: Any, separator: str) -> float:
    if not isinstance(value, str):
        with suppress(TypeError, OverflowError):
            return float(value)
        return math.nan
    if len(value) > _MAX_NUMBER_CHARACTERS:
        return math.nan
    if separator == ".":
        with suppress(ValueError):
            return float(value)
    if candidates := parse_number_candidates(value):
        return candidates.get(separator, next(iter(candidates.values())))
    seconds = parse_timestamp(value)
    return {"true": 1, "false": 0}.get(value.strip().lower(), math.nan) if seconds is None else seconds
