"""SQL for replacing rows of a dataset in place, which only the reward join does."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from qdepot.storage import blobs, datasets
from qdepot.storage.database import Transaction
from qdepot.storage.datasets import DatasetSnapshot
from qdepot.storage.schema import blob_chunks, uploads
from qdepot.storage.uploads import list_checksums


class StoredUpload(NamedTuple):
    first_row: int
    blob: str
    chunks: list[bytes]


def read_upload(tx: Transaction, snapshot: DatasetSnapshot, row_index: int) -> StoredUpload | None:
    """Return the upload that holds the row."""
    statement = select(uploads.c.first_row, uploads.c.blob).filter_by(generation=snapshot.generation)
    statement = statement.where(uploads.c.first_row <= row_index).order_by(uploads.c.first_row.desc())
    if (upload := tx.execute(statement.limit(1)).first()) is None:
        return None
    chunks = select(blob_chunks.c.data, blob_chunks.c.crc).filter_by(blob=upload.blob)
    verified = [blobs.verify_chunk(*chunk) for chunk in tx.execute(chunks.order_by(blob_chunks.c.position))]
    return StoredUpload(upload.first_row, upload.blob, verified)


def are_unchanged(tx: Transaction, snapshot: DatasetSnapshot, stored: Sequence[StoredUpload]) -> bool:
    """Return whether the dataset still has this generation, and these uploads with the same chunks."""
    current = datasets.find_snapshot(tx, snapshot.dataset or "")
    if current is None or current.generation != snapshot.generation:
        return False
    condition = (uploads.c.generation == snapshot.generation) & uploads.c.first_row.in_(
        [u.first_row for u in stored]
    )
    expected = [(upload.blob, zlib.crc32(chunk)) for upload in sorted(stored) for chunk in upload.chunks]
    return list(map(tuple, list_checksums(tx, condition))) == expected
