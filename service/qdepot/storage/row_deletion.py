"""Deletes a range of rows. The result is a new generation, so that accepted jobs keep their input."""

import time
import uuid
from itertools import chain

from sqlalchemy import case, func, insert, literal, select, update

from qdepot.errors import Conflict, Invalid
from qdepot.schemas.datasets import RowDeletionQuery
from qdepot.storage import blobs, datasets, schema, uploads
from qdepot.storage.database import Database, Transaction
from qdepot.storage.datasets import DatasetSnapshot


def delete_rows(database: Database, name: str, query: RowDeletionQuery) -> int:
    """Return the remaining row count. Only the uploads at the ends of the range are copied."""
    with database.read() as tx:
        snapshot = _get_snapshot(tx, name, query.generation)
    start, stop = query.get_indices(snapshot.rows)
    if start >= stop:
        raise Invalid(f"start is {start + 1:,}, and the dataset has only {snapshot.rows:,} rows.")
    while (row_count := _try_deletion(database, name, snapshot.generation, start, stop)) is None:
        pass
    return row_count


def _try_deletion(database: Database, name: str, generation: str, start: int, stop: int) -> int | None:
    """Return None, and write nothing, if the uploads that overlap the range change before the commit."""
    with database.read() as tx:
        old = _get_snapshot(tx, name, generation)
        span_start, span_stop = span = _find_upload_span(tx, old, start, stop)
        overlaps = uploads.match_uploads(generation, *span)
        checksums = uploads.list_checksums(tx, overlaps)
    remaining = ((span_start, start), (stop, span_stop))
    chunks = chain(*(uploads.read_row_range(database, generation, old.layout, *rows) for rows in remaining))
    with blobs.stage_blob(database, chunks) as blob, database.write() as tx:
        old = _get_snapshot(tx, name, generation)
        if (
            _find_upload_span(tx, old, start, stop) != span
            or uploads.list_checksums(tx, overlaps) != checksums
        ):
            return None
        # The deleted rows may have been the only ones with some action.
        layout = old.layout.model_copy(update={"actions": [], "lists_all_actions": False})
        new = DatasetSnapshot(
            dataset=name, generation=uuid.uuid4().hex, rows=old.rows - (stop - start), layout=layout
        )
        if span != (start, stop):
            blobs.publish_blobs(tx, [blob])
            upload = {"generation": new.generation, "first_row": span_start, "blob": blob.id}
            tx.execute(insert(schema.uploads), upload)
        first_row = schema.uploads.c.first_row
        shifted_row = case((first_row >= stop, first_row - (stop - start)), else_=first_row)
        shared = select(literal(new.generation), shifted_row, schema.uploads.c.blob)
        shared = shared.where(schema.uploads.c.generation == generation, ~overlaps)
        tx.execute(insert(schema.uploads).from_select(["generation", "first_row", "blob"], shared))
        _switch_generation(tx, generation, new, start, stop)
    return new.rows


def _switch_generation(
    tx: Transaction, old_generation: str, new: DatasetSnapshot, start: int, stop: int
) -> None:
    """Move the dataset, its idempotency keys and its triggers. No remaining row becomes new to a trigger."""
    uploads.preserve_keys(tx, schema.uploads.c.generation == old_generation)
    trained = schema.retrainings.c.rows
    trained_rows = case((trained >= stop, trained - (stop - start)), (trained > start, start), else_=trained)
    for table, columns in (
        (schema.datasets, {"rows": new.rows, "layout": new.layout.model_dump(), "updated_at": time.time()}),
        (schema.upload_keys, {}),
        (schema.retrainings, {"rows": trained_rows}),
    ):
        tx.execute(
            update(table).filter_by(generation=old_generation).values(generation=new.generation, **columns)
        )
    tx.execute(insert(schema.retired_generations), {"generation": old_generation})


def _get_snapshot(tx: Transaction, name: str, expected_generation: str | None) -> DatasetSnapshot:
    snapshot = datasets.get_snapshot(tx, name)
    if expected_generation not in (None, snapshot.generation):
        raise Conflict(
            f"The rows of {name!r} were replaced or renumbered. Nothing was deleted; read them again."
        )
    return snapshot


def _find_upload_span(tx: Transaction, snapshot: DatasetSnapshot, start: int, stop: int) -> tuple[int, int]:
    """Return the smallest range of whole uploads that contains the rows from `start` to before `stop`."""
    later_uploads = uploads.match_uploads(snapshot.generation, stop, snapshot.rows)
    span_stop = tx.execute(select(func.min(schema.uploads.c.first_row)).where(later_uploads)).scalar()
    return uploads.find_upload_start(tx, snapshot.generation, start), span_stop or snapshot.rows
