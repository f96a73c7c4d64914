"""Files with the routes and tables of the changes that this machine acknowledged, for use during an outage.

A web worker learns of a change from the database. If that stops between the response and the worker's next
refresh, the worker reads these files instead. They are written before the response is sent.
"""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from qdepot.errors import Damaged
from qdepot.storage import blobs, routes, versions
from qdepot.storage.database import Database
from qdepot.storage.ipc import get_shared_directory
from qdepot.storage.routes import LoopRoute, Route
from qdepot.storage.versions import VersionRef

log = logging.getLogger(__name__)

# Far longer than a running web worker takes to read a change from an available database.
_SNAPSHOT_RETENTION_SECONDS = 600


class PolicySnapshot(BaseModel):
    """A policy's aliases and the blob ids of all its versions. Both are empty for a deleted policy."""

    policy: str
    revision: int
    saved_at: float
    aliases: dict[str, Route]
    blob_ids: set[str]
    loops: dict[str, LoopRoute] = {}
    """Its online loop, if any, by policy."""


class OutageStore:
    def __init__(self, database: Database, capacity_bytes: int) -> None:
        self._database = database
        self._capacity_bytes = capacity_bytes

    def save_policy(self, policy: str) -> None:
        """Save the policy's current aliases and their tables. Raise Unavailable if the database is down."""
        with (self._database.directory / "saving").open("w") as lock_file:
            # Held from the read to the write, so that an older snapshot never replaces a newer one.
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            with self._database.read() as tx:
                snapshot = PolicySnapshot(
                    policy=policy,
                    revision=routes.get_global_revision(tx),
                    saved_at=time.time(),
                    aliases=routes.read_routes(tx, {policy: set()})[policy],
                    blob_ids=set(versions.list_blob_ids(tx, policy)),
                    loops=routes.read_loop_routes(tx, [policy]),
                )
            _write_atomically(self._get_snapshot_directory() / policy, [snapshot.model_dump_json().encode()])
        # A SQLite file is already on this machine's disk.
        if not self._database.is_sqlite:
            for ref in routes.index_by_blob({policy: snapshot.aliases}).values():
                try:
                    self._save_table(ref)
                except (OSError, Damaged) as error:
                    log.warning("Version %s of %s has no local copy: %s", ref.version, policy, error)
        self._database.change_token.signal_change()

    def read_snapshots(self, *, saved_after: float, newer_than_revision: int) -> Iterator[PolicySnapshot]:
        """`saved_after` excludes a snapshot from before a restore, whose revision may be higher."""
        for path in self._get_snapshot_directory().glob("[!.]*"):
            with suppress(FileNotFoundError):
                snapshot = PolicySnapshot.model_validate_json(path.read_bytes())
                if snapshot.saved_at >= saved_after and snapshot.revision > newer_than_revision:
                    yield snapshot

    def read_table_blob(self, ref: VersionRef) -> bytes | None:
        with suppress(OSError):
            return (self._get_table_directory() / ref.blob).read_bytes()
        return None

    def delete_unused_files(self, routed_blobs: Collection[str], refreshed_at: float) -> None:
        """`routed_blobs` was read at `refreshed_at`, so it does not cover tables that were saved later."""
        for path, modified_at, _ in _list_files(self._get_snapshot_directory()):
            if modified_at < refreshed_at - _SNAPSHOT_RETENTION_SECONDS:
                path.unlink(missing_ok=True)
        if not self._database.is_sqlite:
            for path, modified_at, _ in _list_files(self._get_table_directory()):
                # File times have a coarser resolution than time.time().
                min_age_seconds = _SNAPSHOT_RETENTION_SECONDS if path.name.startswith(".") else 0.1
                if path.name not in routed_blobs and modified_at < refreshed_at - min_age_seconds:
                    path.unlink(missing_ok=True)

    def _save_table(self, ref: VersionRef) -> None:
        """Copy the blob, and delete the least recently saved ones that exceed the capacity."""
        path = self._get_table_directory() / ref.blob
        if path.exists():
            path.touch()
            return
        total_bytes = ref.bytes
        for other_path, _, size in sorted(_list_files(path.parent), key=lambda file: -file[1]):
            if (total_bytes := total_bytes + size) > self._capacity_bytes:
                other_path.unlink(missing_ok=True)
        _write_atomically(path, blobs.read_blob(self._database, ref.blob))

    def _get_snapshot_directory(self) -> Path:
        return get_shared_directory(f"snapshots {self._database.directory}")

    def _get_table_directory(self) -> Path:
        """On disk, since a container's /dev/shm is small and counts towards its memory limit."""
        return get_shared_directory(f"tables {self._database.directory}", on_disk=True)


def _write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(chunks)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _list_files(directory: Path) -> Iterator[tuple[Path, float, int]]:
    """Yield each file's path, modification time and size. Other processes may delete files meanwhile."""
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            yield path, status.st_mtime, status.st_size
