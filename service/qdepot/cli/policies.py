"""qdepot policies, promote, rollback, history and stop-retraining."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import LimitOption, PolicyArgument
from qdepot.cli.output import format_table
from qdepot.errors import Invalid

if TYPE_CHECKING:
    from qdepot.schemas.policies import Alias, AliasChange, Policy, Version

AliasOption = Annotated[str, Option("--alias", help="The alias to move.")]
ExpectedOption = Annotated[int | None, Option(help="Fail unless the alias now names this version.")]
ForceOption = Annotated[bool, Option("--force", help="Even if it would break the live version's callers.")]


def show_policies(
    context: CommandContext,
    policy: Annotated[str | None, Argument(help="Show this policy's versions.")] = None,
    limit: LimitOption = 100,
) -> None:
    """List the policies, or show one."""
    if policy is not None:
        result = context.client.policy(policy)
        versions = islice(context.client.versions(policy), limit)
        return context.print_result(result, _format_policy(result, versions))
    policies = list(islice(context.client.policies(), limit))
    rows = ((p.id, _format_target(p.aliases.get("live")), len(p.versions), p.updated_at) for p in policies)
    return context.print_result(policies, format_table(("POLICY", "LIVE", "VERSIONS", "UPDATED"), rows))


def promote_version(
    context: CommandContext,
    policy: PolicyArgument,
    version: Annotated[int | None, Argument(help="The version number.", show_default="the newest")] = None,
    canary: Annotated[
        float | None, Option(metavar="SHARE", help="Route only this fraction of queries to it, as 0.1.")
    ] = None,
    auto: Annotated[bool, Option("--auto", help="Let the online results promote or end the canary.")] = False,
    alias: AliasOption = "live",
    expected_version: ExpectedOption = None,
    force: ForceOption = False,
) -> None:
    """Make a version live, for all callers or as a canary."""
    options: dict[str, Any] = {"alias": alias, "expected_version": expected_version, "force": force}
    if auto and canary is None:
        raise Invalid("--auto needs --canary.")
    if canary is None:
        updated_policy = context.client.promote(policy, version, **options)
    elif version is None:
        raise Invalid(f"Name the canary's version, as in: qdepot promote {policy} 2 --canary {canary}")
    else:
        updated_policy = context.client.canary(policy, version, canary, auto=auto, **options)
    context.print_result(updated_policy, _format_aliases(updated_policy))


def rollback_alias(
    context: CommandContext,
    policy: PolicyArgument,
    alias: AliasOption = "live",
    expected_version: ExpectedOption = None,
    force: ForceOption = False,
) -> None:
    """End a canary, or restore the older version that was live."""
    updated_policy = context.client.rollback(
        policy, alias=alias, expected_version=expected_version, force=force
    )
    context.print_result(updated_policy, _format_aliases(updated_policy))


def show_history(context: CommandContext, policy: PolicyArgument, limit: LimitOption = 100) -> None:
    """List the changes to a policy's aliases, newest first."""
    changes = list(islice(context.client.history(policy), limit))
    rows = ((c.at, c.alias, c.event.replace("_", " "), _format_target(c), c.reason) for c in changes)
    context.print_result(changes, format_table(("TIME", "ALIAS", "EVENT", "VERSION", "REASON"), rows))


def stop_retraining(context: CommandContext, policy: PolicyArgument) -> None:
    """End a policy's retraining. Its versions and its dataset stay."""
    context.client.delete_retraining(policy)
    context.print_result(context.client.policy(policy), [f"{policy} is no longer retrained."])


def _format_policy(policy: "Policy", versions: Iterator["Version"]) -> Iterator[str]:
    yield from _format_aliases(policy)
    if trigger := policy.retraining:
        growth = f", and has grown by {trigger.growth * 100:g}%" if trigger.growth else ""
        yield f"It is retrained each time {trigger.dataset} has {trigger.after:,} new rows{growth}."
        if (job := trigger.last_job) and job.status == "failed":
            yield f"The last automatic job, {job.id}, failed: {job.error}"
    yield ""
    yield from format_table(("VERSION", "VALUE", "STATES", "METHOD", "CREATED"), map(_format_row, versions))


def _format_aliases(policy: "Policy") -> Iterator[str]:
    for name, alias in policy.aliases.items():
        yield f"{policy.id}: {name} is version {_format_target(alias)}."
    if "live" not in policy.aliases:
        yield f"{policy.id}: no version is live."
    if policy.held:
        yield "Automatic promotion is on hold until the newest version is promoted."


def _format_target(alias: "Alias | AliasChange | None") -> str | None:
    if alias and alias.canary:
        return f"{alias.version}, with {alias.canary.share * 100:g}% on {alias.canary.version}"
    return str(alias.version) if alias and alias.version else None


def _format_row(version: "Version") -> tuple[object, ...]:
    report = version.report
    method = report.algorithm if report else "imported"
    return version.version, report and report.value, f"{version.states:,}", method, version.created_at
