"""Large values. Each chunk is written in its own short transaction, and one more publishes the blob."""

import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import NamedTuple

from sqlalchemy import Select, delete, insert, literal, select, update

from qdepot.errors import Damaged, Unavailable
from qdepot.storage.database import Database, Transaction
from qdepot.storage.schema import blob_chunks, unreferenced_blobs

CHUNK_BYTES = 4 * 2**20
# The time until an unpublished blob, such as that of a crashed writer, is garbage-collected.
_STAGING_TIMEOUT_SECONDS = 3600
# A reader may have fetched a blob's id just before its deletion was scheduled.
_DELETION_DELAY_SECONDS = 10


class StagedBlob(NamedTuple):
    id: str
    unwritten_chunks: list[bytes] | None
    """A blob of at most one chunk is written by the transaction that publishes it. None for a larger blob."""


def publish_blobs(tx: Transaction, blobs: Sequence[StagedBlob]) -> None:
    if rows := [_make_chunk_row(blob.id, 0, data) for blob in blobs for data in blob.unwritten_chunks or ()]:
        tx.execute(insert(blob_chunks), rows)
    if blob_ids := [blob.id for blob in blobs if blob.unwritten_chunks is None]:
        unexpired = delete(unreferenced_blobs).where(unreferenced_blobs.c.keep_until > time.time() + 60)
        if tx.execute(unexpired.where(unreferenced_blobs.c.blob.in_(blob_ids))).rowcount < len(blob_ids):
            raise Unavailable(f"The write timed out after {_STAGING_TIMEOUT_SECONDS} s. Nothing was stored.")


@contextmanager
def stage_blob(database: Database, chunks: Iterable[bytes]) -> Iterator[StagedBlob]:
    """Write `chunks` as a blob that is discarded unless `publish_blobs` is called inside the block."""
    blob_id, remaining_chunks = uuid.uuid4().hex, iter(chunks)
    first_chunks = list(islice(remaining_chunks, 2))
    if len(first_chunks) < 2:
        yield StagedBlob(blob_id, first_chunks)
        return
    with database.write(exclusive=False) as tx:
        keep_until = time.time() + _STAGING_TIMEOUT_SECONDS
        tx.execute(insert(unreferenced_blobs).values(blob=blob_id, keep_until=keep_until))
    try:
        for position, data in enumerate(chain(first_chunks, remaining_chunks)):
            with database.write(exclusive=False) as tx:
                tx.execute(insert(blob_chunks), _make_chunk_row(blob_id, position, data))
        yield StagedBlob(blob_id, None)
    finally:
        with suppress(Unavailable), database.write(exclusive=False) as tx:
            tx.execute(update(unreferenced_blobs).filter_by(blob=blob_id).values(keep_until=0))


def overwrite_blob(tx: Transaction, blob_id: str, chunks: Sequence[bytes]) -> None:
    tx.execute(delete(blob_chunks).filter_by(blob=blob_id))
    tx.execute(insert(blob_chunks), [_make_chunk_row(blob_id, *item) for item in enumerate(chunks)])


def split_into_chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def read_blob(database: Database, blob_id: str, start: int = 0) -> Iterator[bytes]:
    """Yield the blob's chunks, with one transaction for each, since the consumer may be slow."""
    statement = select(blob_chunks.c.data, blob_chunks.c.crc).filter_by(blob=blob_id)
    for position in range(start, 2**31):
        with database.read() as tx:
            chunk = tx.execute(statement.filter_by(position=position)).first()
        if chunk is None:
            return
        yield verify_chunk(chunk.data, chunk.crc)


def verify_chunk(data: bytes, crc: int) -> bytes:
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise Damaged("Stored data does not match its checksum. Restore the database from a backup.")
    return data


def schedule_deletion(tx: Transaction, blob_ids: Select[str]) -> None:
    rows = blob_ids.add_columns(literal(time.time() + _DELETION_DELAY_SECONDS))
    tx.execute(insert(unreferenced_blobs).from_select(["blob", "keep_until"], rows))


def delete_expired_blobs(database: Database) -> bool:
    """Delete up to 500 unreferenced blobs whose `keep_until` has passed. Return whether there were any."""
    with database.read() as tx:
        expired = select(unreferenced_blobs.c.blob).where(unreferenced_blobs.c.keep_until < time.time())
        if not (blob_ids := tx.execute(expired.limit(500)).scalars().all()):
            return False
        chunk_keys = select(blob_chunks.c.blob, blob_chunks.c.position).where(blob_chunks.c.position > 0)
        later_chunks = tx.execute(chunk_keys.where(blob_chunks.c.blob.in_(blob_ids))).all()
    for chunk in later_chunks:
        with database.write(exclusive=False) as tx:
            tx.execute(delete(blob_chunks).filter_by(blob=chunk.blob, position=chunk.position))
    with database.write() as tx:
        tx.execute(delete(blob_chunks).where(blob_chunks.c.blob.in_(blob_ids)))
        tx.execute(delete(unreferenced_blobs).where(unreferenced_blobs.c.blob.in_(blob_ids)))
    return True


def _make_chunk_row(blob_id: str, position: int, data: bytes) -> dict[str, object]:
    return {"blob": blob_id, "position": position, "crc": zlib.crc32(data), "data": data}
