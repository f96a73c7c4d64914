"""Long polling for `?wait=`: blocks requests until their jobs finish, with one SQL query for all of them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from qdepot import limits
from qdepot.errors import Unavailable
from qdepot.storage import jobs
from qdepot.storage.database import Database

_MIN_POLL_SECONDS = 0.004
_MAX_POLL_SECONDS = 0.1


@dataclass(eq=False)
class _Waiter:
    job_id: str
    is_disconnected: Callable[[], bool]
    start_time: float = field(default_factory=time.monotonic)
    released: threading.Event = field(default_factory=threading.Event)


class JobLongPoller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: set[_Waiter] = set()
        self._waiter_added = threading.Event()
        self._is_closed = False

    def start(self) -> None:
        threading.Thread(target=self._poll_jobs, name="job-long-poller", daemon=True).start()

    def wait_for_job(self, job_id: str, timeout_seconds: float, is_disconnected: Callable[[], bool]) -> None:
        """Return at once, with the job unfinished, after `close` or at `LONG_POLL_REQUESTS` waiters."""
        if len(self._waiters) >= limits.LONG_POLL_REQUESTS:
            return
        waiter = _Waiter(job_id, is_disconnected)
        self._waiters.add(waiter)
        self._waiter_added.set()
        if not self._is_closed:
            waiter.released.wait(timeout_seconds)
        self._waiters.remove(waiter)

    def close(self) -> None:
        self._is_closed = True
        for waiter in self._waiters.copy():
            waiter.released.set()

    def _poll_jobs(self) -> None:
        poll_interval = None
        while True:
            self._waiter_added.wait(poll_interval)
            self._waiter_added.clear()
            waiters = self._waiters.copy()
            if not waiters:
                poll_interval = None
                continue
            finished_ids = set()
            with suppress(Unavailable), self._database.read() as tx:
                finished_ids = set(jobs.filter_finished_jobs(tx, {waiter.job_id for waiter in waiters}))
            for waiter in waiters:
                if waiter.job_id in finished_ids or waiter.is_disconnected():
                    waiter.released.set()
            # The interval grows with the wait: low latency for short jobs, low cost for long ones.
            shortest_wait = time.monotonic() - max(waiter.start_time for waiter in waiters)
            poll_interval = min(max(shortest_wait / 20, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
