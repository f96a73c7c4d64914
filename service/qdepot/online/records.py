"""The two JSON values of a decision record: what was decided, and what the join made of it."""

from typing import Any, NamedTuple, Self

import orjson

from qdepot.schemas.online import Arm
from qdepot.storage.routes import LoopRoute


class Allocation(NamedTuple):
    """How traffic was split between the arms. Arms are compared only within one allocation."""

    holdout: float
    canary_id: int = 0
    """The number of the alias change that started the canary, or 0 if there is none."""
    canary_share: float = 0
    live_version: int = 0
    canary_version: int = 0

    @classmethod
    def from_route(cls, route: LoopRoute) -> Self:
        holdout, live = route.loop.config.holdout, route.live
        if live is None or live.canary is None:
            return cls(holdout)
        return cls(holdout, route.canary_id, live.share, live.main.version, live.canary.version)

    def serialize(self) -> str:
        return orjson.dumps(self[:] if self.canary_id else self[:1]).decode()

    @classmethod
    def deserialize(cls, text: str) -> Self:
        return cls(*orjson.loads(text))


class DecisionDetails(NamedTuple):
    """Stored as a JSON array, so fields may only be appended."""

    action: Any
    propensity: float
    version: int
    arm: Arm
    time: float
    state: Any
    key: str | None
    allocation: str
    is_unknown_state: bool
    reward_timeout: float
    default_reward: float | None

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        return cls(*orjson.loads(data))


class JoinedState(NamedTuple):
    """What the dataset and the statistics hold for a decision. Stored like `DecisionDetails`."""

    reward: float | None
    """None if the decision has no row."""
    terminated: bool
    has_next_state: bool
    is_rewarded: bool
    starts_episode: bool
    ends_episode: bool
    """It is terminated, or no decision of its episode and allocation followed within the timeout."""
    row_index: int | None
    """Where the row was appended; deleting earlier rows lowers its index. None if it has no row."""

    @property
    def row_values(self) -> tuple[object, ...]:
        return self.reward, self.terminated, self.has_next_state

    def serialize(self) -> bytes:
        return orjson.dumps(self[:])

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        return cls(*orjson.loads(data))
