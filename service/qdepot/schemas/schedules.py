"""Schedules for `alpha` and `epsilon`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from qdepot import limits
from qdepot.schemas.base import RequestModel

Rate = Annotated[float, Field(ge=0, le=1)]


class TimedSchedule(RequestModel):
    """Decays linearly or exponentially from `start` to `end`, and then stays constant."""

    schedule: Literal["linear", "exponential"]
    start: Rate
    end: Rate
    over: int | None = Field(
        None,
        ge=1,
        le=limits.STEPS,
        description="The duration of the decay: episodes if the budget is `episodes`, else steps. "
        "The whole budget when absent.",
    )

    @model_validator(mode="after")
    def _check_exponential_bounds(self) -> Self:
        if self.schedule == "exponential" and 0 in (self.start, self.end):
            raise ValueError("An exponential schedule never reaches 0. Use a positive start and end.")
        return self


class VisitSchedule(RequestModel):
    """`start / (1 + earlier visits / scale) ** power`, and never below `end`.

    Visits are those of the state and action for `alpha`, and of the state for `epsilon`.
    """

    schedule: Literal["visits"]
    start: Rate = 1
    end: Rate = 0
    power: float = Field(0.7, gt=0, le=1)
    scale: float = Field(1, ge=1, le=limits.STEPS, description="A larger scale delays the decay.")


Schedule = Rate | Annotated[TimedSchedule | VisitSchedule, Field(discriminator="schedule")]
