"""The service behind the action, batch and inference routes, for both Flask and the fast path."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from qdepot.errors import Invalid, UnknownState
from qdepot.policy.batch_selection import AllowedByState, StepsLeft, select_actions
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import GREEDY, SelectionOptions, parse_allowed_actions, select_action
from qdepot.schemas.actions import ChoiceQuery
from qdepot.serving.alias_resolver import AliasResolver
from qdepot.serving.canary import draw_canary_or_main
from qdepot.serving.counters import QueryCounter, QueryCounters
from qdepot.storage.versions import VersionRef

LoadedVersion = tuple[VersionRef, QTable]
TablePredicate = Callable[[QTable], bool]


class ActionService:
    def __init__(self, alias_resolver: AliasResolver, counters: QueryCounters) -> None:
        self._alias_resolver = alias_resolver
        self._cache = alias_resolver.table_cache
        self._counters = counters

    def resolve_version(self, policy: str, version: str, key: str | None) -> LoadedVersion:
        ref = draw_canary_or_main(self._alias_resolver.resolve_route(policy, version), key)
        return ref, self._cache.get_cached(ref) or self._cache.load_table(ref)

    def resolve_cached(
        self, policy: str, version: str, key: str | None, is_slow: TablePredicate | None = None
    ) -> LoadedVersion | None:
        """Like `resolve_version`, but return None if a table of the route is not cached or `is_slow`.

        Both tables are checked before the draw, since a second draw in Flask would bias the canary's share.
        """
        route = self._alias_resolver.get_cached_route(policy, version)
        if route is None or not (main := self._cache.get_cached(route.main)) or (is_slow and is_slow(main)):
            return None
        if route.canary is None:
            return route.main, main
        if not (canary := self._cache.get_cached(route.canary)) or (is_slow and is_slow(canary)):
            return None
        ref = draw_canary_or_main(route, key)
        return ref, main if ref is route.main else canary

    def get_counter(self, ref: VersionRef) -> QueryCounter:
        return self._counters.get_counter(ref.policy, ref.version)

    def select_action(self, loaded: LoadedVersion, state: str, query: ChoiceQuery) -> dict[str, Any]:
        start_time = perf_counter()
        ref, table = loaded
        counter = self._counters.get_counter(ref.policy, ref.version)
        try:
            decision = select_action(
                table.select_stage(query.steps_left), state, _parse_options(table, query)
            )
            if "fallback" in decision or "extrapolated" in decision:
                counter.record_unknown(1)
        except UnknownState:
            counter.record_unknown(1)
            raise
        finally:
            counter.record_query(1, perf_counter() - start_time)
        return {"policy": ref.policy, "version": ref.version, **decision}

    def select_actions(
        self,
        loaded: LoadedVersion,
        states: Sequence[Any],
        query: ChoiceQuery,
        steps_left: StepsLeft = None,
        allowed: AllowedByState = None,
        *,
        for_json: bool = False,
    ) -> dict[str, Any]:
        start_time = perf_counter()
        ref, table = loaded
        if steps_left is not None and query.steps_left is not None:
            raise Invalid("Give steps_left in the query or in the body, not both.")
        steps_left = query.steps_left if steps_left is None else steps_left
        decisions = select_actions(
            table, states, _parse_options(table, query), steps_left, allowed, for_json=for_json
        )
        counter = self._counters.get_counter(ref.policy, ref.version)
        unknown_count = sum(error["code"] == UnknownState.code for error in decisions["errors"])
        flags = [decisions[name] for name in ("fallback", "extrapolated") if name in decisions]
        counter.record_unknown(unknown_count + sum(map(any, zip(*flags, strict=True))))
        counter.record_query(len(states), perf_counter() - start_time)
        return {"policy": ref.policy, "version": ref.version, **decisions}


def _parse_options(table: QTable, query: ChoiceQuery) -> SelectionOptions:
    if query.is_plain:
        return GREEDY
    return SelectionOptions(parse_allowed_actions(table, query.allowed), query.explain, query.epsilon)
