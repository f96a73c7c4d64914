"""Spooling, decompression and format detection of a request body, within the size limits."""

import gzip
import io
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, Unavailable

MAX_IN_MEMORY_BYTES = 128 * 1024
"""A body up to this size is parsed in the web worker, which is faster than starting a subprocess."""

FileFormat = Literal["csv", "json", "parquet", "arrow", "zip", "npy"]
_RATIO_PROBE_BYTES = 16 * limits.MIB
_GZIP_MAGIC = b"\x1f\x8b"
_FORMAT_BY_MAGIC: dict[bytes, FileFormat] = {
    b"PAR1": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "zip",
    b"\x93NUMPY": "npy",
}
_UNSUPPORTED_FORMATS = {
    "an HDF5 file": (b"\x89HDF",),
    "a Python pickle": (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    "a legacy Excel workbook (.xls)": (b"\xd0\xcf\x11\xe0",),
    "an SQLite database": (b"SQLite format 3\0",),
    "a MATLAB file": (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"),
    "an R data file": (b"X\n\0\0\0", b"RDX2\nX\n", b"RDX3\nX\n"),
    "a Stata file": (b"<stata_dta>",),
    "a Feather version 1 file": (b"FEA1\0",),
    "an Avro file": (b"Obj\x01",),
    "an ORC file": (b"ORC\n", b"ORC\x11"),
    "a PDF document": (b"%PDF-",),
    "compressed with bzip2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "compressed with xz": (b"\xfd7zXZ",),
    "compressed with Zstandard": (b"\x28\xb5\x2f\xfd",),
    "a 7-Zip archive": (b"7z\xbc\xaf",),
}
_JSON_PREFIX = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*[\[\]{]|\{\s*["}])')


@contextmanager
def spool_body(body: IO[bytes], *, gzipped: bool) -> Iterator[IO[bytes]]:
    """Yield a small body decompressed in a BytesIO, and a large one unchanged in a temporary file."""
    data = body.read(MAX_IN_MEMORY_BYTES + 1)  # `body` is buffered, so a read is short only at its end.
    is_gzip = data.startswith(_GZIP_MAGIC)
    if gzipped and not is_gzip:
        raise Invalid("Content-Encoding is gzip, but the body is not. Compress it or omit the header.")
    if len(data) <= MAX_IN_MEMORY_BYTES:
        content = next(_iter_gzip(io.BytesIO(data), MAX_IN_MEMORY_BYTES + 1), b"") if is_gzip else data
        if len(content) <= MAX_IN_MEMORY_BYTES:
            yield io.BytesIO(content)
            return
    if isinstance(body, tempfile.SpooledTemporaryFile):  # The server has spooled it, within the limit.
        body.seek(0)
        yield body
        return
    with open_temporary_file() as file:
        while data:
            if file.tell() + len(data) > limits.UPLOAD_BYTES:
                raise TooLarge(
                    f"The body is larger than {limits.UPLOAD_BYTES:,} bytes. Compress or split it."
                )
            write_all(file, data)
            data = body.read(limits.MIB)
        file.seek(0)
        yield file


@contextmanager
def decompress_file(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Decompress a gzip file completely before parsing, so that one over the limit is rejected early."""
    if not _peek_prefix(file).startswith(_GZIP_MAGIC):
        yield file
        return
    if len(next(_iter_gzip(file, _RATIO_PROBE_BYTES), b"")) > limits.GZIP_RATIO * file.tell():
        deque(_iter_gzip_within_limits(file), maxlen=0)  # Check a possible gzip bomb without writing to disk.
    with open_temporary_file() as output:
        for block in _iter_gzip_within_limits(file):
            write_all(output, block)
        output.seek(0)
        yield output


def detect_format(file: IO[bytes], content_type: str) -> FileFormat:
    """Magic bytes take precedence, since `curl --data-binary` sends a wrong default `content_type`."""
    prefix = _peek_prefix(file)
    for magic, file_format in _FORMAT_BY_MAGIC.items():
        if prefix.startswith(magic):
            return file_format
    for description, magics in _UNSUPPORTED_FORMATS.items():
        if prefix.startswith(magics):
            raise Invalid(f"The file is {description}, which is not supported. Send CSV, JSON or Parquet.")
    media_type = content_type.partition(";")[0].lower()
    if media_type == "multipart/form-data":
        raise Invalid("The body is a form. Send the file itself, as `curl --data-binary @FILE` does.")
    if "parquet" in media_type:
        return "parquet"
    return "json" if "json" in media_type or _JSON_PREFIX.match(prefix) else "csv"


def open_temporary_file() -> IO[bytes]:
    """Open an unlinked file, which leaves nothing on disk however the process exits."""
    return tempfile.TemporaryFile(buffering=0)


def write_all(file: IO[bytes], data: bytes | memoryview) -> None:
    remaining = memoryview(data)
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError as error:
        raise Unavailable(f"Writing a temporary file failed: {error.strerror}. Nothing was stored.") from None


def _iter_gzip_within_limits(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    size = 0
    for block in _iter_gzip(file, limits.MIB):
        size += len(block)
        ratio_limit = max(limits.GZIP_RATIO * file.tell(), limits.GZIP_BYTES_AT_ANY_RATIO)
        if size > (max_size := min(ratio_limit, limits.EXPANDED_UPLOAD_BYTES)):
            raise TooLarge(f"The gzip body expands to more than {max_size:,} bytes. Split it.")
        yield block


def _iter_gzip(file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=file, mode="rb") as archive:
        try:
            while block := archive.read(block_bytes):
                yield block
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise Invalid("The gzip body is corrupted or truncated. Compress it and send it again.") from None


def _peek_prefix(file: IO[bytes]) -> bytes:
    prefix = file.read(1024)
    file.seek(0)
    return prefix
