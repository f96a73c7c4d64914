"""qdepot rules"""

import sys
from typing import Annotated, Any

from typer import Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import PolicyArgument


def show_rules(
    context: CommandContext,
    policy: PolicyArgument,
    version: Annotated[str | None, Option(help="A number or an alias.", show_default="live")] = None,
    format: Annotated[str, Option(metavar="text|sql|json", help="sql is one CASE expression.")] = "text",
) -> None:
    """Print the rules of a version whose states are a tree."""
    rules_format: Any = format
    if format == "json" or (context.as_json and format == "text"):
        CommandContext(context.client, as_json=True).print_result(context.client.rules(policy, version), ())
        return
    text = context.client.rules(policy, version, format=rules_format)
    if context.as_json or sys.stdout.isatty():
        context.print_result({format: text}, text.removesuffix("\n").split("\n"))
    else:
        sys.stdout.write(text)  # Escaping control characters would change the SQL's string literals.
