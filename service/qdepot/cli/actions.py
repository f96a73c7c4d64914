"""qdepot act"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import PolicyArgument
from qdepot.cli.output import format_cell, format_table, print_stderr
from qdepot.errors import Invalid, format_value

if TYPE_CHECKING:
    from qdepot.schemas.actions import Decision


def query_action(
    context: CommandContext,
    policy: PolicyArgument,
    state: Annotated[str, Argument(help="A number, a label, comma-separated features, or JSON.")],
    version: Annotated[str | None, Option(help="A number or an alias.", show_default="live")] = None,
    allowed: Annotated[str | None, Option(help="The actions to choose among, as 0,2 or JSON.")] = None,
    explain: Annotated[bool, Option("--explain", help="Show every action's Q-value.")] = False,
    epsilon: Annotated[float | None, Option(help="The probability of a random action.")] = None,
    steps_left: Annotated[int | None, Option(help="The decisions left.", show_default="the horizon")] = None,
    caller: Annotated[str | None, Option(help="The key for sticky canary routing.")] = None,
) -> None:
    """Query a policy for its action in a state."""
    if state[:2] == "--" and state[2:3].isalpha() and "--" not in sys.argv:
        raise Invalid(f"There is no option {format_value(state)}. If that is the state, put -- before it.")
    decision = context.client.action(
        policy,
        state,
        version=version,
        allowed=allowed,
        explain=explain,
        epsilon=epsilon,
        key=caller,
        steps_left=steps_left,
    )
    context.print_result(decision, _format_decision(decision))
    # Annotations go to stderr, so that stdout contains only the action.
    if not context.as_json and (
        sys.stdout.isatty() or decision.terminal or decision.fallback or decision.extrapolated
    ):
        print_stderr(f"({', '.join(_format_annotations(decision))})")


def _format_decision(decision: "Decision") -> Iterator[str]:
    if (action := decision.action) is not None:
        yield ",".join(map(str, action)) if isinstance(action, list) else str(action)
    if decision.q_values and (visits := decision.visits):
        rows = ((action, value, visits[action]) for action, value in decision.q_values.items())
        yield ""
        yield from format_table(("ACTION", "VALUE", "VISITS"), rows)
    if decision.rule:
        yield ""
        yield f"Rule {decision.rule.id}: {decision.rule.when}"


def _format_annotations(decision: "Decision") -> Iterator[str]:
    if decision.action_name:
        yield decision.action_name
    if decision.terminal:
        yield "no action: the state is terminal"
    elif decision.value is not None:
        yield f"value {format_cell(decision.value)}"
    if decision.fallback:
        yield "the fallback action"
    if decision.extrapolated:
        yield "extrapolated: the log had no such value"
    if decision.explored:
        yield "exploratory action"
    yield f"version {decision.version}"
