"""Training and evaluation jobs."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from qdepot import limits
from qdepot.schemas.base import Name, PageQuery, QueryModel, ResponseModel
from qdepot.schemas.report import Report

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED_STATUSES: tuple[Status, ...] = ("queued", "running")


class Job(ResponseModel):
    id: str
    status: Status
    policy: str
    automatic: bool = Field(False, description="Whether retraining submitted it.")
    version: int | None = Field(description="The version that the job created. Null for an evaluation.")
    promoted: bool | None = Field(description="Whether that version went live.")
    reason: str | None = Field(description="The reason for the promotion decision.")
    progress: float = Field(description="From 0 to 1.")
    attempts: int
    error: str | None = Field(description="Why the job failed, or why a queued job cannot start.")
    error_code: str | None = Field(None, description="The `code` of the error, if the input caused it.")
    error_details: dict[str, Any] | None = Field(
        None, description="Its other members, such as the `columns` of a `confounded` error."
    )
    report: Report | None
    notes: list[str] = Field(description="Adjustments that were made to the request.")
    request: dict[str, Any] = Field(
        description="As accepted, with its seed and without inline rows. A list omits large fields."
    )
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED_STATUSES

    @property
    def is_evaluation(self) -> bool:
        return is_evaluation_request(self.request)


def is_evaluation_request(request: dict[str, Any]) -> bool:
    """Only the request of POST /evaluate has a `version`."""
    return "version" in request


class WaitQuery(QueryModel):
    wait: float = Field(
        0, ge=0, le=limits.WAIT_SECONDS, description="Maximum seconds to wait for the job to finish."
    )


class JobsQuery(PageQuery):
    status: Status | None = None
    policy: Name | None = None
    dataset: Name | None = None
    automatic: bool | None = None
    search: str | None = Field(
        None,
        max_length=200,
        pattern=r"^[^\x00]*$",
        description="A substring of the policy, dataset, environment or error, or a prefix of the id.",
    )
