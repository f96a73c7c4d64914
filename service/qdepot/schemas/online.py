"""The online loop: its configuration, decisions and rewards."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, RootModel, model_validator

from qdepot import limits
from qdepot.schemas.actions import StateError
from qdepot.schemas.base import CHUNKED, Name, RequestModel, ResponseModel, SpaceValue
from qdepot.schemas.constraints import Horizon
from qdepot.schemas.training import Count

Arm = Literal["live", "canary", "holdout"]
# PostgreSQL cannot store NUL in text.
Identifier = (
    Annotated[str, Field(min_length=1, max_length=limits.IDENTIFIER_CHARACTERS, pattern=r"^[^\x00]*$")] | int
)
RewardValue = Annotated[float, Field(ge=-limits.ONLINE_REWARD_MAGNITUDE, le=limits.ONLINE_REWARD_MAGNITUDE)]
Seconds = Annotated[float, Field(gt=0, le=limits.RETENTION_SECONDS)]
FeatureName = Annotated[str, Field(min_length=1, max_length=limits.LABEL_CHARACTERS)]
Actions = Annotated[list[SpaceValue], Field(min_length=1, max_length=limits.ONLINE_ACTIONS)]


class EpsilonExploration(RequestModel):
    epsilon: float = Field(ge=0, le=1, description="The probability of a uniformly random action.")


class OnlineConfig(RequestModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"features": ["age", "device"], "actions": ["none", "coupon"], "default_reward": 0}]
        }
    )

    features: list[FeatureName | None] | None = Field(
        None,
        min_length=1,
        max_length=limits.STATE_FEATURES,
        description="The names of the state's features. Required for a new policy.",
    )
    actions: Actions | None = Field(
        None, description="Required for a new policy. For an existing one, they are added to its own."
    )
    default_reward: RewardValue | None = Field(
        description="The reward of a decision that has none after `reward_timeout`. Null omits those."
    )
    reward_timeout: Seconds = Field(600, description="Seconds.")
    retention: Seconds = Field(
        7 * 24 * 3600, description="Seconds after `reward_timeout` until a decision's record is deleted."
    )
    dataset: Name | None = Field(None, description="Receives the joined rows. By default, the policy's id.")
    retrain_after: Count | None = Field(
        None,
        description="Retrain after this many new rows. By default, after 50 and a growth of a tenth.",
    )
    train: dict[str, Any] = Field(default_factory=dict, description="Other fields of `POST /train`.")
    exploration: Literal["thompson", "none"] | EpsilonExploration = "thompson"
    holdout: float = Field(0, ge=0, le=1, description="The share of decisions that get the baseline action.")
    baseline_action: SpaceValue | None = Field(
        None, description="The holdout's action, unless a decision gives its own."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """Null selects a field's default. For `default_reward` it is a value."""
        if not isinstance(data, dict):
            return data
        optional = cls.model_fields.keys() - {"default_reward"}
        return {name: value for name, value in data.items() if value is not None or name not in optional}


class OnlineLoop(OnlineConfig):
    """A loop's configuration with the defaults filled in. It is also a valid body for `PUT`."""

    model_config = ConfigDict(extra="ignore")

    features: list[FeatureName | None]
    actions: list[SpaceValue]
    dataset: Name


class DecisionRequest(RequestModel):
    state: Any = Field(examples=[{"age": 31, "device": "ios"}])
    allowed: Actions | None = Field(None, description="The actions to select from.")
    key: Identifier | None = Field(None, description="A user or other unit, which stays in one arm.")
    episode: Identifier | None = Field(None, description="Chains decisions into transitions.")
    baseline_action: SpaceValue | None = Field(None, description="What the caller's old rule would do.")
    decision_id: Identifier | None = Field(None, description="A repeated id returns the first response.")
    steps_left: Horizon | None = Field(None, description="For a version with a horizon.")


class DecisionBatchRequest(RequestModel):
    """Each optional list has one item, or null, for each state."""

    states: list[Any] = Field(json_schema_extra={"maxItems": limits.BATCH_STATES})
    allowed: Annotated[list[Actions | None], CHUNKED] | None = None
    keys: Annotated[list[Identifier | None], CHUNKED] | None = None
    episodes: Annotated[list[Identifier | None], CHUNKED] | None = None
    baseline_actions: Annotated[list[SpaceValue | None], CHUNKED] | None = None
    decision_ids: Annotated[list[Identifier | None], CHUNKED] | None = None
    steps_left: Horizon | list[Horizon | None] | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, items in self:
            if isinstance(items, list) and len(items) != len(self.states):
                raise ValueError(f"{name} has {len(items):,} items, and states has {len(self.states):,}.")
        return self


class OnlineDecision(ResponseModel):
    decision_id: str
    action: SpaceValue
    propensity: float = Field(description="The exact probability of this action in this arm.")
    version: int = Field(description="The version that gave the probabilities; 0 before the first.")
    arm: Arm
    recorded: bool = Field(description="False if the database was unavailable. Send no reward then.")


class OnlineDecisions(ResponseModel):
    """Each list is in the order of the states, with null for a state that is listed in `errors`."""

    decision_ids: list[str | None]
    actions: list[SpaceValue | None]
    propensities: list[float | None]
    versions: list[int | None]
    arms: list[Arm | None]
    errors: list[StateError]
    recorded: bool = Field(description="False if the database was unavailable. Send no rewards then.")


class DecisionRecord(OnlineDecision):
    state: Any
    key: str | None
    episode: str | None
    time: datetime
    reward: float | None = Field(description="The latest reward that was sent, or null.")
    terminated: bool = Field(description="Whether the episode ended with this decision.")
    status: Literal["pending", "joined", "expired"] = Field(
        description="`expired`: it got no reward, and `default_reward` is null, so it has no row."
    )


class Reward(RequestModel):
    decision_id: Identifier
    reward: RewardValue
    terminated: bool | None = Field(None, description="Whether the decision's episode has ended.")


class Rewards(RootModel[Reward | list[Reward]]):
    """One reward, or an array of them."""

    model_config = ConfigDict(defer_build=True)


class RewardError(StateError):
    decision_id: str | None = None


class RewardReceipt(ResponseModel):
    accepted: int
    errors: list[RewardError]
