import numpy as np
import pytest

from qdepot.data.builder import encode_memory_rows
from qdepot.data.codec import decode_rows, decode_transitions, encode_chunks
from qdepot.data.selection import take_rows
from qdepot.formats.readers import csv_reader, text_reader
from qdepot.training.encoding import encode_transitions
from tests.support.csv_training import get_action, get_value, train_on_csv
from tests.support.uploads import InMemoryDataset, capture_error

HEADER = "episode,state,action,reward,terminated,truncated"


def make_dataset(*uploads, header=HEADER, **names):
    """Each upload is its rows, separated by spaces."""
    dataset = InMemoryDataset()
    for upload in uploads:
        dataset.append("\n".join([header, *upload.split()]), **names)
    return dataset


def list_moves(rows):
    """Return each decision's state and next state, with "-" for none."""
    encoded = encode_transitions(rows, {})
    states = [*encoded.states.decode(), "-"]
    return " ".join(f"{states[a]}{states[b]}" for a, b in zip(encoded.state, encoded.next_state, strict=True))


@pytest.mark.parametrize(
    ("uploads", "expected"),
    [
        (["1,a,x,0,0,0", "2,c,x,0,0,0 1,b,x,1,1,0"], "ab c- b-"),
        (["1,a,x,0,0,0 1,b,x,1,1,0", "1,c,x,0,0,0 1,d,x,0,0,0"], "ab b- cd d-"),
        (["1,a,x,0,0,1", "1,c,x,0,0,0"], "a- c-"),
        (["1,a,x,1,0,1 1,b,pad,0,0,0"], "ab"),
        (["1,a,x,1,0,1 2,c,x,1,0,1 1,b,x,99,0,0 2,d,x,99,0,0"], "ab cd"),
        (["1,a,x,1,1,0 1,z,pad,0,1,0 1,z,pad,0,1,0"], "az"),
        (["1,a,x,1,1,0 1,a,x,1,1,0 1,a,x,1,1,0"], "aa"),
        (["1,a,x,1,0,1 1,b,pad,0,0,0", "1,c,x,1,0,1 1,d,pad,0,0,0"], "ab cd"),
        (["1,a,x,1,0,1 1,b,pad,0,0,0 1,c,x,1,0,1 1,d,pad,0,0,0"], "ab cd"),
        (["ann,a,x,1,1,0 ann,b,x,0,0,0 ann,c,x,2,1,0 bo,d,x,0,1,0 bo,e,x,0,1,0"], "a- bc c- d- e-"),
        (["1,a,x,1,0,1 " + "1,b,x,1,0,0 1,c,x,2,0,0 " * 3], "a- bc cb bc cb bc c-"),
        (["1,a,x,1,1,0 " + "1,b,pad,0,1,0 1,c,pad,0,1,0 " * 3], "ab"),
        (["1,a,x,0,0,0 1,b,,,, 1,c,x,0,0,0", "1,d,,0,,"], "ab cd"),
    ],
)
def test_reused_ids_start_new_episodes_and_padding_is_not_a_decision(uploads, expected):
    rows = make_dataset(*uploads).rows
    assert list_moves(rows) == expected and "pad" not in rows.action.labels


@pytest.mark.parametrize(
    ("uploads", "expected"),
    [
        (["0,a 1,b", "2,c"], "ab bc c-"),
        (["0,a 2,c", "1,b"], "ab c- bc"),
        (["0,a 1,b", "1,c 2,d"], "ab bc cd d-"),
        (["0,a 1,b", "0,c 1,d 2,e"], "ab b- cd de e-"),
        (["0,a 1,b 2,c", "0,d", "1,e", "0,f 1,g 2,h"], "ab bc c- de e- fg gh h-"),
        (["0,a 1,b", "2,e 1,d 0,c"], "ab b- e- de cd"),
        (["0,a", "0,b"], "a- b-"),
        (["0,a 1,b 0,c 1,d"], "ab b- cd d-"),
        (["1,b 0,a 1,c"], "bc ab c-"),
    ],
)
def test_a_restarted_step_starts_a_new_episode(uploads, expected):
    uploads = [" ".join(f"{row},7,x,0" for row in upload.split()) for upload in uploads]
    assert list_moves(make_dataset(*uploads, header="step,state,episode,action,reward").rows) == expected


