"""An export of rows uploads, with no parameter, to the same rows."""

import csv
import dataclasses
import io

import numpy as np
import orjson
import pytest

from qdepot.data.codec import decode_transitions
from qdepot.data.columns import decode_labels
from qdepot.data.transitions import CategoricalColumn
from qdepot.formats.transitions.export import export_rows
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.schemas.datasets import ColumnNames

TEXTS = [
    "=1+1",
    "'=a",
    "-x",
    "@b",
    "a;=c",
    'q"x',
    "1,5",
    "[a",
    "{a",
    "007",
    "a\nb",
    "é",
    "#qdepot",
    -3,
    0.1,
    2**60 + 1,
]
ROW = {"state": 1, "action": "a", "reward": 0.1, "next_state": 2}


def make_rows(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


# The upload's parameters, and the rows of each append.
CASES = {
    "plain": ({}, [[ROW] * 70, [ROW | {"terminated": True, "propensity": 0.5}]]),
    "unsafe text": ({}, [make_rows(state=TEXTS, action=TEXTS, reward=range(-8, 8), next_state=TEXTS[::-1])]),
    "model": ({}, [[ROW | {"probability": 1}, ROW | {"action": "b", "probability": 1, "reward": "-inf"}]]),
    "arrays": (
        {},
        [
            [
                ROW | {"state": [1, "=a"], "next_state": [None, None], "action": [1, "x"]},
                ROW | {"state": [2, None], "next_state": None, "terminated": True, "action": [2, "y"]},
            ]
        ],
    ),
    "awkward names": ({}, [[ROW | {"state": {"a,b": 1, "c": 2}, "next_state": {"a,b": 2, "c": 3}}]]),
    "names of roles": (
        {},
        [[ROW | {"state": (s := {"reward": 1, "step": 2, "=x": 3}), "next_state": s, "episode": 1}]],
    ),
    "one step": (
        {
            "state": "age,os",
            "action": "offer,size",
            "cost": "fee",
            "time": "at",
            "covariates": "region",
            "one_step": True,
        },
        [
            make_rows(
                age=[30, None],
                os=["ios", "web"],
                offer=["a", "b"],
                size=[1, 2.5],
                fee=[0, 1.5],
                at=["2030-01-31T09:00:00.25", None],
                region=["-n", None],
                propensity=[0.25, 1],
                secret=["hidden"] * 2,
            )
        ],
    ),
    "ordered": (
        {"ordered": True, "duration": "days"},
        [make_rows(state=[1, 2, 3], action=["a", "b", None], reward=[1, 2, None], days=[0.5, 2, None])],
    ),
    "reused episode ids": (
        {},
        [make_rows(state=[1, 2], action=["a", "b"], reward=[0, 0], episode=[7, 7], done=[0, 1])] * 2,
    ),
    "steps": (
        {"state": "stock"},
        [make_rows(stock=[1.5, 2], action=[0, 1], reward=[0, 1], episode=["e", "e"], step=[2, 1])],
    ),
}


def parse_uploads(options, uploads):
    schema, chunks = None, []
    for rows in uploads:
        parser = UploadParser(ColumnNames(**options), schema)
        chunks += parser.parse_records([rows])
        schema = parser.schema
    return schema, chunks


def to_plain_value(value):
    if isinstance(value, CategoricalColumn):
        return decode_labels(value)
    if isinstance(value, dict):
        return {name: to_plain_value(item) for name, item in value.items()}
    return list(map(to_plain_value, value)) if isinstance(value, tuple) else value


def decode_training_input(schema, chunks):
    rows = decode_transitions(schema, chunks)
    names = {field.name for field in dataclasses.fields(rows)} - {"unmapped", "ignored_columns"}
    return {name: to_plain_value(getattr(rows, name)) for name in names}


@pytest.mark.parametrize("file_format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", CASES)
def test_export_uploads_to_the_same_training_input(case, file_format):
    schema, chunks = parse_uploads(*CASES[case])
    content = b"".join(export_rows(schema, lambda: chunks, file_format))
    assert b"hidden" not in content and b"secret" not in content
    for options in ({}, CASES[case][0]):
        parser = UploadParser(ColumnNames(**options), None)
        restored = list(
            parser.parse_file(io.BytesIO(content), file_format.removesuffix("l"), use_arrow=False)
        )
        np.testing.assert_equal(
            decode_training_input(parser.schema, restored), decode_training_input(schema, chunks)
        )
        assert not parser.schema.ignored_columns


@pytest.mark.parametrize("case", CASES)
def test_csv_has_no_cell_that_a_spreadsheet_evaluates(case):
    schema, chunks = parse_uploads(*CASES[case])
    text = b"".join(export_rows(schema, lambda: chunks, "csv")).decode()
    assert ";" not in text and "\t" not in text
    for cell in (cell for row in csv.reader(io.StringIO(text)) for cell in row):
        assert not cell.startswith(("=", "+", "-", "@")) or np.isfinite(float(cell))


def test_export_of_default_columns_has_no_marker():
    schema, chunks = parse_uploads({}, [[ROW]])
    assert (
        b"".join(export_rows(schema, lambda: chunks, "csv")) == b"state,action,reward,next_state\n1,a,0.1,2\n"
    )
    assert orjson.loads(b"".join(export_rows(schema, lambda: chunks, "jsonl"))) == ROW
