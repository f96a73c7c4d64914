"""qdepot online, qdepot decide, qdepot reward, qdepot decision and qdepot results."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import PolicyArgument, parse_action_list, parse_value
from qdepot.cli.output import format_cell, format_count, format_table, print_stderr
from qdepot.errors import Invalid, NotFound

if TYPE_CHECKING:
    from qdepot.schemas.results import Results

DecisionIdArgument = Annotated[str, Argument(help="The decision's id.")]
BaselineOption = Annotated[str | None, Option(help="The old rule's action, for the holdout.")]


def configure_loop(
    context: CommandContext,
    policy: PolicyArgument,
    features: Annotated[str | None, Option(help="The state's features, comma-separated.")] = None,
    actions: Annotated[str | None, Option(help="The actions, comma-separated or as JSON.")] = None,
    default_reward: Annotated[
        str | None,
        Option(metavar="NUMBER|null", help="The reward after the timeout; null omits the decision."),
    ] = None,
    reward_timeout: Annotated[float | None, Option(help="Seconds.", show_default="600")] = None,
    retention: Annotated[
        float | None, Option(help="Seconds that records are kept.", show_default="7 days")
    ] = None,
    dataset: Annotated[str | None, Option(help="Receives the rows.", show_default="the policy's id")] = None,
    retrain_after: Annotated[int | None, Option(help="Retrain after this many rows.")] = None,
    train: Annotated[str | None, Option(metavar="JSON", help="Other fields of POST /train.")] = None,
    exploration: Annotated[
        str | None, Option(metavar="thompson|none|EPSILON", help="How to explore.", show_default="thompson")
    ] = None,
    holdout: Annotated[float | None, Option(help="The share that gets the baseline action.")] = None,
    baseline_action: BaselineOption = None,
    stop: Annotated[bool, Option("--stop", help="Stop the loop, and keep its data.")] = False,
) -> None:
    """Start, change, show or stop a policy's online loop. Options that are not given keep their values."""
    method = parse_value(exploration)
    options: dict[str, Any] = {
        "features": features and [name.strip() for name in features.split(",")],
        "actions": parse_action_list(actions),
        "reward_timeout": reward_timeout,
        "retention": retention,
        "dataset": dataset,
        "retrain_after": retrain_after,
        "train": parse_value(train),
        "exploration": {"epsilon": method} if isinstance(method, int | float) else method,
        "holdout": holdout,
        "baseline_action": parse_value(baseline_action),
    }
    options = {name: value for name, value in options.items() if value is not None}
    if default_reward is not None:
        options["default_reward"] = parse_value(default_reward)
    if stop:
        if options:
            raise Invalid("--stop takes no other option.")
        context.client.stop_online(policy)
        return context.print_result({"policy": policy}, [f"{policy}: the online loop is stopped."])
    try:
        loop = context.client.online(policy)
        if options:
            loop = context.client.start_online(policy, **loop.model_dump() | options)
    except NotFound:
        if not options:
            raise
        if "default_reward" not in options:
            raise Invalid(
                "Give --default-reward: a number, or null to omit decisions with no reward."
            ) from None
        loop = context.client.start_online(policy, **options)
    return context.print_result(loop, _format_fields(loop.model_dump()))


def make_decision(
    context: CommandContext,
    policy: PolicyArgument,
    state: Annotated[str, Argument(help="A number, a label, comma-separated features, or JSON.")],
    allowed: Annotated[str | None, Option(help="The actions to choose among, as 0,2 or JSON.")] = None,
    caller: Annotated[str | None, Option(help="A key that stays in one arm.")] = None,
    episode: Annotated[str | None, Option(help="Chains decisions into transitions.")] = None,
    baseline_action: BaselineOption = None,
    decision_id: Annotated[str | None, Option(help="Your own id; a repeat gives the first answer.")] = None,
    steps_left: Annotated[int | None, Option(help="The decisions left.", show_default="the horizon")] = None,
) -> None:
    """Make and record a decision. Prints its id and its action, separated by a space."""
    decision = context.client.decision(
        policy,
        state,
        allowed=parse_action_list(allowed),
        key=caller,
        episode=episode,
        baseline_action=parse_value(baseline_action),
        decision_id=decision_id,
        steps_left=steps_left,
    )
    action = ",".join(map(str, decision.action)) if isinstance(decision.action, list) else decision.action
    context.print_result(decision, [f"{decision.decision_id} {action}"])
    if not decision.recorded:
        print_stderr("The database is unavailable, so the decision was not recorded.")


def send_reward(
    context: CommandContext,
    policy: PolicyArgument,
    decision_id: DecisionIdArgument,
    reward: Annotated[float, Argument(help="It replaces an earlier or default reward.")],
    terminated: Annotated[
        bool | None, Option("--terminated/--not-terminated", help="The episode ended.")
    ] = None,
) -> None:
    """Record a decision's reward."""
    receipt = context.client.reward(policy, decision_id, reward, terminated=terminated)
    context.print_result(receipt, ["The reward is recorded."])


def show_decision(context: CommandContext, policy: PolicyArgument, decision_id: DecisionIdArgument) -> None:
    """Show a decision's record."""
    record = context.client.decision_record(policy, decision_id)
    context.print_result(record, _format_fields(record.model_dump(exclude={"recorded"})))


def show_results(
    context: CommandContext,
    policy: PolicyArgument,
    since: Annotated[str | None, Option(help="An ISO 8601 time (UTC by default), or epoch seconds.")] = None,
) -> None:
    """Show each arm's measured reward, the verdicts and the alerts."""
    results = context.client.results(policy, since=since)
    context.print_result(results, _format_results(results))


def _format_fields(fields: dict[str, Any]) -> Iterator[str]:
    width = max(map(len, fields))
    return (f"{name:{width}}  {format_cell(value)}" for name, value in fields.items())


def _format_results(results: "Results") -> Iterator[str]:
    rows = ((a.arm, f"{a.decisions:,}", a.mean_reward, _format_interval(a.interval)) for a in results.arms)
    yield from format_table(("ARM", "DECISIONS", "MEAN REWARD", "95% INTERVAL"), rows)
    yield ""
    for result in results.comparisons:
        difference = f"difference {format_cell(result.difference)} ({_format_interval(result.interval)})"
        summary = f"{result.treatment} against {result.control}: {result.verdict}"
        yield (
            f"{summary}, {difference}. {result.note or ''}".strip()
            if result.interval
            else f"{summary}. {result.note}"
        )
    yield f"{format_count(results.pending, 'decision')} pending."
    for alert in results.alerts:
        yield f"Alert {alert.code}: {alert.detail}"


def _format_interval(interval: tuple[float, float] | None) -> str | None:
    return interval and f"{interval[0]:.4g} to {interval[1]:.4g}"
