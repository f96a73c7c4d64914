"""The measured results of an online loop."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from qdepot.schemas.base import QueryModel, ResponseModel
from qdepot.schemas.online import Arm

Verdict = Literal["better", "worse", "inconclusive"]
AlertCode = Literal[
    "reward_falling", "rewards_stopped", "unknown_states_rising", "retraining_failing", "join_failing"
]


class ResultsQuery(QueryModel):
    since: datetime | None = Field(
        None, description="Count the decisions from this time on: ISO 8601 (UTC by default) or epoch seconds."
    )


class RewardSummary(ResponseModel):
    decisions: int = Field(description="The decisions that have a reward, or `default_reward`.")
    mean_reward: float | None = Field(description="Per decision.")
    interval: tuple[float, float] | None = Field(description="A 95% interval; null with too few units.")


class ArmResult(RewardSummary):
    arm: Arm
    episodes: int = Field(description="A decision without `episode` is one episode.")
    mean_return: float | None = Field(description="The total reward per episode.")


class VersionResult(RewardSummary):
    version: int
    arm: Arm


class SeriesPoint(RewardSummary):
    time: datetime = Field(description="The start of the period.")
    arm: Arm


class ArmComparison(ResponseModel):
    treatment: Arm
    control: Arm
    difference: float | None = Field(description="In `mean_return`, on concurrent traffic.")
    interval: tuple[float, float] | None = Field(
        description="A confidence sequence; null with too few units."
    )
    verdict: Verdict = Field(description="It stays valid however often it is read.")
    decisions: int = Field(description="The decisions of both arms that were compared.")
    treatment_version: int | None = Field(None, description="For a canary: its version.")
    control_version: int | None = Field(None, description="For a canary: the version that was live.")
    note: str | None = Field(None, description="Why no verdict is possible yet.")


class Alert(ResponseModel):
    code: AlertCode
    detail: str


class Results(ResponseModel):
    arms: list[ArmResult]
    comparisons: list[ArmComparison]
    versions: list[VersionResult] = Field(description="The live and canary arms by version, newest first.")
    series: list[SeriesPoint] = Field(description="Each arm in up to 120 periods, oldest first.")
    pending: int = Field(description="The decisions that wait for a reward or for their timeout.")
    alerts: list[Alert]
    since: datetime | None = Field(description="The start that was used, which may be rounded down.")
