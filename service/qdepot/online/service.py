"""The service behind the decision and reward routes, for both Flask and the fast path.

Each request has two steps: `prepare_*` returns its write, and the caller passes the result of the commit to
the function that builds the response.
"""

import time
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import orjson
from pydantic import ValidationError

from qdepot import limits
from qdepot.errors import Invalid, NotFound, TooLarge, Unavailable, format_value
from qdepot.online.decider import Decider, Draw, LoopTables
from qdepot.online.recorder import PendingWrite
from qdepot.online.records import DecisionDetails
from qdepot.policy.batch_selection import check_batch_size
from qdepot.schemas.online import DecisionBatchRequest, DecisionRequest, Reward
from qdepot.schemas.validation import format_validation_errors
from qdepot.serving.alias_resolver import AliasResolver
from qdepot.serving.counters import QueryCounters
from qdepot.serving.response_size import check_response_size
from qdepot.storage.decisions import RewardUpdate
from qdepot.storage.loops import Loop
from qdepot.storage.routes import LoopRoute

Json = dict[str, Any]
LoadedLoop = tuple[Decider, LoopTables]
PreparedRequest = tuple[PendingWrite, Callable[[bool], Json]]
"""The write, and a function from whether it was committed to the response body."""

# A rewarded decision waits this long for its episode's next decision, which saves rewriting its row.
_NEXT_DECISION_GRACE_SECONDS = 1
_DECISION_FIELDS = ("decision_id", "action", "propensity", "version", "arm", "recorded")
_BATCH_FIELDS = ("decision_ids", "actions", "propensities", "versions", "arms")
_VERSION, _IS_UNKNOWN = map(DecisionDetails._fields.index, ("version", "is_unknown_state"))


class OnlineService:
    def __init__(self, alias_resolver: AliasResolver, counters: QueryCounters) -> None:
        self._alias_resolver = alias_resolver
        self._cache = alias_resolver.table_cache
        self._counters = counters
        self._deciders: dict[str, Decider] = {}

    def load_loop(self, policy: str) -> LoadedLoop:
        route = self._alias_resolver.resolve_loop(policy, running_only=True)
        live, canary, newest = (ref and self._cache.load_table(ref) for ref in route.refs)
        tables = live, canary, newest
        return self._get_decider(route, tables), tables

    def get_cached_loop(self, policy: str) -> LoadedLoop | None:
        """Like `load_loop`, but return None instead of blocking on the database."""
        route = self._alias_resolver.get_cached_loop(policy)
        if route is None or not route.loop.running:
            return None
        get_cached, (live, canary, newest) = self._cache.get_cached, (refs := route.refs)
        tables = live and get_cached(live), canary and get_cached(canary), newest and get_cached(newest)
        if tables.count(None) > refs.count(None):
            return None
        return self._get_decider(route, tables), tables

    def prepare_decision(self, loaded: LoadedLoop, body: DecisionRequest) -> PreparedRequest:
        decider, tables = loaded
        loop = decider.route.loop
        draw = decider.draw_decision(
            tables,
            body.state,
            body.allowed,
            body.key,
            body.episode,
            body.baseline_action,
            body.decision_id,
            body.steps_left,
        )
        write = PendingWrite(loop.id, (draw[0],))

        def build_response(is_recorded: bool) -> Json:
            values = *self._finish_draw(loop, draw, write, is_recorded), is_recorded
            return dict(zip(_DECISION_FIELDS, values, strict=True))

        return write, build_response

    def prepare_decisions(self, loaded: LoadedLoop, body: DecisionBatchRequest) -> PreparedRequest:
        check_batch_size(state_count := len(body.states))
        decider, tables = loaded
        # An action counts four times, since it is also in a record that stays in memory until the commit.
        check_response_size(state_count, state_count * 4 * decider.max_action_bytes)
        loop = decider.route.loop
        optional = body.allowed, body.keys, body.episodes, body.baseline_actions, body.decision_ids
        columns: list[Any] = [body.states, *(items or repeat(None) for items in optional)]
        columns.append(body.steps_left if isinstance(body.steps_left, list) else repeat(body.steps_left))
        draws: list[Draw | None] = []
        errors = []
        for index, arguments in enumerate(zip(*columns, strict=False)):
            try:
                draws.append(decider.draw_decision(tables, *arguments))
            except Invalid as error:
                draws.append(None)
                errors.append({"index": index, "code": error.code, "detail": error.detail})
        write = PendingWrite(loop.id, [draw[0] for draw in draws if draw])

        def build_response(is_recorded: bool) -> Json:
            rows = [draw and self._finish_draw(loop, draw, write, is_recorded) for draw in draws]
            lists = {name: [row and row[i] for row in rows] for i, name in enumerate(_BATCH_FIELDS)}
            return {**lists, "errors": errors, "recorded": is_recorded}

        return write, build_response

    def _get_decider(self, route: LoopRoute, tables: LoopTables) -> Decider:
        decider = self._deciders.get(route.loop.policy)
        if decider is None or decider.route is not route:
            has_loop = self._alias_resolver.has_loop
            self._deciders = {
                policy: entry for policy, entry in self._deciders.copy().items() if has_loop(policy)
            }
            decider = self._deciders[route.loop.policy] = Decider(route, tables)
        return decider

    def _finish_draw(self, loop: Loop, draw: Draw, write: PendingWrite, is_recorded: bool) -> Sequence[Any]:
        """Count the decision, and return its id, action, propensity, version and arm as first recorded."""
        row, details = draw
        if is_recorded and write.stored_details:
            details = orjson.loads(write.stored_details.get(row[1], row[3]))
        counter = self._counters.get_counter(loop.policy, details[_VERSION])
        counter.record_decision(details[_IS_UNKNOWN], is_recorded)
        return row[1], *details[:4]


