"""The dataset rows of decisions: appending them, and replacing those whose decision has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qdepot import limits
from qdepot.data.builder import encode_memory_rows
from qdepot.data.codec import decode_rows, encode_chunks
from qdepot.data.selection import take_rows
from qdepot.online.records import DecisionDetails
from qdepot.schemas.datasets import DatasetSchema
from qdepot.storage import blobs, row_updates
from qdepot.storage.database import Database, Transaction
from qdepot.storage.datasets import DatasetSnapshot
from qdepot.storage.decisions import StoredDecision
from qdepot.storage.loops import Loop
from qdepot.storage.row_updates import StoredUpload

# One transaction rewrites about this much at most. Further corrections wait for the next.
_MAX_REWRITE_BYTES = 4 * limits.MIB
_MAX_REWRITE_UPLOADS = 100


class DecisionRow(NamedTuple):
    record: StoredDecision
    details: DecisionDetails
    reward: float
    terminated: bool
    next_state: Any
    """None if the row is terminated, or truncated."""


@dataclass
class Rewrite:
    """New chunks for some of a dataset's uploads."""

    snapshot: DatasetSnapshot | None
    uploads: list[tuple[StoredUpload, list[bytes]]] = field(default_factory=list)
    row_indices: dict[int, int | None] = field(default_factory=dict)
    """By decision number: its row's present index, or None if the row was deleted."""
    postponed: set[int] = field(default_factory=set)

    def is_current(self, tx: Transaction) -> bool:
        """Return whether no deletion or compaction has touched the uploads since they were read."""
        if self.snapshot is None or not self.row_indices:
            return True
        uploads = [upload for upload, _ in self.uploads]
        return row_updates.are_unchanged(tx, self.snapshot, uploads)

    def write_chunks(self, tx: Transaction) -> None:
        for upload, chunks in self.uploads:
            blobs.overwrite_blob(tx, upload.blob, chunks)


def prepare_rewrite(
    database: Database,
    snapshot: DatasetSnapshot | None,
    loop: Loop,
    corrections: Mapping[int, tuple[int, DecisionRow]],
) -> Rewrite:
    """`corrections` has the last known index and the new row, by decision number.

    A row is identified by its time. Deletions only lower its index, so the search goes backwards from there.
    """
    rewrite, remaining = Rewrite(snapshot), dict(corrections)
    stop, byte_count = snapshot.rows if snapshot else 0, 0
    while snapshot and remaining and stop:
        if byte_count > _MAX_REWRITE_BYTES or len(rewrite.uploads) >= _MAX_REWRITE_UPLOADS:
            rewrite.postponed = set(remaining)
            return rewrite
        with database.read() as tx:
            upload = row_updates.read_upload(
                tx, snapshot, min(stop - 1, max(i for i, _ in remaining.values()))
            )
        if upload is None:  # The generation was deleted meanwhile.
            rewrite.postponed = set(remaining)
            return rewrite
        candidates = {number: item for number, item in remaining.items() if item[0] >= upload.first_row}
        chunks, first_row = [], upload.first_row
        for chunk in upload.chunks:
            times = (stored := decode_rows(snapshot.layout, [chunk])).time
            positions = {} if times is None else _locate_rows(times, first_row, candidates)
            replacements = {position: candidates.pop(number)[1] for number, position in positions.items()}
            chunks += _replace_rows(snapshot.layout, loop, chunk, replacements) if positions else [chunk]
            for number, position in positions.items():
                rewrite.row_indices[number] = first_row + position
                del remaining[number]
            first_row += len(stored)
        if chunks != upload.chunks:
            rewrite.uploads.append((upload, chunks))
            byte_count += sum(map(len, chunks))
        stop = upload.first_row
    rewrite.row_indices |= dict.fromkeys(remaining)
    return rewrite


def _locate_rows(
    times: np.ndarray, first_row: int, candidates: Mapping[int, tuple[int, DecisionRow]]
) -> dict[int, int]:
    """Return, by decision number, the last position with its time that is not past its last known index."""
    positions_by_time: dict[float, list[int]] = {}
    for position in np.flatnonzero(
        np.isin(times, [row.details.time for _, row in candidates.values()])
    ).tolist():
        positions_by_time.setdefault(float(times[position]), []).append(position)
    located = {}
    for number, (index, row) in candidates.items():
        if matches := [p for p in positions_by_time.get(row.details.time, ()) if first_row + p <= index]:
            located[number] = matches[-1]
    return located


def _replace_rows(
    schema: DatasetSchema, loop: Loop, chunk: bytes, replacements: Mapping[int, DecisionRow]
) -> list[bytes]:
    _, new_chunks = encode_rows(schema, loop, list(replacements.values()))
    combined = decode_rows(schema, [chunk, *new_chunks])
    row_count = len(combined) - len(replacements)
    indices = np.arange(row_count)
    indices[list(replacements)] = np.arange(row_count, len(combined))
    return list(encode_chunks(take_rows(combined, indices)))


def encode_rows(
    schema: DatasetSchema | None, loop: Loop, rows: Sequence[DecisionRow]
) -> tuple[DatasetSchema, list[bytes]]:
    first_action = rows[0].details.action
    action_names = [None] * len(first_action) if isinstance(first_action, list) else [None]
    has_episodes = any(row.record.episode for row in rows) or bool(schema and schema.order != "next_state")
    return encode_memory_rows(
        schema,
        state_names=loop.config.features,
        action_names=schema.action_names if schema else action_names,
        states=[row.details.state for row in rows],
        actions=[row.details.action for row in rows],
        rewards=[row.reward for row in rows],
        next_states=[row.next_state for row in rows],
        terminated=[row.terminated for row in rows],
        propensities=[row.details.propensity for row in rows],
        times=[row.details.time for row in rows],
        episodes=[row.record.episode or row.record.id for row in rows] if has_episodes else None,
        steps=[row.record.number for row in rows] if has_episodes else None,
    )
