"""The columns that training adjusts for: propensity, time, duration, covariates and unmapped columns."""

import io
import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from qdepot import limits
from qdepot.data.codec import decode_transitions
from qdepot.data.columns import decode_labels
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.schemas.datasets import ColumnNames
from tests.support.uploads import InMemoryDataset, capture_error, make_arrow_file, parse_arrow

ROW = {"state": 0, "action": "a", "reward": 1, "done": True}


def make_rows(**columns):
    return [ROW | dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def quantize_values(values):
    return InMemoryDataset().append(make_rows(x=values)).rows.unmapped["x"]


@pytest.mark.parametrize("count", [1, 100])
def test_optional_columns_are_remembered_and_may_be_absent_in_an_append(count):
    row = ROW | {
        "propensity": "1/4",
        "at": "1970-01-01T01:00:00+00:00",
        "hours": 72,
        "tier": "gold",
        "fee": 3,
    }
    dataset = InMemoryDataset().append(
        [row] * count, time="at", duration="hours", covariates="tier", ignore="fee"
    )
    rows = dataset.append(ROW).append(ROW | {"at": 7.5, "Tier": 2, "fee": 4, "propensity": "NA"}).rows
    np.testing.assert_array_equal(rows.propensity[-3:], [0.25, np.nan, np.nan])
    np.testing.assert_array_equal(rows.time[-3:], [3600, np.nan, 7.5])
    assert rows.duration[-3:].tolist() == [72, 1, 1]
    assert decode_labels(rows.covariates["tier"])[-3:] == ["gold", None, 2]
    assert (rows.unmapped, rows.ignored_columns) == ({}, ("fee",))
    assert [chunk[0] for chunk in dataset.chunks] == [3, 1, 3]


def test_time_and_duration_need_a_mapping():
    rows = InMemoryDataset().append(ROW | {"time": "noon", "duration": 5}).rows
    assert rows.time is None and rows.duration is None and list(rows.unmapped) == ["time", "duration"]


@pytest.mark.parametrize(
    ("row", "names", "cause"),
    [
        ({"propensity": 0}, {}, "Row 2, column 'propensity': 0 is outside (0, 1]"),
        ({"propensity": 80}, {}, "?propensity="),
        ({"hours": -1}, {"duration": "hours"}, "Row 2, column 'hours': -1 is negative"),
        ({"at": "31/01/2030"}, {"time": "at"}, "Row 2, column 'at'"),
        ({"reward": 1e150}, {}, "Row 2, column 'reward': 1e+150 exceeds the limit"),
        ({"reward": -1e31}, {}, "Row 2, column 'reward'"),
        ({}, {"covariates": "reward", "reward": "reward"}, "not known before the decision"),
        ({}, {"covariates": "tier"}, "not in the header"),
        ({"x": 1}, {"covariates": "x", "ignore": "x"}, "also has a role"),
    ],
)
def test_an_invalid_value_or_mapping_is_rejected(row, names, cause):
    assert cause in capture_error(InMemoryDataset().append, [ROW, ROW | row], **names).detail


@pytest.mark.parametrize("names", [{"propensity": ""}, {"ignore": "propensity"}])
def test_a_column_named_propensity_can_be_ignored(names):
    rows = InMemoryDataset().append(ROW | {"propensity": 80}, **names).rows
    assert rows.propensity is None and not rows.unmapped


@pytest.mark.parametrize(
    "values",
    [
        [0, 1],
        [-5, 0, 1000, 1001, 1e9],
        [1e-9, 2e-9, 0.5],
        [False, True],
        ["$9.50", "$1,200.00"],
        [f"2030-01-{day:02}" for day in range(1, 32)],
    ],
)
def test_few_distinct_numbers_get_distinct_increasing_codes(values):
    column = quantize_values([*values, None])
    assert column.is_ordered and column.codes[-1] == 0 and column.codes[0] > 0
    assert (np.diff(column.codes[:-1].astype(int)) > 0).all()


def test_codes_of_many_numbers_are_monotonic_and_consistent_across_appends():
    values = np.random.default_rng(0).lognormal(0, 2, 1500)
    dataset = InMemoryDataset().append(make_rows(x=values.tolist()))
    later = [values[0], values.max() * 2, values.max() * 50, -1e300]
    dataset.append("state,action,reward,done,X\n" + "".join(f"0,a,1,1,{value}\n" for value in later))
    codes = dataset.rows.unmapped["x"].codes.astype(int)
    assert (np.diff(codes[np.argsort([*values, *later])]) >= 0).all()
    assert len(set(codes)) > 150 and codes[-4] == codes[0] and codes[-2] > codes[-3] > codes[:1500].max()


def test_few_texts_get_distinct_codes_in_every_format():
    texts = [f"region {number}" for number in range(30)]
    dataset = (
        InMemoryDataset().append(make_rows(x=texts)).append("x,state,action,reward,done\n region 7 ,0,a,1,1")
    )
    column = dataset.rows.unmapped["x"]
    assert not column.is_ordered and len(set(column.codes)) == 30 and column.codes[-1] == column.codes[7]


def test_the_values_of_unmapped_columns_are_not_stored():
    cards, emails = [4111111111111111, 5500005555555559], ["ann@example.com", "bo@example.com"]
    dataset = InMemoryDataset().append(make_rows(card=cards, email=emails, salary=[54321.75] * 2))
    stored = b"".join(dataset.chunks).decode() + dataset.schema.model_dump_json()
    assert list(dataset.rows.unmapped) == ["card", "email", "salary"]
    assert not any(text in stored for text in ("41111", "55000055", "example", "54321"))


def test_no_content_of_an_unmapped_column_fails_an_upload():
    values = [
        1,
        1e308,
        -1e308,
        10**400,
        "1e999",
        "9" * 5000,
        "0001-01-01T00:00+23:00",
        [1],
        {"a": {}},
        "",
        None,
    ]
    for prefix in ([], list(range(100)), ["a", "b"] * 50):
        body = "\n".join(map(json.dumps, make_rows(x=prefix + values)))
        assert len(InMemoryDataset().append(body).rows) == len(prefix) + len(values)
    assert not InMemoryDataset().append("state,action,reward,done,x,X,\n0,0,0,1,1,2,3").rows.unmapped


@pytest.mark.parametrize("file_format", ["parquet", "arrow"])
def test_no_type_of_an_unmapped_column_fails_an_upload(file_format):
    start = datetime(2030, 1, 1)
    table = {name: [value] * 2 for name, value in ROW.items()} | {
        "bytes": [b"\xff", b""],
        "nested": [[1], []],
        "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        "null": [None, None],
        "zone": pa.array([0, 1], pa.timestamp("s", "No/Where")),
        "far": pa.array([2**62, 0], pa.timestamp("ms")),
        "span": [timedelta(1), timedelta(2)],
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "nan": [float("nan"), float("inf")],
        "at": [start, start + timedelta(1)],
        "tier": pa.array(["gold", None]).dictionary_encode(),
    }
    unmapped = parse_arrow(make_arrow_file(table, file_format), file_format).unmapped
    assert unmapped["at"].is_ordered and unmapped["at"].codes[0] < unmapped["at"].codes[1]
    assert unmapped["tier"].codes[0] > 0 == unmapped["tier"].codes[1] and "nested" not in unmapped


def test_arrow_and_the_csv_module_give_the_same_times_and_codes():
    lines = (
        f"0,a,1,1,2030-01-01T00:{n % 60:02}:00Z,2030-01-{n % 28 + 1:02} 10:00,{n / 8},id{n}\n"
        for n in range(1200)
    )
    body = ("state,action,reward,done,at,seen,x,uuid\n" + "".join(lines)).encode()
    results = []
    for use_arrow in (False, True):
        parser = UploadParser(ColumnNames(time="at"), None)
        chunks = list(parser.parse_file(io.BytesIO(body), "csv", use_arrow=use_arrow))
        results.append(chunks)
        assert list(decode_transitions(parser.schema, chunks).unmapped) == ["seen", "x"]
    assert results[0] == results[1]


def test_concurrent_appends_do_not_mix_the_codes_of_two_quantizers():
    first, second = (InMemoryDataset().append(make_rows(x=values)) for values in ([1, 2], [500, 100]))
    rows = decode_transitions(first.schema.merge_schema(second.schema), first.chunks + second.chunks)
    assert (rows.unmapped["x"].codes > 0).tolist() == [True, True, False, False]


def test_the_number_and_the_memory_of_unmapped_columns_are_bounded(monkeypatch):
    dataset = InMemoryDataset().append([ROW | {f"c{number}": 1 for number in range(150)}] * 10)
    assert len(dataset.append(ROW | {"new": 1}).rows.unmapped) == limits.UNMAPPED_COLUMNS
    [note] = dataset.rows.notes
    assert "not checked for confounding: 'c100', 'c101'" in note and "'c149', 'new'." in note
    monkeypatch.setattr(limits, "UNMAPPED_CELLS", 33)
    assert list(dataset.rows.unmapped) == ["c0", "c1", "c2"] and "'c3'" in dataset.rows.notes[0]


@pytest.mark.parametrize(
    ("days", "options", "has_note"),
    [
        ([1, 2, 4, 3, 5, 6], {}, False),
        ([6, 5, 4, 3, 2, 1], {}, True),
        ([4, 1, 6, 2, 5, 3], {}, True),
        ([6, 5, 4, 3, 2, 1], {"time": "created"}, False),
        ([6, 5, 4, 3, 2, 1], {"ignore": "created"}, False),
    ],
)
def test_a_note_names_an_unmapped_timestamp_that_contradicts_row_order(days, options, has_note):
    rows = [ROW | {"created": f"2026-03-0{day}T10:00:00", "amount": 9 - day} for day in days]
    notes = InMemoryDataset().append(rows, **options).rows.notes
    assert ["timestamps in 'created'," in note and "time=" in note for note in notes] == [True] * has_note


def test_a_star_maps_every_column_that_has_no_other_role():
    header = ",episode,step,x,Next X,y,next_y,action,reward,done,propensity,at,id\n"
    dataset = InMemoryDataset().append(
        header + "0,e,0,1,2,a,b,go,1,0,1,5,77", state="*", time="at", ignore="id"
    )
    rows = dataset.append({"y": "b", "x": 2, "z": 3, "action": "go", "reward": 0, "done": True}).rows
    assert rows.state_names == ("x", "y") and list(rows.unmapped) == ["z"]
    assert [decode_labels(column) for column in rows.next_state] == [[2, None], ["b", None]]

    body = 'state,"a, b",c,action,reward\nCA,1,2,go,1'
    assert InMemoryDataset().append(body, state="*", one_step=True).rows.state_names == ("state", "a, b", "c")
    rows = InMemoryDataset().append(body, state='["a, b"]', covariates="*", one_step=True).rows
    assert (rows.state_names, list(rows.covariates)) == (("a, b",), ["state", "c"])
    assert "both have *" in capture_error(InMemoryDataset().append, body, state="*", ignore="*").detail


def test_formatted_numbers_in_a_covariate_are_numbers():
    rows = make_rows(price=["$1,200.50", 3, None], code=["007", "7", "x"])
    covariates = InMemoryDataset().append(rows, covariates="price,code").rows.covariates
    assert [*map(decode_labels, covariates.values())] == [[1200.5, 3, None], ["007", 7, "x"]]
