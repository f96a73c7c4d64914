"""The metadata that a table file may contain in addition to its Q-values."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from qdepot import limits
from qdepot.schemas.base import RequestModel, SpaceValue
from qdepot.schemas.constraints import ActionList, ForbidRules, Horizon
from qdepot.schemas.tree_files import TreeSpec

Text = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]


class IntegerFeatureSpec(RequestModel):
    kind: Literal["range"]
    size: int = Field(ge=1, le=limits.TABLE_CELLS)
    start: int = Field(0, ge=-(2**62), le=2**62)
    name: Text | None = None


class CategoricalFeatureSpec(RequestModel):
    kind: Literal["labels"]
    labels: list[Any] | None = Field(None, description="By default, the labels in the table.")
    name: Text | None = None


class BinnedFeatureSpec(RequestModel):
    kind: Literal["bins"]
    edges: list[Annotated[float, Field(gt=-8e307)]] = Field(max_length=limits.BIN_EDGES)
    has_empty_bin: bool = Field(False, description="Whether an empty value has a bin, after the intervals.")
    name: Text | None = None

    @field_validator("edges")
    @classmethod
    def _check_edges(cls, edges: list[float]) -> list[float]:
        if edges != sorted(set(edges)):
            raise ValueError("the edges must be strictly increasing.")
        return edges


FeatureSpec = Annotated[
    IntegerFeatureSpec | CategoricalFeatureSpec | BinnedFeatureSpec, Field(discriminator="kind")
]
FeatureSpecs = Annotated[list[FeatureSpec], Field(min_length=1, max_length=limits.STATE_FEATURES)]


class TableMetadata(RequestModel):
    state_parts: FeatureSpecs | None = None
    action_parts: FeatureSpecs | None = None
    action_names: list[Text] | None = None
    fallback_action: SpaceValue | None = None
    grid: list[Annotated[str, Field(pattern=r"^[A-Z#.]+$")]] | None = None
    tree: TreeSpec | None = None
    forbid: ForbidRules | None = None
    declared_actions: ActionList | None = None
    horizon: Horizon | None = None
    posterior: bool | None = None

    @field_validator("state_parts", "action_parts")
    @classmethod
    def _check_names(cls, features: list[FeatureSpec] | None) -> list[FeatureSpec] | None:
        names = [feature.name for feature in features or [] if feature.name is not None]
        if len(set(names)) < len(names):
            raise ValueError("two features have the same name.")
        return features


class RowMetadata(RequestModel):
    terminal: bool = False
    illegal: list[SpaceValue] = Field(default_factory=list)