def test_padding_is_found_across_batches_and_after_reencoding(monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", 13)
    monkeypatch.setattr(csv_reader, "_SNIFF_CHARACTERS", 1)
    dataset = make_dataset(
        " ".join(f"{n},a,x,1,0,1 {n},b,pad,0,0,0" for n in range(3)), "1,c,x,1,0,0 1,d,,,,"
    )
    assert len(dataset.chunks) > 2 and list_moves(dataset.rows) == "ab ab ab cd"
    compacted = encode_chunks(take_rows(decode_rows(dataset.schema, dataset.chunks), slice(None)))
    assert list_moves(decode_transitions(dataset.schema, compacted)) == "ab ab ab cd"


def test_a_padded_final_observation_is_bootstrapped_from_and_reported():
    episodes = ([f"{n},0,{n % 2},{-2 + n % 2 / 2},0,1", f"{n},0,0,0,0,0"] for n in range(12))
    result = train_on_csv(HEADER, [line for lines in episodes for line in lines], gamma=0.9)
    assert (get_action(result, 0), get_value(result, 0)) == (1, pytest.approx(-15))
    assert any("12 of the rows, first row 2, follow the end" in note for note in result.report.notes)


@pytest.mark.parametrize("lines", [["1,1,go,1,true", "1,2,,,"], ["1,1,go,1,false", "1,2,,,true"]])
def test_a_final_row_with_only_a_state_gives_the_next_state(lines):
    lines = ["1,0,go,0,false", *lines, "2,0,stop,0.5,true", "2,2,,,"]
    result = train_on_csv("episode,state,action,reward,terminated", lines)
    assert (get_action(result, 0), get_value(result, 0)) == ("go", pytest.approx(0.99))
    assert get_action(result, 2) == "terminal"


def test_a_row_with_a_reward_needs_an_action():
    assert "Row 2 (line 3), column 'action'" in capture_error(make_dataset, "1,a,x,0,0,0 1,b,,5,0,0").detail
    assert "only a state" in capture_error(lambda: make_dataset("1,a,,,,").rows).detail


def test_ordered_rows_need_no_episode_column():
    header = "state,action,reward,done"
    detail = capture_error(make_dataset, "a,x,0,0", header=header).detail
    assert "?ordered=true" in detail and "?one_step=true" in detail
    dataset = make_dataset("a,x,0,0 b,x,1,1 c,x,0,0", header=header, ordered=True)
    assert list_moves(dataset.append(f"{header}\nd,x,0,0").rows) == "ab b- cd d-"


def test_one_step_rows_terminate_and_appends_inherit_the_option():
    dataset = make_dataset(
        "u,a,x,1,b u,b,x,0,c", header="episode,state,action,reward,next_state", one_step=True
    )
    rows = dataset.append({"state": "c", "action": "x", "reward": 2}).rows
    assert rows.one_step and rows.terminated.all() and list_moves(rows) == "a- b- c-"
    assert rows.ignored_columns == ("next_state",)


@pytest.mark.parametrize(
    ("header", "upload", "names", "expected"),
    [
        ("state,action,reward,next_state", "a,x,0,b", {}, "ab"),
        ("episode,state,action,reward", "1,a,x,0 1,b,x,0", {}, "ab b-"),
        ("episode,step,state,action,reward", "1,1,b,x,0 1,0,a,x,0", {}, "b- ab"),
        ("state,action,reward", "a,x,0 b,x,0", {"ordered": True}, "ab b-"),
        ("state,action,reward", "a,x,0", {"one_step": True}, "a-"),
    ],
)
@pytest.mark.parametrize("episodes", [{}, {"episodes": ["e", "e", "f"], "steps": [1, 0, 0]}])
def test_memory_rows_append_to_every_layout(header, upload, names, expected, episodes):
    dataset = make_dataset(upload, header=header, **names)
    schema, chunks = encode_memory_rows(
        dataset.schema,
        state_names=[None],
        states=["q", "p", "r"],
        actions=["x", "y", "x"],
        rewards=[1, 0, 0],
        next_states=[None, "q", None],
        terminated=[True, False, False],
        propensities=[0.5, 0.25, 1],
        times=[1.8e9 + 0.123456, 2, 3],
        **episodes,
    )
    rows = decode_transitions(schema, dataset.chunks + chunks)
    assert list_moves(rows) == f"{expected} q- pq r-" and not rows.one_step
    assert (rows.terminated[-3:].tolist(), rows.truncated[-3:].tolist()) == ([1, 0, 0], [0, 0, 1])
    assert np.isnan(rows.propensity[0]) and rows.time[-3] == 1.8e9 + 0.123456 and schema.actions == ["x", "y"]
