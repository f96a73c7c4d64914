"""Parses and encodes large JSON documents in slices, and checks the size of one before building it.

orjson handles a whole document in one call that holds the GIL, which would block other requests.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import TooLarge

SLICE_BYTES = 256 * 1024
SLICE_ITEMS = 2000
_FIRST_SLICE_ITEMS = 100
# A value that is nested more deeply is parsed in one call.
_MAX_SLICED_DEPTH = 8

_QUOTE, _COMMA, _COLON, _OPEN_ARRAY = b'",:['
_IS_TOKEN = bytes(byte in b'",:[]{}' for byte in range(256))
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class JsonLimits(NamedTuple):
    max_values: int
    """Of all values at any depth, with the names of object members."""
    max_items: int
    """Of the root array, or of each array in the root object."""
    description: str


NO_LIMITS = JsonLimits(sys.maxsize, sys.maxsize, "")


class _Tokens(NamedTuple):
    """The brackets, commas and colons outside strings. `depths` is the nesting depth after each."""

    offsets: NDArray[np.int32]
    characters: NDArray[np.uint8]
    depths: NDArray[np.int32]

    def select(self, key: slice | NDArray[np.bool_]) -> "_Tokens":
        return _Tokens(self.offsets[key], self.characters[key], self.depths[key])


def parse_in_slices(data: bytes, json_limits: JsonLimits) -> Any:
    """Return `orjson.loads(data)`, or raise TooLarge before any value is built."""
    if len(data) > SLICE_BYTES:
        tokens = _collect_tokens(data, json_limits)
        with suppress(ValueError):  # The call below reports it with its offset in the whole document.
            return _parse_value(memoryview(data), tokens, 0, len(data), depth=0)
    return orjson.loads(data)


def encode_in_slices(value: object) -> Iterator[bytes]:
    """Yield `orjson.dumps(value)` in pieces. `value` is a small structure around some long lists."""
    if isinstance(value, dict) and value:
        for index, (name, member) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", orjson.dumps(name))
            yield from encode_in_slices(member)
        yield b"}"
    elif isinstance(value, list) and len(value) > SLICE_ITEMS:
        start, count = 0, _FIRST_SLICE_ITEMS
        while items := value[start : start + count]:
            yield (b"," if start else b"[") + (data := orjson.dumps(items))[1:-1]
            start, count = start + count, min(1 + count * SLICE_BYTES // len(data), SLICE_ITEMS)
        yield b"]"
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from encode_in_slices(item)
        yield b"]"
    else:
        yield orjson.dumps(value)


def clear_in_slices(items: list[Any]) -> None:
    """Freeing millions of values in one step would also hold the GIL for long."""
    while items:
        del items[-SLICE_ITEMS:]


def find_member_array(data: bytes, name: str) -> slice | None:
    """Return the span of the root object's last member `name`, if its value is an array."""
    blocks, token_count = [], 0
    for block in _iter_token_blocks(data):
        blocks.append(block.select(block.depths - (_DEPTH_CHANGES[block.characters] > 0) <= 1))
        if (token_count := token_count + len(blocks[-1].offsets)) > limits.JSON_OBJECT_MEMBERS:
            return None
    offsets = [offset for block in blocks for offset in block.offsets.tolist()]
    for index in reversed(range(1, len(offsets) - 1)):
        with suppress(ValueError):
            name_text = (
                data[offsets[index - 1] + 1 : offsets[index]] if data[offsets[index]] == _COLON else b""
            )
            if orjson.loads(name_text) == name:
                is_array = data[offsets[index + 1]] == _OPEN_ARRAY and index + 2 < len(offsets)
                return slice(offsets[index + 1], offsets[index + 2] + 1) if is_array else None
    return None


