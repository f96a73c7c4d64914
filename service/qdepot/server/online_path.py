"""The fast path of decisions and rewards. A response is deferred until the recorder has committed."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import orjson

from qdepot.api.context import AppContext
from qdepot.api.parsing import parse_body, parse_json
from qdepot.errors import QdepotError
from qdepot.online.recorder import compute_timeout
from qdepot.online.service import PreparedRequest, prepare_rewards
from qdepot.schemas.online import DecisionBatchRequest, DecisionRequest
from qdepot.server.responses import JSON_HEADER, DeferredResponse, RawResponse, make_error_response

# A larger batch would block the event loop for too long.
_MAX_BATCH_ITEMS = 1000
_MAX_DELAY_SECONDS = 0.005

_Waiting = list[tuple[PreparedRequest, Callable[[RawResponse], None]]]


class OnlineHandler:
    def __init__(self, context: AppContext) -> None:
        self._service, self._recorder = context.online_service, context.recorder
        self._alias_resolver = context.alias_resolver
        self._waiting: _Waiting = []

    def handle_request(self, policy: str, resource: bytes, body: bytes) -> DeferredResponse | None:
        """`resource` is the last segment of the path. Return None to defer to Flask."""
        prepared = None
        if resource == b"rewards":
            if route := self._alias_resolver.get_cached_loop(policy):
                rewards = parse_json(body)
                if not isinstance(rewards, list) or len(rewards) <= _MAX_BATCH_ITEMS:
                    prepared = prepare_rewards(route.loop, rewards)
        elif loaded := self._service.get_cached_loop(policy):
            if resource == b"decision":
                prepared = self._service.prepare_decision(loaded, parse_body(DecisionRequest, body))
            elif len((batch := parse_body(DecisionBatchRequest, body)).states) <= _MAX_BATCH_ITEMS:
                prepared = self._service.prepare_decisions(loaded, batch)
        return partial(self._enqueue_request, prepared) if prepared else None

    def _enqueue_request(self, prepared: PreparedRequest, send: Callable[[RawResponse], None]) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(
                self._submit_when_idle, 0, time.monotonic() + _MAX_DELAY_SECONDS
            )
        self._waiting.append((prepared, send))

    def _submit_when_idle(self, previous_count: int, deadline: float) -> None:
        """A commit costs as much as ten requests, so the group grows while each iteration reads more."""
        if len(self._waiting) > previous_count and time.monotonic() < deadline:
            asyncio.get_running_loop().call_soon(self._submit_when_idle, len(self._waiting), deadline)
        else:
            self._submit_waiting()

    def _submit_waiting(self) -> None:
        """The requests of a group share a future and a timer."""
        waiting, self._waiting = self._waiting, []
        writes, loop = [write for (write, _), _ in waiting], asyncio.get_running_loop()
        future = self._recorder.submit_writes(writes)

        def send_responses() -> None:
            timer.cancel()
            is_recorded = not future.cancel() and future.done() and future.result()
            for (_, build_response), send in waiting:
                try:
                    send((200, JSON_HEADER, orjson.dumps(build_response(is_recorded))))
                except (QdepotError, OSError) as error:
                    send(make_error_response(error))
            waiting.clear()

        timer = loop.call_later(compute_timeout(writes), send_responses)
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(send_responses))
