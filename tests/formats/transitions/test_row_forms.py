"""Empty features, actions of several features, printed numbers, encodings and file formats."""

import pickle
import unicodedata

import pyarrow as pa
import pytest

from benchmarks.logs.reference_mdps import train_policy
from qdepot.data.codec import decode_transitions
from qdepot.data.validation import validate_probabilities
from qdepot.formats.readers import csv_reader, text_reader
from qdepot.formats.tables.export import export_table
from qdepot.policy.selection import select_action
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature
from tests.support.csv_training import MODEL_HEADER, get_action, get_value, parse_csv, train_on_csv
from tests.support.uploads import (
    InMemoryDataset,
    capture_error,
    convert_to_lists,
    import_table,
    make_arrow_file,
    parse_arrow,
    parse_columns,
)

HEADER = "state,action,reward,done\n"
ROW = {"state": 0, "action": "a", "reward": 1, "done": True}
NFC, NFD = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def list_round_trips(table):
    return [table, *(import_table(b"".join(export_table(table, f))) for f in ("json", "csv", "npz"))]


@pytest.mark.parametrize("bins", [None, {"age": [30]}])
def test_an_empty_feature_is_a_value_of_its_own(bins):
    lines = ["north,,a,1,1", "north,20,b,2,1", ",NA,c,3,1", "north,40,d,4,1"]
    result = train_policy(parse_csv("region,age,action,reward,done", lines, state="region,age"), bins=bins)
    states = ["north,", ["north", None], {"age": None, "region": "north"}, "north,20", [None, None], ","]
    for table in list_round_trips(result.table):
        assert [select_action(table, state)["action"] for state in states] == [*"aaabcc"]


@pytest.mark.parametrize("bins", [None, {"age": [30]}])
def test_a_single_named_feature_may_be_empty(bins):
    lines = [",a,1,,1", "20,b,0,,0"]
    result = train_policy(parse_csv("age,action,reward,next_age,done", lines, state="age"), bins=bins)
    assert get_value(result, 20) == pytest.approx(0.99)
    for table in list_round_trips(result.table):
        assert [select_action(table, state)["action"] for state in (None, "", {"age": None})] == [*"aaa"]


def test_an_empty_next_feature_is_distinguished_from_no_next_state():
    header = "x,y,action,reward,next_x,next_y,done"
    result = train_policy(parse_csv(header, ["0,0,a,0,1,,0", "1,,a,5,,,1"], state="x,y"))
    assert get_value(result, "0,0") == pytest.approx(4.95)
    assert "not terminated" in capture_error(parse_csv, header, ["0,0,a,0,,,0"], state="x,y").detail
    assert (
        "Row 2, column 'state'"
        in capture_error(parse_columns, [ROW | {"state": [0, 1]}, ROW | {"state": None}]).detail
    )


@pytest.mark.parametrize("count", [1, 40])
def test_an_action_of_several_features_is_trained_served_and_exported(count):
    body = "state,fluid,dose,reward,done\n" + "ill,1,2,1,1\nill,0,1,3,1\n" * count
    dataset = InMemoryDataset().append(body, action="fluid,dose")
    for action in ([0, "high"], {"dose": "high", "fluid": 0}, "0,high"):
        dataset.append([ROW | {"state": "well", "action": action}] * count)
    dataset.append("dose,fluid,state,reward,done\nhigh,0,well,1,1", action="dose,fluid")
    assert dataset.schema.actions == [[0, 1], [1, 2], [0, "high"]]
    for table in list_round_trips(train_policy(dataset.rows).table):
        assert select_action(table, "ill") == {
            "state": "ill",
            "action": [0, 1],
            "value": pytest.approx(3, abs=0.01),
        }
        assert select_action(table, "well")["action"] == [0, "high"]
    assert "2 values (fluid, dose)" in capture_error(dataset.append, ROW).detail


@pytest.mark.parametrize(
    "text",
    [
        "[0 1]",
        "[ 0  1]",
        "[0. 1.]",
        "[False  True]",
        "[0.e+00 1.e+00]",
        "array([0, 1], dtype=int32)",
        "(np.int64(0), np.True_)",
    ],
)
def test_states_printed_by_numpy_have_features(text):
    assert parse_columns(f'{HEADER}"{text}",a,1,1')["state"] == [(0, 1)]


