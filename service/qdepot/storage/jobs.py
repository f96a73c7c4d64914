"""The API's SQL for jobs: submit, list and cancel. `job_claims.py` has the worker's."""

import secrets
import time
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, func, insert, or_, select, update

from qdepot import limits
from qdepot.errors import Conflict, Invalid, NotFound, QueueFull
from qdepot.schemas.base import Page
from qdepot.schemas.jobs import UNFINISHED_STATUSES, Job, JobsQuery, Status
from qdepot.schemas.report import Curve
from qdepot.storage import blobs, dbos_messages
from qdepot.storage.database import Transaction
from qdepot.storage.datasets import DatasetSnapshot
from qdepot.storage.idempotency import NO_KEY, IdempotencyRecord, is_duplicate_request
from qdepot.storage.pagination import fetch_page
from qdepot.storage.request_summaries import select_with_request_summary, summarize_request
from qdepot.storage.schema import jobs

_SELECT_JOBS = select(jobs.c.number, *(jobs.c[name] for name in Job.model_fields))
IS_UNFINISHED = jobs.c.status.in_(UNFINISHED_STATUSES)


def submit_job(
    tx: Transaction,
    request: dict[str, Any],
    source: DatasetSnapshot | None,
    *,
    notes: Sequence[str] = (),
    idempotency: IdempotencyRecord = NO_KEY,
    automatic: bool = False,
) -> str:
    if source and not source.rows:
        raise Invalid(f"The dataset {source.dataset!r} has no rows. Append some first.")
    job_id, now = uuid.uuid4().hex, time.time()
    request = {"policy": f"policy-{job_id[:12]}", "seed": secrets.randbelow(2**32)} | request
    spec = {"policy": request["policy"], "request": request, "source": source and source.model_dump()}
    spec["input_name"] = request.get("dataset") or request.get("env")
    spec["request_summary"] = summarize_request(request)
    origin = {"notes": notes, "automatic": automatic, "created_at": now, **idempotency}
    state = {"status": "queued", "ticket": 1, "attempts": 0, "progress": 0, "heard_at": now}
    tx.execute(insert(jobs), {"id": job_id, **spec, **origin, **state})
    dbos_messages.enqueue_job(tx, job_id, fencing_token=1)
    return job_id


def check_queue_capacity(tx: Transaction) -> None:
    queued_count = tx.execute(select(func.count()).where(jobs.c.status == "queued")).scalar_one()
    if queued_count >= limits.QUEUED_JOBS:
        raise QueueFull(f"{queued_count:,} jobs are queued, which is the limit. Retry later, or add workers.")


def find_job_by_idempotency_key(tx: Transaction, record: IdempotencyRecord) -> str | None:
    if record["key"] is None:
        return None
    row = tx.execute(select(jobs.c.id, jobs.c.key, jobs.c.digest).filter_by(key=record["key"])).first()
    return row.id if row and is_duplicate_request(record, {row.key: row.digest}) else None


def get_job(tx: Transaction, job_id: str) -> Job:
    if row := tx.execute(_SELECT_JOBS.where(jobs.c.id == job_id)).mappings().first():
        return Job(**row)
    raise NotFound(f"There is no job {job_id!r}.")


def find_last_automatic_job(tx: Transaction, policy: str) -> Job | None:
    """Return the policy's latest automatic job that succeeded or failed."""
    statement = _SELECT_JOBS.filter_by(policy=policy, automatic=True).where(
        jobs.c.status.in_(("succeeded", "failed"))
    )
    row = tx.execute(statement.order_by(jobs.c.number.desc()).limit(1)).mappings().first()
    return Job(**row) if row else None


def get_curve(tx: Transaction, job_id: str) -> Curve:
    get_job(tx, job_id)
    return Curve.model_validate(tx.execute(select(jobs.c.curve).filter_by(id=job_id)).scalar() or {})


