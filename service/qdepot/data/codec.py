"""Converts between Transitions and stored chunks. A dataset is a sequence of chunks and a schema."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.actions import remove_illegal_actions
from qdepot.data.chunks import (
    COVARIATE_PREFIX,
    UNMAPPED_PREFIX,
    StoredColumns,
    decode_columns,
    encode_columns,
)
from qdepot.data.columns import concatenate_columns, make_null_column
from qdepot.data.episodes import resolve_episodes
from qdepot.data.row_order import RowOrder, check_episode_order, infer_row_order
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions, UnmappedColumn
from qdepot.errors import Damaged, format_value
from qdepot.schemas.datasets import DatasetSchema, Quantizer

_HASH_SUFFIX = "#"


def encode_chunks(rows: Transitions) -> Iterator[bytes]:
    """Yield the chunks of `rows`. The keys below, and their order, are the stored format."""
    labels: Any = rows.episode_labels
    terminated: Any = rows.terminated
    if rows.terminated_missing is not None:
        terminated = np.where(rows.terminated_missing, MISSING, terminated).astype(np.int8)
    columns = {
        **{f"state{index}": column for index, column in enumerate(rows.state)},
        "action": rows.action,
        "reward": rows.reward,
        "truncated": rows.truncated,
        "terminated": terminated,
        "probability": rows.probability,
        **{f"next{index}": column for index, column in enumerate(rows.next_state or ())},
        "episode": None if rows.episode is None else CategoricalColumn(labels, rows.episode),
        "step": rows.step,
        "propensity": rows.propensity,
        "time": rows.time,
        "duration": rows.duration,
        "is_next_state_empty": rows.is_next_state_empty,
        **{COVARIATE_PREFIX + name: column for name, column in rows.covariates.items()},
        **{UNMAPPED_PREFIX + column.quantizer_id: column.codes for column in rows.unmapped.values()},
        **{UNMAPPED_PREFIX + c.quantizer_id + _HASH_SUFFIX: c.hashes for c in rows.unmapped.values()},
    }
    if rows.episode is not None:
        starts = rows.is_upload_start
        columns["is_upload_start"] = np.arange(len(rows)) == 0 if starts is None else starts
    is_extended = (
        rows.one_step
        or len(rows.action_names) > 1
        or not np.isfinite(rows.reward).all()
        or any(column.codes.min() == MISSING for column in rows.state)
    )
    present = {key: column for key, column in columns.items() if column is not None}
    return encode_columns(present, rows.state_names, is_extended=is_extended)


def decode_transitions(
    schema: DatasetSchema, chunks: Iterable[bytes], stored_row_count: int | None = None
) -> Transitions:
    """Return the input of training: the stored rows that are decisions, with one code for each episode.

    Raise Damaged if `chunks` do not hold `stored_row_count` rows, decisions or not.
    """
    rows = replace(decode_rows(schema, chunks), episode_labels=None)
    if stored_row_count is not None and len(rows) != stored_row_count:
        raise Damaged(f"Only {len(rows):,} of the {stored_row_count:,} rows were found. Upload them again.")
    check_episode_order(rows, schema)
    return remove_illegal_actions(resolve_episodes(rows, schema))


def decode_rows(schema: DatasetSchema, chunks: Iterable[bytes]) -> Transitions:
    """Return every stored row. One with only a state has the action MISSING and the reward NaN."""
    decoded = _DecodedChunks(schema, chunks)
    terminated, truncated = decoded.pop_booleans("terminated"), decoded.pop_booleans("truncated")
    state, next_state = decoded.pop_states(schema)
    episode = decoded.pop_categorical("episode") if decoded.has_column("episode") else None
    masks: dict[str, Any] = {key: decoded.pop_mask(key) for key in ("is_next_state_empty", "is_upload_start")}
    covariate_names = [name for name in schema.covariates if decoded.has_column(COVARIATE_PREFIX + name)]
    time, unmapped = decoded.pop_floats("time"), decoded.pop_unmapped()
    order = infer_row_order(schema, unmapped) if time is None else RowOrder()
    return Transitions(
        state_names=tuple(schema.state_names),
        state=state,
        next_state=next_state,
        action=decoded.pop_categorical("action"),
        action_names=tuple(schema.action_names),
        reward=decoded.pop_floats("reward"),
        terminated=None if terminated is None else terminated == 1,
        terminated_missing=None if terminated is None or terminated.min() >= 0 else terminated == MISSING,
        truncated=None if truncated is None else truncated == 1,
        probability=decoded.pop_floats("probability"),
        episode=episode.codes if episode else None,
        episode_labels=episode.labels if episode else None,
        step=decoded.pop_floats("step"),
        propensity=decoded.pop_floats("propensity"),
        time=time,
        duration=decoded.pop_floats("duration", default=1),
        covariates={name: decoded.pop_categorical(COVARIATE_PREFIX + name) for name in covariate_names},
        unmapped=unmapped,
        ignored_columns=tuple(schema.ignored_columns),
        one_step=schema.one_step and terminated is not None and bool(terminated.min() == 1),
        is_newest_first=order.is_newest_first,
        unordered_time_columns=order.unordered_time_columns,
        notes=decoded.list_notes(schema) + order.notes,
        **masks,
    )


class _DecodedChunks:
    """Columns are popped, so that each is freed before the next is built. A chunk may lack any column."""

    def __init__(self, schema: DatasetSchema, chunks: Iterable[bytes]) -> None:
        self._chunks: list[StoredColumns] = []
        self._quantizers = {UNMAPPED_PREFIX + quantizer.id: quantizer for quantizer in schema.quantizers}
        self._omitted: list[Quantizer] = []
        self._row_count = 0
        for columns in decode_columns(chunks, schema.state_names):
            self._chunks.append(columns)
            self._row_count += len(columns["reward"])
            self._limit_unmapped_columns()
        self._row_counts = [len(columns["reward"]) for columns in self._chunks]

    def has_column(self, key: str) -> bool:
        return any(key in columns for columns in self._chunks)

    def pop_states(
        self, schema: DatasetSchema
    ) -> tuple[tuple[CategoricalColumn, ...], tuple[CategoricalColumn, ...] | None]:
        prefixes = ("state", "next") if self.has_column("next0") else ("state",)
        indices, row_count = range(len(schema.state_names)), self._row_count
        features = [self.pop_categorical(*(f"{prefix}{index}" for prefix in prefixes)) for index in indices]
        state = tuple(CategoricalColumn(feature.labels, feature.codes[:row_count]) for feature in features)
        if "next" in prefixes:
            return state, tuple(CategoricalColumn(f.labels, f.codes[row_count:]) for f in features)
        if schema.order != "next_state":
            return state, None
        nulls = np.full(row_count, MISSING, np.int32)
        return state, tuple(CategoricalColumn(feature.labels, nulls) for feature in features)

    def pop_categorical(self, *keys: str) -> CategoricalColumn:
        chunks = list(zip(self._chunks, self._row_counts, strict=True))
        return concatenate_columns(
            [columns.pop(key, None) or make_null_column(count) for key in keys for columns, count in chunks]
        )

    def pop_floats(self, key: str, default: float = np.nan) -> Any:
        values = self._pop_array(key, np.float64(np.nan))
        if values is not None and not np.isnan(default):
            values[np.isnan(values)] = default
        return values

    def pop_booleans(self, key: str) -> NDArray[np.int8] | None:
        """Return 1, 0, or MISSING for the rows that were uploaded without the column."""
        return self._pop_array(key, np.int8(MISSING))

    def pop_mask(self, key: str) -> NDArray[np.bool_] | None:
        values = self.pop_booleans(key)
        return None if values is None else values == 1

    def pop_unmapped(self) -> dict[str, UnmappedColumn]:
        return {
            quantizer.name: UnmappedColumn(
                codes,
                quantizer.kind == "number",
                quantizer.id,
                self._pop_array(key + _HASH_SUFFIX, np.uint8(0)),
            )
            for key, quantizer in self._quantizers.items()
            if (codes := self._pop_array(key, np.uint8(0))) is not None
        }

    def list_notes(self, schema: DatasetSchema) -> tuple[str, ...]:
        names_by_limit = {
            f"{limits.UNMAPPED_CELLS:,} cells": [quantizer.name for quantizer in reversed(self._omitted)],
            f"{limits.UNMAPPED_COLUMNS} columns": schema.unchecked_columns,
        }
        return tuple(
            f"These unmapped columns exceed the limit of {limit}, and were not checked for confounding: "
            f"{', '.join(map(format_value, names))}. Upload with ?ignore= for the columns that need no check."
            for limit, names in names_by_limit.items()
            if names
        )

    def _pop_array(self, key: str, null: np.generic) -> NDArray[Any] | None:
        if not self.has_column(key):
            return None
        nulls = (np.broadcast_to(null, count) for count in self._row_counts)
        arrays = [columns.pop(key, default) for columns, default in zip(self._chunks, nulls, strict=True)]
        return np.concatenate(arrays, dtype=null.dtype)

    def _limit_unmapped_columns(self) -> None:
        """Free the last unmapped columns while they exceed UNMAPPED_CELLS, and those of no quantizer."""
        chunks = self._chunks[-1:]
        while len(self._quantizers) * self._row_count > limits.UNMAPPED_CELLS:
            self._omitted.append(self._quantizers.popitem()[1])
            chunks = self._chunks
        for columns in chunks:
            for key in [k for k in columns if k.startswith(UNMAPPED_PREFIX)]:
                if key.removesuffix(_HASH_SUFFIX) not in self._quantizers:
                    del columns[key]
