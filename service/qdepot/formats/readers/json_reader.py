"""Streams JSON rows: an array of objects, one object, or JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

import orjson

from qdepot.errors import InvalidRows, MalformedJson, format_value
from qdepot.formats.readers.raw_batch import ColumnSelector, RawBatch, RawColumn
from qdepot.formats.readers.text_reader import TextReader, check_row_length

_WHITESPACE = re.compile(r"\s*")
_LAST_OBJECT_BOUNDARY = re.compile(r"(?s:.*)\}\s*(,)\s*\{")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD]")
_DECODER = json.JSONDecoder()


def make_raw_batch(records: list[Any], row_offset: int, select_columns: ColumnSelector) -> RawBatch:
    if set(map(type, records)) != {dict}:
        index = next(index for index, record in enumerate(records) if type(record) is not dict)
        raise InvalidRows(
            f"Row {row_offset + index + 1} is {format_value(records[index])}. "
            "Each row must be an object with state, action, reward and next_state.",
            row=row_offset + index + 1,
        )
    header = [*records[0], *sorted(set().union(*records) - records[0].keys())]
    columns = {
        index: RawColumn.from_cells([*map(dict.get, records, repeat(header[index]))])
        for index in select_columns(header)
    }
    return RawBatch(header, columns, row_offset)


class JsonReader:
    """Yields lists of records, one block of text at a time, in bounded memory."""

    def __init__(self, reader: TextReader) -> None:
        self._reader = reader
        self._row_count = 0
        self._buffer = ""
        while not self._buffer and not reader.is_at_eof:
            self._fill_buffer()
        self._in_array = self._buffer.startswith("[")
        self._buffer = self._buffer.removeprefix("[")

    def __iter__(self) -> Iterator[list[Any]]:
        while True:
            if records := self._parse_in_bulk() or self._parse_by_record():
                self._row_count += len(records)
                yield records
            if self._reader.is_at_eof and not self._buffer and not self._in_array:
                return
            self._fill_buffer()

    def _fill_buffer(self) -> None:
        self._buffer = (self._buffer + self._reader.read_block()).lstrip()

    def _parse_in_bulk(self) -> list[Any]:
        """The fast path: guess the end of the last complete record. A wrong guess does not parse."""
        text, is_at_eof = self._buffer, self._reader.is_at_eof
        if not self._in_array:
            end = len(text) if is_at_eof else text.rfind("\n") + 1
            array = "[" + text[:end].rstrip().replace("}\n", "},\n") + "]"
        elif is_at_eof:
            end, array = len(text), "[" + text
        elif boundary := _LAST_OBJECT_BOUNDARY.match(text):
            end, array = boundary.end(1), "[" + text[: boundary.start(1)] + "]"
        else:
            return []
        with suppress(orjson.JSONDecodeError):
            if records := list(orjson.loads(array)):
                self._buffer, self._in_array = text[end:], self._in_array and not is_at_eof
                return records
        return []

    def _parse_by_record(self) -> list[Any]:
        """The slow path, which locates a malformed row and accepts NaN for its column to validate."""
        text, is_at_eof, records = self._buffer, self._reader.is_at_eof, list[Any]()
        start = _skip_whitespace(text, 0)
        while start < len(text) or (is_at_eof and self._in_array):
            if self._in_array and text.startswith("]", start):
                self._in_array = False
                self._reject_trailing_text(text[start + 1 :])
                start = len(text)
                break
            try:
                record, end = _DECODER.raw_decode(text, start)
                if _SURROGATE_ESCAPE.search(text, start, end):
                    check_encodable(record)
                end = _skip_whitespace(text, end)
                needs_delimiter = self._in_array or (end == len(text) and not is_at_eof)
                if needs_delimiter and not text.startswith((",", "]"), end):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, end)
            except (ValueError, RecursionError) as error:
                if not is_at_eof and _is_possibly_truncated(error):
                    check_row_length(len(text) - start)
                    break
                row, reason = self._row_count + len(records) + 1, describe_json_error(error)
                raise MalformedJson(f"Row {row} is not valid JSON: {reason}.", row=row) from None
            records.append(record)
            start = _skip_whitespace(text, end + (self._in_array and text.startswith(",", end)))
        self._buffer = text[start:]
        return records

    def _reject_trailing_text(self, text: str) -> None:
        while not text.strip() and not self._reader.is_at_eof:
            text = self._reader.read_block()
        if excerpt := text.strip()[:40]:
            raise MalformedJson(f"The array of rows is followed by {format_value(excerpt)}. Send one array.")


def check_encodable(value: object) -> None:
    """Raise UnicodeEncodeError for a lone surrogate, which the json module accepts and UTF-8 does not."""
    json.dumps(value, ensure_ascii=False).encode()


def describe_json_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        context = error.doc[max(error.pos - 30, 0) : error.pos + 30]
        return f"{error.msg.removesuffix(' at')}, near {format_value(context)}"
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    return "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


def _skip_whitespace(text: str, start: int) -> int:
    match = _WHITESPACE.match(text, start)
    return match.end() if match else start


def _is_possibly_truncated(error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - len("\\ud83d\\ude00")
