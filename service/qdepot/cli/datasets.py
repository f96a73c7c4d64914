"""qdepot upload, datasets, rows and delete-rows."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli import flags
from qdepot.cli.context import CommandContext
from qdepot.cli.output import format_count, format_table, open_standard_output
from qdepot.errors import Conflict, Invalid, NotFound, QdepotError, format_value

if TYPE_CHECKING:
    from qdepot.schemas.datasets import DatasetSize

DatasetArgument = Annotated[str, Argument(help="The dataset's name.")]


@flags.add_column_options
def upload_dataset(
    context: CommandContext,
    dataset: DatasetArgument,
    file: Annotated[
        str, Argument(help="CSV, JSON, JSON Lines, Parquet, Arrow or xlsx; - for standard input.")
    ],
    append: flags.AppendOption = False,
    replace: flags.ReplaceOption = False,
    **columns: str | None,
) -> None:
    """Store a file's rows as a dataset."""
    _print_size(context, upload_rows(context, dataset, file, locals() | columns))


def list_datasets(context: CommandContext, limit: flags.LimitOption = 100) -> None:
    """List the datasets."""
    datasets = list(islice(context.client.datasets(), limit))
    rows = ((d.name, d.kind, f"{d.rows:,}", d.updated_at, ", ".join(d.retraining) or None) for d in datasets)
    context.print_result(datasets, format_table(("DATASET", "KIND", "ROWS", "UPDATED", "RETRAINS"), rows))


def export_rows(
    context: CommandContext,
    dataset: DatasetArgument,
    file: Annotated[str, Argument(help="The file to write; - for standard output.")] = "-",
    start: Annotated[int | None, Option(help="The first row, numbered from 1.")] = None,
    stop: Annotated[int | None, Option(help="The last row, inclusive.")] = None,
    format: Annotated[
        str | None, Option(metavar="csv|jsonl|parquet", help="By default, the file extension, or else csv.")
    ] = None,
) -> None:
    """Write a dataset's rows as a file that `qdepot upload` reads back."""
    default_format = "jsonl" if context.as_json and file == "-" else "csv"
    row_format = flags.choose_export_format(format, file, default_format, ("csv", "jsonl", "parquet"))
    options: dict[str, Any] = {"format": row_format, "start": start, "stop": stop}
    if file != "-":
        context.client.download_rows(dataset, file, **options)
        result = {"file": file, "format": row_format, "bytes": (size := Path(file).stat().st_size)}
        context.print_result(result, [f"Wrote {file}, {format_count(size, 'byte')}."])
    else:
        with open_standard_output() as stdout:
            context.client.download_rows(dataset, stdout, **options)


def delete_rows(
    context: CommandContext,
    dataset: DatasetArgument,
    start: Annotated[int, Option(help="The first row to delete, numbered from 1.")],
    stop: Annotated[int, Option(help="The last row to delete, inclusive.")],
) -> None:
    """Delete a range of a dataset's rows. The later rows are renumbered."""
    _print_size(context, context.client.delete_rows(dataset, start, stop))


def declare_actions(
    context: CommandContext,
    dataset: DatasetArgument,
    actions: Annotated[list[str] | None, Argument(help="They replace those declared before.")] = None,
) -> None:
    """Let feedback keys append actions that no row of a dataset has yet."""
    result = context.client.declare_actions(dataset, actions or [])
    count = format_count(len(result.declared_actions), "declared action")
    context.print_result(result, [f"Dataset {result.name} now has {count}."])


def upload_rows(context: CommandContext, dataset: str, file: str, options: dict[str, Any]) -> "DatasetSize":
    """Upload `file`. Replacing a dataset needs --replace, since it may hold feedback that is in no file."""
    if options["append"] and options["replace"]:
        raise Invalid("Give --append or --replace, not both.")
    if not (options["append"] or options["replace"]):
        with suppress(NotFound):
            row_count = format_count(context.client.dataset(dataset).rows, "row")
            raise Conflict(f"Dataset {dataset} already has {row_count}. Give --append or --replace.")
    columns = {name: options[name] for name in flags.COLUMN_FLAGS}
    return context.client.upload(
        dataset,
        flags.resolve_file_argument(file),
        append=options["append"],
        skip_retraining=options.get("policy"),
        **columns,
    )


def _print_size(context: CommandContext, size: "DatasetSize") -> None:
    context.print_result(size, [f"Dataset {size.name} now has {format_count(size.rows, 'row')}."])


@contextmanager
def upload_temporary_dataset(context: CommandContext, file: str, options: dict[str, Any]) -> Iterator[str]:
    """Yield the name of a dataset that is deleted afterwards. An accepted job keeps its rows."""
    stem = re.sub(r"[^A-Za-z0-9.]+", "-", Path(file).name)[:80].strip(".-") or "rows"
    name = f"{stem}-{os.urandom(4).hex()}"
    upload_rows(context, name, file, options | {"append": False, "replace": True})
    try:
        yield name
    finally:
        with suppress(QdepotError):
            context.client.delete_dataset(name)


def reject_file_options(argument: str | None, options: dict[str, Any]) -> None:
    """Raise Invalid if an option that needs a file is set, although `argument` is not one."""
    for name in (*flags.COLUMN_FLAGS, "append", "replace"):
        if options.get(name) not in (None, False):
            reason = f"There is no file {format_value(argument)}" if argument else "No file was given"
            raise Invalid(f"--{name.replace('_', '-')} is for a file. {reason}.")


def is_file(name: str) -> bool:
    with suppress(OSError):
        return Path(name).exists() and not Path(name).is_dir()
    return False
