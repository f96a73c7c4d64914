"""The fast path of single-row JSON appends. The rows that arrive during one commit share the next."""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from qdepot.api import errors
from qdepot.api.authorization import HTTP_VERSION, Headers
from qdepot.api.context import AppContext
from qdepot.api.peers import PEER_KEY, Peer
from qdepot.api.row_appends import RowAppend, append_row_group
from qdepot.errors import QdepotError, Unavailable
from qdepot.formats.transitions.export_marker import has_reserved_column
from qdepot.server.responses import (
    JSON_HEADER,
    DeferredResponse,
    RawResponse,
    encode_headers,
    make_error_response,
)
from qdepot.storage.idempotency import make_record

log = logging.getLogger(__name__)

AsgiApp = Callable[[dict[str, Any], Any, Any], Awaitable[None]]

_MAX_BODY_BYTES = 8 * 1024
_MAX_GROUP_ROWS = 1000
# curl sends the last of these by default.
_is_json_type = re.compile(
    rb"|application/(?:json|x-ndjson|x-www-form-urlencoded)(?:; ?charset=utf-8)?", re.IGNORECASE
).fullmatch
# Text such as "1,5" would set the decimal separator for the other requests' rows.
_has_decimal_comma = re.compile(rb'[0-9],[0-9]+[^",:\]}]*"').search


class _Request(NamedTuple):
    append: RowAppend
    body: bytes
    peer: Peer
    headers: Headers
    send: Callable[[RawResponse], None]


class _GroupKey(NamedTuple):
    """The parser infers some properties by column, so only rows of equal columns and types are grouped."""

    dataset: str
    query: bytes
    columns: tuple[object, ...]


class AppendHandler:
    def __init__(self, context: AppContext, app: AsgiApp) -> None:
        self._database, self._app = context.database, app
        self._groups: dict[_GroupKey, list[_Request]] = defaultdict(list)
        self._is_committing = False
        self._tasks: set[asyncio.Task[None]] = set()

    def handle_request(
        self, dataset: str, query: bytes, body: bytes, peer: Peer, headers: Headers
    ) -> DeferredResponse | None:
        """Return None to defer to Flask."""
        if (
            len(body) > _MAX_BODY_BYTES
            or not _is_json_type(headers.get(b"content-type", b""))
            or _has_decimal_comma(body)
        ):
            return None
        try:
            content = orjson.loads(body)
        except orjson.JSONDecodeError:
            return None
        row = content[0] if type(content) is list and len(content) == 1 else content
        if type(row) is not dict or has_reserved_column(row):
            return None
        key = headers.get(b"idempotency-key", b"").decode("latin-1")
        append = RowAppend(row, make_record(key, [sha256(query + body).digest()]))
        group_key = _GroupKey(dataset, query, (*row, *map(type, row.values())))
        return lambda send: self._enqueue_request(group_key, _Request(append, body, peer, headers, send))

    def _enqueue_request(self, key: _GroupKey, request: _Request) -> None:
        self._groups[key].append(request)
        if not self._is_committing:
            self._is_committing = True
            self._start_task(self._commit_groups())

    async def _commit_groups(self) -> None:
        while self._groups:
            requests = self._groups.pop(key := next(iter(self._groups)))
            if remaining := requests[_MAX_GROUP_ROWS:]:
                self._groups[key] = remaining
            await self._commit_group(key, requests[:_MAX_GROUP_ROWS])
        self._is_committing = False

    async def _commit_group(self, key: _GroupKey, requests: list[_Request]) -> None:
        appends, row_count = [request.append for request in requests], None
        commit = partial(append_row_group, self._database, key.dataset, key.query, appends)
        try:
            row_count = await asyncio.get_running_loop().run_in_executor(None, commit)
        except Exception as error:
            # The view reports invalid rows. After any other error the commit may have happened.
            if isinstance(error, Unavailable) or not isinstance(error, QdepotError):
                log.warning("An append failed.", exc_info=not isinstance(error, Unavailable))
                for request in requests:
                    request.send(make_error_response(error))
                return
        for position, request in enumerate(requests, 1):
            if row_count is None:
                self._start_task(self._forward_request(key, request))
            else:
                request.send(
                    (200, JSON_HEADER, orjson.dumps({"name": key.dataset, "rows": row_count + position}))
                )

    async def _forward_request(self, key: _GroupKey, request: _Request) -> None:
        """Send Flask's response to a request that the protocol has already handed to the fast path."""
        messages: list[dict[str, Any]] = []

        async def receive_body() -> dict[str, Any]:
            return {"type": "http.request", "body": request.body, "more_body": False}

        async def collect_message(message: dict[str, Any]) -> None:
            messages.append(message)

        request_headers = dict(request.headers)
        version = request_headers.pop(HTTP_VERSION).decode()
        scope = {
            "type": "http",
            "http_version": version,
            "method": "POST",
            "path": f"/datasets/{key.dataset}",
        }
        origin = {"headers": list(request_headers.items()), PEER_KEY: request.peer}
        try:
            await self._app({**scope, **origin, "query_string": key.query}, receive_body, collect_message)
            status, body = messages[0]["status"], b"".join(message.get("body", b"") for message in messages)
        except Exception as error:
            log.exception("An append failed.")
            return request.send(make_error_response(error))
        headers = JSON_HEADER if status == 200 else encode_headers(errors.get_problem_headers(status))
        return request.send((status, headers, body))

    def _start_task(self, coroutine: Any) -> None:
        """The event loop keeps only weak references to its tasks."""
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
