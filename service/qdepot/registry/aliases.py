"""Manual changes to aliases: promotion, canaries and rollback, and the hold that the last two set."""

from collections.abc import Callable
from typing import NamedTuple

from qdepot.errors import Conflict, Damaged, Invalid, NotFound
from qdepot.policy.compatibility import find_dropped_constraint, find_unreadable_query
from qdepot.policy.qtable import QTable
from qdepot.registry.history import MANUAL_REASON
from qdepot.schemas.policies import LIVE, Alias, AliasPreconditions, AliasUpdate, Policy, RollbackQuery
from qdepot.storage import aliases, policies, versions
from qdepot.storage.database import Database, Transaction

TableLoader = Callable[[versions.VersionRef], QTable]
"""Called on each target before an alias moves, outside the write lock. It raises if the table is corrupt."""


class _Move(NamedTuple):
    """The tables that are checked before an alias moves."""

    targets: list[versions.VersionRef]
    baseline: versions.VersionRef | None
    """The live version, if the targets must serve its callers."""
    is_rollback: bool


def delete_alias(tx: Transaction, policy: str, name: str, expected: AliasPreconditions) -> None:
    _get_alias(current := policies.get_policy(tx, policy), name)
    _check_preconditions(current, name, expected)
    if name == LIVE:
        raise Conflict("The alias 'live' cannot be deleted. Move it, or delete the policy.")
    aliases.write_alias(tx, policy, name, None, MANUAL_REASON, current.held)


def move_alias(
    database: Database, policy: str, name: str, request: AliasUpdate | RollbackQuery, load_table: TableLoader
) -> Policy:
    """Apply an update, or roll back: end the canary, or else restore the alias's most recent older version.

    The tables are checked outside the write lock, and again if the alias changes before the commit.
    """
    if isinstance(request, AliasUpdate) and name.isdigit():
        raise Invalid(f"The alias name {name!r} is all digits, so it would be parsed as a version number.")
    if isinstance(request, AliasUpdate) and len(set(request.versions)) < len(request.versions):
        raise Invalid("canary.version must differ from version.")
    checked_move = None
    while True:
        with database.write() as tx:
            _check_preconditions(current := policies.get_policy(tx, policy), name, request)
            if isinstance(request, AliasUpdate):
                alias = Alias(version=request.version, canary=request.canary)
            else:
                alias = Alias(version=_get_rollback_version(tx, current, name))
            live = aliases.find_live_version(tx, policy) if name == LIVE and not request.force else None
            targets = [versions.get_version_ref(tx, policy, version) for version in alias.versions]
            is_rollback = live is not None and max(alias.versions) <= live.ref.version
            if (move := _Move(targets, live.ref if live else None, is_rollback)) == checked_move:
                aliases.write_alias(
                    tx, policy, name, alias, MANUAL_REASON, _decide_hold(current, name, alias)
                )
                return policies.get_policy(tx, policy)
        _check_tables(checked_move := move, load_table)


def _check_preconditions(policy: Policy, name: str, expected: AliasUpdate | AliasPreconditions) -> None:
    alias = policy.aliases.get(name)
    version, canary = alias.version if alias else 0, alias.canary.version if alias and alias.canary else 0
    if expected.expected_version not in (None, version):
        actual = f"names version {version}" if alias else "does not exist"
        mismatch = f"{actual}, and expected_version is {expected.expected_version}"
    elif expected.expected_canary not in (None, canary):
        actual = f"has a canary on version {canary}" if canary else "has no canary"
        mismatch = f"{actual}, and expected_canary is {expected.expected_canary}"
    else:
        return
    raise Conflict(
        f"The alias {name!r} {mismatch}. Nothing was changed; read the policy again.",
        current=alias.model_dump() if alias else None,
    )


def _check_tables(move: _Move, load_table: TableLoader) -> None:
    tables = {ref.version: load_table(ref) for ref in move.targets}
    if move.baseline is None:
        return
    tables.pop(move.baseline.version, None)
    try:
        live = load_table(move.baseline)
    except Damaged:  # It serves no callers.
        return
    for version, table in tables.items():
        dropped = None if move.is_rollback else find_dropped_constraint(live, table)
        if reason := find_unreadable_query(live, table) or dropped:
            raise Conflict(
                f"Version {version} would break the callers of version {move.baseline.version}: {reason}. "
                "Set force to serve it regardless.",
                needs_force=True,
            )


def _decide_hold(policy: Policy, name: str, alias: Alias) -> bool:
    if name != LIVE:
        return policy.held
    if alias.canary or alias.version == max(policy.versions):
        return alias.canary is not None
    return policy.held or (LIVE in policy.aliases and alias.version <= policy.aliases[LIVE].version)


def _get_rollback_version(tx: Transaction, policy: Policy, name: str) -> int:
    alias = _get_alias(policy, name)
    current = alias.version
    target = current if alias.canary else aliases.find_previous_version(tx, policy.id, name, before=current)
    if target is None:
        raise Conflict(
            f"No version of {policy.id!r} older than {current} was ever {name}. Promote by number."
        )
    return target


def _get_alias(policy: Policy, name: str) -> Alias:
    if name not in policy.aliases:
        raise NotFound(f"{policy.id!r} has no alias {name!r}.")
    return policy.aliases[name]