def test_labels_that_stripping_would_merge_are_rejected_outside_a_csv():
    rows = [ROW | {"state": state} for state in ("XO ", "XO ", " XO")]
    assert "Row 3, column 'state': ' XO' and 'XO '" in capture_error(parse_columns, rows).detail
    assert "column 'next_state'" in capture_error(parse_columns, rows[0] | {"next_state": "XO"}).detail
    assert parse_columns(rows[:2])["state"] == parse_columns(f"{HEADER}XO ,a,1,1\n XO,a,1,1")["state"]


def test_labels_are_compared_in_nfc():
    result = train_on_csv(MODEL_HEADER, [f"{NFC},{NFC},0.5,2,b", f"{NFD},{NFD},0.5,4,b"])
    assert (get_action(result, NFD), get_value(result, NFC)) == (NFC, 3)


def test_labels_that_the_first_release_stored_in_nfd_still_match():
    dataset = InMemoryDataset().append(ROW | {"state": NFC})
    chunks = [dataset.chunks[0].replace(NFC.encode(), NFD.encode()), *dataset.chunks]
    assert decode_transitions(dataset.schema, chunks).state[0].labels.tolist() == [NFC]
    encoder = Encoder((CategoricalFeature(["a", NFD]),))
    assert [encoder.encode(label)[1] for label in (NFC, NFD)] == [1, 1]
    assert encoder.map_indices_to(Encoder((CategoricalFeature([NFC]),))).tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("probabilities", "is_valid"),
    [
        ("0.3333 0.3333 0.3333", True),
        ("33% 33% 33%", True),
        ("0.17 " * 6, True),
        ("0.0333 0.967", True),
        ("1/3 2/3", True),
        ("0.5 0.4", False),
        ("0.5 0.49", False),
        ("0.3333 0.3333 0.33", False),
        ("0.01 " * 97, False),
        ("1/3 1/3", False),
    ],
)
def test_a_sum_may_differ_from_one_only_by_the_printed_rounding(probabilities, is_valid):
    lines = [f"a,go,{probability},3,s{n}" for n, probability in enumerate(probabilities.split())]
    if is_valid:
        assert get_value(train_on_csv(MODEL_HEADER, lines), "a") == pytest.approx(3)
    else:
        assert "not 1" in capture_error(validate_probabilities, parse_csv(MODEL_HEADER, lines)).detail


def test_negative_infinity_marks_an_illegal_action_in_a_model():
    lines = ["a,go,1,1,b", "a,go,0,-inf,c", "a,jump,0.5,-Infinity,b", "a,jump,0.5,100,b", "c,jump,1,2,b"]
    result = train_on_csv(MODEL_HEADER, lines)
    assert (get_action(result, "a"), get_value(result, "a"), result.table.legal[0].tolist()) == (
        "go",
        1,
        [1, 0],
    )
    assert len(parse_csv(MODEL_HEADER.replace("reward", "cost"), ["a,go,1,1,b", "a,jump,1,inf,b"])) == 1
    assert "Every action of state 'a'" in capture_error(parse_csv, MODEL_HEADER, ["a,go,1,-inf,b"]).detail
    assert "-inf marks an illegal" in capture_error(parse_csv, MODEL_HEADER, ["a,go,1,inf,b"]).detail


@pytest.mark.parametrize("file_format", ["parquet", "arrow", "arrow_stream"])
@pytest.mark.parametrize(
    "state",
    [
        pa.array([[0.1, 2.5]], pa.list_(pa.float32())),
        pa.array([[0.1, 2.5]], pa.list_(pa.float32(), 2)),
        pa.array([{"x": 0.1, "y": 2.5}], pa.struct({"x": pa.float32(), "y": pa.float64()})),
    ],
)
def test_a_nested_float32_equals_its_decimal(file_format, state):
    body = make_arrow_file({"state": state, "action": [1], "reward": [2], "done": [True]}, file_format)
    assert convert_to_lists(parse_arrow(body, file_format.removesuffix("_stream")))["state"] == [(0.1, 2.5)]


def test_an_arrow_stream_is_detected_and_a_corrupted_file_is_rejected():
    table = {name: [value] for name, value in ROW.items()}
    assert parse_columns(make_arrow_file(table, "arrow_stream"))["action"] == ["a"]
    assert (
        "cannot be read as Arrow" in capture_error(parse_columns, make_arrow_file(table, "arrow")[:-9]).detail
    )


