"""The dataset routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from flask import Response, request
from werkzeug.utils import get_content_type

from qdepot import limits
from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.hooks import has_permission, require_permission
from qdepot.api.large_requests import make_row_export_response
from qdepot.api.request_body import RequestBody, get_charset, is_gzipped
from qdepot.api.routing import ApiBlueprint
from qdepot.data.known_actions import find_unknown_action
from qdepot.errors import Forbidden, format_value
from qdepot.formats.transitions import export
from qdepot.formats.uploads import ParsedUpload, parse_upload
from qdepot.registry import deletion
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.datasets import (
    ActionDeclaration,
    ColumnNames,
    Dataset,
    DatasetSize,
    RowDeletionQuery,
    RowExportQuery,
    UploadQuery,
)
from qdepot.storage import blobs, datasets, row_deletion, triggers, uploads
from qdepot.storage.database import Transaction
from qdepot.storage.idempotency import is_duplicate_request

routes = ApiBlueprint("datasets", __name__)
_MEDIA_TYPES = (
    "text/csv",
    "application/json",
    "application/x-ndjson",
    "application/vnd.apache.parquet",
    "application/vnd.apache.arrow.file",
)
_UPLOAD_OPTIONS: dict[str, Any] = {"request_content": _MEDIA_TYPES, "idempotent": True}


@routes.register_operation("GET /datasets", Permission.READ, "list_datasets")
def list_datasets(tx: Transaction, query: PageQuery) -> Page[Dataset]:
    """List datasets by name."""
    return datasets.list_datasets(tx, query)


@routes.register_operation("GET /datasets/<dataset>", Permission.READ, "get_dataset")
def get_dataset(tx: Transaction, dataset: str) -> Dataset:
    """Read a dataset's metadata."""
    return datasets.get_dataset(tx, dataset)


@routes.register_operation("PUT /datasets/<dataset>", Permission.ADMIN, "replace_dataset", **_UPLOAD_OPTIONS)
def replace_dataset(dataset: str, query: UploadQuery) -> DatasetSize:
    """Replace the dataset's rows atomically."""
    with _stage_upload(query, None) as upload, get_context().database.write() as tx:
        snapshot = datasets.find_snapshot(tx, dataset)
        digests = uploads.get_digests(tx, snapshot.generation, [upload.idempotency]) if snapshot else {}
        if not (snapshot and is_duplicate_request(upload.idempotency, digests)):
            snapshot = datasets.replace_dataset(tx, dataset, upload)
            if query.skip_retraining:
                triggers.skip_existing_rows(tx, query.skip_retraining, snapshot)
    return DatasetSize(name=dataset, rows=snapshot.rows)


@routes.register_operation(
    "POST /datasets/<dataset>", Permission.APPEND, "append_to_dataset", **_UPLOAD_OPTIONS
)
def append_to_dataset(dataset: str, query: UploadQuery) -> DatasetSize:
    """Append rows atomically. With an admin key, a missing dataset is created.

    A feedback key can append only actions that the dataset has, or that an admin declared.
    """
    with get_context().database.read() as tx:
        snapshot = datasets.find_snapshot(tx, dataset)
    if snapshot is None:
        require_permission(Permission.ADMIN, f"Only an admin key can create the new dataset {dataset!r}.")
    if query.skip_retraining:
        require_permission(Permission.ADMIN, "Only an admin key can send skip_retraining.")
    with _stage_upload(query, snapshot) as upload:
        row_count = get_context().appender.append_batch(
            dataset, upload, may_create=not snapshot, skipped_policy=query.skip_retraining
        )
    return DatasetSize(name=dataset, rows=row_count)


@routes.register_operation(
    "GET /datasets/<dataset>/rows",
    Permission.ADMIN,
    "export_rows",
    responses={200: tuple(export.MEDIA_TYPES.values())},
)
def export_rows(dataset: str, query: RowExportQuery) -> Response:
    """Stream the rows, or a range of them. Uploading the export, with no parameter, restores them."""
    database = get_context().database
    with database.read() as tx:
        snapshot = datasets.get_snapshot(tx, dataset)
    start, stop = query.get_indices(snapshot.rows)
    read_chunks = partial(uploads.read_row_range, database, snapshot.generation, snapshot.layout, start, stop)
    headers = {
        "Content-Disposition": f'attachment; filename="{dataset}.{query.format}"',
        "Qdepot-Generation": snapshot.generation,
        "Content-Type": get_content_type(export.MEDIA_TYPES[query.format], "utf-8"),
    }
    return make_row_export_response(
        partial(export.export_rows, snapshot.layout, read_chunks, query.format), headers
    )


@routes.register_operation("DELETE /datasets/<dataset>/rows", Permission.ADMIN, "delete_rows")
def delete_rows(dataset: str, query: RowDeletionQuery) -> DatasetSize:
    """Delete a range of rows, and renumber the later ones. Jobs that were accepted keep their input."""
    return DatasetSize(name=dataset, rows=row_deletion.delete_rows(get_context().database, dataset, query))


@routes.register_operation("PUT /datasets/<dataset>/actions", Permission.ADMIN, "declare_actions")
def declare_actions(tx: Transaction, dataset: str, body: ActionDeclaration) -> Dataset:
    """Replace the actions that a feedback key may append although no row has them."""
    datasets.declare_actions(tx, dataset, body.actions, replace=True)
    return datasets.get_dataset(tx, dataset)


@routes.register_operation("DELETE /datasets/<dataset>", Permission.ADMIN, "delete_dataset")
def delete_dataset(tx: Transaction, dataset: str) -> None:
    """Delete a dataset, and end the retraining on it. Manual jobs that were accepted keep its rows."""
    deletion.delete_dataset(tx, dataset)


@contextmanager
def _stage_upload(
    query: UploadQuery, snapshot: datasets.DatasetSnapshot | None
) -> Iterator[datasets.StagedUpload]:
    """`snapshot` is the dataset that the rows are appended to, if any."""
    column_names = ColumnNames(**query.model_dump(exclude={"skip_retraining"}, exclude_unset=True))
    if not column_names.encoding and (charset := get_charset()):
        column_names = column_names.model_copy(update={"encoding": charset})
    body = RequestBody(limits.UPLOAD_BYTES)
    parser = parse_upload(
        body.open_file(),
        content_type=request.mimetype,
        gzipped=is_gzipped(),
        column_names=column_names,
        existing_schema=snapshot.layout if snapshot else None,
    )
    with parser as parsed:
        if snapshot and not has_permission(Permission.ADMIN):
            _reject_unknown_actions(snapshot, parsed)
        with blobs.stage_blob(get_context().database, parsed.chunks) as blob:
            yield datasets.StagedUpload(blob, parsed.schema, parsed.row_count, body.get_idempotency_record())


def _reject_unknown_actions(snapshot: datasets.DatasetSnapshot, parsed: ParsedUpload) -> None:
    """Otherwise a feedback key could make any text the served action."""
    if parsed.schema.lists_all_actions and parsed.schema.actions == snapshot.layout.actions:
        return
    existing_chunks = datasets.read_chunks(get_context().database, snapshot)
    if (action := find_unknown_action(snapshot.layout, parsed.chunks, existing_chunks)) is not None:
        raise Forbidden(
            f"A feedback key cannot append the action {format_value(action)}, which the dataset does not "
            f"have. An admin can declare it with PUT /datasets/{snapshot.dataset}/actions, or in `actions` "
            "of POST /train.",
            action=action,
        )
