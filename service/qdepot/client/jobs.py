"""The client's training and job methods."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import orjson

from qdepot.client.base import BaseClient
from qdepot.client.options import EvaluationOptions, TrainingOptions
from qdepot.client.payloads import make_json_payload, to_records
from qdepot.client.serialization import encode_row, format_path, to_builtin
from qdepot.errors import Invalid, JobFailed, Unavailable
from qdepot.schemas.base import Page
from qdepot.schemas.envs import EnvInfo
from qdepot.schemas.jobs import Job, Status
from qdepot.schemas.report import Curve

# Below the 60 s idle timeout that is common in proxies.
_MAX_POLL_SECONDS = 20
_PROGRESS_INTERVAL_SECONDS = 0.25


class JobsMixin(BaseClient):
    def train(
        self, env: str | None = None, *, wait: bool | float = True, **fields: Unpack[TrainingOptions]
    ) -> Job:
        """Train on `env`, `dataset` or `transitions`, and wait for the job. Raise JobFailed if it fails.

        With `wait=False` or a number of seconds, the returned job may be unfinished.
        """
        return self._submit_job("/train", {"env": env, **fields}, wait)

    def evaluate(
        self,
        policy: str,
        dataset: str,
        *,
        version: int | str | None = None,
        wait: bool | float = True,
        **fields: Unpack[EvaluationOptions],
    ) -> Job:
        """Evaluate a version, by default the live one, on a log or a model. `wait` is as in `train`.

        The job stores no version. Its `report` has the `value`, and for a log its `value_error`.
        """
        return self._submit_job(
            "/evaluate", {"policy": policy, "dataset": dataset, "version": version, **fields}, wait
        )

    def _submit_job(self, path: str, fields: dict[str, Any], wait: bool | float) -> Job:
        request = {name: _convert_field(name, value) for name, value in fields.items()}
        body = make_json_payload({name: value for name, value in request.items() if value is not None})
        response = self._send_request("POST", path, None, body, use_idempotency_key=True)
        job = self._parse_response(Job, response)
        return self.wait(job, None if wait is True else wait) if wait else job

    def wait(
        self, job: Job | str, seconds: float | None = None, on_progress: Callable[[Job], object] | None = None
    ) -> Job:
        """Return the job when it succeeds, or after `seconds`. Raise JobFailed if it fails or is cancelled.

        Polling tolerates an outage, such as a restart, that is shorter than the client's `timeout`.
        """
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        max_poll_seconds = _PROGRESS_INTERVAL_SECONDS if on_progress else _MAX_POLL_SECONDS
        outage_start = None
        while True:
            poll_start = time.monotonic()
            poll_seconds = round(min(max(deadline - poll_start, 0), max_poll_seconds), 3)
            try:
                response = self._send_request(
                    "GET", _format_job_path(job), {"wait": poll_seconds}, long_poll_seconds=poll_seconds
                )
                job, outage_start = self._parse_response(Job, response), None
            except Unavailable:
                outage_start = outage_start or time.monotonic()
                retry_deadline = min(outage_start + self._transport.timeout, deadline)
                if isinstance(job, str) or time.monotonic() > retry_deadline:  # A str was never fetched.
                    raise
            else:
                if job.status in ("failed", "cancelled"):
                    detail = job.error or f"Job {job.id} was cancelled."
                    raise JobFailed(detail, job=job.model_dump(mode="json"))
                if job.finished or time.monotonic() >= deadline:
                    return job
                if on_progress:
                    on_progress(job)
            # A busy service responds without long polling, so limit the request rate.
            time.sleep(max(poll_start + min(poll_seconds, _PROGRESS_INTERVAL_SECONDS) - time.monotonic(), 0))

    def job(self, job: Job | str) -> Job:
        return self._get_model(Job, _format_job_path(job))

    def jobs(
        self,
        *,
        status: Status | None = None,
        policy: str | None = None,
        dataset: str | None = None,
        automatic: bool | None = None,
        search: str | None = None,
    ) -> Iterator[Job]:
        """Iterate over the jobs, newest first. `search` matches the id, policy, dataset, env or error."""
        return self._iter_items(
            Page[Job],
            "/jobs",
            status=status,
            policy=policy,
            dataset=dataset,
            automatic=automatic,
            search=search,
        )

    def curve(self, job: Job | str) -> Curve:
        return self._get_model(Curve, _format_job_path(job) + "/curve")

    def cancel(self, job: Job | str) -> Job:
        return self._parse_response(Job, self._send_request("POST", _format_job_path(job) + "/cancel"))

    def envs(self) -> list[EnvInfo]:
        return list(self._iter_items(Page[EnvInfo], "/envs"))


def _format_job_path(job: Job | str) -> str:
    return format_path("/jobs/{}", job.id if isinstance(job, Job) else job)


def _convert_field(name: str, value: Any) -> object:
    value = to_builtin(to_records(value) if name == "transitions" else value)
    if name == "transitions" and isinstance(value, list | tuple):
        return [orjson.Fragment(encode_row(row)) for row in value]
    # JSON would encode it as null, which selects the default.
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid(f"{name} should be a finite number; it is {value}.")
    return value
