"""A slot runs one job at a time: it has a trainer process, and a thread that supervises it."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from qdepot.errors import Unavailable
from qdepot.limits import MIB
from qdepot.settings import Settings
from qdepot.storage.database import Database, Transaction
from qdepot.storage.job_claims import JobAttempt, record_queue_error
from qdepot.worker.trainer_process import TrainerExited, TrainerProcess

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.1
_CHECKPOINT_TIMEOUT_SECONDS = 3

JobUpdate = Callable[[Transaction], None]


@dataclass(eq=False)
class Slot:
    """To save memory, an idle trainer is stopped, and only the slot with `index` 0 starts one in advance."""

    index: int
    settings: Settings
    database: Database
    stopping: threading.Event
    first_trainer_ready: threading.Event
    """The other slots wait for it, or the first job would start a second trainer and compile twice."""
    on_idle: Callable[[int], None]

    def __post_init__(self) -> None:
        self._attempts: queue.SimpleQueue[JobAttempt | None] = queue.SimpleQueue()
        self._trainer = TrainerProcess(self.settings)
        self._thread = threading.Thread(target=self._process_attempts, name="slot", daemon=True)
        self._thread.start()

    def submit_attempt(self, attempt: JobAttempt) -> None:
        self._attempts.put(attempt)

    def join(self) -> None:
        self._attempts.put(None)
        if not self._trainer.is_ready:
            self._trainer.kill()
        self._thread.join(_CHECKPOINT_TIMEOUT_SECONDS + 3)
        self._trainer.kill()

    def _process_attempts(self) -> None:
        needs_trainer = self.index == 0
        while self.index and not (self.stopping.is_set() or self.first_trainer_ready.wait(1)):
            pass
        while not self.stopping.is_set():
            try:
                if needs_trainer:
                    self._start_trainer()
                self.on_idle(self.index)
                self.first_trainer_ready.set()
                if attempt := self._wait_for_attempt():
                    self._run_attempt(attempt)
                needs_trainer = self.index == 0
            except Exception as error:
                needs_trainer = True  # Dequeue no further job until a trainer starts.
                # If a job was running, the reaper requeues it when its lease expires.
                if not self.stopping.wait(1):
                    is_expected = isinstance(error, TrainerExited | Unavailable)
                    log.warning("Restarting a slot: %s", error, exc_info=not is_expected)

    def _wait_for_attempt(self) -> JobAttempt | None:
        while True:
            with suppress(queue.Empty):
                return self._attempts.get(timeout=self.settings.trainer_idle_seconds)
            if not self._trainer.is_compiling():
                self._trainer.kill()
                return self._attempts.get()

    def _start_trainer(self) -> None:
        """If it cannot start, jobs stay queued for another worker or a later start, and show the cause."""
        try:
            self._trainer.ensure_ready()
        except (TrainerExited, OSError) as error:
            if not self.stopping.is_set():
                with self.database.write() as tx:
                    record_queue_error(tx, f"A worker cannot start its trainer: {error}. It keeps retrying.")
            raise

    def _run_attempt(self, attempt: JobAttempt) -> None:
        self._start_trainer()
        with self.database.write() as tx:
            timeout = attempt.claim_job(tx)
        if timeout is None:
            return
        log.info("A job started.", extra={"job": attempt.job_id})
        try:
            self._trainer.start_attempt(attempt)
            update_job = self._supervise_attempt(attempt, timeout)
        except TrainerExited as error:
            log.warning("A job crashed: %s.", error, extra={"job": attempt.job_id})
            update_job = partial(attempt.retry_job, cause=str(error))
        except BaseException:
            self._trainer.kill()
            raise
        if update_job:
            self._trainer.kill()
            with self.database.write() as tx:
                update_job(tx)

    def _supervise_attempt(self, attempt: JobAttempt, timeout: float) -> JobUpdate | None:
        """Return None if the trainer ended the job, or else the update to write after killing the trainer."""
        heartbeat_interval = min(self.settings.lease_seconds / 5, 2)
        heartbeat_at = time.monotonic()
        while not self._trainer.wait_until_idle(_POLL_INTERVAL_SECONDS):
            if self.stopping.is_set():
                self._trainer.request_stop(_CHECKPOINT_TIMEOUT_SECONDS)
                return attempt.release_job
            if error := self._check_limits(timeout):
                return partial(attempt.fail_job, error=error)
            with suppress(Unavailable):  # Training continues during a database outage.
                with self.database.read() as tx:
                    is_running = attempt.is_running(tx)
                if not is_running:  # The job has finished, or was cancelled or requeued: nothing to write.
                    return None if self._trainer.wait_until_idle(_POLL_INTERVAL_SECONDS) else lambda _: None
                if time.monotonic() - heartbeat_at > heartbeat_interval:
                    with self.database.write(exclusive=False) as tx:
                        attempt.record_heartbeat(tx)
                    heartbeat_at = time.monotonic()
        return None

    def _check_limits(self, timeout: float) -> str | None:
        if self._trainer.get_elapsed_seconds() > timeout:
            return f"The job exceeded its timeout of {timeout:g} s. Increase `timeout`, or reduce the work."
        if self._trainer.measure_memory_bytes() > (max_mib := self.settings.job_memory_mb) * MIB:
            return f"The job used more than {max_mib:,} MiB of memory (QDEPOT_JOB_MEMORY_MB)."
        return None
