"""Bounds a web worker's memory: it runs one large request at a time, and sends large bodies from disk."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from flask import Response, g
from sqlalchemy import Table
from werkzeug.wsgi import FileWrapper

from qdepot import limits
from qdepot.api.context import get_context
from qdepot.errors import Unavailable
from qdepot.formats.request_body import write_all
from qdepot.json_slices import encode_in_slices
from qdepot.storage.database import Transaction
from qdepot.storage.request_summaries import measure_request_bytes

LARGE_BYTES = limits.MIB
"""A request that reads or builds more than this is large."""

_MAX_IN_MEMORY_RESPONSE_BYTES = 4 * limits.MIB
_BLOCK_BYTES = 256 * 1024
_slot = threading.BoundedSemaphore(1)
_row_export_slots = threading.BoundedSemaphore(limits.ROW_EXPORTS)
_row_scan_slot = threading.BoundedSemaphore(1)
_stream_lock = threading.Lock()


def acquire_slot_if_large(size_bytes: int) -> None:
    """Wait for the other large requests. The slot is held until the view returns, or `release_slot`."""
    if size_bytes > LARGE_BYTES and not g.get("has_slot"):
        _acquire_in_time(_slot)
        g.has_slot = True
        # A full garbage collection would traverse the request's millions of values while holding the GIL.
        g.gc_thresholds = gc.get_threshold()
        gc.set_threshold(g.gc_thresholds[0], g.gc_thresholds[1], 2**30)


def release_slot() -> None:
    if g.pop("has_slot", False):
        gc.set_threshold(*g.gc_thresholds)
        if gc.get_count()[2] > g.gc_thresholds[2]:  # The next large request may defer it again.
            gc.collect()
        _slot.release()


@contextmanager
def open_request_row(table: Table, **filters: object) -> Iterator[Transaction]:
    """Yield a transaction for reading a job or a version, with the slot if its `request` is large."""
    database = get_context().database
    with database.read() as tx:
        if (size_bytes := measure_request_bytes(tx, table, **filters)) <= LARGE_BYTES:
            yield tx
            return
    acquire_slot_if_large(size_bytes)  # Not inside a transaction: the slot's holder may need the connection.
    with database.read() as tx:
        yield tx


def make_spooled_response(chunks: Iterable[bytes], headers: Mapping[str, str], status: int = 200) -> Response:
    """Consume `chunks` now. A large body goes to a temporary file, so that a slow client holds no memory."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(
            SpooledTemporaryFile(_MAX_IN_MEMORY_RESPONSE_BYTES, buffering=0)
        )
        for chunk in chunks:
            for start in range(0, len(chunk), _BLOCK_BYTES):
                write_all(file, memoryview(chunk)[start : start + _BLOCK_BYTES])
        headers = {**headers, "Content-Length": str(file.tell())}
        file.seek(0)
        stack.pop_all()
    return Response(FileWrapper(file, _BLOCK_BYTES), status, headers)


def make_batch_response(content: Mapping[str, object]) -> Response:
    return make_spooled_response(encode_in_slices(content), {"Content-Type": "application/json"})


def make_streamed_response(chunks: Iterator[bytes], headers: Mapping[str, str]) -> Response:
    """Produce `chunks` as they are sent. Streams take turns, so only one competes for the GIL."""

    def produce_chunk() -> bytes | None:
        with _stream_lock:
            return next(chunks, None)

    return Response(iter(produce_chunk, None), headers=headers)


def make_row_export_response(
    export_rows: Callable[[], Iterator[bytes]], headers: Mapping[str, str]
) -> Response:
    """An export of rows holds tens of megabytes until it is sent, so at most `ROW_EXPORTS` are open.

    `export_rows` scans the rows before it returns. Only one scan at a time competes for the GIL.
    """
    _acquire_in_time(_row_export_slots)
    with ExitStack() as stack:
        stack.callback(_row_export_slots.release)
        _acquire_in_time(_row_scan_slot)
        try:
            response = make_streamed_response(export_rows(), headers)
        finally:
            _row_scan_slot.release()
        response.call_on_close(stack.pop_all().close)
    return response


def _acquire_in_time(semaphore: threading.BoundedSemaphore) -> None:
    if not semaphore.acquire(timeout=limits.LARGE_REQUEST_WAIT_SECONDS):
        raise Unavailable(
            f"This request waited {limits.LARGE_REQUEST_WAIT_SECONDS} s for other large ones. "
            "Retry, or send fewer at once."
        )