@pytest.mark.parametrize(
    ("body", "name"),
    [(b"\x89HDF\r\n\x1a\n", "HDF5"), (pickle.dumps([ROW]), "pickle"), (b"\xd0\xcf\x11\xe0", ".xls")],
)
def test_an_unsupported_format_is_named(body, name):
    assert name in capture_error(parse_columns, body).detail


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_dataset_remembers_its_encoding_for_csv_appends(encoding):
    body = f"{HEADER}{NFC},a,1,1".encode(encoding)
    dataset = InMemoryDataset().append(body, encoding=encoding).append(body).append(ROW | {"state": NFC})
    dataset.append(f"{HEADER}{NFC},a,1,1", encoding="utf-8")
    assert convert_to_lists(dataset.rows)["state"] == [NFC] * 4


@pytest.mark.parametrize(("row_count", "newline"), [(0, "\n"), (3000, "\r\n"), (3, "\r")])
def test_a_decoding_error_names_the_line_and_the_parameter(row_count, newline):
    body = (
        (HEADER + "0,a,1,1\n" * row_count + f"é{NFC},a,1,1\n0,a,1,1\n")
        .replace("\n", newline)
        .encode("cp1252")
    )
    detail = capture_error(parse_columns, body).detail
    assert f"line {row_count + 2}." in detail and "?encoding=" in detail


@pytest.mark.parametrize("encoding", ["zlib", "rot13", "unicode_escape", "klingon", "\0"])
def test_an_encoding_must_be_a_text_encoding(encoding):
    assert "not a text encoding" in capture_error(parse_columns, HEADER, encoding=encoding).detail


def test_a_dataset_remembers_its_decimal_separator_for_ambiguous_appends():
    header = HEADER.replace(",", ";")
    dataset = InMemoryDataset().append(f"{header}0;a;0,5;1").append(f"{header}1,5;a;1.250;1")
    dataset.append(f"{header}0;a;2.5;1").append(f"{HEADER}0,a,1.250,1").append(ROW | {"reward": "1.250"})
    columns = convert_to_lists(dataset.rows)
    assert (columns["reward"], columns["state"][1]) == ([0.5, 1250, 2.5, 1.25, 1.25], 1.5)


@pytest.mark.parametrize("block_characters", [30, 10**6])
def test_the_first_twenty_invalid_rows_are_listed(block_characters, monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", block_characters)
    monkeypatch.setattr(csv_reader, "_SNIFF_CHARACTERS", 1)
    lines = (f"0,a,1,1\n0,a,bad{n},1\n0,,1,maybe\n0,a\n" for n in range(30))
    error = capture_error(parse_columns, HEADER + "".join(lines))
    errors = error.extensions["errors"]
    assert [item["row"] for item in errors] == [row for row in range(1, 28) if row % 4 != 1]
    assert [item.get("column") for item in errors[:3]] == ["reward", "action", None]
    assert all(item["detail"] in error.detail for item in errors) and "'bad6'" in error.detail


def test_a_lone_text_in_a_numeric_state_is_named_by_its_row():
    def make_body(*rows):
        numbers = [f"{n % 50},a,1,{n % 50}" for n in range(500)]
        return "\n".join(["state,action,reward,next_state", *numbers[:300], *rows, *numbers[300:]])

    for row, column in (("3o,a,1,2", "state"), ("?,a,1,2", "state"), ("2,a,1,3o", "next_state")):
        assert f"Row 301 (line 302), column '{column}'" in capture_error(parse_columns, make_body(row)).detail
    for rows in (["2,a,1,end"], ["007,a,1,2"], ["full,a,1,2"] * 2):
        assert len(parse_columns(make_body(*rows))["state"]) == 500 + len(rows)
    dataset = InMemoryDataset().append(make_body()).append(ROW)
    assert "'3o' is text" in capture_error(dataset.append, ROW | {"state": "3o"}).detail


def test_a_stray_next_state_in_a_binned_feature_of_a_log_is_unknown():
    lines = ["1,a,0,20,0", "20,b,2,end,1", "20,a,0,oops,0"]
    result = train_on_csv("state,action,reward,next_state,done", lines, bins=[[10]])
    assert (get_action(result, 20), get_value(result, 1)) == ("b", pytest.approx(1.98))
