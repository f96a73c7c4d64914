"""The job routes."""

import time
from collections.abc import Callable
from contextlib import suppress

from flask import Response, request

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import open_request_row, release_slot
from qdepot.api.routing import ApiBlueprint, make_json_response
from qdepot.errors import Invalid, JobFailed, NotFound, Unavailable
from qdepot.schemas.base import Page
from qdepot.schemas.jobs import Job, JobsQuery, WaitQuery
from qdepot.schemas.report import Curve
from qdepot.storage import jobs, schema
from qdepot.storage.database import Transaction
from qdepot.storage.idempotency import IdempotencyRecord

IS_DISCONNECTED_KEY = "qdepot.is_disconnected"
"""The WSGI environ key of an optional function that returns whether the client has disconnected."""

# Every web worker has read an older job's version from the database.
_RECENT_JOB_SECONDS = 60

routes = ApiBlueprint("jobs", __name__)


@routes.register_operation("GET /jobs", Permission.READ, "list_jobs")
def list_jobs(query: JobsQuery) -> Page[Job]:
    """List jobs, newest first."""
    with get_context().database.read() as tx:
        page = jobs.list_jobs(tx, query)
    for job in page.items:
        _apply_if_succeeded(job)
    return page


@routes.register_operation("GET /jobs/<job>", Permission.READ, "get_job")
def get_job(job: str, query: WaitQuery) -> Job:
    """Read a job, or wait for it to finish."""
    return wait_for_job(_read_job(job), query.wait)


@routes.register_operation("GET /jobs/<job>/curve", Permission.READ, "get_curve")
def get_curve(tx: Transaction, job: str) -> Curve:
    """Read a job's learning curve up to now."""
    return jobs.get_curve(tx, job)


@routes.register_operation("POST /jobs/<job>/cancel", Permission.ADMIN, "cancel_job")
def cancel_job(job: str) -> Job:
    """Cancel an unfinished job."""
    with get_context().database.write() as tx:
        jobs.cancel_job(tx, job)
    return _read_job(job)  # A large request is not parsed under the write lock, or beside another.


def submit_job(idempotency: IdempotencyRecord, insert_job: Callable[[Transaction], str]) -> Job:
    """Return the job of a repeated request, or else the one that `insert_job` adds to the queue."""
    with get_context().database.write() as tx:
        if not (job_id := jobs.find_job_by_idempotency_key(tx, idempotency)):
            jobs.check_queue_capacity(tx)
            try:
                job_id = insert_job(tx)
            except NotFound as error:  # The body names it, so the status is 422 and not 404.
                raise Invalid(error.detail) from None
        return jobs.get_job(tx, job_id)


def make_submission_response(job: Job, wait_seconds: float) -> Response:
    """Return 202 and the job, or 200 if it finishes within `wait_seconds`. Raise JobFailed if it fails."""
    job = wait_for_job(job, wait_seconds)
    if wait_seconds and job.status == "failed":
        raise JobFailed(job.error or "", job=job.model_dump(mode="json"))
    status = 200 if wait_seconds and job.finished else 202
    return make_json_response(job, status, {"Location": f"/jobs/{job.id}"})


def wait_for_job(job: Job, timeout_seconds: float) -> Job:
    if job.finished or not timeout_seconds:
        return _apply_if_succeeded(job)
    release_slot()
    is_disconnected = request.environ.get(IS_DISCONNECTED_KEY, lambda: False)
    get_context().job_long_poller.wait_for_job(job.id, timeout_seconds, is_disconnected)
    # A database outage during the wait must not turn an accepted job into an error response.
    with suppress(Unavailable):
        return _apply_if_succeeded(_read_job(job.id))
    return job


def _read_job(job_id: str) -> Job:
    with open_request_row(schema.jobs, id=job_id) as tx:
        return jobs.get_job(tx, job_id)


def _apply_if_succeeded(job: Job) -> Job:
    """Invalidate cached routes, so that after `succeeded` every web worker serves the new version."""
    is_recent = job.finished_at and time.time() - job.finished_at.timestamp() < _RECENT_JOB_SECONDS
    if job.version and is_recent:
        get_context().apply_job_success(job.id, job.policy)
    return job
