"""Writes a job's progress and checkpoints to the database, at a throttled rate."""

import io
import logging
import os
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qdepot.errors import Damaged, Unavailable
from qdepot.rl.monitor import Checkpoint, LearningCurve, Monitor
from qdepot.schemas.report import Curve
from qdepot.storage import blobs
from qdepot.storage.database import Database
from qdepot.storage.job_claims import JobAttempt

log = logging.getLogger(__name__)


class DatabaseMonitor(Monitor):
    def __init__(
        self, database: Database, attempt: JobAttempt, blob_id: str | None, should_stop: Callable[[], bool]
    ) -> None:
        self.initial_checkpoint = _load_checkpoint(database, blob_id) if blob_id else None
        if self.initial_checkpoint:
            log.info("A job resumes from its checkpoint.", extra={"job": attempt.job_id})
        self._database, self._attempt, self._should_stop = database, attempt, should_stop
        self._progress_throttle = _Throttle(min_interval_seconds=0.25)
        self._checkpoint_throttle = _Throttle(min_interval_seconds=3)

    def report_progress(self, fraction: float, curve: LearningCurve) -> None:
        if self._progress_throttle.is_due():
            with suppress(Unavailable), self._database.write(exclusive=False) as tx:
                self._attempt.record_progress(
                    tx, min(max(float(fraction), 0), 0.99), Curve.model_validate(curve)
                )
            self._progress_throttle.schedule_next()

    def offer_checkpoint(self, make_checkpoint: Callable[[], Checkpoint]) -> None:
        is_stopping = self._should_stop()
        if self._checkpoint_throttle.is_due() or is_stopping:
            np.savez(file := io.BytesIO(), allow_pickle=False, **make_checkpoint())
            with (
                suppress(Unavailable),
                blobs.stage_blob(self._database, blobs.split_into_chunks(file.getvalue())) as blob,
                self._database.write() as tx,
            ):
                self._attempt.save_checkpoint(tx, blob)
            self._checkpoint_throttle.schedule_next()
        if is_stopping:
            os._exit(0)  # The worker requeues the job.


class _Throttle:
    """Waits 20 times the last write's duration, clamped to between 1 and 20 times the minimum interval."""

    def __init__(self, min_interval_seconds: float) -> None:
        self._min_interval = min_interval_seconds
        self._checked_at = time.monotonic()
        self.schedule_next()

    def is_due(self) -> bool:
        self._checked_at = time.monotonic()
        return self._checked_at >= self._due_at

    def schedule_next(self) -> None:
        now = time.monotonic()
        self._due_at = now + max(self._min_interval, 20 * min(now - self._checked_at, self._min_interval))


def _load_checkpoint(database: Database, blob_id: str) -> Checkpoint | None:
    """Return None if the checkpoint is corrupted: the job then starts from scratch."""
    with suppress(Damaged, EOFError, zipfile.BadZipFile):
        return dict(np.load(io.BytesIO(b"".join(blobs.read_blob(database, blob_id))), allow_pickle=False))
    return None
