"""SQL for policies. A policy owns a sequence of versions and their aliases."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import RowMapping, delete, insert, select, update

from qdepot.errors import NotFound, format_suggestion
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.policies import Alias, JobOutcome, Policy, Retraining
from qdepot.storage import blobs
from qdepot.storage.database import Transaction
from qdepot.storage.pagination import fetch_page
from qdepot.storage.schema import aliases, changes, jobs, online_loops, policies, retrainings, versions


def get_policy(tx: Transaction, policy: str) -> Policy:
    return _build_policies(tx, [get_policy_row(tx, policy)])[0]


def list_policies(tx: Transaction, query: PageQuery) -> Page[Policy]:
    page: Page[dict[str, Any]] = fetch_page(tx, select(policies), policies.c.id, query, dict)
    return Page(items=_build_policies(tx, page.items), next=page.next)


def get_policy_row(tx: Transaction, policy: str) -> RowMapping:
    if row := tx.execute(select(policies).filter_by(id=policy)).mappings().first():
        return row
    policy_ids = tx.execute(select(policies.c.id).limit(1000)).scalars()
    raise NotFound(f"There is no policy {policy!r}.{format_suggestion(policy, policy_ids)}")


def has_policy(tx: Transaction, policy: str) -> bool:
    return tx.execute(select(policies.c.id).filter_by(id=policy)).first() is not None


def create_policy_if_missing(tx: Transaction, policy: str) -> None:
    if not has_policy(tx, policy):
        now, columns = time.time(), {"id": policy, "revision": 0, "last_version": 0, "held": False}
        tx.execute(insert(policies), columns | {"created_at": now, "updated_at": now})


def allocate_version(tx: Transaction, policy: str) -> int:
    """Return the next version number, and create the policy if it is new. Numbers are never reused."""
    create_policy_if_missing(tx, policy)
    version: int = tx.execute(select(policies.c.last_version).filter_by(id=policy)).scalar_one() + 1
    update_policy(tx, policy, last_version=version)
    return version


def update_policy(tx: Transaction, policy: str, **columns: object) -> None:
    """Every write to a policy must call this: it increments the revision that web workers poll."""
    revision = tx.execute(update(changes).values(revision=changes.c.revision + 1).returning(changes)).scalar()
    statement = update(policies).filter_by(id=policy)
    tx.execute(statement.values(revision=revision, updated_at=time.time(), **columns))
    tx.after_commit.append(tx.database.change_token.signal_change)


def delete_policy_rows(tx: Transaction, policy: str) -> None:
    get_policy_row(tx, policy)
    update_policy(tx, policy)
    blobs.schedule_deletion(tx, select(versions.c.blob).filter_by(policy=policy))
    tx.execute(delete(policies).filter_by(id=policy))


def _build_policies(tx: Transaction, rows: Sequence[Mapping[Any, Any]]) -> list[Policy]:
    ids = [row["id"] for row in rows]
    policy_versions = defaultdict(list)
    statement = select(versions.c.policy, versions.c.version).where(versions.c.policy.in_(ids))
    for policy, version in tx.execute(statement.order_by(versions.c.version)):
        policy_versions[policy].append(version)
    policy_aliases: defaultdict[str, dict[str, Alias]] = defaultdict(dict)
    for alias in tx.execute(select(aliases).where(aliases.c.policy.in_(ids)).order_by(aliases.c.name)):
        policy_aliases[alias.policy][alias.name] = Alias(version=alias.version, canary=alias.canary)
    trigger_query = select(retrainings, jobs.c.id, jobs.c.status, jobs.c.error).where(
        retrainings.c.policy.in_(ids)
    )
    trigger_rows = tx.execute(trigger_query.outerjoin(jobs, jobs.c.id == retrainings.c.last_job)).mappings()
    triggers = {row["policy"]: _make_retraining(**row) for row in trigger_rows}
    running = select(online_loops.c.policy).where(online_loops.c.policy.in_(ids), online_loops.c.running)
    online_ids = set(tx.execute(running).scalars())
    return [
        Policy(
            **row,
            versions=policy_versions[id],
            aliases=policy_aliases[id],
            retraining=triggers.get(id),
            online=id in online_ids,
        )
        for id, row in zip(ids, rows, strict=True)
    ]


def _make_retraining(request: dict[str, Any], last_job: str | None, **row: Any) -> Retraining:
    options = {name: request[name] for name in ("keep_versions", "promote") if name in request}
    return Retraining(last_job=JobOutcome(**row) if row["id"] else None, **options, **row)
