"""The DBOS queue. A message tells one worker to claim one job; the `jobs` table is the source of truth."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import func

from qdepot.storage.database import Database, Transaction
from qdepot.storage.schema import jobs

# These four values are stored in each message, and must not change: a later release reads earlier messages.
APPLICATION_NAME = "qdepot"
APPLICATION_VERSION = "1"
QUEUE_NAME = "training"
WORKFLOW_NAME = "claim"
_CHANNEL = "qdepot_tickets"
_POLL_SECONDS = 0.1


def format_workflow_id(job_id: str, fencing_token: int) -> str:
    return f"{job_id}.{fencing_token}"


def enqueue_job(tx: Transaction, job_id: str, fencing_token: int) -> None:
    options = EnqueueOptions(
        queue_name=QUEUE_NAME,
        workflow_name=WORKFLOW_NAME,
        workflow_id=format_workflow_id(job_id, fencing_token),
        app_version=APPLICATION_VERSION,
    )
    _get_dbos_client(tx.database).enqueue_in_transaction(tx.connection, options, job_id, fencing_token)
    if tx.database.is_sqlite:
        tx.after_commit.append(lambda: _notify_worker(tx.database))
    else:
        tx.connection.exec_driver_sql(f"NOTIFY {_CHANNEL}")


def listen_for_jobs(database: Database, on_enqueue: Callable[[], None]) -> None:
    """Call `on_enqueue` after each `enqueue_job` until the connection fails. Polling covers a missed call."""
    if database.is_sqlite:
        with suppress(FileExistsError):
            os.mkfifo(database.directory / _CHANNEL)
        with (database.directory / _CHANNEL).open("r+b", buffering=0) as pipe:
            while pipe.read(select.PIPE_BUF):
                on_enqueue()
    elif _is_pooled(database):
        _poll_for_jobs(database, on_enqueue)
    else:
        with database.engine.connect() as connection:
            connection.exec_driver_sql(f"LISTEN {_CHANNEL}")
            connection.commit()
            driver = connection.connection.driver_connection
            assert driver is not None
            try:
                for _ in driver.notifies():
                    on_enqueue()
            finally:
                connection.invalidate()


def _is_pooled(database: Database) -> bool:
    """A pooler gives its clients a process id of its own. In transaction mode it drops notifications."""
    with database.read() as tx:
        driver = tx.connection.connection.driver_connection
        assert driver is not None
        return bool(tx.execute(func.pg_backend_pid().select()).scalar() != driver.info.backend_pid)


def _poll_for_jobs(database: Database, on_enqueue: Callable[[], None]) -> None:
    statement = func.max(jobs.c.heard_at).select().add_columns(func.count()).where(jobs.c.status == "queued")
    previous_state = None
    while True:
        with database.read() as tx:
            queue_state = tx.execute(statement).one()
        if queue_state != previous_state:
            on_enqueue()
        previous_state = queue_state
        time.sleep(_POLL_SECONDS)


def _notify_worker(database: Database) -> None:
    flags = os.O_WRONLY | os.O_NONBLOCK  # Opening fails with ENXIO or ENOENT if no worker is listening.
    with suppress(OSError), os.fdopen(os.open(database.directory / _CHANNEL, flags), "wb", 0) as pipe:
        pipe.write(b".")


@cache
def _get_dbos_client(database: Database) -> DBOSClient:
    return DBOSClient(
        system_database_engine=database.engine,
        application_name=APPLICATION_NAME,
        serializer=DBOSPortableJSONSerializer(),
        lazy=True,
        retry_connection_errors=False,
    )
