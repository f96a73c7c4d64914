"""The fast path: serves queries for cached versions on the event loop, and leaves all others to Flask."""

import re

from qdepot.api.authorization import Headers, Permission
from qdepot.api.context import AppContext
from qdepot.api.inference.call import InferenceCall
from qdepot.api.large_requests import LARGE_BYTES
from qdepot.api.parsing import parse_body, parse_query
from qdepot.api.peers import Peer
from qdepot.errors import QdepotError
from qdepot.policy.batch_selection import encode_json
from qdepot.schemas.actions import ChoiceQuery, States
from qdepot.schemas.policies import LIVE
from qdepot.server.action_path import ActionHandler
from qdepot.server.append_path import AppendHandler, AsgiApp
from qdepot.server.online_path import OnlineHandler
from qdepot.server.responses import (
    JSON_HEADER,
    DeferredResponse,
    RawResponse,
    encode_headers,
    make_error_response,
)
from qdepot.serving.action_service import LoadedVersion
from qdepot.serving.response_size import estimate_response_bytes

# A larger batch would block the event loop for too long.
MAX_BODY_BYTES = 128 * 1024
_MAX_STATES = 2000


_match_batch = re.compile(rb"/policy/([\w.-]+)/actions\??((?<=\?)[^#]*|)").fullmatch
_match_infer = re.compile(rb"/v2/models/([\w.-]+)(?:/versions/([\w.-]+))?/infer").fullmatch
_match_online = re.compile(rb"/policy/([\w.-]+)/(decisions?|rewards)").fullmatch
_match_append = re.compile(rb"/datasets/([\w.-]+)\??((?<=\?)[^#]*|)").fullmatch
_QUERY_PERMISSION, _APPEND_PERMISSION = Permission.QUERY, Permission.APPEND


class FastPathHandler:
    def __init__(self, context: AppContext, app: AsgiApp) -> None:
        self._authorize_request = context.authorizer.authorize_request
        self._service = context.action_service
        self.actions = ActionHandler(context)
        self._online = OnlineHandler(context)
        self._appends = AppendHandler(context, app)

    def handle_request(
        self, method: bytes, url: bytes, body: bytes, peer: Peer, headers: Headers
    ) -> RawResponse | DeferredResponse | None:
        """Return None to defer to Flask, as for every request that is rejected before a table lookup."""
        try:
            if method == b"GET" and b"/action?" in url:
                self._authorize_request(_QUERY_PERMISSION, peer, headers)
                return self.actions.handle_request(url)
            if method == b"POST" and b"content-encoding" not in headers:
                if match := _match_online(url):
                    self._authorize_request(_APPEND_PERMISSION, peer, headers)
                    return self._online.handle_request(match[1].decode(), match[2], body)
                if match := _match_append(url):
                    self._authorize_request(_APPEND_PERMISSION, peer, headers)
                    return self._appends.handle_request(match[1].decode(), match[2], body, peer, headers)
                self._authorize_request(_QUERY_PERMISSION, peer, headers)
                if match := _match_batch(url):
                    return self._handle_batch(match[1].decode(), parse_query(ChoiceQuery, match[2]), body)
                if match := _match_infer(url):
                    version = match[2].decode() if match[2] else LIVE
                    return self._handle_infer(match[1].decode(), version, InferenceCall(body, headers))
        except (QdepotError, OSError):
            pass
        return None

    def _handle_batch(self, policy: str, query: ChoiceQuery, body: bytes) -> RawResponse | None:
        if not query.is_plain or (batch := parse_body(States, body)).allowed is not None:
            return None
        if not (loaded := self._resolve_batch(policy, query.version, query, len(batch.states))):
            return None
        try:
            decisions = self._service.select_actions(
                loaded, batch.states, query, batch.steps_left, for_json=True
            )
        except QdepotError as error:
            return make_error_response(error)
        return 200, JSON_HEADER, encode_json(decisions)

    def _handle_infer(self, policy: str, version: str, call: InferenceCall) -> RawResponse | None:
        query = call.query
        if not (query.is_plain and (loaded := self._resolve_batch(policy, version, query, call.state_count))):
            return None
        try:
            chunks, headers = call.run_inference(self._service, loaded)
        except QdepotError as error:
            return make_error_response(error, is_inference=True)
        return 200, encode_headers(headers), b"".join(chunks)

    def _resolve_batch(
        self, policy: str, version: str, query: ChoiceQuery, state_count: int
    ) -> LoadedVersion | None:
        """Each state may be unknown, which takes a hundred times as long as a vectorised lookup."""
        if state_count > _MAX_STATES:
            return None
        return self._service.resolve_cached(
            policy, version, query.key, lambda t: estimate_response_bytes(t, state_count, query) > LARGE_BYTES
        )
