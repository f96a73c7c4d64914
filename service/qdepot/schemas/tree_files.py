"""The decision tree in a table file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from qdepot import limits
from qdepot.schemas.base import RequestModel

_Text = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
_Labels = Annotated[list[Any], Field(max_length=limits.TREE_CATEGORIES)]
_MAX_NODES = 2 * limits.TREE_LEAVES - 1


class NumbersSpec(RequestModel):
    kind: Literal["numbers"]
    name: _Text | None = None
    minimum: float
    maximum: float
    null_labels: list[_Text] = Field(max_length=limits.TREE_CATEGORIES)


class CategoriesSpec(RequestModel):
    kind: Literal["labels"]
    name: _Text | None = None
    labels: _Labels


class TreeSpec(RequestModel):
    """`feature`, `threshold` and `labels` have an item for each node, in preorder; null at a leaf."""

    features: list[Annotated[NumbersSpec | CategoriesSpec, Field(discriminator="kind")]] = Field(
        min_length=1, max_length=limits.STATE_FEATURES
    )
    feature: list[Annotated[int, Field(ge=0)] | None] = Field(min_length=1, max_length=_MAX_NODES)
    threshold: list[float | None]
    labels: list[_Labels | None]
    rows: list[Annotated[int, Field(ge=0, lt=2**48)]] | None = None
    advantage: list[list[Annotated[float, Field(gt=-1e150, lt=1e150)] | None]] | None = None
    advantage_error: list[list[Annotated[float, Field(ge=0, lt=1e150)] | None]] | None = None

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        names = [feature.name for feature in self.features if feature.name is not None]
        if len(set(names)) < len(names):
            raise ValueError("two features have the same name.")
        if not len(self.feature) == len(self.threshold) == len(self.labels):
            raise ValueError("feature, threshold and labels must each have an item for every node.")
        open_branches = 1
        for node, (index, threshold) in enumerate(zip(self.feature, self.threshold, strict=True)):
            if not open_branches:
                raise ValueError(f"node {node} follows the last leaf.")
            open_branches += -1 if index is None else 1
            if index is not None and index >= len(self.features):
                raise ValueError(f"node {node} splits feature {index}, and there are {len(self.features)}.")
            is_numeric = index is None or self.features[index].kind == "numbers"
            if threshold is not None and not (is_numeric and self.labels[node] in (None, [], [""])):
                raise ValueError(f'node {node} has a threshold, so it needs numbers and no label but "".')
        if open_branches:
            raise ValueError(f"{open_branches:,} branches have no leaf.")
        return self
