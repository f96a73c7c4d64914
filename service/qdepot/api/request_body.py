"""Reads the request body within a size limit, with or without a Content-Length."""

import io
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha256
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from flask import request

from qdepot import limits
from qdepot.api.large_requests import LARGE_BYTES, acquire_slot_if_large
from qdepot.errors import Invalid, TooLarge
from qdepot.formats.request_body import write_all
from qdepot.storage.idempotency import NO_KEY, IdempotencyRecord, make_record

SPOOLED_BODY_KEY = "qdepot.spooled_body"
"""The WSGI environ key of an optional `SpooledTemporaryFile`, in which the server has the whole body."""

_BLOCK_BYTES = 64 * 1024


class RequestBody(io.RawIOBase):
    """A stream over the body, which also hashes it if the request has an Idempotency-Key."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes_read = 0
        self._digest = sha256(request.query_string) if _get_idempotency_key() else None
        self._check_size(request.content_length or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = request.stream.read(len(buffer))
        self._bytes_read += len(data)
        self._check_size(self._bytes_read)
        if not data and self._bytes_read < (request.content_length or 0):
            raise Invalid("The body ended before its Content-Length. Nothing was stored; send it again.")
        if self._digest:
            self._digest.update(data)
        buffer[: len(data)] = data
        return len(data)

    def open_file(self) -> IO[bytes]:
        """Return the server's own file if there is one, so that a large upload is on disk only once."""
        file: IO[bytes] | None = request.environ.get(SPOOLED_BODY_KEY)
        if file is None:
            return io.BufferedReader(self)
        while self._digest and self.read(limits.MIB):
            pass
        file.seek(0)
        return file

    def get_idempotency_record(self) -> IdempotencyRecord:
        return make_idempotency_record([self._digest.digest()]) if self._digest else NO_KEY

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            hint = "Upload rows as a dataset" if self._max_bytes == limits.JSON_BYTES else "Split it"
            raise TooLarge(f"The body exceeds the limit of {self._max_bytes // limits.MIB:,} MiB. {hint}.")


def get_charset() -> str | None:
    """Return the Content-Type's charset, which is the default of `?encoding=`."""
    return request.mimetype_params.get("charset", "")[:40] or None


def read_json_body() -> bytes:
    if is_gzipped():
        raise Invalid("Only uploads and imports may be compressed. Send this body as plain JSON.")
    return _join_blocks(_iter_blocks())


def read_compressible_body() -> bytes:
    """Read a body that may have the Content-Encoding gzip or deflate, as Triton's client sends."""
    is_compressed = request.headers.get("Content-Encoding", "").lower() == "deflate" or is_gzipped()
    body = _join_blocks(_iter_blocks())
    return _join_blocks(_decompress_body(body)) if is_compressed else body


def _iter_blocks() -> Iterator[bytes]:
    return iter(partial(RequestBody(limits.JSON_BYTES).read, _BLOCK_BYTES), b"")


def _decompress_body(body: bytes) -> Iterator[bytes]:
    decompressor, size = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32), 0  # A gzip or a zlib header.
    try:
        for block in iter(partial(io.BytesIO(body).read, _BLOCK_BYTES), b""):
            while output := decompressor.decompress(block, LARGE_BYTES):
                if (size := size + len(output)) > limits.JSON_BYTES:
                    max_mib = limits.JSON_BYTES // limits.MIB
                    raise TooLarge(f"The body expands past the limit of {max_mib} MiB. Split it.")
                acquire_slot_if_large(size)
                yield output
                block = decompressor.unconsumed_tail
            if decompressor.unused_data:
                raise Invalid("The compressed body is followed by other bytes. Send one stream.")
    except zlib.error as error:
        raise Invalid(f"The body does not match its Content-Encoding: {error}.") from None
    if not decompressor.eof:
        raise Invalid("The compressed body is truncated. Send it again.")


def _join_blocks(blocks: Iterable[bytes]) -> bytes:
    """Spool first, so that a slow client does not hold the slot for large requests."""
    with SpooledTemporaryFile(LARGE_BYTES, buffering=0) as file:
        for block in blocks:
            write_all(file, block)
        acquire_slot_if_large(file.tell())
        file.seek(0)
        return file.read()


def is_gzipped() -> bool:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Invalid("Content-Encoding must be gzip, or absent.")
    return encoding != "identity"


def make_idempotency_record(content: Iterable[bytes]) -> IdempotencyRecord:
    return make_record(_get_idempotency_key(), content)


def _get_idempotency_key() -> str | None:
    return request.headers.get("Idempotency-Key")
