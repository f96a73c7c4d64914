"""Requeues the jobs of dead workers, and garbage-collects unreferenced data. Every worker runs it."""

import logging
import time
from datetime import UTC, datetime, timedelta

from dbos import DBOS

from qdepot import limits
from qdepot.storage import blobs, compaction, datasets, job_claims
from qdepot.storage.database import Database
from qdepot.storage.dbos_messages import format_workflow_id

log = logging.getLogger(__name__)

_GARBAGE_COLLECTION_INTERVAL_SECONDS = 20
_WORKFLOWS_PER_DELETE = 2000


def run_reaper(database: Database, lease_seconds: float) -> None:
    """Loop until the database is unavailable. The caller restarts it, which restarts the grace period."""
    interval = min(lease_seconds / 4, 5)
    # After an outage or a stall, live workers get this long to send a heartbeat.
    grace_seconds = min(lease_seconds, 5)
    healthy_since = last_iteration_at = collected_at = time.monotonic()
    while True:
        time.sleep(interval)
        with database.read() as tx:
            expired = job_claims.find_stale_attempts(tx, "running", lease_seconds)
            unclaimed = job_claims.find_stale_attempts(tx, "queued", grace_seconds)
        now = time.monotonic()
        if now - last_iteration_at > interval + grace_seconds:
            healthy_since = now
        if expired and now - healthy_since > grace_seconds:
            _requeue_expired_jobs(database, lease_seconds)
        if unclaimed:
            _replace_lost_messages(database, unclaimed)
        if now - collected_at > _GARBAGE_COLLECTION_INTERVAL_SECONDS:
            _collect_garbage(database)
            collected_at = now
        last_iteration_at = time.monotonic()


def _requeue_expired_jobs(database: Database, lease_seconds: float) -> None:
    with database.write() as tx:
        for attempt in job_claims.find_stale_attempts(tx, "running", lease_seconds):
            log.warning("A job's lease expired.", extra={"job": attempt.job_id})
            attempt.retry_job(tx, f"its worker sent no heartbeat for {lease_seconds:g} s")


def _replace_lost_messages(database: Database, unclaimed: list[job_claims.JobAttempt]) -> None:
    """A message is lost if a worker dequeues it and dies before it claims the job."""
    lost = {format_workflow_id(attempt.job_id, attempt.fencing_token): attempt for attempt in unclaimed}
    cutoff_ms = (time.time() - 2) * 1000
    for workflow in DBOS.list_workflows(workflow_ids=list(lost), load_input=False, load_output=False):
        if workflow.status == "ENQUEUED" or (workflow.updated_at or 0) > cutoff_ms:
            del lost[workflow.workflow_id]
    for attempt in lost.values():
        with database.write() as tx:
            attempt.requeue_job(tx, "queued")


def _collect_garbage(database: Database) -> None:
    datasets.delete_unused_generations(database)
    compaction.compact_datasets(database, timeout_seconds=2)
    deadline = time.monotonic() + 3
    while blobs.delete_expired_blobs(database) and time.monotonic() < deadline:
        pass
    # A workflow is PENDING while its worker has no idle slot, which the maximum job timeout bounds.
    for statuses, min_age_seconds in ((["SUCCESS", "ERROR"], 10), (["PENDING"], 2 * limits.JOB_SECONDS)):
        cutoff = (datetime.now(UTC) - timedelta(seconds=min_age_seconds)).isoformat()
        if workflows := DBOS.list_workflows(
            status=statuses, end_time=cutoff, limit=_WORKFLOWS_PER_DELETE, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([workflow.workflow_id for workflow in workflows])
