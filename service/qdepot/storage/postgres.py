"""Timeouts for PostgreSQL connections. They keep no session state, so they work through a pooler."""

import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, Engine, event

Result = TypeVar("Result")

# The pool pings a connection before each use. A ping waits for no lock, so its timeout is short.
_PING_TIMEOUT_SECONDS = 2
_STATEMENT_TIMEOUT_SECONDS = 60


def _set_idle_timeout(connection: Connection) -> None:
    """Make the server release the locks of a process that is suspended inside a write transaction."""
    options = connection.get_execution_options()
    if options.get("isolation_level") != "AUTOCOMMIT" and not options.get("postgresql_readonly"):
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")


def install_timeouts(engine: Engine) -> None:
    """TCP cannot detect a suspended server, whose kernel still acknowledges."""
    ping = engine.dialect.do_ping

    def send_ping(dbapi_connection: Any) -> bool:
        dbapi_connection.timeout_seconds = _PING_TIMEOUT_SECONDS
        try:
            return ping(dbapi_connection)
        finally:
            dbapi_connection.timeout_seconds = _STATEMENT_TIMEOUT_SECONDS

    engine.dialect.do_ping = send_ping  # type: ignore[method-assign]
    event.listen(engine, "do_connect", lambda _dialect, _record, args, kw: _Connection.connect(*args, **kw))
    event.listen(engine, "begin", _set_idle_timeout)


class _ReadTimeout(psycopg.OperationalError):
    pass


class _Connection(psycopg.Connection[Any]):
    timeout_seconds = _STATEMENT_TIMEOUT_SECONDS

    def wait(self, gen: PQGen[Result], *args: Any, **options: Any) -> Result:
        try:
            return super().wait(self._apply_timeout(gen), *args, **options)
        except _ReadTimeout:
            self.close()
            raise

    def _apply_timeout(self, steps: PQGen[Result]) -> PQGen[Result]:
        """Wrap `steps`. psycopg resumes it several times a second, whether or not the socket is ready."""
        last_activity = time.monotonic()
        try:
            wait_events = next(steps)
            while True:
                ready = yield wait_events
                # The timeout applies only during a statement: a LISTEN connection may be idle for days.
                if ready or self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                    last_activity = time.monotonic()
                elif time.monotonic() - last_activity > self.timeout_seconds:
                    raise _ReadTimeout(f"no response for {self.timeout_seconds} s")
                wait_events = steps.send(ready)
        except StopIteration as stop:
            result: Result = stop.value
            return result
