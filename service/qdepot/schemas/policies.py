"""Policies, their versions and their aliases."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from qdepot.schemas.actions import VersionQuery
from qdepot.schemas.base import Name, QueryModel, RequestModel, ResponseModel, VersionNumber
from qdepot.schemas.jobs import Status
from qdepot.schemas.report import Report
from qdepot.schemas.table_options import TABLE_OPTION_HELP

LIVE = "live"

AliasEvent = Literal[
    "promoted", "rolled_back", "canary_started", "canary_share_changed", "canary_ended", "updated", "deleted"
]
ExpectedVersion = Annotated[
    int | None, Field(ge=0, description="409 unless the alias names this version. 0: it must not exist.")
]
ExpectedCanary = Annotated[
    int | None,
    Field(ge=0, description="409 unless the alias's canary is this version. 0: it must have none."),
]
Force = Annotated[bool, Field(description="Serve a version even if it would break the callers of `live`.")]


class Canary(RequestModel):
    version: VersionNumber
    share: float = Field(ge=0, le=1, description="The fraction of queries that it serves.", examples=[0.1])
    auto: bool = Field(
        False,
        exclude_if=lambda auto: not auto,
        description="Promote it when the online results are `better`, and end it when they are `worse`.",
    )


class Alias(RequestModel):
    version: VersionNumber = Field(examples=[1])
    canary: Canary | None = None

    @property
    def versions(self) -> list[int]:
        return [self.version, self.canary.version] if self.canary else [self.version]


class AliasUpdate(Alias):
    expected_version: ExpectedVersion = None
    expected_canary: ExpectedCanary = None
    force: Force = False


class AliasPreconditions(QueryModel):
    expected_version: ExpectedVersion = None
    expected_canary: ExpectedCanary = None


class AliasChange(ResponseModel):
    alias: str
    event: AliasEvent = Field(description="`updated` means that the versions and the share stayed the same.")
    version: int | None = Field(description="Null where the alias was deleted.")
    canary: Canary | None
    previous_version: int | None = Field(description="Null where the alias was created.")
    previous_canary: Canary | None
    reason: str
    at: datetime


class TrainedRows(ResponseModel):
    """A version was trained on the first `rows` rows of this generation of the dataset."""

    dataset: str | None = Field(description="Null for inline rows.")
    generation: str = Field(description="Changes when the dataset is replaced, but not on an append.")
    rows: int


class Version(ResponseModel):
    policy: str
    version: int
    job: str | None = Field(description="Null for an imported table.")
    automatic: bool = Field(False, description="Whether retraining created it.")
    request: dict[str, Any] | None
    report: Report | None
    trained_on: TrainedRows | None
    checksum: str = Field(description="SHA-256 of the stored table.")
    bytes: int
    states: int
    actions: int
    created_at: datetime


class JobOutcome(ResponseModel):
    id: str
    status: Status
    error: str | None


class Retraining(ResponseModel):
    dataset: str
    after: int = Field(description="The number of new rows that starts a job.")
    growth: float = Field(0, description="A job also needs this fraction of the last job's rows to be new.")
    keep_versions: int | None = None
    promote: str = Field("auto", description="The `promote` of the automatic jobs.")
    last_job: JobOutcome | None = Field(None, description="The newest automatic job; null before the first.")


class Policy(ResponseModel):
    id: str
    versions: list[int]
    aliases: dict[str, Alias]
    held: bool = Field(description="A rollback or a manual canary has suspended automatic promotion.")
    retraining: Retraining | None
    online: bool = Field(False, description="It has a running online loop.")
    created_at: datetime
    updated_at: datetime


class RollbackQuery(AliasPreconditions):
    alias: Name = Field(LIVE, description="The alias to roll back.")
    force: Force = False


class ExportQuery(VersionQuery):
    format: Literal["json", "csv", "npz"] = "json"


class ImportQuery(QueryModel):
    state: str | None = Field(None, description=TABLE_OPTION_HELP["state"])
    action: str | None = Field(None, description=TABLE_OPTION_HELP["action"])
    value: str | None = Field(None, description=TABLE_OPTION_HELP["value"])
    actions: str | None = Field(None, description=TABLE_OPTION_HELP["actions"])
    ignore: str | None = Field(None, description=TABLE_OPTION_HELP["ignore"])
    ignore_rows: str | None = Field(
        None, pattern=r"^ *([0-9]{1,9}( *, *[0-9]{1,9})* *)?$", description=TABLE_OPTION_HELP["ignore_rows"]
    )
    minimize: bool | None = Field(None, description=TABLE_OPTION_HELP["minimize"])
    header: bool | None = Field(None, description=TABLE_OPTION_HELP["header"])
    transpose: bool | None = Field(None, description=TABLE_OPTION_HELP["transpose"])
    decimal: Literal["point", "comma"] | None = Field(None, description=TABLE_OPTION_HELP["decimal"])
    encoding: str | None = Field(None, max_length=40, description=TABLE_OPTION_HELP["encoding"])


class TableLayout(ResponseModel):
    """How an imported file was read. Each list has at most 100 entries."""

    kind: Literal["wide", "long", "policy", "array", "export"] = Field(
        description="`wide` has a column for each action, `long` a row for each state and action, and "
        "`policy` one action for each state. In an `array` the last axis is the action."
    )
    header: bool | None = Field(None, description="Null if the file has no columns.")
    state: list[str] = Field([], description="The state's columns. With none, the states are indices.")
    actions: list[str] = Field([], description="The columns of Q-values in a wide table.")
    action: str | None = Field(None, description="The column that names each row's action.")
    value: str | None = Field(None, description="The column that has each row's Q-value.")
    ignored: list[str] = Field([], description="The columns that were not used.")
    ignored_rows: list[int] = Field([], description="The rows that were not used, numbered from 1.")
    minimize: bool = Field(False, description="The numbers were costs, and the Q-values are their negatives.")


class RulesQuery(VersionQuery):
    format: Literal["json", "text", "sql"] = "json"


class Imported(Version):
    layout: TableLayout
    promoted: bool = Field(description="Only a policy's first version is promoted automatically.")
