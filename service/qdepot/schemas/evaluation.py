"""The body of POST /evaluate."""

from typing import Literal

from pydantic import ConfigDict, Field

from qdepot import limits
from qdepot.schemas.base import Name, RequestModel, StateList, VersionNumber
from qdepot.schemas.training import HalfLife

INHERITED_FIELDS = ("gamma", "ends", "start_states")


class EvaluateRequest(RequestModel):
    """`gamma`, `ends` and `start_states` default to those that the version was trained with."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"policy": "stock", "dataset": "last-month"}]})

    policy: Name
    version: VersionNumber | Name | None = Field(None, description="A number or an alias; by default `live`.")
    dataset: Name = Field(description="The name of an uploaded log or model.")
    gamma: float | None = Field(None, ge=0, le=1, description="The discount factor.")
    ends: Literal["terminated", "truncated"] | None = Field(None, description="As in `POST /train`.")
    start_states: StateList | None = Field(None, description="As in `POST /train`.")
    half_life: HalfLife | None = Field(None, description="As in `POST /train`.")
    seed: int | None = Field(None, ge=0, lt=2**63, description="Drawn and reported when absent.")
    timeout: float | None = Field(None, gt=0, le=limits.JOB_SECONDS, description="As in `POST /train`.")
