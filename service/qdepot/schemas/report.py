"""The report and the learning curve of a training run."""

from typing import Literal

from pydantic import ConfigDict, Field

from qdepot.schemas.base import ResponseModel


class LogReport(ResponseModel):
    rows: int
    coverage: float = Field(description="The fraction of state-action pairs that were logged.")
    thin_states: int = Field(0, description="The number of states in which no action has 10 rows.")
    changed_states: int = Field(
        0, description="The number of states whose action differs from the most frequently logged one."
    )
    unknown_rows: int = Field(0, description="The number of rows whose continuation is not in the log.")
    ends: Literal["terminated", "truncated"] | None = Field(
        None, description="How episode boundaries were interpreted, if no column specifies it."
    )
    ignored_columns: list[str] = Field(description="The uploaded columns that were not used.")
    logged_value: float | None = Field(description="The estimated `value` of the behaviour policy.")
    logged_value_error: float | None = Field(description="Its standard error.")
    improvement: float | None = Field(
        None, description="The paired estimate of `value` minus `logged_value`."
    )
    improvement_error: float | None = Field(None, description="Its standard error.")
    half_life: float | str | None = Field(
        None,
        description="The age at which a row counts half, in rows or as requested. Null if all count alike.",
    )
    adjusted_for: list[str] = Field(
        default_factory=list,
        description="What the estimates were adjusted for: columns, `propensity`, `time`.",
    )


class Report(ResponseModel):
    algorithm: str = Field(description="The algorithm that was used.")
    seed: int
    steps: int = Field(0, description="Environment steps taken; 0 if the model was solved.")
    episodes: int = 0
    seconds: float = 0
    converged: bool | None = Field(
        None, description="Whether the table reached the algorithm's fixed point; null without a known model."
    )
    value: float | None = Field(None, description="The served policy's discounted return from the start.")
    value_error: float | None = Field(None, description="Its standard error; null where it is exact.")
    optimal_value: float | None = Field(None, description="The best possible `value`, where it is known.")
    mean_return: float | None = Field(None, description="The undiscounted return within the step limit.")
    mean_return_error: float | None = Field(None, description="Its standard error; null where it is exact.")
    states: int
    trained_states: int = Field(description="The number of states that have an action.")
    discretizer: Literal["tree", "none"] | None = Field(None, description="For a log: the one that was used.")
    feature_importance: dict[str, float] | None = Field(
        None, description="For a tree: each feature's share of the value that is lost when it is shuffled."
    )
    log: LogReport | None = Field(None, description="For a log: coverage and the behaviour policy's value.")
    notes: list[str] = Field(default_factory=list, description="Warnings and remarks, as sentences.")


class CurvePoint(ResponseModel):
    model_config = ConfigDict(from_attributes=True)

    steps: int
    episodes: int = 0
    value: float | None = Field(None, description="The `value` of the greedy policy at this point.")


class Curve(ResponseModel):
    model_config = ConfigDict(from_attributes=True)  # Accepts a learner's `LearningCurve`.

    points: list[CurvePoint] = Field(default_factory=list)
    optimal_value: float | None = None
