"""The roles that an uploaded file's columns can have. Imports no pydantic, so that the CLI starts quickly."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, TypedDict

_Column = str | None
_Columns = str | Sequence[str] | None


class RoleOptions(TypedDict, total=False):
    """The column name of each role, where it is not the role's name."""

    state: _Columns
    action: _Columns
    reward: _Column
    cost: _Column
    next_state: _Columns
    terminated: _Column
    done: _Column
    truncated: _Column
    probability: _Column
    episode: _Column
    step: _Column
    propensity: _Column
    time: _Column
    duration: _Column
    covariates: _Columns
    ignore: _Columns


class ColumnOptions(RoleOptions, total=False):
    """How to read a file of rows: the query parameters, the client's keywords and the CLI's flags."""

    one_step: bool | None
    ordered: bool | None
    decimal: Literal["point", "comma"] | None
    encoding: str | None


COLUMN_ROLES = tuple(RoleOptions.__annotations__)
MULTI_COLUMN_ROLES = tuple(role for role in COLUMN_ROLES if RoleOptions.__annotations__[role] == _Columns)
DEFAULT_NAME_ROLES = tuple(r for r in COLUMN_ROLES if r not in ("time", "duration", "covariates", "ignore"))
"""The roles that a column of the same name has without a mapping."""
OTHER_COLUMNS = "*"
"""In the mapping of `state`, `covariates` or `ignore`: every column that has no other role."""


def join_column_names(names: Sequence[str]) -> str:
    """Return comma-separated `names`, or a JSON array if one contains a comma."""
    return json.dumps(list(names)) if any("," in name for name in names) else ",".join(names)


def split_column_names(text: str) -> list[str]:
    """The inverse of `join_column_names`."""
    if text.startswith('["'):
        with suppress(ValueError, RecursionError):
            if all(isinstance(name, str) for name in json.loads(text)):
                return list(json.loads(text))
    return text.split(",")
