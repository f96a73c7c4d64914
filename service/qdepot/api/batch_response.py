"""Selects and encodes a large batch in chunks, so that only its encoded response is ever in memory."""

from collections.abc import Iterator
from typing import Any

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.json_slices import clear_in_slices
from qdepot.policy.batch_selection import CHUNK_STATE_VALUES, encode_json
from qdepot.schemas.actions import ChoiceQuery, States
from qdepot.serving.action_service import ActionService, LoadedVersion

_CHUNK_RESPONSE_BYTES = limits.MIB


def encode_batch_response(
    service: ActionService, loaded: LoadedVersion, batch: States, query: ChoiceQuery, response_bytes: int
) -> Iterator[bytes]:
    """Yield the JSON of `Decisions`, and empty `batch.states`. `response_bytes` is its estimated size."""
    ref, table = loaded
    state_count = len(batch.states)
    by_values = CHUNK_STATE_VALUES // len(table.states.features)
    chunk_size = max(1, min(by_values, _CHUNK_RESPONSE_BYTES * state_count // max(response_bytes, 1)))
    state_counts, encoded_chunks = [], []
    for start, chunk in _split_batch(batch, chunk_size):
        decisions = service.select_actions(loaded, chunk.states, query, chunk.steps_left, chunk.allowed)
        for error in decisions["errors"]:
            error["index"] += start
        del decisions["policy"], decisions["version"]
        state_counts.append(len(chunk.states))
        encoded_chunks.append({name: _encode_items(items) for name, items in decisions.items()})
    clear_in_slices(batch.states)
    yield encode_json({"policy": ref.policy, "version": ref.version})[:-1]
    for name in dict.fromkeys(name for fields in encoded_chunks for name in fields):
        yield b',"%b":[' % name.encode()
        separator = b""
        for fields, count in zip(encoded_chunks, state_counts, strict=True):
            # A list of flags is absent from a chunk in which no state has the flag.
            if items := fields.pop(name) if name in fields else _encode_items([False] * count):
                yield separator + items
                separator = b","
        yield b"]"
    yield b"}"


def _split_batch(batch: States, chunk_size: int) -> Iterator[tuple[int, States]]:
    """Yield at least one chunk, with its first index. Each list in `batch` has one item for each state."""
    state_count = len(batch.states)
    lists = {name: items for name, items in batch if isinstance(items, list)}
    for name, items in lists.items():
        if len(items) != state_count:
            raise Invalid(f"{name} has {len(items):,} items for {state_count:,} states.")
    for start in range(0, max(state_count, 1), chunk_size):
        chunk_lists = {name: items[start : start + chunk_size] for name, items in lists.items()}
        yield start, batch.model_copy(update=chunk_lists)


def _encode_items(items: Any) -> bytes:
    return encode_json(items)[1:-1]
