"""SQL for the routing table (policy and alias to version) that each web worker caches."""

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import select, tuple_

from qdepot.schemas.policies import LIVE
from qdepot.storage import loops
from qdepot.storage.database import Transaction
from qdepot.storage.loops import Loop
from qdepot.storage.pagination import split_batches
from qdepot.storage.schema import alias_changes, aliases, online_loops, policies, versions
from qdepot.storage.versions import SELECT_REFS, VersionRef

_MAX_CANARY_CHANGES = 1000


class Route(NamedTuple):
    main: VersionRef
    canary: VersionRef | None = None
    share: float = 0


class LoopRoute(NamedTuple):
    loop: Loop
    live: Route | None
    canary_id: int
    """The number of the alias change that started the present canary, or 0."""
    newest: VersionRef | None
    """The version that exploration follows instead of the live one."""
    newest_supersedes_live: bool
    """Whether both were trained on the same dataset."""

    @property
    def refs(self) -> tuple[VersionRef | None, VersionRef | None, VersionRef | None]:
        """The live, the canary and the newest version."""
        return (self.live.main, self.live.canary, self.newest) if self.live else (None, None, self.newest)


def get_global_revision(tx: Transaction) -> int:
    """Uses raw SQL for speed, since every web worker polls it."""
    return int(tx.connection.exec_driver_sql("SELECT revision FROM changes").scalar_one())


def get_policy_revisions(tx: Transaction) -> dict[str, int]:
    """Return each policy's revision, highest first."""
    statement = select(policies.c.id, policies.c.revision).order_by(policies.c.revision.desc())
    return {row.id: row.revision for row in tx.execute(statement)}


def read_routes(tx: Transaction, requested: dict[str, set[int]]) -> dict[str, dict[str, Route]]:
    """For each policy in `requested`, return a route for each alias and each existing requested version."""
    routes: dict[str, dict[str, Route]] = {policy: {} for policy in requested}
    for batch in split_batches(list(requested)):
        alias_rows = tx.execute(select(aliases).where(aliases.c.policy.in_(batch))).all()
        keys = {(policy, version) for policy in batch for version in requested[policy]}
        keys |= {(alias.policy, alias.version) for alias in alias_rows}
        keys |= {(alias.policy, alias.canary["version"]) for alias in alias_rows if alias.canary}
        statement = SELECT_REFS.where(tuple_(versions.c.policy, versions.c.version).in_(keys))
        refs = {(row.policy, row.version): VersionRef(*row) for row in tx.execute(statement)}
        for (policy, version), ref in refs.items():
            if version in requested[policy]:
                routes[policy][str(version)] = Route(ref)
        for policy, name, version, canary in alias_rows:
            split = (refs[policy, canary["version"]], canary["share"]) if canary else (None, 0)
            routes[policy][name] = Route(refs[policy, version], *split)
    return routes


def index_by_blob(routes_by_policy: dict[str, dict[str, Route]]) -> dict[str, VersionRef]:
    all_routes = [route for policy_routes in routes_by_policy.values() for route in policy_routes.values()]
    return {ref.blob: ref for route in all_routes for ref in route[:2] if ref}


def read_loop_routes(tx: Transaction, policy_ids: Collection[str]) -> dict[str, LoopRoute]:
    batches = (
        loops.list_loops(tx, online_loops.c.policy.in_(ids)) for ids in split_batches(list(policy_ids))
    )
    return {loop.policy: read_loop_route(tx, loop) for batch in batches for loop in batch}


def read_loop_route(tx: Transaction, loop: Loop) -> LoopRoute:
    """Exploration follows a version that the gate held back, but not past a rollback or a canary."""
    policy, newest_version = loop.policy, loop.newest_version or 0
    routes = read_routes(tx, {policy: {newest_version}})[policy]
    live, newest = routes.get(LIVE), routes.get(str(newest_version))
    if live and live.canary:
        return LoopRoute(loop, live, _find_canary_id(tx, policy), None, False)
    is_held = tx.execute(select(policies.c.held).filter_by(id=policy)).scalar()
    if (
        not (live and newest)
        or is_held
        or live.main.version >= newest_version
        or loop.config.exploration != "thompson"
    ):
        return LoopRoute(loop, live, 0, None, False)
    trained_on = tx.execute(
        select(versions.c.trained_on).filter_by(policy=policy, version=live.main.version)
    ).scalar()
    return LoopRoute(loop, live, 0, newest.main, (trained_on or {}).get("dataset") == loop.config.dataset)


def _find_canary_id(tx: Transaction, policy: str) -> int:
    """A change of the canary's share continues the same experiment."""
    statement = (
        select(alias_changes).filter_by(policy=policy, alias=LIVE).order_by(alias_changes.c.number.desc())
    )
    changes = tx.execute(statement.limit(_MAX_CANARY_CHANGES)).all()
    _, run = next(
        groupby(changes, lambda change: (change.version, change.canary and change.canary["version"]))
    )
    return int(min(change.number for change in run))
