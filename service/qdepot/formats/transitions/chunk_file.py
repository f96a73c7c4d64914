"""Length-prefixed chunks in a temporary file, where they stay until every row is validated."""

import os
from collections.abc import Iterable, Iterator
from typing import IO

from qdepot.formats.request_body import write_all


class ChunkFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write_chunks(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            write_all(self._file, len(chunk).to_bytes(4, "little") + chunk)

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        while size := int.from_bytes(os.pread(self._file.fileno(), 4, offset), "little"):
            yield os.pread(self._file.fileno(), size, offset + 4)
            offset += 4 + size
