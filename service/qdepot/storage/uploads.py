"""SQL for a generation's uploads: reading row ranges, idempotency keys, and releasing blobs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, exists, func, insert, select, union_all

from qdepot.data.chunk_ranges import count_chunk_rows, slice_chunk
from qdepot.errors import Damaged
from qdepot.schemas.datasets import DatasetSchema
from qdepot.storage import blobs
from qdepot.storage.database import Database, Transaction
from qdepot.storage.idempotency import DigestsByKey, IdempotencyRecord
from qdepot.storage.schema import blob_chunks, upload_keys, uploads

# A first chunk up to this size is fetched by the query for its page of uploads.
_PREFETCH_MAX_BYTES = 16 * 1024
_UPLOADS_PER_PAGE = 1000
IS_FIRST_CHUNK = (blob_chunks.c.blob == uploads.c.blob) & (blob_chunks.c.position == 0)


def read_row_range(
    database: Database, generation: str, schema: DatasetSchema, start: int, stop: int
) -> Iterator[bytes]:
    """Yield chunks with exactly the rows from index `start` to before `stop`.

    Compaction may replace uploads at any time, so the position is a row index and not an upload.
    """
    position = start
    while position < stop:
        page_start = position
        for first_row, row_count, chunk in _read_page(database, generation, position, stop):
            if first_row > position or position == stop:  # A gap means that a blob was deleted meanwhile.
                break
            if (end := min(first_row + row_count, stop)) > position:
                keeps_all_rows = end - position == row_count
                yield from (
                    [chunk]
                    if keeps_all_rows
                    else slice_chunk(schema, chunk, position - first_row, end - first_row)
                )
                position = end
        if position == page_start:
            raise Damaged(
                f"Row {position + 1:,} of the dataset was not found. Was it replaced or deleted meanwhile?"
            )


def find_upload_start(tx: Transaction, generation: str, row_index: int) -> int:
    """Return the `first_row` of the upload that contains `row_index`."""
    statement = select(func.max(uploads.c.first_row)).filter_by(generation=generation)
    return tx.execute(statement.where(uploads.c.first_row <= row_index)).scalar() or 0


def list_checksums(tx: Transaction, condition: ColumnElement[bool]) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return a value that changes if a matching upload is replaced, or one of its chunks is rewritten."""
    statement = select(uploads.c.blob, blob_chunks.c.crc).join(
        blob_chunks, blob_chunks.c.blob == uploads.c.blob
    )
    return tx.execute(statement.where(condition).order_by(uploads.c.first_row, blob_chunks.c.position)).all()


def match_uploads(generation: str, start: int, stop: int) -> ColumnElement[bool]:
    return (uploads.c.generation == generation) & uploads.c.first_row.between(start, stop - 1)


def delete_uploads(tx: Transaction, condition: ColumnElement[bool]) -> None:
    """Delete the matching uploads of one generation, and the blobs that no other generation shares."""
    other = uploads.alias()
    is_shared = exists().where(other.c.blob == uploads.c.blob, other.c.generation != uploads.c.generation)
    blobs.schedule_deletion(tx, select(uploads.c.blob).where(condition, ~is_shared))
    tx.execute(delete(uploads).where(condition))


def get_digests(tx: Transaction, generation: str, records: Iterable[IdempotencyRecord]) -> DigestsByKey:
    """Return the generation's stored digest for each key of `records` that has one."""
    if not (keys := [record["key"] for record in records if record["key"]]):
        return {}
    statements = (
        select(table.c.key, table.c.digest).filter_by(generation=generation).where(table.c.key.in_(keys))
        for table in (uploads, upload_keys)
    )
    return {row.key: row.digest for row in tx.execute(union_all(*statements))}


def insert_keys(tx: Transaction, generation: str, records: Iterable[IdempotencyRecord]) -> None:
    if rows := [{"generation": generation, **record} for record in records if record["key"]]:
        tx.execute(insert(upload_keys), rows)


def preserve_keys(tx: Transaction, condition: ColumnElement[bool]) -> None:
    """Copy the idempotency keys of the matching uploads to `upload_keys`, where they outlive them."""
    keys = select(uploads.c.generation, uploads.c.key, uploads.c.digest).where(
        condition, uploads.c.key.is_not(None)
    )
    tx.execute(insert(upload_keys).from_select(["generation", "key", "digest"], keys))


def _read_page(
    database: Database, generation: str, start: int, stop: int
) -> Iterator[tuple[int, int, bytes]]:
    """Yield each chunk's first row, row count and data, from the upload that contains the row `start`."""
    is_prefetched = IS_FIRST_CHUNK & (func.length(blob_chunks.c.data) <= _PREFETCH_MAX_BYTES)
    statement = select(uploads.c.first_row, uploads.c.blob, blob_chunks.c.data, blob_chunks.c.crc)
    statement = statement.outerjoin(blob_chunks, is_prefetched).order_by(uploads.c.first_row)
    with database.read() as tx:
        condition = match_uploads(generation, find_upload_start(tx, generation, start), stop)
        page = tx.execute(statement.where(condition).limit(_UPLOADS_PER_PAGE)).all()
    for upload, end in zip(page, [*(upload.first_row for upload in page[1:]), stop], strict=False):
        first_row = upload.first_row
        prefetched = [] if upload.data is None else [blobs.verify_chunk(upload.data, upload.crc)]
        for chunk in chain(prefetched, blobs.read_blob(database, upload.blob, start=len(prefetched))):
            yield first_row, (row_count := count_chunk_rows(chunk)), chunk
            if (first_row := first_row + row_count) >= end:
                break
