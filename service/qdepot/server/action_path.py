"""Single action queries on the fast path, with a cache of the responses that depend on the URL alone."""

import re
from functools import lru_cache, partial
from time import perf_counter
from typing import NamedTuple

import orjson

from qdepot.api.context import AppContext
from qdepot.api.parsing import decode_query_text, parse_query
from qdepot.errors import QdepotError
from qdepot.policy.qtable import QTable
from qdepot.schemas.actions import ChoiceQuery
from qdepot.server.responses import JSON_HEADER, RawResponse, make_error_response
from qdepot.serving.action_service import LoadedVersion, TablePredicate
from qdepot.serving.counters import QueryCounter
from qdepot.storage.versions import VersionRef

# More actions would block the event loop for too long.
_MAX_ACTIONS_WITH_OPTIONS = 2000
_MAX_CACHED_RESPONSES = 8192
_MAX_CACHED_BYTES = 512
"""Of one URL and its response body."""

# Only visible ASCII matches, since a URL need not have passed the HTTP parser. `_PAIR` has no & or #.
_PAIR = rb"""[!"$%'-~]*+"""
_match_url = re.compile(
    rb"/policy/([\w.-]+)/action\?(?>((?:%b&)*?)state=)(%b)((?:&%b)*+)" % (_PAIR, _PAIR, _PAIR)
).fullmatch


class _CachedResponse(NamedTuple):
    ref: VersionRef
    query: ChoiceQuery
    is_slow: TablePredicate | None
    counter: QueryCounter
    response: RawResponse


class ActionHandler:
    def __init__(self, context: AppContext) -> None:
        self._service = context.action_service
        self._responses: dict[bytes, _CachedResponse] = {}

    def handle_request(self, url: bytes) -> RawResponse | None:
        """The caller must be authorized. Return None to defer to Flask."""
        if not (cached := self._responses.get(url)):
            return self._parse_and_respond(url)
        start_time = perf_counter()
        ref, query, is_slow, counter, response = cached
        # The version is resolved for every request, so a promotion or a canary needs no invalidation.
        loaded = self._service.resolve_cached(ref.policy, query.version, query.key, is_slow)
        if not loaded or loaded[0] is not ref:
            return loaded and self._parse_and_respond(url, loaded)
        counter.record_query(1, perf_counter() - start_time)
        return response

    def _parse_and_respond(self, url: bytes, loaded: LoadedVersion | None = None) -> RawResponse | None:
        if not (match := _match_url(url)):
            return None
        policy, before, state, after = match.groups()
        try:
            query, is_slow = _parse_options(before + after)
        except QdepotError:
            return None
        loaded = loaded or self._service.resolve_cached(policy.decode(), query.version, query.key, is_slow)
        if not loaded:
            return None
        try:
            decision = self._service.select_action(loaded, decode_query_text(state.decode()), query)
        except QdepotError as error:
            # Unknown states are frequent, and Flask would count this query a second time.
            return make_error_response(error)
        response = 200, JSON_HEADER, orjson.dumps(decision)
        is_counted_as_unknown = "fallback" in decision or "extrapolated" in decision
        is_small = len(url) + len(response[2]) <= _MAX_CACHED_BYTES
        if query.epsilon is None and is_small and not is_counted_as_unknown:
            if len(self._responses) == _MAX_CACHED_RESPONSES:
                self._responses.clear()
            counter = self._service.get_counter(ref := loaded[0])
            self._responses[url] = _CachedResponse(ref, query, is_slow, counter, response)
        return response


@lru_cache(64)
def _parse_options(options: bytes) -> tuple[ChoiceQuery, TablePredicate | None]:
    """`options` has every parameter but `state`. Return them, and the `is_slow` of `resolve_cached`."""
    query = parse_query(ChoiceQuery, options)
    return query, None if query.is_plain else partial(_is_slow_query, query)


def _is_slow_query(query: ChoiceQuery, table: QTable) -> bool:
    """The first explanation of a tree builds all its rules."""
    return table.actions.size > _MAX_ACTIONS_WITH_OPTIONS or (query.explain and table.states.is_tree)