def prepare_rewards(loop: Loop, body: object) -> PreparedRequest:
    """`body` is the parsed JSON. In an array, an invalid item is an entry in `errors`."""
    if not isinstance(body, dict | list):
        raise Invalid(f"The body must be a JSON object or an array of them, not {format_value(body)}.")
    if len(body) > limits.BATCH_STATES:
        raise TooLarge(
            f"The batch has {len(body):,} rewards; the limit is {limits.BATCH_STATES:,}. Split it."
        )
    now, joins_early = time.time(), loop.config.default_reward is None
    schedule = joins_early, now, now + _NEXT_DECISION_GRACE_SECONDS
    updates: dict[int, RewardUpdate] = {}
    errors: list[Json] = []
    for index, item in enumerate(body if isinstance(body, list) else [body]):
        try:
            reward = Reward.__pydantic_validator__.validate_python(item)
        except ValidationError as error:
            detail = format_validation_errors(Reward, item, error.errors(include_url=False))
            if isinstance(body, dict):
                raise Invalid(detail) from None
            errors.append({"index": index, "code": Invalid.code, "detail": detail})
        else:
            fields = str(reward.decision_id), reward.reward + 0.0, reward.terminated
            updates[index] = RewardUpdate(loop.id, *fields, *schedule)
    write = PendingWrite(loop.id, (), list(updates.values()))

    def build_response(is_recorded: bool) -> Json:
        if not is_recorded:
            raise Unavailable(
                "The database is unavailable, so the rewards are not recorded. Send them again."
            )
        unknown_ids = write.unknown_ids or ()
        unknown = [
            {"index": index, "code": NotFound.code, "decision_id": update.decision_id}
            | {"detail": describe_unknown_decision(loop, update.decision_id)}
            for index, update in updates.items()
            if update.decision_id in unknown_ids
        ]
        all_errors = sorted(errors + unknown, key=lambda error: error["index"])
        return {"accepted": len(updates) - len(unknown), "errors": all_errors}

    return write, build_response


def describe_unknown_decision(loop: Loop, decision_id: str) -> str:
    seconds = loop.config.reward_timeout + loop.config.retention
    retention = f"Records are kept for {seconds:,.10g} s."
    return f"{loop.policy!r} has no decision {format_value(decision_id)}. {retention}"
