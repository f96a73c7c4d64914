"""The responses of the fast path."""

from collections.abc import Callable

from qdepot.api import errors

RawResponse = tuple[int, bytes, bytes]
"""The status, the encoded header lines and the body."""
DeferredResponse = Callable[[Callable[[RawResponse], None]], None]
"""Starts a write. Its argument must be called exactly once, on the event loop, with the response."""

JSON_HEADER = b"content-type: application/json\r\n"


def make_error_response(error: Exception, *, is_inference: bool = False) -> RawResponse:
    status, body = errors.encode_problem(error, is_inference=is_inference)
    return status, encode_headers(errors.get_problem_headers(status)), body


def encode_headers(headers: dict[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()
