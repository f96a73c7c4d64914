"""Adapts ASGI to Flask. A request gets a thread once its body has arrived, so slow clients hold none."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from a2wsgi import WSGIMiddleware
from flask import Flask
from werkzeug.exceptions import HTTPException

from qdepot import limits
from qdepot.api import errors
from qdepot.api.authorization import HTTP_VERSION, Headers
from qdepot.api.context import AppContext
from qdepot.api.jobs import IS_DISCONNECTED_KEY
from qdepot.api.peers import PEER_KEY
from qdepot.api.request_body import SPOOLED_BODY_KEY
from qdepot.api.response_headers import SECURITY_HEADERS, choose_request_id
from qdepot.api.routing import get_operation
from qdepot.errors import QdepotError, Unavailable
from qdepot.formats.request_body import write_all
from qdepot.server.fast_path import FastPathHandler

log = logging.getLogger(__name__)

Scope = dict[str, Any]

_REQUEST_THREADS = 256
_MAX_IN_MEMORY_BODY_BYTES = limits.MIB


class WsgiAdapter:
    def __init__(self, app: Flask) -> None:
        self.context: AppContext = app.extensions["qdepot"]
        self.fast_path = FastPathHandler(self.context, self)
        self.stall_seconds = self.context.settings.stall_seconds
        self._app = app
        self._url_adapter = app.url_map.bind("")
        # Threads are created on demand, and long polls cannot occupy all of them.
        self._middleware: Any = WSGIMiddleware(self._call_flask, limits.LONG_POLL_REQUESTS + _REQUEST_THREADS)

    async def __call__(self, scope: Scope, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"]) | {HTTP_VERSION: scope["http_version"].encode()}
        size = int(headers.get(b"content-length", 0))
        async with _open_body_file() as body:
            try:
                has_body = size or b"transfer-encoding" in headers
                if has_body and (limit := self._get_body_limit(scope, headers)) and size <= limit:
                    size = await _spool_body(receive, body, limit)
            except ConnectionError:
                return
            except Unavailable as error:
                await _send_error(send, error, scope["path"], headers)
                return
            scope["environ"] = {"wsgi.input": body, "CONTENT_LENGTH": str(size), "HTTP_TRANSFER_ENCODING": ""}
            scope["environ"] |= {PEER_KEY: scope[PEER_KEY], SPOOLED_BODY_KEY: body}
            if b"wait=" in scope["query_string"]:
                disconnect_task = asyncio.create_task(_wait_for_disconnect(receive))
                scope["environ"][IS_DISCONNECTED_KEY] = disconnect_task.done
            await self._middleware(scope, receive, send)

    def _call_flask(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        return self._app(environ | environ["asgi.scope"]["environ"], start_response)

    def _get_body_limit(self, scope: Scope, headers: Headers) -> int:
        """Return the route's body limit, or 0 if Flask will reject the request by its path or headers."""
        with suppress(HTTPException, QdepotError):
            endpoint, _ = self._url_adapter.match(scope["path"], scope["method"])
            if operation := get_operation(self._app, endpoint):
                self.context.authorizer.authorize_request(operation.permission, scope[PEER_KEY], headers)
                return operation.max_body_bytes
        return 0


@asynccontextmanager
async def _open_body_file() -> AsyncIterator[IO[bytes]]:
    # Unbuffered, so that a full disk fails a write and not the later seek or close.
    with SpooledTemporaryFile(_MAX_IN_MEMORY_BODY_BYTES, buffering=0) as file:
        yield file
        if file.name is not None:  # It is on disk, where freeing 2 GiB would block the event loop.
            await asyncio.to_thread(file.close)


async def _spool_body(receive: Any, body: IO[bytes], limit: int) -> int:
    """Copy the body until it ends or exceeds `limit`, and return its size, which Flask checks."""
    size, has_more = 0, True
    while has_more and size <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        if (size := size + len(message["body"])) <= _MAX_IN_MEMORY_BODY_BYTES:
            write_all(body, message["body"])
        else:  # The kernel suspends a writer that is faster than the disk.
            await asyncio.to_thread(write_all, body, message["body"])
        has_more = message["more_body"]
    body.seek(0)
    return size


async def _wait_for_disconnect(receive: Any) -> None:
    """Return when the client disconnects or the response is complete."""
    while (await receive())["type"] != "http.disconnect":
        pass


async def _send_error(send: Any, error: Exception, path: str, request_headers: Headers) -> None:
    status, body = errors.encode_problem(error, is_inference=errors.is_inference_path(path))
    request_id = choose_request_id(request_headers.get(b"x-request-id")).decode()
    log.warning("Spooling a request body failed: %s", error, extra={"request_id": request_id})
    fields = errors.get_problem_headers(status) | SECURITY_HEADERS | {"x-request-id": request_id}
    headers = [(name.encode(), value.encode()) for name, value in fields.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
