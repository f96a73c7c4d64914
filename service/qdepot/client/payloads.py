"""Request bodies that can be resent on a retry and need not fit in memory."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

from qdepot import limits
from qdepot.client.serialization import encode_json, encode_row
from qdepot.errors import Invalid, TooLarge, format_value

FileSource = str | os.PathLike[str] | bytes | IO[bytes] | IO[str]
"""A path, a file's content, or an open file."""
Rows = Iterable[Mapping[str, Any]]

# The service detects a file's format from its first bytes.
_OCTET_STREAM = "application/octet-stream"


@dataclass(frozen=True)
class Payload:
    source: bytes | IO[bytes]
    size: int
    media_type: str

    def __iter__(self) -> Iterator[bytes]:
        """Yield the file's first `size` bytes, since it may grow meanwhile. Each retry iterates again."""
        file = cast("IO[bytes]", self.source)
        file.seek(0)
        while remaining_bytes := self.size - file.tell():
            if not (chunk := file.read(min(remaining_bytes, limits.MIB))):
                raise Invalid("The file was truncated during the upload, so nothing was stored. Retry.")
            yield chunk


def make_json_payload(value: object) -> Payload:
    body = encode_json(value)
    return Payload(body, len(body), "application/json")


def to_records(rows: Any) -> Any:
    """Convert a pandas or polars DataFrame or a pyarrow Table to dicts, since each iterates over columns."""
    if hasattr(rows, "iterrows"):
        return rows.to_dict("records")
    method = next((name for name in ("to_dicts", "to_pylist") if hasattr(rows, name)), None)
    return getattr(rows, method)() if method else rows


@contextmanager
def open_payload(source: FileSource | Rows) -> Iterator[Payload]:
    if isinstance(source, bytes | bytearray | memoryview):
        yield Payload(bytes(source), _check_size(len(source)), _OCTET_STREAM)
    elif isinstance(source, str | os.PathLike):
        with _open_file(Path(source)) as file:
            if Path(source).is_file():
                yield Payload(file, _check_size(os.fstat(file.fileno()).st_size), _OCTET_STREAM)
            else:
                yield from _spool_chunks(_read_chunks(file), _OCTET_STREAM)
    elif hasattr(source, "read") and not hasattr(source, "iterrows"):
        charset = "; charset=utf-8" if isinstance(source.read(0), str) else ""
        yield from _spool_chunks(_read_chunks(source), _OCTET_STREAM + charset)
    else:
        rows = [source] if isinstance(source, Mapping) else to_records(source)
        yield from _spool_chunks((encode_row(row) + b"\n" for row in rows), "application/x-ndjson")


def _open_file(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        hint = " A str is treated as a path; pass file content as bytes." if "\n" in str(path) else ""
        raise Invalid(f"Cannot read {format_value(str(path), 200)}: {error.strerror}.{hint}") from None


def _read_chunks(file: Any) -> Iterator[bytes]:
    for chunk in iter(partial(file.read, limits.MIB), file.read(0)):
        yield chunk.encode() if isinstance(chunk, str) else chunk


def _spool_chunks(chunks: Iterable[bytes], media_type: str) -> Iterator[Payload]:
    size = 0
    with SpooledTemporaryFile(8 * limits.MIB) as file:
        for chunk in chunks:
            size = _check_size(size + file.write(chunk))
        yield Payload(file, size, media_type)


def _check_size(size: int) -> int:
    if size > limits.UPLOAD_BYTES:
        max_mib = limits.UPLOAD_BYTES // limits.MIB
        raise TooLarge(f"The upload exceeds the limit of {max_mib:,} MiB. Compress it or split it.")
    return size
