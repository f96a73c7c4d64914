"""The rules of a tree version."""

from typing import Any

from pydantic import ConfigDict, Field

from qdepot.schemas.base import ResponseModel, Scalar, SpaceValue


def _make_optional_field(description: str, **options: Any) -> Any:
    return Field(None, description=description, exclude_if=lambda value: value is None, **options)


class RuleCondition(ResponseModel):
    """A value other than null must satisfy every operator that is present."""

    model_config = ConfigDict(serialize_by_alias=True)

    feature: str
    gt: float | None = _make_optional_field("An exclusive lower bound.")
    gte: float | None = _make_optional_field("An inclusive lower bound.")
    lt: float | None = _make_optional_field("An exclusive upper bound.")
    lte: float | None = _make_optional_field("An inclusive upper bound.")
    in_: list[Scalar] | None = _make_optional_field("The only values that match.", alias="in")
    not_in: list[Scalar] | None = _make_optional_field("Values that do not match. Unseen categories do.")
    null: bool = Field(description="Whether null matches.")


class Rule(ResponseModel):
    id: int = Field(description="Its position among the version's rules, from 1.")
    conditions: list[RuleCondition] = Field(description="All must hold. Each state matches exactly one rule.")
    when: str = Field(description="The conditions as text.", examples=["age <= 30 and device is ios"])
    action: SpaceValue | None = Field(description="The served action; null if no action is permitted.")
    share: float | None = Field(description="The fraction of the log's rows that match.")
    advantage: float | None = Field(
        description="The action's value minus the behaviour policy's, for each matching decision."
    )
    advantage_error: float | None = Field(description="Its standard error.")
    interval: list[float] | None = Field(description="Its 95% interval.")


class Rules(ResponseModel):
    policy: str
    version: int
    features: list[str]
    rules: list[Rule]
