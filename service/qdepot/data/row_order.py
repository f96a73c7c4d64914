"""Compares the order of a log's rows with its timestamp columns."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdepot.data.column_names import split_column_name
from qdepot.data.episodes import sort_by_episode
from qdepot.data.transitions import Transitions, UnmappedColumn
from qdepot.errors import InvalidRows, format_value
from qdepot.schemas.datasets import DatasetSchema, Quantizer

_SAMPLE_ROWS = 100_000
_MAX_DISPLACEMENT, _MAX_DISPLACED_FRACTION = 0.02, 0.02
_MIN_REVERSALS, _MAX_REVERSED_FRACTION = 5, 0.2
_MIN_PERIOD_KNOTS = 12
"""A number with fewer values may be a weekday or a month of the year."""
_TIME_NAME = re.compile(
    r"((event|decision|log|unix) )?(t|ts|time|timestamp|date|datetime|epoch|day|week|month|period)"
)
_TIME_WORDS = {"at", "created", "date", "datetime", "day", "dt", "epoch", "time", "timestamp", "ts"}
_ATTRIBUTE_WORD = re.compile(r"birth.*|born|dob|due|expir.*|first|join.*|last|prev.*|regist.*|sign.*|since")
"""A date with such a word in its name describes the subject, and is not the time of the decision."""
_EPOCH_RANGES = [(19_700_101, 21_000_101), *((5e8 * 1000**power, 4e9 * 1000**power) for power in range(4))]
"""YYYYMMDD, and Unix time in seconds to nanoseconds."""


class RowOrder(NamedTuple):
    is_newest_first: bool = False
    unordered_time_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def infer_row_order(schema: DatasetSchema, unmapped: dict[str, UnmappedColumn]) -> RowOrder:
    """Return what the unmapped timestamp columns show about a log that has no `time` column."""
    codes = {name: column.codes for name, column in _select_time_columns(schema, unmapped).items()}
    if not codes or any(map(_is_mostly_ascending, codes.values())):
        return RowOrder()
    descending = [name for name in codes if _is_mostly_ascending(codes[name][::-1])]
    reading = "so they were read as newest first" if descending else "so drift was checked in both orders"
    names = ", ".join(map(format_value, descending or codes))
    note = (
        f"The rows are not in the order of the timestamps in {names}, {reading}. If a column is the time "
        "of the decision, upload the rows with time= for it, and otherwise with ignore=."
    )
    return RowOrder(bool(descending), () if descending else tuple(codes), (note,))


def check_episode_order(rows: Transitions, schema: DatasetSchema) -> None:
    """Raise InvalidRows if row order gives the next states, and the time decreases within episodes."""
    if schema.order != "episode" or rows.episode is None or rows.step is not None:
        return
    times: dict[str, NDArray[Any]] = {
        name: np.where(column.codes, column.codes, np.float32(np.nan))
        for name, column in _select_time_columns(schema, rows.unmapped).items()
    }
    if rows.time is not None:
        times = {schema.list_columns().get("time", ["time"])[0]: rows.time}
    if not times:
        return
    order = sort_by_episode(rows.episode, None)[: 10 * _SAMPLE_ROWS]
    continues, reversed_names = np.diff(rows.episode[order]) == 0, []
    for mask in (rows.terminated, rows.truncated):
        continues &= True if mask is None else ~mask[order[:-1]]  # The id may be used again after an end.
    for name, time in times.items():
        steps = np.diff(time[order])[continues]
        forward, backward = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        if backward >= max(_MIN_REVERSALS, _MAX_REVERSED_FRACTION * (forward + backward)):
            reversed_names.append(name)
        elif forward:
            return
    if reversed_names:
        name = reversed_names[0]
        raise InvalidRows(
            "Each next state is taken from the episode's next row, but within episodes the rows are not in "
            f"the order of {format_value(name)}. Sort them by it, or upload them with step={name}. If it is "
            f"not the time of the decision, upload them with ignore={name}.",
            column=name,
        )


def _select_time_columns(
    schema: DatasetSchema, unmapped: dict[str, UnmappedColumn]
) -> dict[str, UnmappedColumn]:
    return {q.name: unmapped[q.name] for q in schema.quantizers if q.name in unmapped and _is_time(q)}


def _is_time(quantizer: Quantizer) -> bool:
    """A column may be the decision's time if it has timestamps, or numbers and the name of a time."""
    words, knots = split_column_name(quantizer.name), quantizer.knots
    if not knots or any(map(_ATTRIBUTE_WORD.fullmatch, words)):
        return False
    is_epoch = any(low <= knots[0] and knots[-1] <= high for low, high in _EPOCH_RANGES)
    return (
        quantizer.is_timestamp
        or (is_epoch and not _TIME_WORDS.isdisjoint(words))
        or (len(knots) >= _MIN_PERIOD_KNOTS and bool(_TIME_NAME.fullmatch(" ".join(words))))
    )


def _is_mostly_ascending(codes: NDArray[np.uint8]) -> bool:
    """Return whether a stable sort moves few rows far (Spearman's footrule). The code 0 is null."""
    codes = codes[:: 1 + len(codes) // _SAMPLE_ROWS]
    codes = codes[codes > 0]
    displacement = np.abs(np.argsort(codes, kind="stable") - np.arange(len(codes)))
    displaced_count = np.count_nonzero(displacement > max(1, _MAX_DISPLACEMENT * len(codes)))
    return bool(displaced_count <= _MAX_DISPLACED_FRACTION * len(codes))
