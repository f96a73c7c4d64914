"""Transactions. On both back ends a global lock serializes writers, so read-modify-write needs no retry."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, CursorResult, Double, Executable, cast, exc, func, literal

from qdepot.errors import Unavailable
from qdepot.storage.engines import BUSY_TIMEOUT_SECONDS, make_engine, parse_url
from qdepot.storage.ipc import ChangeToken, get_shared_directory

_ADVISORY_LOCK_ID = 0x7164_6570_6F74


@dataclass
class Transaction:
    database: "Database"
    connection: Connection
    after_commit: list[Callable[[], None]] = field(default_factory=list)

    def execute(self, statement: Executable, values: Any = None) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, values)


class Database:
    def __init__(self, url: str, before_commit: Callable[[Transaction], None] | None = None) -> None:
        """`before_commit` runs last in each exclusive write. See `registry.retraining.open_database`."""
        self.url = parse_url(url)
        self.is_sqlite = self.url.drivername == "sqlite"
        self.engine = make_engine(self.url, sqlite_isolation=None, sqlite_sync="FULL")
        self._before_commit = before_commit
        self._write_lock = threading.Lock()

    @cached_property
    def directory(self) -> Path:
        """The directory shared by this machine's processes that use this database."""
        return get_shared_directory(self.url.render_as_string())

    @cached_property
    def change_token(self) -> ChangeToken:
        return ChangeToken(self.directory / "bell")  # Processes of earlier releases map the same file.

    def get_current_time(self) -> ColumnElement[float]:
        """Return epoch seconds on the database's clock, which workers on different machines share."""
        if self.is_sqlite:
            return literal(time.time())
        return cast(func.extract("epoch", func.clock_timestamp()), Double)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Open a read transaction with snapshot isolation."""
        with _translate_driver_errors(), self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
            yield Transaction(self, connection)

    @contextmanager
    def write(self, *, exclusive: bool = True) -> Iterator[Transaction]:
        """Open a write transaction. `exclusive=False` suits one statement that needs no earlier read."""
        locks = self._acquire_local_locks() if exclusive or self.is_sqlite else nullcontext()
        with locks, _translate_driver_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif exclusive:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})")
            tx = Transaction(self, connection)
            yield tx
            if exclusive and self._before_commit:
                self._before_commit(tx)
        for callback in tx.after_commit:
            callback()

    @contextmanager
    def _acquire_local_locks(self) -> Iterator[None]:
        """Queue this machine's writers on blocking locks, since SQLite's busy handler polls with backoff."""
        if not self._write_lock.acquire(timeout=BUSY_TIMEOUT_SECONDS):
            raise Unavailable(f"The database's write lock timed out after {BUSY_TIMEOUT_SECONDS} s. Retry.")
        with ExitStack() as stack:
            stack.callback(self._write_lock.release)
            if self.is_sqlite:
                # Lock the directory: closing a descriptor of the file itself would release SQLite's locks.
                descriptor = os.open(Path(self.url.database or "").parent, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                with suppress(OSError):  # It is only an optimization, and some file systems lack flock.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


@contextmanager
def _translate_driver_errors() -> Iterator[None]:
    try:
        yield
    except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
        raise
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise Unavailable(f"The database is unavailable ({cause}). Retry shortly.") from None