def list_jobs(tx: Transaction, query: JobsQuery) -> Page[Job]:
    filters = query.model_dump(include={"status", "policy", "automatic"}, exclude_none=True)
    statement = select_with_request_summary(_SELECT_JOBS.selected_columns).filter_by(**filters)
    if query.dataset:
        statement = statement.where(jobs.c.input_name == query.dataset, jobs.c.source.is_not(None))
    if text := (query.search or "").strip():
        matches = [
            jobs.c[name].icontains(text, autoescape=True) for name in ("policy", "input_name", "error")
        ]
        statement = statement.where(or_(jobs.c.id.istartswith(text, autoescape=True), *matches))
    return fetch_page(tx, statement, jobs.c.number, query, Job)


def filter_finished_jobs(tx: Transaction, job_ids: Collection[str]) -> Sequence[str]:
    return tx.execute(select(jobs.c.id).where(jobs.c.id.in_(job_ids), ~IS_UNFINISHED)).scalars().all()


def count_jobs_by_status(tx: Transaction) -> dict[Status, int]:
    statement = select(jobs.c.status, func.count().label("job_count")).group_by(jobs.c.status)
    return {row.status: row.job_count for row in tx.execute(statement)}


def has_unfinished_job(tx: Transaction, policy: str) -> bool:
    statement = select(jobs.c.id).where(jobs.c.policy == policy, IS_UNFINISHED)
    return tx.execute(statement.limit(1)).first() is not None


def list_later_successes(tx: Transaction, policy: str, job_id: str) -> Sequence[dict[str, Any]]:
    """Return the requests of the policy's manual jobs after `job_id` that have stored a version."""
    number = tx.execute(select(jobs.c.number).filter_by(id=job_id)).scalar_one()
    statement = select(jobs.c.request).filter_by(policy=policy, automatic=False)
    return tx.execute(statement.where(jobs.c.number > number, jobs.c.version.is_not(None))).scalars().all()


def find_latest_manual_input(tx: Transaction, policy: str) -> tuple[dict[str, Any], Any] | None:
    """Return the `request` and `source` of the newest manual job that has a version or is unfinished."""
    statement = select(jobs.c.request, jobs.c.source).filter_by(policy=policy, automatic=False)
    statement = statement.where(IS_UNFINISHED | jobs.c.version.is_not(None)).order_by(jobs.c.number.desc())
    row = tx.execute(statement.limit(1)).first()
    return (row.request, row.source) if row else None


def mark_retraining_stopped(tx: Transaction, **filters: str) -> None:
    tx.execute(update(jobs).filter_by(**filters).where(IS_UNFINISHED).values(retraining_stopped=True))


def delete_old_automatic_jobs(tx: Transaction, policy: str, keep_count: int) -> None:
    newest_first = (
        select(jobs.c.number).filter_by(policy=policy, automatic=True).order_by(jobs.c.number.desc())
    )
    if old_numbers := tx.execute(newest_first.offset(keep_count).limit(1000)).scalars().all():
        tx.execute(delete(jobs).where(jobs.c.number.in_(old_numbers), ~IS_UNFINISHED))


def cancel_job(tx: Transaction, job_id: str) -> None:
    if (status := get_job(tx, job_id).status) in ("succeeded", "failed"):
        raise Conflict(f"The job has already {status}.")
    end_jobs(tx, jobs.c.id == job_id, "cancelled")


def cancel_policy_jobs(tx: Transaction, policy: str, *, automatic_only: bool = False) -> None:
    condition = jobs.c.policy == policy
    end_jobs(tx, condition & jobs.c.automatic if automatic_only else condition, "cancelled")


def end_jobs(tx: Transaction, condition: ColumnElement[bool], status: Status, **columns: object) -> None:
    """Give a final `status` to the unfinished jobs that match. Their workers' later writes have no effect."""
    release_checkpoints(tx, condition & IS_UNFINISHED)
    statement = update(jobs).where(condition, IS_UNFINISHED)
    tx.execute(statement.values(status=status, finished_at=time.time(), checkpoint=None, **columns))


def release_checkpoints(tx: Transaction, condition: ColumnElement[bool]) -> None:
    blobs.schedule_deletion(tx, select(jobs.c.checkpoint).where(condition, jobs.c.checkpoint.is_not(None)))
