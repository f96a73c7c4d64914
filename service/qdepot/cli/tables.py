"""qdepot export, and qdepot import."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import PolicyArgument, choose_export_format, resolve_file_argument
from qdepot.cli.output import format_count, open_standard_output
from qdepot.errors import Invalid
from qdepot.schemas.table_options import TABLE_OPTION_HELP as _HELP

if TYPE_CHECKING:
    from qdepot.schemas.policies import TableLayout


def export_table(
    context: CommandContext,
    policy: PolicyArgument,
    file: Annotated[str, Argument(help="The file to write; - for standard output.")] = "-",
    version: Annotated[str | None, Option(help="A number or an alias.", show_default="live")] = None,
    format: Annotated[
        str | None, Option(metavar="json|csv|npz", help="By default, the file extension, or else json.")
    ] = None,
) -> None:
    """Write a version's Q-table as JSON, CSV or NumPy's .npz."""
    export_format = choose_export_format(format, file, "json", ("json", "csv", "npz"))
    if file == "-" and context.as_json and export_format != "json":
        raise Invalid(f"With --json, name a file for the {export_format}.")
    content = context.client.export(policy, version, format=export_format)
    if file != "-":
        Path(file).write_bytes(content)
        result = {"file": file, "format": export_format, "bytes": len(content)}
        context.print_result(result, [f"Wrote {file}, {format_count(len(content), 'byte')}."])
    else:
        with open_standard_output() as stdout:
            stdout.write(content)


def import_table(
    context: CommandContext,
    policy: PolicyArgument,
    file: Annotated[str, Argument(help="An export, a Q-table or a policy; - for standard input.")],
    state: Annotated[str | None, Option(metavar="COLUMNS", help=_HELP["state"])] = None,
    action: Annotated[str | None, Option(metavar="COLUMN", help=_HELP["action"])] = None,
    value: Annotated[str | None, Option(metavar="COLUMN", help=_HELP["value"])] = None,
    actions: Annotated[str | None, Option(metavar="COLUMNS", help=_HELP["actions"])] = None,
    ignore: Annotated[str | None, Option(metavar="COLUMNS", help=_HELP["ignore"])] = None,
    ignore_rows: Annotated[str | None, Option(metavar="ROWS", help=_HELP["ignore_rows"])] = None,
    minimize: Annotated[bool | None, Option("--minimize/--no-minimize", help=_HELP["minimize"])] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help=_HELP["header"])] = None,
    transpose: Annotated[bool | None, Option("--transpose/--no-transpose", help=_HELP["transpose"])] = None,
    decimal: Annotated[str | None, Option(metavar="point|comma", help=_HELP["decimal"])] = None,
    encoding: Annotated[str | None, Option(help=_HELP["encoding"])] = None,
) -> None:
    """Import a Q-table or a policy from a file as a new version."""
    options: Any = {name: option for name, option in locals().items() if name in _HELP}
    imported = context.client.import_table(policy, resolve_file_argument(file), **options)
    size = f"{format_count(imported.states, 'state')} and {format_count(imported.actions, 'action')}"
    promotion_message = (
        "It went live." if imported.promoted else f"To serve it: qdepot promote {policy} {imported.version}"
    )
    summary = f"Imported {policy} version {imported.version}, with {size}."
    context.print_result(imported, [summary, *_describe_layout(imported.layout), promotion_message])


def _describe_layout(layout: "TableLayout") -> list[str]:
    if layout.header is None:
        return []
    columns = {
        "state": ", ".join(layout.state) or "the row number",
        "actions": ", ".join(layout.actions),
        "action": layout.action,
        "value": layout.value,
        "ignored": ", ".join(layout.ignored),
        "ignored rows": ", ".join(map(str, layout.ignored_rows)),
        "best action": "the lowest cost" if layout.minimize else None,
    }
    roles = "; ".join(f"{role}: {names}" for role, names in columns.items() if names)
    return [f"Read as a {layout.kind} table{'' if layout.header else ' with no header'} ({roles})."]
