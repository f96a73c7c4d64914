"""SQL for datasets. A dataset names a generation, which is an append-only sequence of uploads."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from sqlalchemy import bindparam, delete, insert, select, update

from qdepot import limits
from qdepot.data.known_actions import canonicalize_actions
from qdepot.errors import Invalid, NotFound, format_suggestion
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.column_roles import split_column_names
from qdepot.schemas.datasets import Dataset, DatasetSchema
from qdepot.schemas.jobs import UNFINISHED_STATUSES
from qdepot.schemas.policies import TrainedRows
from qdepot.storage import blobs, uploads
from qdepot.storage.database import Database, Transaction
from qdepot.storage.idempotency import NO_KEY, IdempotencyRecord
from qdepot.storage.pagination import fetch_page
from qdepot.storage.schema import datasets, jobs, retired_generations, retrainings, upload_keys
from qdepot.storage.schema import uploads as upload_rows

_SELECT_BY_NAME = select(datasets).where(datasets.c.name == bindparam("name"))


class StagedUpload(NamedTuple):
    """Validated rows in a blob that is not yet published."""

    blob: blobs.StagedBlob
    schema: DatasetSchema
    row_count: int
    idempotency: IdempotencyRecord = NO_KEY


class DatasetSnapshot(TrainedRows):
    """The first `rows` rows of a generation. Its field names are the stored JSON keys of `jobs.source`."""

    layout: DatasetSchema

    def add_upload(self, upload: StagedUpload) -> Self:
        """Return a copy that includes `upload`. Raise InvalidRows if the schemas are incompatible."""
        layout = self.layout.merge_schema(upload.schema)
        return self.model_copy(update={"rows": self.rows + upload.row_count, "layout": layout})


def find_snapshot(tx: Transaction, name: str) -> DatasetSnapshot | None:
    row = tx.execute(_SELECT_BY_NAME, {"name": name}).mappings().first()
    return DatasetSnapshot(dataset=name, **row) if row else None


def get_snapshot(tx: Transaction, name: str) -> DatasetSnapshot:
    if snapshot := find_snapshot(tx, name):
        return snapshot
    raise make_not_found_error(tx, name)


def get_dataset(tx: Transaction, name: str) -> Dataset:
    if row := tx.execute(_SELECT_BY_NAME, {"name": name}).mappings().first():
        return _add_retraining_policies(tx, [_make_dataset(**row)])[0]
    raise make_not_found_error(tx, name)


def list_datasets(tx: Transaction, query: PageQuery) -> Page[Dataset]:
    page = fetch_page(tx, select(datasets), datasets.c.name, query, _make_dataset)
    _add_retraining_policies(tx, page.items)
    return page


def replace_dataset(tx: Transaction, name: str, upload: StagedUpload) -> DatasetSnapshot:
    """The declared actions are kept, if the new rows' actions have the same features."""
    if previous := find_snapshot(tx, name):
        delete_dataset(tx, name)
        if previous.layout.action_names == upload.schema.action_names:
            declared = {"declared_actions": previous.layout.declared_actions}
            upload = upload._replace(schema=upload.schema.model_copy(update=declared))
    snapshot = _create_generation(tx, name, upload)
    tx.execute(insert(datasets), {"name": name, **_to_columns(snapshot)})
    return snapshot


def append_uploads(tx: Transaction, snapshot: DatasetSnapshot, staged: Sequence[StagedUpload]) -> None:
    """`snapshot` must already include the rows of `staged`."""
    _insert_uploads(tx, snapshot, staged)
    tx.execute(update(datasets).where(datasets.c.name == snapshot.dataset), _to_columns(snapshot))


def append_upload(tx: Transaction, name: str, upload: StagedUpload) -> DatasetSnapshot:
    """Append within the caller's transaction, and create the dataset if it does not exist."""
    if (snapshot := find_snapshot(tx, name)) is None:
        return replace_dataset(tx, name, upload)
    append_uploads(tx, snapshot := snapshot.add_upload(upload), [upload])
    return snapshot


