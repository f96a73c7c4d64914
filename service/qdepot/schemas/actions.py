"""Action queries and their responses."""

from typing import Any

from pydantic import Field

from qdepot import limits
from qdepot.schemas.base import Name, QueryModel, RequestModel, ResponseModel, SpaceValue
from qdepot.schemas.constraints import Horizon
from qdepot.schemas.rules import Rule


class VersionQuery(QueryModel):
    version: Name = Field("live", description="A version number or an alias.")


class ChoiceQuery(VersionQuery):
    allowed: str | None = Field(
        None, description="The actions to select from, comma-separated or as a JSON array."
    )
    explain: bool = Field(False, description="Add `q_values`, `visits` and a tree's `rule`.")
    epsilon: float | None = Field(None, ge=0, le=1, description="The probability of a random action.")
    steps_left: int | None = Field(
        None,
        ge=1,
        le=limits.HORIZON,
        description="The decisions left, this one included. By default `horizon`.",
    )
    key: str | None = Field(None, description="Routing key: equal keys get the same side of a canary.")

    @property
    def is_plain(self) -> bool:
        return self.allowed is None and self.epsilon is None and not self.explain


class ActionQuery(ChoiceQuery):
    state: str = Field(
        description="A number, a label, comma-separated feature values, or a JSON array or object.",
        examples=["328"],
    )


class States(RequestModel):
    # Not validated here: an invalid state gets an entry in `errors` and does not fail the batch.
    states: list[Any] = Field(examples=[[328, 14]], json_schema_extra={"maxItems": limits.BATCH_STATES})
    steps_left: Horizon | list[Horizon | None] | None = Field(
        None, description="Instead of the query parameter: one value, or one for each state."
    )
    allowed: list[list[Any] | None] | None = Field(
        None,
        description="For each state, the actions to select from. Null means those of the query parameter.",
    )


class Decision(ResponseModel):
    policy: str
    version: int
    state: SpaceValue
    action: SpaceValue | None = Field(description="Null in a terminal state.")
    value: float | None = Field(description="The action's expected discounted return, where it is known.")
    action_name: str | None = None
    terminal: bool = False
    fallback: bool = Field(False, description="The action is the policy's `fallback_action`.")
    extrapolated: bool = Field(
        False, description="A tree read a category that its log never had, or a number far outside its range."
    )
    explored: bool | None = Field(None, description="With `epsilon`: the action was drawn at random.")
    probability: float | None = Field(None, description="With `epsilon`: the action's propensity.")
    q_values: dict[str, float | None] | None = Field(None, description="With `explain`: by action.")
    visits: dict[str, int] | None = Field(None, description="With `explain`: the sample count by action.")
    rule: Rule | None = Field(None, description="With `explain`, for a tree version: the matching rule.")


class StateError(ResponseModel):
    index: int
    code: str
    detail: str


class Decisions(ResponseModel):
    """Each list is in the order of the requested states. Optional lists appear only if they apply."""

    policy: str
    version: int
    actions: list[SpaceValue | None]
    values: list[float | None]
    errors: list[StateError]
    terminal: list[bool] | None = None
    fallback: list[bool] | None = None
    extrapolated: list[bool] | None = None
    explored: list[bool | None] | None = None
    probability: list[float | None] | None = None
    q_values: list[dict[str, float | None] | None] | None = None
    visits: list[dict[str, int] | None] | None = None
    rule: list[Rule | None] | None = None
