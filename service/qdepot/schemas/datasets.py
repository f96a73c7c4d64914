"""Datasets: named collections of transitions."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, create_model, field_validator, model_validator

from qdepot import limits
from qdepot.errors import InvalidRows
from qdepot.schemas.base import Name, QueryModel, RequestModel, ResponseModel, SpaceValue
from qdepot.schemas.column_roles import COLUMN_ROLES, join_column_names
from qdepot.schemas.feature_names import are_names_compatible, describe_features

_ROLE_FIELDS: dict[str, Any] = dict.fromkeys(COLUMN_ROLES, (str | None, None))
_ORDER_ROLES = {"next_state": ["next_state"], "episode": ["episode"], "step": ["episode", "step"]}
_RoleColumns: Any = create_model("RoleColumns", __base__=QueryModel, **_ROLE_FIELDS)


class ColumnNames(_RoleColumns):
    """The uploaded column for each role, where the header does not identify it. Empty means no column."""

    state: str | None = Field(
        None, description="One or more comma-separated column names. `*` is every column with no other role."
    )
    action: str | None = Field(None, description="One or more comma-separated column names.")
    next_state: str | None = Field(None, description="As many columns as `state`.")
    propensity: str | None = Field(
        None, description="The probability with which the logging policy chose the action, in (0, 1]."
    )
    time: str | None = Field(None, description="A number or an ISO 8601 timestamp. By default, row order.")
    duration: str | None = Field(None, description="A transition is discounted by `gamma ** duration`.")
    covariates: str | None = Field(
        None, description="Columns known before the decision. Training adjusts for them; queries omit them."
    )
    ignore: str | None = Field(None, description="Columns that are never used or checked for confounding.")
    one_step: bool | None = Field(None, description="Every row is a whole episode, with no next state.")
    ordered: bool | None = Field(
        None, description="The rows are in order: each gives the previous one's next state."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal separator, for a file in which it is ambiguous."
    )
    encoding: str | None = Field(
        None, max_length=40, description="The text encoding. By default, the Content-Type's charset or UTF-8."
    )

    @field_validator(*COLUMN_ROLES, mode="before")
    @classmethod
    def _join_names(cls, names: Any) -> Any:
        """A JSON body may give several columns as an array."""
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return join_column_names(names) if is_list else names


class UploadQuery(ColumnNames):
    skip_retraining: Name | None = Field(
        None,
        description="A policy that is about to be trained manually: its retraining counts no row as new.",
    )


class RowRange(QueryModel):
    start: int | None = Field(None, ge=1, description="The first row, numbered from 1.")
    stop: int | None = Field(
        None, ge=1, description="The last row, inclusive. By default, the dataset's last."
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.start and self.stop and self.start > self.stop:
            raise ValueError(f"start ({self.start}) must not exceed stop ({self.stop}).")
        return self

    def get_indices(self, row_count: int) -> tuple[int, int]:
        """Return the half-open range of indices from 0. It is empty if `start` is past the last row."""
        return (self.start or 1) - 1, min(self.stop or row_count, row_count)


class RowExportQuery(RowRange):
    format: Literal["csv", "jsonl", "parquet"] = "csv"


class RowDeletionQuery(RowRange):
    generation: str | None = Field(None, description="409 unless the dataset still has this `generation`.")

    @model_validator(mode="after")
    def _require_range(self) -> Self:
        if not (self.start or self.stop):
            raise ValueError("Give start, stop or both. To delete every row, give start=1.")
        return self


class Quantizer(ResponseModel):
    """Maps the values of an unmapped column to one byte each, in every upload of a dataset alike."""

    id: str
    """Identifies the codes in a chunk, since concurrent uploads may fit different quantizers to a column."""
    name: str
    kind: Literal["number", "text"]
    knots: list[float] = Field(default_factory=list)
    """For numbers: ascending thresholds that lie between the values of the first rows."""
    hash_key: int = 0
    is_timestamp: bool = False
    date_format: str | None = None
    """For dates that are not in ISO 8601, their `strptime` format."""
    may_be_id: bool = False
    """Whether each value also gets a byte of hash."""


class DatasetSchema(ResponseModel):
    """The kind and the columns of a dataset. It is stored as JSON with the rows."""

    kind: Literal["model", "log"]
    state_names: list[str | None]
    ignored_columns: list[str] = Field(default_factory=list)
    order: Literal["next_state", "episode", "step"] = Field(
        "next_state", description="The source of next states: their column, row order, or the step column."
    )
    mapping: dict[str, str] = Field(
        default_factory=dict,
        description="The first upload's column names, so that an append need not repeat them.",
    )
    columns: dict[str, list[str]] = Field(default_factory=dict)
    """By role, the columns of the first upload that had it. See `list_columns`."""
    one_step: bool = False
    ordered: bool = False
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    action_names: list[str | None] = Field(default=[None])
    covariates: list[str] = Field(default_factory=list)
    quantizers: list[Quantizer] = Field(default_factory=list)
    identifier_columns: list[str] = Field(default_factory=list)
    """Unmapped text columns whose values rarely repeat, and which are therefore not quantized."""
    unchecked_columns: list[str] = Field(default_factory=list)
    """Up to IGNORED_COLUMNS_LISTED of the unmapped columns that exceed UNMAPPED_COLUMNS."""
    numeric_features: list[str] = Field(default_factory=list)
    """The state features, by name or index, that have many numbers and no text."""
    actions: list[Any] = Field(default_factory=list)
    """Up to ACTIONS_LISTED of the actions in the rows."""
    lists_all_actions: bool = False
    declared_actions: list[Any] = Field(default_factory=list)

    def list_columns(self) -> dict[str, list[str]]:
        """Return the column names by role. Without `columns`, only mapped and required roles are known."""
        columns = self.columns
        if not columns:
            required = ["state", "action", "cost" if self.mapping.get("cost") else "reward"]
            required += ["probability"] if self.kind == "model" else []
            required += [] if self.one_step or self.ordered else _ORDER_ROLES[self.order]
            columns = {role: [role] for role in required}
            columns |= {
                role: text.split(",") for role, text in self.mapping.items() if text and role != "ignore"
            }
        return columns | ({"covariates": self.covariates} if self.covariates else {})

    def merge_schema(self, incoming: Self) -> Self:
        """Return the schema after appending rows of schema `incoming`. Raise InvalidRows on a mismatch."""
        if incoming == self:
            return self
        if mismatch := self._describe_mismatch(incoming):
            raise InvalidRows(f"The appended rows do not match the existing rows, {mismatch}")
        covariates = _merge_lists(self.covariates, incoming.covariates)
        if len(covariates) > limits.COVARIATES:
            raise InvalidRows(f"A dataset has at most {limits.COVARIATES} covariates. Name fewer.")
        actions = _merge_lists(self.actions, incoming.actions)
        quantized_names = {quantizer.name for quantizer in self.quantizers}
        quantizers = self.quantizers + [q for q in incoming.quantizers if q.name not in quantized_names]
        ignored = _merge_lists(self.ignored_columns, incoming.ignored_columns)
        identifiers = _merge_lists(self.identifier_columns, incoming.identifier_columns)
        unchecked = _merge_lists(self.unchecked_columns, incoming.unchecked_columns)
        lists_all_actions = self.lists_all_actions and incoming.lists_all_actions
        return self.model_copy(
            update={
                "state_names": incoming.state_names if None in self.state_names else self.state_names,
                "ignored_columns": ignored[: limits.IGNORED_COLUMNS_LISTED],
                "columns": incoming.columns | self.list_columns()
                if incoming.columns.keys() - self.columns.keys()
                else self.columns,
                "covariates": covariates,
                "quantizers": quantizers[: limits.UNMAPPED_COLUMNS],
                "identifier_columns": identifiers[: limits.UNMAPPED_COLUMNS],
                "unchecked_columns": unchecked[: limits.IGNORED_COLUMNS_LISTED],
                "numeric_features": [f for f in self.numeric_features if f in incoming.numeric_features],
                "actions": actions[: limits.ACTIONS_LISTED],
                "lists_all_actions": lists_all_actions and len(actions) <= limits.ACTIONS_LISTED,
            }
        )

    def _describe_mismatch(self, incoming: Self) -> str | None:
        if self.kind != incoming.kind:
            if self.kind == "model":
                return "which are a model. Give each row a probability."
            return "which are a log. Omit the probability column, or ignore it with an empty ?probability=."
        if self.order != incoming.order:
            columns = {
                "next_state": "next_state",
                "episode": "episode and no step",
                "step": "episode and step",
            }
            return f"which have {columns[self.order]}; the appended rows have {columns[incoming.order]}."
        existing, appended = self.state_names, incoming.state_names
        named = len(existing) > 1 and None not in existing + appended
        if len(existing) != len(appended) or (named and set(existing) != set(appended)):
            return f"whose state has {describe_features(existing)}, not {describe_features(appended)}."
        existing, appended = self.action_names, incoming.action_names
        if not are_names_compatible(existing, appended):
            return f"whose action has {describe_features(existing)}, not {describe_features(appended)}."
        return None


def _merge_lists(existing: list[Any], incoming: list[Any]) -> list[Any]:
    """Append the items of `incoming` that `existing` lacks. The items may be lists, which are unhashable."""
    return existing if incoming == existing else existing + [x for x in incoming if x not in existing]


class DatasetSize(ResponseModel):
    name: str
    rows: int = Field(description="The total number of rows in the dataset.")


class ActionDeclaration(RequestModel):
    actions: list[SerializeAsAny[SpaceValue]] = Field(
        max_length=limits.ACTIONS_LISTED,
        description="Actions that a feedback key may append, beside those that the rows have.",
    )


class Dataset(DatasetSize):
    kind: Literal["model", "log"]
    generation: str = Field(description="Changes when rows are replaced or deleted, but not on an append.")
    columns: dict[str, list[str]] = Field(default_factory=dict, description="The uploaded columns, by role.")
    retraining: list[str] = Field(default_factory=list, description="The policies that retrain on it.")
    state_columns: list[str | None]
    ignored_columns: list[str]
    action_columns: list[str | None] = Field(default=[None])
    covariates: list[str] = Field(default_factory=list)
    one_step: bool = False
    declared_actions: list[SpaceValue] = Field(
        default_factory=list, description="Actions that a feedback key may append although no row has them."
    )
    updated_at: datetime
