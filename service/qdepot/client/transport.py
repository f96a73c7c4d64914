"""Sends one request through urllib3 with the retry policy, and converts failures to `qdepot.errors`."""

import math
import os
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any, Self

import orjson
from urllib3 import BaseHTTPResponse, Retry, Timeout, exceptions
from urllib3.util import SKIP_HEADER

from qdepot import limits
from qdepot.client.connections import Endpoint
from qdepot.client.payloads import Payload
from qdepot.client.serialization import encode_query
from qdepot.errors import CLASSES_BY_CODE, Invalid, QdepotError, Unavailable, format_value

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_INITIAL_BACKOFF_SECONDS = 0.05
# The service validates a whole upload before it responds, and a compressed file holds many rows per byte.
_MIN_UPLOAD_BYTES_PER_SECOND = 100_000
_PROBLEM_MEMBERS = ("type", "title", "status", "code", "detail")


class _DeadlineRetry(Retry):
    """Waits for Retry-After or a jittered exponential backoff, and starts no attempt after `deadline`."""

    deadline = math.inf
    _delay = 0.0

    def increment(self, *args: Any, **kwargs: Any) -> Self:
        retry = super().increment(*args, **kwargs)
        response = kwargs.get("response")
        if response and (retry_after := response.headers.get("Retry-After", "")).isdecimal():
            delay = int(retry_after) * random.uniform(1, 1.1)
        else:
            delay = _INITIAL_BACKOFF_SECONDS * 2 ** min(len(self.history), 6) * random.uniform(0.5, 1.5)
        if time.monotonic() + delay > self.deadline:
            return self.new(total=0).increment(*args, **kwargs)  # Raises MaxRetryError.
        retry.deadline, retry._delay = self.deadline, delay
        return retry

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        time.sleep(self._delay)


class _SocketTimeout(Timeout):
    """Has no `total`, and so no state: urllib3's two copies per request are unnecessary."""

    def clone(self) -> Self:
        return self

    def start_connect(self) -> float:
        return 0.0


@lru_cache(maxsize=16)
def _get_socket_timeout(seconds: float) -> Timeout:
    return _SocketTimeout(connect=seconds, read=seconds)


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float, retries: int) -> None:
        if not 0 < timeout <= limits.JOB_SECONDS:
            raise Invalid(f"timeout must be above 0 and at most {limits.JOB_SECONDS:,} seconds.")
        if key and not key.strip().isprintable():
            raise Invalid("The API key contains a line break or another control character.")
        self.endpoint = Endpoint(url)
        self.timeout = timeout
        self._max_retries = max(retries, 0)
        self._headers: dict[str, Any] = {"User-Agent": SKIP_HEADER}
        if key:
            self._headers["Authorization"] = b"Bearer " + key.strip().encode()

    def send_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        payload: Payload | None = None,
        *,
        idempotent: bool = False,
        use_idempotency_key: bool = False,
        long_poll_seconds: float = 0,
        stream: bool = False,
    ) -> BaseHTTPResponse:
        """Return a 2xx response, or raise. A GET, or a write with an idempotency key, is idempotent."""
        headers, timeout = self._headers, self.timeout + long_poll_seconds
        if use_idempotency_key:
            headers = headers | {"Idempotency-Key": os.urandom(16).hex()}
        if payload:
            headers = headers | {"Content-Type": payload.media_type, "Content-Length": str(payload.size)}
            timeout += min(payload.size // _MIN_UPLOAD_BYTES_PER_SECOND, limits.PARSE_SECONDS)
        idempotent = idempotent or method == "GET" or use_idempotency_key
        retry = _DeadlineRetry(
            self._max_retries,
            # Any other request is retried only after a connect error, when nothing has been sent.
            read=None if idempotent else 0,
            other=None if idempotent else 0,
            status_forcelist=_TRANSIENT_STATUSES if idempotent else None,
            allowed_methods=None,
            raise_on_status=False,
            respect_retry_after_header=False,
            remove_headers_on_redirect=(),
        )
        retry.deadline = time.monotonic() + timeout
        target = self.endpoint.path_prefix + path + encode_query(query or {})
        body: Any = payload.source if payload and isinstance(payload.source, bytes) else payload
        options: dict[str, Any] = {"timeout": _get_socket_timeout(timeout), "decode_content": False}
        try:
            pool = self.endpoint.get_pool()
            response = pool.urlopen(
                method, target, body, headers, retry, redirect=False, preload_content=not stream, **options
            )
        except exceptions.HTTPError as error:
            raise self._make_connection_error(error, timeout, idempotent) from None
        if response.status >= 300:
            raise self._make_status_error(response)
        return response

    def download_body(self, path: str, query: Mapping[str, object], file: IO[bytes]) -> None:
        """Copy a GET response to `file` in bounded memory. Raise Unavailable if it is cut short."""
        # The service reads all the rows once before it responds.
        response = self.send_request("GET", path, query, long_poll_seconds=limits.PARSE_SECONDS, stream=True)
        try:
            for block in response.stream(limits.MIB):
                file.write(block)
        except exceptions.HTTPError as error:
            raise self._make_connection_error(error, self.timeout, idempotent=True) from None
        finally:
            response.close()
            response.release_conn()

    def make_unexpected_response_error(self, description: str) -> Unavailable:
        return Unavailable(f"{self.endpoint.url} {description}. Verify it is the URL of a qdepot service.")

    def _make_status_error(self, response: BaseHTTPResponse) -> QdepotError:
        with suppress(orjson.JSONDecodeError, KeyError, TypeError):
            return _parse_problem(orjson.loads(response.data))
        if response.status < 400:
            location = format_value(response.headers.get("Location"))
            return self.make_unexpected_response_error(f"redirects to {location}")
        return self.make_unexpected_response_error(f"returned HTTP status {response.status}")

    def _make_connection_error(self, error: Exception, timeout: float, idempotent: bool) -> Unavailable:
        url = self.endpoint.url
        reason = getattr(error, "reason", None) or error
        # urllib3 either chains the socket's exception or passes it as an argument.
        cause = reason.__cause__ or next((arg for arg in reason.args if isinstance(arg, Exception)), reason)
        if isinstance(cause, ConnectionRefusedError):
            detail = f"No qdepot service is listening at {url}. Run `qdepot serve`, or set QDEPOT_URL."
        elif isinstance(cause, TimeoutError):
            detail = f"{url} did not respond within {timeout:g} s."
        elif isinstance(reason, exceptions.SSLError):
            detail = f"The TLS connection to {url} failed: {getattr(cause, 'reason', cause)}."
        else:
            detail = f"The connection to {url} failed: {getattr(cause, 'strerror', None) or repr(cause)}."
        if not idempotent and not isinstance(reason, exceptions.ConnectTimeoutError):
            detail += " The request may have been executed."
        return Unavailable(detail)


def _parse_problem(problem: dict[str, Any]) -> QdepotError:
    """Convert an RFC 9457 problem document to the exception class that has its `code`."""
    code, detail, status = problem["code"], str(problem["detail"]), problem["status"]
    default_class = Unavailable if status >= 500 else Invalid
    error = CLASSES_BY_CODE.get(code, default_class)(detail)
    error.code = code
    error.extensions = {name: value for name, value in problem.items() if name not in _PROBLEM_MEMBERS}
    return error
