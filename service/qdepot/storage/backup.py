"""Copies a SQLite database while the service runs."""

import os
import tempfile
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from qdepot.errors import Conflict, Invalid, NotFound, Unavailable
from qdepot.storage.database import Database


def back_up_database(database: Database, output_path: Path, *, overwrite: bool) -> None:
    """Write one snapshot to `output_path`, which appears only when it is complete and on disk.

    VACUUM INTO reads in one transaction, so unlike SQLite's backup API it does not restart after each write.
    """
    if not database.is_sqlite:
        raise Invalid("qdepot backup copies a SQLite database. For PostgreSQL, use pg_dump.")
    source_path = Path(database.url.database or "")
    if not source_path.is_file():
        raise NotFound(f"There is no database at {source_path}. Set QDEPOT_DATABASE_URL.")
    if str(output_path.resolve()) in (f"{source_path}{suffix}" for suffix in ("", "-wal", "-shm")):
        raise Invalid(f"{output_path} is the database itself. Give another path.")
    if output_path.exists() and not overwrite:
        raise Conflict(f"{output_path} exists. Give another path, or add --overwrite.")
    try:
        _write_snapshot(database, output_path)
    except (DBAPIError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error.strerror
        raise Unavailable(f"The backup to {output_path} failed: {cause}.") from None


def _write_snapshot(database: Database, output_path: Path) -> None:
    descriptor, name = tempfile.mkstemp(dir=output_path.parent, prefix=f".{output_path.name}.")
    try:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (name,))
        os.fsync(descriptor)
        Path(name).replace(output_path)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
    directory_descriptor = os.open(output_path.parent, os.O_RDONLY)
    os.fsync(directory_descriptor)
    os.close(directory_descriptor)
