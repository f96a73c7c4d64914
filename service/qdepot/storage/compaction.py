"""Merges runs of small uploads, so that reading a dataset costs the same however its rows arrived."""

import logging
import time
from collections.abc import Iterator

from sqlalchemy import exists, func, insert, select

from qdepot.data.codec import decode_rows, encode_chunks
from qdepot.errors import Damaged, Invalid
from qdepot.limits import MIB
from qdepot.storage import blobs, datasets, schema, uploads
from qdepot.storage.database import Database, Transaction

log = logging.getLogger(__name__)

MIN_MERGED_UPLOADS = 16
_MAX_MERGED_UPLOADS = 5000
_MAX_MERGED_BYTES = MIB
# Any MIN_MERGED_UPLOADS small uploads fit in one merge.
_SMALL_UPLOAD_BYTES = _MAX_MERGED_BYTES // MIN_MERGED_UPLOADS
_UPLOADS_PER_PAGE = 10_000

_later_chunks = schema.blob_chunks.alias()
_SELECT_SIZES = (
    select(
        schema.uploads.c.first_row,
        func.length(schema.blob_chunks.c.data),
        exists().where(_later_chunks.c.blob == schema.uploads.c.blob, _later_chunks.c.position == 1),
    )
    .join(schema.blob_chunks, uploads.IS_FIRST_CHUNK)
    .order_by(schema.uploads.c.first_row)
    .limit(_UPLOADS_PER_PAGE)
)


def compact_datasets(database: Database, timeout_seconds: float) -> None:
    """Row numbers, generations and idempotency keys are unchanged. No merge starts after the timeout."""
    deadline = time.monotonic() + timeout_seconds
    statement = select(schema.datasets.c.name).group_by(schema.datasets.c.name)
    statement = statement.join(schema.uploads, schema.uploads.c.generation == schema.datasets.c.generation)
    with database.read() as tx:
        # In random order, so that one dataset with a backlog does not starve the others.
        statement = statement.having(func.count() >= MIN_MERGED_UPLOADS).order_by(func.random())
        snapshots = [datasets.get_snapshot(tx, name) for name in tx.execute(statement).scalars().all()]
    for snapshot in snapshots:
        for start, stop in _find_runs(database, snapshot):
            if time.monotonic() > deadline:
                return
            try:
                _merge_uploads(database, snapshot, start, stop)
            except (
                Damaged,
                Invalid,
            ) as error:  # One unreadable dataset must not stop the garbage collection.
                log.warning("Rows of %r were not compacted. %s", snapshot.dataset, error.detail)


def _find_runs(database: Database, snapshot: datasets.DatasetSnapshot) -> Iterator[tuple[int, int]]:
    """Yield the row range of each run of small uploads that should be merged."""
    start = upload_count = byte_count = 0
    for first_row, size in _list_upload_sizes(database, snapshot):
        if size is None or upload_count == _MAX_MERGED_UPLOADS or byte_count + size > _MAX_MERGED_BYTES:
            if upload_count >= MIN_MERGED_UPLOADS:
                yield start, first_row
            upload_count = byte_count = 0
        if size is not None:
            start = start if upload_count else first_row
            upload_count, byte_count = upload_count + 1, byte_count + size


def _list_upload_sizes(
    database: Database, snapshot: datasets.DatasetSnapshot
) -> Iterator[tuple[int, int | None]]:
    """Yield each upload's first row and its size, which is None if it is large, and for the dataset's end."""
    start = 0
    while True:
        with database.read() as tx:
            condition = uploads.match_uploads(snapshot.generation, start, snapshot.rows)
            page = tx.execute(_SELECT_SIZES.where(condition)).all()
        for first_row, size, has_more_chunks in page:
            yield first_row, None if has_more_chunks or size > _SMALL_UPLOAD_BYTES else size
        if len(page) < _UPLOADS_PER_PAGE:
            break
        start = page[-1].first_row + 1
    yield snapshot.rows, None


def _merge_uploads(database: Database, snapshot: datasets.DatasetSnapshot, start: int, stop: int) -> None:
    """Encode outside the write lock, and write nothing if the uploads have changed meanwhile."""
    generation = snapshot.generation
    condition = uploads.match_uploads(generation, start, stop)
    with database.read() as tx:
        checksums = uploads.list_checksums(tx, condition)
        # Another worker may have merged across either end.
        if not all(_is_boundary(tx, snapshot, row_index) for row_index in (start, stop)):
            return
    chunks = uploads.read_row_range(database, generation, snapshot.layout, start, stop)
    merged = encode_chunks(decode_rows(snapshot.layout, chunks))
    with blobs.stage_blob(database, merged) as blob, database.write() as tx:
        if uploads.list_checksums(tx, condition) == checksums and _is_boundary(tx, snapshot, stop):
            uploads.preserve_keys(tx, condition)
            uploads.delete_uploads(tx, condition)
            blobs.publish_blobs(tx, [blob])
            tx.execute(
                insert(schema.uploads), {"generation": generation, "first_row": start, "blob": blob.id}
            )


def _is_boundary(tx: Transaction, snapshot: datasets.DatasetSnapshot, row_index: int) -> bool:
    """Return whether the generation is still the dataset's, and has no upload that spans `row_index`."""
    current = datasets.find_snapshot(tx, snapshot.dataset or "")
    if current is None or current.generation != snapshot.generation:
        return False
    return row_index in (current.rows, uploads.find_upload_start(tx, snapshot.generation, row_index))
