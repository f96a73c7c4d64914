"""SQL for aliases (named pointers to versions) and their history."""

import time
from typing import Any, NamedTuple

from sqlalchemy import delete, insert, select

from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.policies import LIVE, Alias
from qdepot.storage import policies, schema, versions
from qdepot.storage.database import Transaction
from qdepot.storage.pagination import fetch_page
from qdepot.storage.schema import alias_changes, aliases


class LiveVersion(NamedTuple):
    ref: versions.VersionRef
    held: bool


def find_live_version(tx: Transaction, policy: str) -> LiveVersion | None:
    statement = select(aliases.c.version, schema.policies.c.held).join(schema.policies)
    live = tx.execute(statement.where(aliases.c.policy == policy, aliases.c.name == LIVE)).first()
    return LiveVersion(versions.get_version_ref(tx, policy, live.version), live.held) if live else None


def find_previous_version(tx: Transaction, policy: str, name: str, before: int) -> int | None:
    """Return the existing version below `before` that the alias `name` pointed to most recently."""
    version, existing = alias_changes.c.version, select(schema.versions.c.version).filter_by(policy=policy)
    statement = select(version).filter_by(policy=policy, alias=name).order_by(alias_changes.c.number.desc())
    return tx.execute(statement.where(version < before, version.in_(existing)).limit(1)).scalar()


def list_alias_changes(tx: Transaction, policy: str, query: PageQuery) -> Page[dict[str, Any]]:
    """Return history rows, each with the `previous_version` and `previous_canary` of its alias."""
    policies.get_policy_row(tx, policy)
    earlier = alias_changes.alias()
    previous = select(earlier).filter_by(policy=policy, alias=alias_changes.c.alias)
    previous = previous.where(earlier.c.number < alias_changes.c.number).order_by(earlier.c.number.desc())
    previous_columns = [
        previous.with_only_columns(earlier.c[name]).limit(1).scalar_subquery().label(f"previous_{name}")
        for name in ("version", "canary")
    ]
    statement = select(alias_changes, *previous_columns).where(alias_changes.c.policy == policy)
    return fetch_page(tx, statement, alias_changes.c.number, query, dict)


def write_alias(
    tx: Transaction, policy: str, name: str, alias: Alias | None, reason: str, held: bool
) -> None:
    """Set the alias `name`, or delete it if `alias` is None. Also write the history and `held`."""
    columns = {"policy": policy} | (alias.model_dump() if alias else {})
    tx.execute(delete(aliases).filter_by(policy=policy, name=name))
    if alias:
        tx.execute(insert(aliases), columns | {"name": name})
    tx.execute(insert(alias_changes), columns | {"alias": name, "reason": reason, "at": time.time()})
    policies.update_policy(tx, policy, held=held)
