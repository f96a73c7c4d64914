"""Retraining triggers: resubmit a policy's request each time its dataset gains enough rows."""

from collections.abc import Iterable
from typing import Any

from qdepot import limits
from qdepot.schemas.report import Report
from qdepot.storage import datasets, jobs, loops, policies, triggers, versions
from qdepot.storage.database import Database, Transaction
from qdepot.storage.job_claims import JobSpec

_MIN_REFRESH_SECONDS = 3600
_MAX_REFRESH_DUTY_CYCLE = 0.02


def open_database(url: str) -> Database:
    """Return a `Database` whose write transactions each submit the retraining jobs that they made due."""
    return Database(url, before_commit=lambda tx: _submit_jobs(tx, triggers.list_due_triggers(tx)))


def start_retraining(
    tx: Transaction, request: dict[str, Any], trained: datasets.DatasetSnapshot | None = None
) -> None:
    """Replace the trigger of the request's policy. All rows except those of `trained` count as new."""
    # A job of the old trigger could otherwise finish last, and supersede a newer version.
    jobs.cancel_policy_jobs(tx, request["policy"], automatic_only=True)
    triggers.write_trigger(tx, request, trained)


def stop_retraining(tx: Transaction, policy: str) -> None:
    """Delete the policy's trigger, and keep its unfinished jobs from creating another."""
    jobs.mark_retraining_stopped(tx, policy=policy)
    _delete_trigger(tx, policy)


def stop_dataset_retraining(tx: Transaction, dataset: str) -> None:
    jobs.mark_retraining_stopped(tx, input_name=dataset)
    for policy in triggers.list_dataset_policies(tx, dataset):
        _delete_trigger(tx, policy)


def update_trigger(tx: Transaction, job_id: str, spec: JobSpec, report: Report) -> None:
    """After a job succeeds: a policy's latest manual request, unless an experiment, decides its trigger."""
    request = _pin_episode_ends(spec, report)
    if spec.automatic:
        if request != spec.request:
            triggers.update_trigger_row(tx, spec.policy, request=request)
        _prune_versions(tx, spec.policy, request.get("keep_versions"))
    elif _is_experiment(request) or _is_superseded(tx, spec.policy, job_id):
        return
    elif "retrain_after" in request and not spec.retraining_stopped:
        start_retraining(tx, request, spec.source)
    elif loops.find_running_loop(tx, spec.policy) is None:  # An online loop keeps its trigger.
        _delete_trigger(tx, spec.policy)


def retrain_if_outdated(tx: Transaction, policy: str, now: float) -> None:
    """Waive `retrain_growth` once the last job is old, since a large dataset takes months to grow by it.

    The wait is a multiple of that job's run time, so the added cost is at most a fixed share of a core.
    """
    if last_job := jobs.find_last_automatic_job(tx, policy):
        end = last_job.finished_at.timestamp() if last_job.finished_at else now
        seconds = end - last_job.started_at.timestamp() if last_job.started_at else 0
        if now - end > max(_MIN_REFRESH_SECONDS, seconds / _MAX_REFRESH_DUTY_CYCLE):
            _submit_jobs(tx, triggers.list_triggers_with_new_rows(tx, policy))


def has_unpromoted_request(tx: Transaction, spec: JobSpec) -> bool:
    """Return whether the policy's latest manual request has `promote: never` and the same rows as `spec`."""
    request, source = jobs.find_latest_manual_input(tx, spec.policy) or ({}, None)
    if request.get("promote") != "never" or source is None or spec.source is None:
        return False
    return (source["generation"], source["rows"]) == (spec.source.generation, spec.source.rows)


def _is_experiment(request: dict[str, Any]) -> bool:
    return request.get("promote") == "never" and "retrain_after" not in request


def _is_superseded(tx: Transaction, policy: str, job_id: str) -> bool:
    return not all(map(_is_experiment, jobs.list_later_successes(tx, policy, job_id)))


def _pin_episode_ends(spec: JobSpec, report: Report) -> dict[str, Any]:
    """Make the inferred `ends` explicit. Otherwise one stray `next_state` would make it ambiguous."""
    if report.log is None or spec.source is None:
        return spec.request
    layout = spec.source.layout
    if layout.one_step or layout.list_columns().keys() & {"terminated", "done"}:
        return spec.request
    return {"ends": report.log.ends or "truncated"} | spec.request


def _delete_trigger(tx: Transaction, policy: str) -> None:
    jobs.cancel_policy_jobs(tx, policy, automatic_only=True)
    triggers.delete_trigger(tx, policy)


def _prune_versions(tx: Transaction, policy: str, keep_count: int | None) -> None:
    """Delete the automatic versions before the newest `keep_count`, unless an alias or a job needs them."""
    if keep_count is None or not (old_versions := versions.list_automatic_versions(tx, policy, keep_count)):
        return
    referenced = {v for alias in policies.get_policy(tx, policy).aliases.values() for v in alias.versions}
    for request in triggers.list_pending_requests(tx, policy):
        referenced |= {request[name] for name in ("from_version", "version") if name in request}
    for version in set(old_versions) - referenced:
        versions.delete_version_row(tx, policy, version)


def _submit_jobs(tx: Transaction, due_triggers: Iterable[Any]) -> None:
    for trigger in due_triggers:
        snapshot = datasets.get_snapshot(tx, trigger.dataset)
        job_id = jobs.submit_job(tx, trigger.request, snapshot, automatic=True)
        trained = {"generation": snapshot.generation, "rows": snapshot.rows}
        triggers.update_trigger_row(tx, trigger.policy, last_job=job_id, **trained)
        jobs.delete_old_automatic_jobs(tx, trigger.policy, limits.AUTOMATIC_JOB_RECORDS)
