"""The context of a command that calls the service: a client, and the output format."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from qdepot.cli.exit_codes import exit_on_error
from qdepot.cli.output import print_json, print_line

if TYPE_CHECKING:
    from qdepot.client import Client


@dataclass(frozen=True)
class CommandContext:
    client: "Client"
    as_json: bool

    def print_result(self, result: object, lines: Iterable[str]) -> None:
        if self.as_json:
            print_json(result)
        else:
            for line in lines:
                print_line(line)


def add_client_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command`, replacing its first parameter, the context, with --json, --url and --key."""

    def run_command(
        *,
        as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
        url: Annotated[str | None, Option(help="The base URL.", show_default="QDEPOT_URL, or local")] = None,
        key: Annotated[str | None, Option(help="An API key.", show_default="QDEPOT_KEY")] = None,
        **arguments: Any,
    ) -> None:
        with exit_on_error(as_json=as_json):
            from qdepot.client import Client

            command(CommandContext(Client(url, key), as_json), **arguments)

    _, *parameters = inspect.signature(command).parameters.values()
    *client_parameters, _ = inspect.signature(run_command).parameters.values()
    wraps(command, assigned=("__name__", "__doc__"))(run_command)
    parameters += client_parameters
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
