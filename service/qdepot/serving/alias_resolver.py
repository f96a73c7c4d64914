"""Resolves a policy's alias or version number to a route, from an in-memory copy of the database's routes.

A change on this machine updates the shared change token, which forces a refresh before the next query.
Changes on other machines are found by polling. During a database outage the cached routes stay in use,
with the changes from `OutageStore`.
"""

import logging
import threading
import time
from contextlib import suppress

from qdepot.errors import Damaged, Invalid, NotFound, Unavailable
from qdepot.limits import MIB
from qdepot.policy.qtable import QTable
from qdepot.serving.outage_store import OutageStore
from qdepot.serving.table_cache import TableCache
from qdepot.storage import loops, policies, routes, versions
from qdepot.storage.database import Database
from qdepot.storage.routes import LoopRoute, Route

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
# The longest time that a query waits for another thread's refresh.
_REFRESH_TIMEOUT_SECONDS = 5
# Policies that have no cached table are prefetched only up to this cache size.
_PREFETCH_BYTES = 16 * MIB
# Queries block during a refresh, so it loads at most this many bytes.
_PRELOAD_BYTES = MIB
# Not a valid alias name. The route keeps the table that a loop explores with in the cache.
_EXPLORATION_ROUTE = ":exploration"


class AliasResolver:
    def __init__(self, database: Database, cache_bytes: int) -> None:
        self.outage_store = OutageStore(database, cache_bytes)
        self.table_cache = TableCache(database, cache_bytes, self.outage_store)
        self._database = database
        self._change_token = database.change_token
        self._seen_token = b""
        self._routes: dict[str, dict[str, Route]] = {}
        self._loops: dict[str, LoopRoute] = {}
        self._revisions: dict[str, int] = {}
        self._revision: int | None = None
        self._refreshed_at = 0.0
        self._refresh_lock = threading.Lock()
        self._routes_lock = threading.Lock()
        self._routes_changed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._poll_database, name="alias-poller", daemon=True).start()
        threading.Thread(target=self._prefetch_tables, name="table-prefetch", daemon=True).start()

    def get_cached_route(self, policy: str, version: str) -> Route | None:
        """Return the route without blocking, or None if `resolve_route` is required."""
        if self._change_token.get_value() != self._seen_token:
            return None
        policy_routes = self._routes.get(policy)
        return policy_routes.get(version) if policy_routes else None

    def resolve_route(self, policy: str, version: str) -> Route:
        """Return the route for `version`, which is a version number or an alias."""
        self._refresh_if_changed()
        version = str(int(version)) if version.isdigit() else version
        if route := self._routes.get(policy, {}).get(version):
            return route
        self._refresh_routes(policy, [int(version)] if version.isdigit() and int(version) < 2**31 else [])
        if route := self._routes.get(policy, {}).get(version):
            return route
        with self._database.read() as tx:
            if version.isdigit():
                return Route(versions.get_version_ref(tx, policy, int(version)))
            alias_names = ", ".join(policies.get_policy(tx, policy).aliases) or "none"
        raise NotFound(
            f"{policy!r} has no alias {version!r} (it has: {alias_names}). Query with version=NUMBER, "
            f"or promote a version with PUT /policy/{policy}/aliases/{version}."
        )

    def get_cached_loop(self, policy: str) -> LoopRoute | None:
        """Return the route of the policy's loop without blocking, or None if `resolve_loop` is required."""
        return self._loops.get(policy) if self._change_token.get_value() == self._seen_token else None

    def resolve_loop(self, policy: str, *, running_only: bool) -> LoopRoute:
        self._refresh_if_changed()
        route = self._loops.get(policy)
        if route is None or (running_only and not route.loop.running):
            with self._database.read() as tx:  # It may just have been started on another machine.
                return routes.read_loop_route(tx, loops.get_loop(tx, policy, running_only=running_only))
        return route

    def has_loop(self, policy: str) -> bool:
        return policy in self._loops

    def load_main_table(self, policy: str, version: str) -> QTable:
        """Return the table of a version number or of an alias's main version, ignoring any canary."""
        return self.table_cache.load_table(self.resolve_route(policy, version).main)

    def check_ready(self) -> None:
        if self._revision is None:
            self._refresh_routes()

    def _refresh_if_changed(self) -> None:
        if self._change_token.get_value() != self._seen_token:
            try:
                self._refresh_routes()
            except Unavailable:
                self._apply_saved_changes()

    def _refresh_routes(self, policy: str | None = None, version_numbers: list[int] | None = None) -> None:
        if not self._refresh_lock.acquire(timeout=_REFRESH_TIMEOUT_SECONDS):
            raise Unavailable(f"The database did not respond within {_REFRESH_TIMEOUT_SECONDS} s. Retry.")
        try:
            token, start_time = self._change_token.get_value(), time.time()
            with self._database.read() as tx:
                revision = routes.get_global_revision(tx)
                if changed := revision != self._revision or version_numbers:
                    revisions = routes.get_policy_revisions(tx)
                    stale_ids = [id for id in revisions if self._revisions.get(id) != revisions[id]]
                    stale = {id: self._get_routed_versions(id) for id in stale_ids}
                    if policy in revisions and version_numbers:
                        stale[policy] = self._get_routed_versions(policy) | set(version_numbers)
                    new_routes = routes.read_routes(tx, stale)
                    new_loops = routes.read_loop_routes(tx, stale)
            if changed:
                for id, loop_route in new_loops.items():
                    if loop_route.newest:
                        new_routes[id][_EXPLORATION_ROUTE] = Route(loop_route.newest)
                self._preload_tables(new_routes)
            with self._routes_lock:
                if changed:
                    self._routes = {id: new_routes.get(id, self._routes.get(id, {})) for id in revisions}
                    unchanged = self._loops.keys() & revisions.keys() - stale.keys()
                    self._loops = {id: self._loops[id] for id in unchanged} | new_loops
                    self._revisions, self._revision = revisions, revision
                    self._routes_changed.set()
                self._seen_token, self._refreshed_at = token, start_time
        finally:
            self._refresh_lock.release()

    def _apply_saved_changes(self) -> None:
        """Apply the changes that this machine acknowledged after the last successful refresh."""
        with self._routes_lock:
            token = self._change_token.get_value()
            # A process that has never read the database cannot tell whether a snapshot is current.
            if self._revision is not None:
                for snapshot in self.outage_store.read_snapshots(
                    saved_after=self._refreshed_at, newer_than_revision=self._revision
                ):
                    numbered_routes = {
                        name: route
                        for name, route in self._routes.get(snapshot.policy, {}).items()
                        if name.isdigit() and route.main.blob in snapshot.blob_ids
                    }
                    self._routes = self._routes | {snapshot.policy: numbered_routes | snapshot.aliases}
                    other_loops = {id: loop for id, loop in self._loops.items() if id != snapshot.policy}
                    self._loops = other_loops | snapshot.loops
            self._seen_token = token

    def _get_routed_versions(self, policy: str) -> set[int]:
        return {int(version) for version in self._routes.get(policy, ()) if version.isdigit()}

    def _preload_tables(self, new_routes: dict[str, dict[str, Route]]) -> None:
        """Load small tables before their routes apply, so that an outage meanwhile keeps the old routes."""
        cache = self.table_cache
        cached_policies = cache.list_policies()
        free_bytes = min(_PRELOAD_BYTES, cache.capacity_bytes - cache.size_bytes)
        for ref in routes.index_by_blob(new_routes).values():
            if ref.policy in cached_policies and ref.bytes <= free_bytes and not cache.get_cached(ref):
                free_bytes -= ref.bytes
                with suppress(Damaged, Invalid):  # A query for this version reports the error.
                    cache.load_table(ref)

    def _poll_database(self) -> None:
        is_unavailable = False
        while True:
            try:
                self._refresh_routes()
                if is_unavailable:
                    log.info("The database is available again.")
                is_unavailable = False
            except Unavailable as error:
                if not is_unavailable:
                    log.warning("Serving from the cache. %s", error.detail)
                is_unavailable = True
            except Exception:
                log.exception("Failed to refresh the routes.")
            time.sleep(_POLL_SECONDS)

    def _prefetch_tables(self) -> None:
        """Load routed tables in the background, for fast first queries and for serving during an outage."""
        attempted_blobs: set[str] = set()
        capacity = self.table_cache.capacity_bytes
        while self._routes_changed.wait():
            self._routes_changed.clear()
            with self._routes_lock:
                all_routes, refreshed_at = self._routes, self._refreshed_at
            refs_by_blob = routes.index_by_blob(all_routes)
            with suppress(OSError):
                self.outage_store.delete_unused_files(refs_by_blob, refreshed_at)
            cached_policies = self.table_cache.list_policies()
            self.table_cache.evict_except(refs_by_blob)
            for blob, ref in refs_by_blob.items():
                max_bytes = capacity if ref.policy in cached_policies else min(capacity, _PREFETCH_BYTES)
                if blob not in attempted_blobs and self.table_cache.size_bytes + ref.bytes <= max_bytes:
                    with suppress(Exception):  # A query for this version reports the error.
                        self.table_cache.load_table(ref)
            attempted_blobs = set(refs_by_blob)