def _iter_token_blocks(data: bytes) -> Iterator[_Tokens]:
    depth, is_in_string, is_escaped = 0, False, False
    for start in range(0, len(data), SLICE_BYTES):
        block = data[start : start + SLICE_BYTES]
        if is_escaped or b"\\" in block:
            block = (b"_" + block[1:] if is_escaped else block).replace(b"\\\\", b"__").replace(b'\\"', b"__")
            is_escaped = block.endswith(b"\\")
        offsets = np.flatnonzero(np.frombuffer(block.translate(_IS_TOKEN), np.bool_))
        characters = np.frombuffer(block, np.uint8)[offsets]
        if is_in_string or b'"' in block:
            is_quote = characters == _QUOTE
            is_quoted = np.logical_xor.accumulate(is_quote) ^ is_in_string
            is_in_string = bool(is_quoted[-1]) if len(is_quoted) else is_in_string
            is_structural = ~(is_quote | is_quoted)
            offsets, characters = offsets[is_structural], characters[is_structural]
        depths = _DEPTH_CHANGES[characters].cumsum(dtype=np.int32) + np.int32(depth)
        depth = int(depths[-1]) if len(depths) else depth
        yield _Tokens((offsets + start).astype(np.int32), characters, depths)


def _collect_tokens(data: bytes, json_limits: JsonLimits) -> _Tokens:
    error = TooLarge(f"The body exceeds the limit of {json_limits.description}")
    blocks, value_count, token_count = [], 0, 0
    for block in _iter_token_blocks(data):
        blocks.append(block)
        # Each value and name follows an opening bracket, a comma or a colon.
        value_count += int(np.count_nonzero(_DEPTH_CHANGES[block.characters] >= 0))
        token_count += len(block.offsets)
        if max(value_count, token_count // 2) > json_limits.max_values:
            raise error
    tokens = _Tokens(*map(np.concatenate, zip(*blocks, strict=True)))
    item_depth = 1 if len(tokens.characters) and tokens.characters[0] == _OPEN_ARRAY else 2
    comma_depths = tokens.depths[(tokens.characters == _COMMA) & (tokens.depths <= item_depth)]
    member_ends = np.flatnonzero(comma_depths < item_depth)
    if np.diff(member_ends, prepend=-1, append=len(comma_depths)).max() > json_limits.max_items:
        raise error
    return tokens


def _parse_value(data: memoryview, all_tokens: _Tokens, start: int, end: int, depth: int) -> Any:
    """Parse `data[start:end]`. All but the separators reaches orjson, so invalid JSON is a ValueError."""
    tokens = all_tokens.select(slice(*all_tokens.offsets.searchsorted(np.array([start, end], np.int32))))
    if end - start <= SLICE_BYTES or len(tokens.offsets) < 3 or depth > _MAX_SLICED_DEPTH:
        return orjson.loads(data[start:end])
    first, last = int(tokens.offsets[0]), int(tokens.offsets[-1])
    container = orjson.loads(b"".join([data[start : first + 1], data[last:end]]))
    if not isinstance(container, list | dict):
        raise ValueError("The first and last tokens are not a pair of brackets.")
    comma_offsets = tokens.offsets[(tokens.characters == _COMMA) & (tokens.depths == depth + 1)]
    if isinstance(container, dict) and len(comma_offsets) >= limits.JSON_OBJECT_MEMBERS:
        raise TooLarge(f"An object in the body exceeds the limit of {limits.JSON_OBJECT_MEMBERS:,} members.")
    if len(comma_offsets) > limits.BATCH_STATES:
        gc.collect(1)  # Age the list while it is empty, or two young collections would traverse every item.
    separators = np.concatenate([[first], comma_offsets, [last]])
    index = 0
    while index < len(separators) - 1:
        next_index = max(index + 1, int(separators.searchsorted(separators[index] + SLICE_BYTES)) - 1)
        run_start, run_end = int(separators[index]) + 1, int(separators[next_index])
        if run_end - run_start <= SLICE_BYTES:
            items = orjson.loads(
                b"".join([data[first : first + 1], data[run_start:run_end], data[last : last + 1]])
            )
        elif isinstance(container, list):
            items = [_parse_value(data, tokens, run_start, run_end, depth + 1)]
        else:
            colon = int(tokens.offsets[tokens.offsets.searchsorted(np.int32(run_start))])
            (name,) = orjson.loads(b"".join([b"{", data[run_start : colon + 1], b"0}"]))
            items = {name: _parse_value(data, tokens, colon + 1, run_end, depth + 1)}
        if not items:
            raise ValueError("An item is missing between two separators.")
        container.extend(items) if isinstance(container, list) else container.update(items)
        index = next_index
    return container
