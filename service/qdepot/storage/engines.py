"""SQLAlchemy engines that are safe to share between threads and processes."""

import os
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from qdepot.errors import Invalid

# Longer than another process's commit takes on a slow disk.
BUSY_TIMEOUT_SECONDS = 20

_SQLITE_PRAGMAS = "PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=67108864"
_POSTGRES_OPTIONS = {"connect_timeout": "3", "keepalives_idle": "10", "tcp_user_timeout": "10000"}


def parse_url(text: str) -> URL:
    """Error messages never include `text`, since it may contain a password."""
    examples = "sqlite:///qdepot.db or postgresql://user:password@host/database"
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise Invalid(f"QDEPOT_DATABASE_URL is not a URL such as {examples}.") from None
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database and ":memory:" not in url.database:
        return URL.create("sqlite", database=str(Path(url.database).resolve()))
    if backend not in ("postgres", "postgresql"):
        raise Invalid(f"QDEPOT_DATABASE_URL must name a SQLite file or a PostgreSQL database: {examples}.")
    if "@" in f"{url.host}{url.database}":
        raise Invalid("In the password of QDEPOT_DATABASE_URL, write @ as %40.")
    return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})


def make_engine(url: URL, *, sqlite_isolation: str | None, sqlite_sync: str) -> Engine:
    if url.drivername == "sqlite":
        connect_args = {"isolation_level": sqlite_isolation, "timeout": BUSY_TIMEOUT_SECONDS}
        options: dict[str, Any] = {"connect_args": connect_args}
    else:
        options = {
            "pool_pre_ping": True,
            # A writer's snapshot must follow its advisory lock, whatever the server's default level is.
            "isolation_level": "READ COMMITTED",
            # Prepared statements are session state, which a pooler in transaction mode does not keep.
            "connect_args": {"prepare_threshold": None},
        }
    engine = create_engine(
        url,
        pool_size=4,
        max_overflow=4,
        pool_timeout=BUSY_TIMEOUT_SECONDS,
        hide_parameters=True,
        json_serializer=lambda value: orjson.dumps(value).decode(),
        json_deserializer=orjson.loads,
        **options,
    )
    if url.drivername == "sqlite":
        pragmas = f"{_SQLITE_PRAGMAS}; PRAGMA synchronous={sqlite_sync}"
        event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    else:
        # Imported lazily, so that a SQLite deployment does not load psycopg.
        from qdepot.storage import postgres

        postgres.install_timeouts(engine)
    os.register_at_fork(after_in_child=lambda: engine.dispose(close=False))
    return engine
