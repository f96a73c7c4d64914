"""The worker's SQL for jobs: claim, heartbeat, finish and requeue. Every write checks the fencing token."""

import time
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func, select, update

from qdepot import limits
from qdepot.errors import QdepotError
from qdepot.logs import escape_invalid_characters
from qdepot.schemas.report import Curve
from qdepot.storage import blobs, dbos_messages
from qdepot.storage.database import Transaction
from qdepot.storage.datasets import DatasetSnapshot
from qdepot.storage.jobs import end_jobs, release_checkpoints
from qdepot.storage.schema import jobs


class JobSpec(BaseModel):
    """A job's input. The fields are columns of `schema.jobs`."""

    policy: str
    request: dict[str, Any]
    source: DatasetSnapshot | None
    checkpoint: str | None
    automatic: bool
    retraining_stopped: bool | None = None


@dataclass(frozen=True)
class JobAttempt:
    job_id: str
    fencing_token: int

    def claim_job(self, tx: Transaction) -> float | None:
        """Mark the queued job as running and return its timeout in seconds, or None if the token is stale."""
        statement = update(jobs).where(self._match_job("queued")).returning(jobs.c.request)
        statement = statement.values(
            status="running",
            error=None,
            attempts=jobs.c.attempts + 1,
            heard_at=tx.database.get_current_time(),
            started_at=func.coalesce(jobs.c.started_at, time.time()),
        )
        request = tx.execute(statement).scalar()
        return float(request.get("timeout", limits.DEFAULT_JOB_SECONDS)) if request else None

    def find_spec(self, tx: Transaction) -> JobSpec | None:
        row = tx.execute(select(jobs).where(self._match_job())).mappings().first()
        return JobSpec(**row) if row else None

    def is_running(self, tx: Transaction) -> bool:
        return tx.execute(select(jobs.c.id).where(self._match_job())).first() is not None

    def record_heartbeat(self, tx: Transaction) -> None:
        tx.execute(update(jobs).where(self._match_job()).values(heard_at=tx.database.get_current_time()))

    def record_progress(self, tx: Transaction, fraction: float, curve: Curve) -> None:
        """Ignore a `fraction` below the stored one, as reported after resuming from a checkpoint."""
        statement = update(jobs).where(self._match_job(), jobs.c.progress <= fraction)
        tx.execute(statement.values(progress=fraction, curve=curve.model_dump()))

    def save_checkpoint(self, tx: Transaction, blob: blobs.StagedBlob) -> None:
        if self.is_running(tx):
            release_checkpoints(tx, self._match_job())
            blobs.publish_blobs(tx, [blob])
            tx.execute(update(jobs).where(self._match_job()).values(checkpoint=blob.id))

    def complete_job(self, tx: Transaction, **columns: object) -> None:
        end_jobs(tx, self._match_job(), "succeeded", progress=1, **columns)

    def fail_job(self, tx: Transaction, error: str, cause: QdepotError | None = None) -> None:
        columns = {"error_code": cause.code, "error_details": cause.extensions} if cause else {}
        end_jobs(tx, self._match_job(), "failed", error=escape_invalid_characters(error), **columns)

    def retry_job(self, tx: Transaction, cause: str) -> None:
        """Requeue the job after a crash, or fail it once it has had `limits.JOB_ATTEMPTS` attempts."""
        attempt_count = tx.execute(select(jobs.c.attempts).where(self._match_job())).scalar() or 0
        if attempt_count >= limits.JOB_ATTEMPTS:
            self.fail_job(tx, f"The job failed after {attempt_count} attempts. In the last, {cause}.")
        else:
            self.requeue_job(tx, "running")

    def release_job(self, tx: Transaction) -> None:
        """Requeue the job at a graceful shutdown, without counting this attempt."""
        self.requeue_job(tx, "running", attempts=jobs.c.attempts - 1)

    def requeue_job(self, tx: Transaction, expected_status: str, **columns: object) -> None:
        """Increment the fencing token, which invalidates this attempt, and enqueue a new message."""
        token, now = self.fencing_token + 1, tx.database.get_current_time()
        statement = update(jobs).where(self._match_job(expected_status))
        if tx.execute(statement.values(status="queued", ticket=token, heard_at=now, **columns)).rowcount:
            dbos_messages.enqueue_job(tx, self.job_id, token)

    def _match_job(self, status: str = "running") -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.ticket == self.fencing_token) & (jobs.c.status == status)


def record_queue_error(tx: Transaction, error: str) -> None:
    """Set the `error` of all queued jobs. Claiming a job clears it."""
    error = escape_invalid_characters(error)
    condition = (jobs.c.status == "queued") & jobs.c.error.is_distinct_from(error)
    tx.execute(update(jobs).where(condition).values(error=error))


def find_stale_attempts(tx: Transaction, status: str, max_age_seconds: float) -> list[JobAttempt]:
    """Return the 100 oldest jobs with `status` whose last heartbeat is more than `max_age_seconds` old."""
    cutoff = tx.database.get_current_time() - max_age_seconds
    statement = select(jobs.c.id, jobs.c.ticket).where(jobs.c.status == status, jobs.c.heard_at < cutoff)
    return [JobAttempt(*row) for row in tx.execute(statement.order_by(jobs.c.number).limit(100))]
