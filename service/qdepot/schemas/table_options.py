"""The parameters of a table import. Imports no pydantic, so that the CLI starts quickly."""

from collections.abc import Sequence
from typing import Literal, TypedDict

_Columns = str | Sequence[str] | None


class TableOptions(TypedDict, total=False):
    """The client's keywords, which are the fields of `ImportQuery`."""

    state: _Columns
    action: str | None
    value: str | None
    actions: _Columns
    ignore: _Columns
    ignore_rows: str | Sequence[int] | None
    minimize: bool | None
    header: bool | None
    transpose: bool | None
    decimal: Literal["point", "comma"] | None
    encoding: str | None


TABLE_OPTION_HELP = {
    "state": "The state's columns, separated by commas. Empty: the states are the row numbers, from 0.",
    "action": "The column that names each row's action, in a policy or a long table.",
    "value": "The column that has each row's Q-value, in a policy or a long table.",
    "actions": "The columns that each have one action's Q-values, separated by commas.",
    "ignore": "Columns to leave out, separated by commas.",
    "ignore_rows": "Rows to leave out, numbered from 1 below the header. Empty: every row is a state's.",
    "minimize": "Whether the numbers are costs, so that the best action has the lowest.",
    "header": "Whether the first row names the columns. If not, they are named 1, 2 and so on.",
    "transpose": "Whether the file has a column for each state and a row for each action.",
    "decimal": "The decimal separator: point or comma.",
    "encoding": "The text encoding, such as cp1252. By default, the Content-Type's charset, or else UTF-8.",
}
