"""The rules of `forbid`, as requests and table files state them."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, SerializeAsAny, model_validator

from qdepot import limits
from qdepot.schemas.base import RequestModel, Scalar, SpaceValue


class FeatureCondition(RequestModel):
    """Holds if all the given comparisons do."""

    model_config = ConfigDict(serialize_by_alias=True)

    gte: float | None = None
    gt: float | None = None
    lte: float | None = None
    lt: float | None = None
    values: list[Scalar] | None = Field(None, alias="in", min_length=1, max_length=limits.CONDITION_VALUES)

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("give at least one of gte, gt, lte, lt and in.")
        return self


class ForbidRule(RequestModel):
    action: SpaceValue = Field(examples=["run"])
    when: dict[str, Scalar | FeatureCondition] = Field(
        default_factory=dict,
        max_length=limits.STATE_FEATURES,
        description="A value or comparisons, by feature name. All must hold. An unnamed feature is `state`.",
        examples=[{"wear": {"gte": 0.6}}],
    )


ForbidRules = Annotated[list[ForbidRule], Field(max_length=limits.FORBID_RULES)]
ActionList = Annotated[
    list[SerializeAsAny[SpaceValue]], Field(min_length=1, max_length=limits.DECLARED_ACTIONS)
]
Horizon = Annotated[int, Field(ge=1, le=limits.HORIZON)]
