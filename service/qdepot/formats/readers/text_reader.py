"""Reads a text file in blocks of bounded size."""

import codecs
import io
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, format_value

BLOCK_CHARACTERS = 4 * limits.MIB
# These codecs decode escape sequences or domain names, and some produce lone surrogates.
_ESCAPE_CODECS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")


class TextReader:
    """Decodes with universal newlines and an optional BOM. The `encoding` is UTF-8 by default."""

    def __init__(self, file: IO[bytes], encoding: str | None = None) -> None:
        self._file, self._encoding = file, encoding or "UTF-8"
        self._stream = io.TextIOWrapper(file, find_codec(self._encoding))
        self.is_at_eof = False

    def read_block(self, character_count: int | None = None) -> str:
        character_count = character_count or BLOCK_CHARACTERS
        text = self._read_text(self._stream.read, character_count)
        self.is_at_eof = len(text) < character_count
        return text

    def read_line(self) -> str:
        line = self._read_text(self._stream.readline, limits.ROW_CHARACTERS + 1)
        check_row_length(len(line))
        return line

    def read_lines(self, character_count: int | None = None) -> str:
        """Read `character_count` characters and the rest of the last line."""
        return self.read_block(character_count) + self.read_line()

    def _read_text(self, read: Callable[[int], str], character_count: int) -> str:
        try:
            return read(character_count)
        except UnicodeDecodeError as error:
            line = self._find_line(self._file.tell() - len(error.object) + error.start)
        except UnicodeError:  # UTF-16 without a byte order mark.
            line = 1
        raise Invalid(
            f"The file is not {self._encoding} text, in line {line}. Save it as UTF-8, or name the encoding "
            "with ?encoding=, such as cp1252 or utf-16.",
            line=line,
        )

    def _find_line(self, byte_offset: int) -> int:
        """Return the number of the line that contains `byte_offset`."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._stream.encoding)(), True)
        self._file.seek(0)
        line = 1
        with suppress(UnicodeError):
            for start in range(0, byte_offset, limits.MIB):
                block = self._file.read(min(limits.MIB, byte_offset - start))
                line += decoder.decode(block, final=start + limits.MIB >= byte_offset).count("\n")
        return line


def check_row_length(character_count: int) -> None:
    if character_count > limits.ROW_CHARACTERS:
        raise TooLarge(f"A row is longer than {limits.ROW_CHARACTERS:,} characters. Remove its long cells.")


def find_codec(encoding: str) -> str:
    with suppress(LookupError, ValueError):
        "a".encode(encoding)  # Raises LookupError for a codec of bytes, such as zlib.
        if (name := codecs.lookup(encoding).name) not in _ESCAPE_CODECS:
            return "utf-8-sig" if name == "utf-8" else name
    raise Invalid(
        f"encoding {format_value(encoding)} is not a text encoding, such as utf-8, cp1252 or utf-16."
    )
