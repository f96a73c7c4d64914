"""The `env_args` models of the built-in environments. Gymnasium itself does not validate arguments."""

from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from qdepot import limits
from qdepot.catalogue.gridworld import DEFAULT_MAP, LETTERS, validate_map
from qdepot.schemas.base import RequestModel

Probability = Annotated[float, Field(ge=0, le=1)]
Reward = Annotated[float, Field(ge=-limits.ENV_ARGUMENT_MAGNITUDE, le=limits.ENV_ARGUMENT_MAGNITUDE)]


GridMap = Annotated[list[str], AfterValidator(partial(validate_map, LETTERS, limits.GRIDWORLD_CELLS))]
LakeMap = Annotated[list[str], AfterValidator(partial(validate_map, "SFHG", limits.LAKE_CELLS))]


class GridworldArguments(RequestModel):
    map: GridMap = Field(list(DEFAULT_MAP), description="Rows of S start, G goal, X pit, # wall and . floor.")
    step_reward: Reward = Field(-1, description="The reward of a non-terminal step.")
    goal_reward: Reward = Field(0, description="The reward for reaching a goal.")
    pit_reward: Reward = Field(-100, description="The reward for entering a pit.")
    slip: Probability = Field(0, description="The probability of moving sideways, half to each side.")


class LakeArguments(RequestModel):
    desc: LakeMap | None = Field(None, description="Rows of S start, F frozen, H hole and G goal.")
    map_name: Literal["4x4", "8x8"] | None = Field("4x4", description="A preset map, if `desc` is absent.")
    is_slippery: bool = Field(True, description="Whether a move can go sideways.")
    success_rate: Probability = Field(1 / 3, description="The probability that a slippery move succeeds.")
    reward_schedule: tuple[Reward, Reward, Reward] = Field(
        (1, 0, 0), description="The rewards for reaching the goal, a hole and a frozen cell."
    )

    @model_validator(mode="after")
    def _check_map_is_fixed(self) -> Self:
        if self.map_name is None and self.desc is None:
            raise ValueError("a null map_name would generate a random map each time. Pass the map as desc.")
        return self


class LargeLakeArguments(LakeArguments):
    map_name: Literal["4x4", "8x8"] | None = Field("8x8", description="A preset map, if `desc` is absent.")


class TaxiArguments(RequestModel):
    is_rainy: bool = Field(False, description="Whether a move can go sideways.")
    rainy_probability: Probability = Field(0.8, description="The probability that a rainy move succeeds.")
    fickle_passenger: bool = Field(False, description="Whether the destination can change on the way.")
    fickle_probability: Probability = Field(0.3, description="The probability that the destination changes.")


class CliffArguments(RequestModel):
    is_slippery: bool = Field(False, description="Whether a move can go sideways.")


class SlipperyCliffArguments(RequestModel):
    is_slippery: bool = Field(True, description="Whether a move can go sideways.")


class BlackjackArguments(RequestModel):
    sab: bool = Field(True, description="Sutton and Barto's rule: a natural wins unless the dealer has one.")
    natural: bool = Field(False, description="Reward a winning natural with 1.5. Requires `sab` false.")


class CartPoleArguments(RequestModel):
    sutton_barto_reward: bool = Field(False, description="Reward −1 for a fall instead of 1 per step.")


class MountainCarArguments(RequestModel):
    goal_velocity: float = Field(0, ge=0, le=0.07, description="The minimum velocity at the goal.")
