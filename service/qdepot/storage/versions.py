"""SQL for versions: immutable, numbered Q-tables."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sqlalchemy import RowMapping, delete, insert, select

from qdepot.errors import Damaged, NotFound
from qdepot.policy import serialization
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import SerializedTable
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.policies import Version
from qdepot.storage import blobs, policies
from qdepot.storage.database import Database, Transaction
from qdepot.storage.pagination import fetch_page
from qdepot.storage.request_summaries import select_with_request_summary, summarize_request
from qdepot.storage.schema import versions


class VersionRef(NamedTuple):
    """Columns that locate a version's table. `blob` is unique even if a deleted policy's id is reused."""

    policy: str
    version: int
    blob: str
    checksum: str
    bytes: int


class StagedVersion(NamedTuple):
    blob: blobs.StagedBlob
    columns: dict[str, object]
    has_posterior: bool


SELECT_REFS = select(*(versions.c[name] for name in VersionRef._fields))


@contextmanager
def stage_version(database: Database, table: QTable | SerializedTable) -> Iterator[StagedVersion]:
    """Write `table` as a blob that is discarded unless `insert_version` is called inside the block."""
    serialized = SerializedTable.from_table(table) if isinstance(table, QTable) else table
    file, digest = serialized.file, hashlib.sha256()

    def read_chunks() -> Iterator[bytes]:
        while chunk := file.read(blobs.CHUNK_BYTES):
            digest.update(chunk)
            yield chunk

    with blobs.stage_blob(database, read_chunks()) as blob:
        sizes = {"bytes": file.tell(), "states": serialized.state_count, "actions": serialized.action_count}
        columns = {"blob": blob.id, "checksum": digest.hexdigest(), **sizes}
        yield StagedVersion(blob, columns, serialized.has_posterior)


def insert_version(tx: Transaction, policy: str, staged: StagedVersion, **provenance: Any) -> int:
    version = policies.allocate_version(tx, policy)
    blobs.publish_blobs(tx, [staged.blob])
    columns = {"policy": policy, "version": version, "created_at": time.time()}
    columns["request_summary"] = summarize_request(provenance.get("request"))
    tx.execute(insert(versions), columns | staged.columns | provenance)
    return version


def load_table(database: Database, ref: VersionRef) -> QTable:
    data = b""
    with suppress(Damaged):  # The error below names the version.
        data = b"".join(blobs.read_blob(database, ref.blob))
    return decode_table(ref, data)


def decode_table(ref: VersionRef, data: bytes) -> QTable:
    if hashlib.sha256(data).hexdigest() != ref.checksum:
        raise Damaged(
            f"Version {ref.version} of {ref.policy!r} does not match its checksum, and is not served. "
            "Promote another version, train again, or restore the database from a backup."
        )
    return serialization.deserialize_table(data)


def get_version_ref(tx: Transaction, policy: str, version: int) -> VersionRef:
    row = _get_version_row(tx, policy, version)
    return VersionRef(*(row[name] for name in VersionRef._fields))


def list_blob_ids(tx: Transaction, policy: str) -> list[str]:
    return list(tx.execute(select(versions.c.blob).filter_by(policy=policy)).scalars())


def get_version(tx: Transaction, policy: str, version: int) -> Version:
    return Version(**_get_version_row(tx, policy, version))


def list_versions(tx: Transaction, policy: str, query: PageQuery) -> Page[Version]:
    policies.get_policy_row(tx, policy)
    statement = select_with_request_summary(versions.c).where(versions.c.policy == policy)
    return fetch_page(tx, statement, versions.c.version, query, Version)


def list_automatic_versions(tx: Transaction, policy: str, offset: int) -> list[int]:
    """Return the versions that retraining created, newest first, without the first `offset`."""
    statement = select(versions.c.version).filter_by(policy=policy, automatic=True)
    return list(tx.execute(statement.order_by(versions.c.version.desc()).offset(offset)).scalars())


def delete_version_row(tx: Transaction, policy: str, version: int) -> None:
    blobs.schedule_deletion(tx, select(versions.c.blob).filter_by(policy=policy, version=version))
    tx.execute(delete(versions).filter_by(policy=policy, version=version))
    policies.update_policy(tx, policy)


def _get_version_row(tx: Transaction, policy: str, version: int) -> RowMapping:
    statement = select(versions).filter_by(policy=policy, version=version)
    if version < 2**31 and (row := tx.execute(statement).mappings().first()):
        return row
    newest = max(policies.get_policy(tx, policy).versions, default="none")
    raise NotFound(f"{policy!r} has no version {version}. Its newest is {newest}.")
