"""uvicorn's HTTP protocol, extended to try the fast path first for each small request."""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from werkzeug.exceptions import BadRequest

from qdepot import limits
from qdepot.api.authorization import HTTP_VERSION
from qdepot.api.peers import PEER_KEY
from qdepot.api.response_headers import SECURITY_HEADERS, choose_request_id
from qdepot.errors import TooLarge
from qdepot.server.fast_path import MAX_BODY_BYTES
from qdepot.server.responses import DeferredResponse, RawResponse, encode_headers, make_error_response
from qdepot.server.timeouts import ConnectionTimeout
from qdepot.server.wsgi_adapter import WsgiAdapter

_DRAIN_POLL_SECONDS = 0.05
_FIRST_REQUEST_SECONDS = 1
_SECURITY_LINES = encode_headers(SECURITY_HEADERS)
_TEMPLATE = b"%b%bcontent-length: %d\r\n" + _SECURITY_LINES + b"x-request-id: %b\r\nconnection: %b\r\n\r\n%b"

# Responses are written after all ready connections are read; interleaved writes would evict CPU caches.
_pending_writes: list[tuple[asyncio.Transport, bytes, bool]] = []


def _flush_writes() -> None:
    for transport, data, keep_alive in _pending_writes:
        if not transport.is_closing():
            transport.write(data)
            if not keep_alive:
                transport.close()
    _pending_writes.clear()


def _is_response_sent(cycle: RequestResponseCycle) -> bool:
    """A client can receive the last byte and send again before Flask's thread completes the response."""
    has_length = cycle.response_started and not cycle.chunked_encoding
    return cycle.response_complete or (has_length and not cycle.expected_content_length)


class _DeferredCycle:
    """Stands for uvicorn's request cycle while a fast path response is pending.

    uvicorn then queues pipelined requests behind it, and a graceful shutdown waits for it.
    """

    response_started = response_complete = chunked_encoding = more_body = disconnected = False
    message_event = asyncio.Event()

    def __init__(self, protocol: "FastPathProtocol", client_id: bytes | None, keep_alive: bool) -> None:
        self._protocol, self._client_id, self.keep_alive = protocol, client_id, keep_alive

    def send_response(self, response: RawResponse) -> None:
        self.response_complete = True
        self._protocol.send_response(response, self._client_id, self.keep_alive)
        if self._protocol.pipeline:
            self._protocol.loop.call_soon(self._protocol.on_response_complete)


class FastPathProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        adapter: WsgiAdapter = self.config.app  # type: ignore[assignment]
        self._fast_path = adapter.fast_path
        self._peer = adapter.context.authorizer.identify_peer(self.client, self.server)
        stall_seconds, idle_seconds = adapter.stall_seconds, self.timeout_keep_alive
        self._timeout = ConnectionTimeout(transport, stall_seconds, idle_seconds, self._is_processing)
        self._handle_action = self._fast_path.actions.handle_request
        self._unparsed_bytes = 0
        # What follows the URL in the last request, if that was an action query and nothing has arrived since.
        self._query_suffix = b""
        self._is_closing = self._is_draining = self._has_request = False

    def connection_lost(self, exc: Exception | None) -> None:
        self._timeout.stop()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """uvicorn would close at once, since it knows nothing of the requests on the fast path."""
        self._is_draining = True
        if self.cycle is not None and not self.cycle.response_complete:
            self.cycle.keep_alive = False
        # A new connection's first request may be on its way.
        self.loop.call_later(0 if self._has_request else _FIRST_REQUEST_SECONDS, self._close_when_idle)

    def _close_when_idle(self) -> None:
        is_responding = self.cycle is not None and not self.cycle.response_complete
        if self.transport.is_closing():
            return
        if (self._has_request and self._timeout.is_mid_request) or is_responding or _pending_writes:
            self.loop.call_later(_DRAIN_POLL_SECONDS, self._close_when_idle)
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        if self._query_suffix and self._repeat_query(data):
            return
        starts_request = not self._timeout.is_mid_request
        self._query_suffix, self._is_query_answered = b"", False
        # The parser buffers an incomplete header internally, so count the bytes fed to it instead.
        self._unparsed_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._reject_malformed()
        if self._unparsed_bytes > limits.REQUEST_HEAD_BYTES:
            self._reject_large_head()
        elif starts_request and self._is_query_answered:
            self._query_suffix = self._extract_query_suffix(data)

    def _extract_query_suffix(self, data: bytes) -> bytes:
        """Return what follows the URL if `data` is exactly the head of the last request, or else nothing."""
        prefix, line_count = b"GET " + self._url, len(self._headers) + 2
        is_one_head = data.count(b"\n") == line_count and data.endswith(b"\r\n\r\n")
        return data[len(prefix) :] if is_one_head and data.startswith(prefix) else b""

    def _repeat_query(self, data: bytes) -> bool:
        """Respond without the parser, if `data` is the last request with another URL.

        Its headers are equal, and so are its authorization and framing.
        """
        if not (data.endswith(self._query_suffix) and data.startswith(b"GET ")) or self.flow.write_paused:
            return False
        if len(data) > limits.REQUEST_HEAD_BYTES:
            return False
        if not (response := self._handle_action(data[4 : -len(self._query_suffix)])):
            return False
        self._timeout.stalled_checks = 0
        self.send_response(response, self._headers_by_name.get(b"x-request-id"), keep_alive=True)
        return True

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        # None once the request is forwarded to uvicorn.
        self._body: bytes | None = b""
        self._timeout.is_mid_request = self._has_request = True
        self._timeout.stalled_checks = 0

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._headers_by_name = headers = dict(self._headers)
        fed_bytes, self._unparsed_bytes = self._unparsed_bytes, 0
        if fed_bytes > limits.REQUEST_HEAD_BYTES and self._get_head_size() > limits.REQUEST_HEAD_BYTES:
            self._reject_large_head()
        elif (
            (b"content-length" in headers and int(headers[b"content-length"]) > MAX_BODY_BYTES)
            or b"transfer-encoding" in headers
            or b"expect" in headers
            or len(headers) < len(self._headers)
        ) and not self.parser.should_upgrade():
            self._forward_to_uvicorn()
        headers[HTTP_VERSION] = self.parser.get_http_version().encode()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        self._timeout.received_bytes += len(body)
        if self._body is None:
            super().on_body(body)
        elif not self._is_closing:
            self._body += body

    def on_message_complete(self) -> None:
        self._timeout.is_mid_request = False
        if self._is_closing or self.parser.should_upgrade():
            return
        if (body := self._body) is not None:
            # Responses must stay in request order, and must not accumulate for a client that is not reading.
            if (self.cycle is None or _is_response_sent(self.cycle)) and not self.flow.write_paused:
                method, headers = self.parser.get_method(), self._headers_by_name
                if response := self._fast_path.handle_request(method, self._url, body, self._peer, headers):
                    keep_alive = self.parser.should_keep_alive()
                    if isinstance(response, tuple):
                        self.send_response(response, headers.get(b"x-request-id"), keep_alive)
                        self._is_query_answered = method == b"GET"
                    else:
                        self._defer_response(response, headers.get(b"x-request-id"), keep_alive)
                    return
            self._forward_to_uvicorn()
            super().on_body(body)
        super().on_message_complete()

    def _defer_response(self, response: DeferredResponse, client_id: bytes | None, keep_alive: bool) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            # Its response is sent, and its completion must not start a request queued behind this one.
            self.cycle.on_response = lambda: None
        self.cycle = cycle = _DeferredCycle(self, client_id, keep_alive)  # type: ignore[assignment]
        response(cycle.send_response)

    def _forward_to_uvicorn(self) -> None:
        self._body = None
        super().on_message_begin()
        self.scope[PEER_KEY] = self._peer  # type: ignore[literal-required]
        super().on_url(self._url)
        for name, value in self._headers:
            super().on_header(name, value)
        super().on_headers_complete()
        if self._is_draining and self.cycle is not None:
            self.cycle.keep_alive = False

    def send_response(self, response: RawResponse, client_id: bytes | None, keep_alive: bool) -> None:
        status, headers, body = response
        keep_alive = keep_alive and not self._is_draining
        self._is_closing = not keep_alive
        connection = b"keep-alive" if keep_alive else b"close"
        request_id = choose_request_id(client_id)
        data = _TEMPLATE % (STATUS_LINE[status], headers, len(body), request_id, connection, body)
        if not _pending_writes:
            self.loop.call_soon(_flush_writes)
        _pending_writes.append((self.transport, data, keep_alive))

    def _decline_upgrade(self, remaining_data: bytes) -> None:
        """Reparse without the Upgrade header (h2c, from Java), after which the parser skips the body."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._reject_malformed()
            return
        headers = b"".join(b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade")
        request_line = b"%b %b HTTP/%b" % (method, self._url, self._headers_by_name[HTTP_VERSION])
        self.parser = HttpRequestParser(self)
        self.data_received(b"%b\r\n%b\r\n%b" % (request_line, headers, remaining_data))

    def _get_head_size(self) -> int:
        return len(self._url) + sum(len(name) + len(value) for name, value in self._headers)

    def _is_processing(self) -> bool:
        return self.cycle is not None and not (self.cycle.response_complete or self.cycle.more_body)

    def _reject_malformed(self) -> None:
        hint = "In a URL, escape spaces and non-ASCII characters, as `curl -G --data-urlencode` does."
        self._reject_request(BadRequest(f"This is not valid HTTP. {hint}"))

    def _reject_large_head(self) -> None:
        max_kib = limits.REQUEST_HEAD_BYTES // 1024
        self._reject_request(TooLarge(f"The URL and headers exceed the limit of {max_kib} KiB."))

    def _reject_request(self, error: Exception) -> None:
        if isinstance(self.cycle, _DeferredCycle) and not self.cycle.response_complete:
            # The client would take the error for the response to the pending request.
            self._is_closing, self.cycle.keep_alive = True, False
        elif not self._is_closing:
            self.send_response(make_error_response(error), None, keep_alive=False)