def declare_actions(tx: Transaction, name: str, actions: Sequence[object], *, replace: bool = False) -> None:
    """Add `actions` to those that a feedback key may append, or replace the declared ones."""
    schema = get_snapshot(tx, name).layout
    declared = canonicalize_actions(schema, [*(() if replace else schema.declared_actions), *actions])
    if len(declared) > limits.ACTIONS_LISTED:
        declared = [action for action in declared if action not in schema.actions]
    if len(declared) > limits.ACTIONS_LISTED:
        raise Invalid(f"A dataset has at most {limits.ACTIONS_LISTED:,} declared actions. Declare fewer.")
    layout = schema.model_copy(update={"declared_actions": declared}).model_dump()
    tx.execute(update(datasets).filter_by(name=name).values(layout=layout))


def store_inline_rows(tx: Transaction, upload: StagedUpload) -> DatasetSnapshot:
    snapshot = _create_generation(tx, None, upload)
    tx.execute(insert(retired_generations), {"generation": snapshot.generation})
    return snapshot


def delete_dataset(tx: Transaction, name: str) -> None:
    tx.execute(insert(retired_generations), {"generation": get_snapshot(tx, name).generation})
    tx.execute(delete(datasets).filter_by(name=name))


def read_chunks(database: Database, snapshot: DatasetSnapshot) -> Iterator[bytes]:
    return uploads.read_row_range(database, snapshot.generation, snapshot.layout, 0, snapshot.rows)


def delete_unused_generations(database: Database) -> None:
    """Delete the retired generations that no unfinished job reads."""
    with database.read() as tx:
        if unused := set(tx.execute(select(retired_generations)).scalars()):
            sources = tx.execute(select(jobs.c.source).where(jobs.c.status.in_(UNFINISHED_STATUSES)))
            unused -= {source["generation"] for source in sources.scalars() if source}
    for generation in unused:
        with database.write() as tx:
            uploads.delete_uploads(tx, upload_rows.c.generation == generation)
            tx.execute(delete(upload_keys).filter_by(generation=generation))
            tx.execute(delete(retired_generations).filter_by(generation=generation))


def make_not_found_error(tx: Transaction, name: str) -> NotFound:
    names = tx.execute(select(datasets.c.name).limit(1000)).scalars()
    return NotFound(f"There is no dataset {name!r}.{format_suggestion(name, names)}")


def _create_generation(tx: Transaction, name: str | None, upload: StagedUpload) -> DatasetSnapshot:
    generation, row_count = uuid.uuid4().hex, upload.row_count
    snapshot = DatasetSnapshot(dataset=name, generation=generation, rows=row_count, layout=upload.schema)
    _insert_uploads(tx, snapshot, [upload])
    return snapshot


def _insert_uploads(tx: Transaction, snapshot: DatasetSnapshot, staged: Sequence[StagedUpload]) -> None:
    """Insert `staged` as the last rows of `snapshot`."""
    first_row, rows = snapshot.rows - sum(upload.row_count for upload in staged), []
    for upload in staged:
        key = {"generation": snapshot.generation, "first_row": first_row}
        rows.append({**key, "blob": upload.blob.id, **upload.idempotency})
        first_row += upload.row_count
    blobs.publish_blobs(tx, [upload.blob for upload in staged])
    tx.execute(insert(upload_rows), rows)


def _to_columns(snapshot: DatasetSnapshot) -> dict[str, object]:
    return snapshot.model_dump(exclude={"dataset"}) | {"updated_at": time.time()}


def _add_retraining_policies(tx: Transaction, items: list[Dataset]) -> list[Dataset]:
    by_name = {dataset.name: dataset for dataset in items}
    statement = select(retrainings.c.dataset, retrainings.c.policy).where(retrainings.c.dataset.in_(by_name))
    for name, policy in tx.execute(statement.order_by(retrainings.c.policy)):
        by_name[name].retraining.append(policy)
    return items


def _make_dataset(**row: Any) -> Dataset:
    schema = DatasetSchema.model_validate(row["layout"])
    fields = schema.model_dump(
        include={"kind", "ignored_columns", "covariates", "one_step", "declared_actions"}
    )
    fields["columns"] = schema.list_columns()
    ignored_names = split_column_names(schema.mapping.get("ignore", ""))
    if ignored := [name for name in schema.ignored_columns if name in ignored_names]:
        fields["columns"] |= {"ignore": ignored}
    return Dataset(state_columns=schema.state_names, action_columns=schema.action_names, **fields, **row)
