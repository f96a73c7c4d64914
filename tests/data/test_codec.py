import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot.data import codec
from qdepot.data.columns import concatenate_columns, decode_labels, encode_labels, encode_numbers
from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid
from qdepot.schemas.datasets import DatasetSchema
from qdepot.spaces.labels import canonicalize_label, get_label_sort_key
from tests.support.uploads import InMemoryDataset

SCHEMA = DatasetSchema(kind="log", state_names=[None])
NUMBERS = (
    st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 3)
)
LABELS = (NUMBERS | st.text("ab0é", min_size=1, max_size=3)).map(canonicalize_label)
ROWS = st.tuples(LABELS, st.none() | LABELS, st.floats(allow_nan=False, allow_infinity=False))


def make_transitions(rows):
    states, next_states, rewards = zip(*rows, strict=True)
    state, next_state = encode_labels(states), encode_labels(next_states)
    return Transitions((None,), (state,), action=state, reward=np.array(rewards), next_state=(next_state,))


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.lists(ROWS, min_size=1, max_size=4), st.sampled_from([1, 70])), min_size=1, max_size=4
    )
)
def test_both_encodings_round_trip(uploads):
    chunks = [
        chunk for rows, repeats in uploads for chunk in codec.encode_chunks(make_transitions(rows * repeats))
    ]
    decoded = codec.decode_transitions(SCHEMA, chunks)
    [state], [next_state] = decoded.state, decoded.next_state
    decoded_rows = zip(decode_labels(state), decode_labels(next_state), decoded.reward.tolist(), strict=True)
    assert list(decoded_rows) == [row for rows, repeats in uploads for row in rows * repeats]
    assert state.labels is next_state.labels
    assert state.labels.tolist() == sorted(set(state.labels.tolist()), key=get_label_sort_key)


def test_transitions_over_max_chunk_bytes_are_split(monkeypatch):
    monkeypatch.setattr("qdepot.data.chunks.MAX_CHUNK_BYTES", 5000)
    rows = [(f"state {number}", None, number / 3) for number in range(1000)]
    chunks = list(codec.encode_chunks(make_transitions(rows)))
    assert len(chunks) > 4 and max(map(len, chunks)) <= 5000
    assert decode_labels(codec.decode_transitions(SCHEMA, chunks).state[0]) == [row[0] for row in rows]


def test_numeric_labels_are_merged_in_sorted_order():
    values = np.random.default_rng(0).integers(0, 10**6, 600_000) / 4
    merged = concatenate_columns([encode_numbers(batch) for batch in np.split(values, 6)])
    assert np.array_equal(merged.labels, np.unique(values))
    assert np.array_equal(merged.labels[merged.codes], values)


def test_chunks_of_the_first_release_decode():
    json_chunk = b'\x01[[null],{"state0":["a"],"action":[0],"reward":[1.5],"next0":["b"]}]'
    column = b'[["b"],{"dtype":"|i1","offset":0,"count":1}]'
    header = b'[[null],{"state0":%s,"next0":%s,"action":%s,' % (column, column, column)
    header += b'"reward":{"dtype":"<i2","offset":1,"count":1}}]'
    binary_chunk = b"\x02" + len(header).to_bytes(4, "little") + header + b"\x00\x01\x02"
    rows = codec.decode_transitions(SCHEMA, [json_chunk, binary_chunk])
    assert (decode_labels(rows.state[0]), rows.reward.tolist()) == (["a", "b"], [1.5, 513])


@pytest.mark.parametrize(
    ("row_count", "encoding", "digest"), [(3, 1, "eb2ea51ee2775e80"), (300, 2, "c4144c38b39bc70d")]
)
def test_encoded_bytes_and_schema_keys_equal_those_of_the_first_release(row_count, encoding, digest):
    header = "step,episode,probability,terminated,truncated,reward,action,x,y,next_x,next_y,note\n"
    rows = (f"{n},e{n // 2},0.5,{n % 2},0,{n / 4},go,{n},s{n % 3},{n + 1},s0,-\n" for n in range(row_count))
    dataset = InMemoryDataset().append(header + "".join(rows), state="x,y")
    [chunk] = dataset.chunks
    assert (chunk[0], hashlib.sha256(chunk).hexdigest()[:16]) == (encoding, digest)
    first_keys = {"kind", "state_names", "ignored_columns", "order", "mapping"}
    assert dataset.schema.model_dump(include=first_keys) == {
        "kind": "model",
        "state_names": ["x", "y"],
        "ignored_columns": ["note"],
        "order": "next_state",
        "mapping": {"state": "x,y"},
    }


def test_an_unknown_encoding_is_rejected():
    with pytest.raises(Invalid, match="newer qdepot"):
        codec.decode_transitions(SCHEMA, [b"\x09"])
