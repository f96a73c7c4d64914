"""Appends the single rows of many concurrent requests as one upload: one parse, one chunk and one commit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qdepot import limits
from qdepot.api.parsing import parse_query
from qdepot.formats.transitions.export_marker import UPLOAD_START_COLUMN
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.schemas.datasets import ColumnNames
from qdepot.storage import blobs, datasets, uploads
from qdepot.storage.database import Database
from qdepot.storage.idempotency import IdempotencyRecord


class RowAppend(NamedTuple):
    row: dict[str, Any]
    idempotency: IdempotencyRecord


def append_row_group(
    database: Database, dataset: str, query: bytes, appends: Sequence[RowAppend]
) -> int | None:
    """Return the row count before `appends`. Return None, or raise, and store nothing if any needs the view.

    Only rows that leave the schema as it is are stored. They have no new action, column or kind of value, so
    each would pass the view's checks alone, with any key that may append.
    """
    with database.read() as tx:
        if (before := datasets.find_snapshot(tx, dataset)) is None:
            return None
    parser = UploadParser(parse_query(ColumnNames, query), before.layout)
    chunks = list(parser.parse_records([[append.row | {UPLOAD_START_COLUMN: True} for append in appends]]))
    if parser.schema != before.layout or len(before.layout.actions) >= limits.ACTIONS_LISTED:
        return None
    records = [append.idempotency for append in appends if append.idempotency["key"]]
    with blobs.stage_blob(database, chunks) as blob, database.write() as tx:
        snapshot = datasets.find_snapshot(tx, dataset)
        if snapshot is None or snapshot.layout != before.layout:
            return None
        has_repeated_key = len({record["key"] for record in records}) < len(records)
        if has_repeated_key or uploads.get_digests(tx, snapshot.generation, records):
            return None
        upload = datasets.StagedUpload(blob, parser.schema, len(appends))
        datasets.append_uploads(tx, snapshot.add_upload(upload), [upload])
        uploads.insert_keys(tx, snapshot.generation, records)
    return snapshot.rows
