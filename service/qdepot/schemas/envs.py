"""The items of GET /envs."""

from typing import Any

from pydantic import Field

from qdepot.schemas.base import ResponseModel


class EnvInfo(ResponseModel):
    """For a plugin environment, the fields that would require an instance are null."""

    id: str
    description: str
    arguments: dict[str, Any] = Field(description="A JSON Schema of `env_args`.")
    max_episode_steps: int | None = Field(None, description="Null if there is none, or no fixed one.")
    known_model: bool | None = Field(
        None, description="Whether, with default arguments, its exact transition model is known."
    )
    continuous: bool | None = Field(None, description="Whether its state is discretized with `bins`.")
    default_bins: dict[str, list[float]] | None = Field(None, description="For features that `bins` omits.")
    state_names: list[str] | None = Field(None, description="The state features, in order.")
    action_names: list[str] | None = None
