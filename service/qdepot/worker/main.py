"""The job worker: dequeues messages from DBOS, and dispatches their jobs to its slots."""

import logging
import os
import queue
import signal
import threading
import time
import uuid
from collections.abc import Callable

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from qdepot.online.maintenance import run_online_maintenance
from qdepot.registry.retraining import open_database
from qdepot.settings import Settings
from qdepot.storage import dbos_messages
from qdepot.storage.database import Database
from qdepot.storage.engines import make_engine
from qdepot.storage.job_claims import JobAttempt
from qdepot.worker.reaper import run_reaper
from qdepot.worker.slot import Slot

log = logging.getLogger(__name__)

# A poll is repeated, since it finds nothing while the last workflow is PENDING or another worker has a lock.
_POLL_RETRY_SECONDS = (0.003, 0.01, 0.03, 0.1)


def run_job_worker(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, then requeue the running jobs and exit the process."""
    # Not an Event, whose lock would deadlock when one handler interrupts another.
    signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda received, _: signals.append(received))
    stopping, first_trainer_ready = threading.Event(), threading.Event()
    database = open_database(settings.database_url)
    # The lowest index first, since it is the most likely to have a running trainer.
    idle_indices: queue.PriorityQueue[int] = queue.PriorityQueue()
    slots = [
        Slot(i, settings, database, stopping, first_trainer_ready, idle_indices.put)
        for i in range(settings.job_workers)
    ]
    poll_requested = threading.Event()

    @DBOS.workflow(name=dbos_messages.WORKFLOW_NAME)
    def dispatch_job(job_id: str, fencing_token: int) -> None:
        """DBOS runs one at a time. It returns once a slot is idle, so a full worker dequeues nothing."""
        slots[idle_indices.get()].submit_attempt(JobAttempt(job_id, fencing_token))
        idle_indices.put(idle_indices.get())
        poll_requested.set()

    _launch_dbos(database)
    poll_requested.set()
    _start_background_task(lambda: _poll_queue(poll_requested))
    _start_background_task(lambda: dbos_messages.listen_for_jobs(database, poll_requested.set))
    _start_background_task(lambda: run_reaper(database, settings.lease_seconds))
    _start_background_task(lambda: run_online_maintenance(database))
    log.info("The worker is ready.", extra={"slots": len(slots)})
    while not signals:
        time.sleep(0.25)
    stopping.set()
    for slot in slots:
        slot.join()
    # DBOS's shutdown would block on a `dispatch_job` that never gets a slot. The `jobs` table is up to date.
    logging.shutdown()
    os._exit(0)


def _launch_dbos(database: Database) -> None:
    config = DBOSConfig(
        name=dbos_messages.APPLICATION_NAME,
        application_version=dbos_messages.APPLICATION_VERSION,
        executor_id=uuid.uuid4().hex,
        # No fsync is needed: a message that is redelivered after a power failure has a stale fencing token.
        system_database_engine=make_engine(database.url, sqlite_isolation="IMMEDIATE", sqlite_sync="NORMAL"),
        serializer=DBOSPortableJSONSerializer(),
        run_migrations=False,
        # No workflow calls DBOS.recv, and LISTEN is session state.
        use_listen_notify=False,
        notification_listener_polling_interval_sec=3600,
        log_level="ERROR",
    )
    DBOS(config=config)
    DBOS.launch()
    DBOS.register_queue(
        dbos_messages.QUEUE_NAME, worker_concurrency=1, polling_interval_sec=2, on_conflict="always_update"
    )


def _poll_queue(poll_requested: threading.Event) -> None:
    while poll_requested.wait():
        poll_requested.clear()
        DBOS.wake_queue(dbos_messages.QUEUE_NAME)
        for seconds in _POLL_RETRY_SECONDS:
            if poll_requested.wait(seconds):
                break
            DBOS.wake_queue(dbos_messages.QUEUE_NAME)


def _start_background_task(task: Callable[[], None]) -> None:
    def run_forever() -> None:
        while True:
            try:
                task()
            except Exception as error:
                log.warning("A background task failed, and is restarted: %s", error)
            time.sleep(1)

    threading.Thread(target=run_forever, daemon=True).start()
