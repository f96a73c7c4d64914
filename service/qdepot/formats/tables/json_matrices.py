"""The fast path for a large JSON export: parses its matrices in blocks, straight into arrays."""

import re
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.formats.tables.builder import check_cell_count

_BLOCK_BYTES = limits.MIB // 4
_MATRICES: dict[str, tuple[type, bytes]] = {
    "q": (np.float64, b"tf"),
    "visits": (np.int64, b"nN.eE"),
    "legal": (np.bool_, b"nN0123456789"),
}
"""By key: the dtype, and the characters that only a cell of another type contains."""
_MATRIX_START = re.compile(rb'"(q|visits|legal)"\s*:\s*(\[)\s*\[')


def extract_matrices(content: bytes) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """Return `content` with each regular matrix replaced by its key as a string, and those matrices."""
    parts, matrices, position = [], {}, 0
    while match := _MATRIX_START.search(content, position):
        name, start = match[1].decode(), match.start(2)
        next_key = content.find(b'"', start)
        end = content.rfind(b"]", start, len(content) if next_key < 0 else next_key) + 1
        if name in matrices or (matrix := _parse_matrix(content, start + 1, end - 1, name)) is None:
            break
        matrices[name] = matrix
        parts += [content[position:start], orjson.dumps(name)]
        position = end
    return b"".join([*parts, content[position:]]), matrices


def _parse_matrix(content: bytes, start: int, end: int, name: str) -> NDArray[Any] | None:
    """Parse the rows in `content[start:end]`, or return None for the general parser to locate an error."""
    dtype, other_characters = _MATRICES[name]
    blocks, cell_count, separator = [], 0, b""
    with suppress(ValueError, TypeError, OverflowError):
        while start < end:
            stop = content.find(b"]", start + _BLOCK_BYTES, end) + 1 or end
            text, start = content[start:stop].strip(), stop
            if not text:
                continue
            if not text.startswith(separator) or any(
                character in text for character in b"{" + other_characters
            ):
                return None
            if b"N" in text:  # Searching for one byte is far faster than `replace`.
                text = text.replace(b"NaN", b"null")
            rows = orjson.loads(b"[%b]" % text.removeprefix(separator))
            [width] = set(map(len, rows))
            check_cell_count(cell_count := cell_count + len(rows) * width)
            cells: NDArray[Any] = np.fromiter(chain.from_iterable(rows), dtype, len(rows) * width)
            blocks.append(cells.reshape(len(rows), width))
            separator = b","
            if dtype is np.bool_ and text.count(b"[") != len(rows):  # Only bool accepts a list as a cell.
                return None
        return np.concatenate(blocks)
    return None
