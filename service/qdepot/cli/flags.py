"""Options that several commands share, and parsers for structured option values."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import IO, Annotated, Any

from typer import Argument, Option

from qdepot.errors import Invalid, format_value
from qdepot.schemas.column_roles import COLUMN_ROLES, MULTI_COLUMN_ROLES

PolicyArgument = Annotated[str, Argument(help="The policy's id.")]
LimitOption = Annotated[int, Option(min=1, help="The maximum number of items to list.")]
AppendOption = Annotated[bool, Option("--append", help="Append the rows to the dataset.")]
ReplaceOption = Annotated[bool, Option("--replace", help="Replace the dataset's rows.")]
EndsOption = Annotated[
    str | None, Option(metavar="terminated|truncated", help="How the logged episodes end.")
]
StartStateOption = Annotated[
    list[str] | None, Option(metavar="STATE", help="An initial state. May be repeated.")
]
HalfLifeOption = Annotated[
    str | None, Option(help="The age at which a row counts half: a row count, or a span such as 14d.")
]
TimeoutOption = Annotated[float | None, Option(help="The job's time limit in seconds.")]

ColumnOption = Annotated[str | None, Option(metavar="COLUMN", help="The column for this role.")]
ColumnsOption = Annotated[str | None, Option(metavar="COLUMNS", help="Comma-separated columns.")]
DecimalOption = Annotated[str | None, Option(metavar="point|comma", help="The decimal separator.")]
COLUMN_FLAGS: dict[str, Any] = {
    **{role: ColumnsOption if role in MULTI_COLUMN_ROLES else ColumnOption for role in COLUMN_ROLES},
    "state": Annotated[
        str | None, Option(metavar="COLUMNS", help="Comma-separated features, or '*' for all other columns.")
    ],
    "one_step": Annotated[bool | None, Option("--one-step", help="Every row is a whole episode.")],
    "ordered": Annotated[
        bool | None, Option("--ordered", help="Each row gives the previous one's next state.")
    ],
    "decimal": DecimalOption,
    "encoding": Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1252.")],
}

_CONDITION = re.compile(r"([^<>=]+)(>=|<=|==?|>|<)([^<>=]+)")
_OPERATORS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt"}


def add_column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**columns` in the command's signature with one option for each of COLUMN_FLAGS."""
    *parameters, _ = signature(command).parameters.values()
    for name, annotation in COLUMN_FLAGS.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return command


def resolve_file_argument(name: str) -> str | IO[bytes]:
    return sys.stdin.buffer if name == "-" else name


def parse_value(text: str | None) -> Any:
    """Parse `text` as JSON, or as Python's True, False or None. Return any other text unchanged."""
    if text is None:
        return None
    with suppress(ValueError, RecursionError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    if text.startswith(("[", "{")):
        raise Invalid(f"{format_value(text)} is not valid JSON. Enclose it in single quotes.")
    return text


def parse_env_args(texts: list[str] | None) -> dict[str, Any] | None:
    """Parse --env-arg values, each NAME=VALUE or a JSON object."""
    arguments: dict[str, Any] = {}
    for text in texts or ():
        name, separator, value = text.partition("=")
        if text.startswith("{"):
            arguments |= parse_value(text)
        elif separator:
            arguments[name] = parse_value(value)
        else:
            raise Invalid(f"--env-arg takes NAME=VALUE, not {format_value(text)}.")
    return arguments or None


def parse_bins(texts: list[str] | None) -> Any:
    """Parse --bins values: NAME=EDGES, EDGES in feature order, or a single JSON value for all features."""
    if not texts:
        return None
    if len(texts) == 1 and texts[0].replace(" ", "").startswith(("[[", "{")):
        return parse_value(texts[0].strip())
    partitions = [text.rpartition("=") for text in texts]
    edges_by_name = {name: _parse_edges(edges) for name, _, edges in partitions if name}
    if edges_by_name and len(edges_by_name) < len(partitions):
        raise Invalid("Either every --bins has a distinct feature name, or none has a name.")
    return edges_by_name or [_parse_edges(edges) for _, _, edges in partitions]


def parse_action_list(text: str | None) -> Any:
    return text.split(",") if text and not text.startswith("[") else parse_value(text)


def parse_forbid_rules(texts: list[str] | None) -> list[Any] | None:
    """Parse --forbid values, each ACTION:CONDITION,CONDITION or a JSON object or array."""
    rules: list[Any] = []
    for text in map(str.strip, texts or ()):
        parsed = parse_value(text) if text.startswith(("[", "{")) else _parse_forbid_rule(text)
        rules += parsed if isinstance(parsed, list) else [parsed]
    return rules if texts else None


def _parse_forbid_rule(text: str) -> dict[str, Any]:
    action, separator, conditions = text.partition(":")
    when: dict[str, dict[str, Any]] = {}
    for condition in conditions.split(",") if separator else ():
        if not (match := _CONDITION.fullmatch(condition)):
            raise Invalid(
                f"--forbid takes a rule such as 'run:wear>=0.6', or JSON, not {format_value(text)}."
            )
        name, operator, value = map(str.strip, match.groups())
        if operator in _OPERATORS:
            when.setdefault(name, {})[_OPERATORS[operator]] = parse_value(value)
        else:
            when.setdefault(name, {}).setdefault("in", []).append(value)
    return {"action": action.strip(), "when": when}


def _parse_edges(text: str) -> list[float]:
    try:
        return [float(edge) for edge in text.strip("[]").split(",")]
    except ValueError:
        raise Invalid(f"--bins takes edges such as price=5,10,20, not {format_value(text)}.") from None


def choose_export_format(requested: str | None, file: str, default: str, formats: tuple[str, ...]) -> Any:
    """The last of `formats` is binary, and is not written to a terminal."""
    if (name := requested or Path(file).suffix.lower().removeprefix(".") or default) not in formats:
        choices = f"{', '.join(formats[:-1])} or {formats[-1]}"
        raise Invalid(f"There is no format {format_value(name)}. Give --format {choices}.")
    if name == formats[-1] and file == "-" and sys.stdout.isatty():
        raise Invalid(f"The {name} format is not text. Name a file for it.")
    return name
