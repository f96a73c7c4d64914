"""The code paths of large files: block-wise reading, Arrow and the parser subprocess."""

import csv
import gzip
import io
import subprocess
import sys
import zlib

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot import limits
from qdepot.data.codec import decode_transitions
from qdepot.errors import QdepotError
from qdepot.formats import request_body
from qdepot.formats.readers import csv_reader, text_reader
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.schemas.datasets import ColumnNames
from tests.support.uploads import capture_error, convert_to_lists, parse_columns

HEADER = "state,action,reward,next_state\n"
deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=120)
NUMBERS = [
    "0",
    "1",
    "-0",
    "1.0",
    "2.5",
    "-0.0",
    "007",
    "+1",
    "1e-05",
    "1E5",
    "1e-999",
    "1.5e999",
    "1.5e3",
    ".5",
    "5.",
    "9007199254740993",
]
CELLS = st.sampled_from([*NUMBERS, "true", "nan", "a", "é", " 1", " a ", "a,b", 'a"b', "a\nb"])
REWARDS = st.sampled_from(["0", "-1", "2.5", "1e-05", " 3 ", "1.5E3", "+2"])
IRREGULAR_LINES = st.sampled_from(
    ["\n", ",,,\n", HEADER, " , ,,\n", '"a" ,1,1,1\n', 'a"b,1,1,1\n', '1, "a",1,1\n', "1,1,1\n"]
)


def parse_or_get_error_row(body, file_format, block_characters, use_arrow):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_reader, "BLOCK_CHARACTERS", block_characters)
        patch.setattr(csv_reader, "_SNIFF_CHARACTERS", 1)
        parser = UploadParser(ColumnNames(), None)
        try:
            chunks = list(parser.parse_file(io.BytesIO(body), file_format, use_arrow=use_arrow))
        except QdepotError as error:
            return error.extensions["row"]
    return repr(convert_to_lists(decode_transitions(parser.schema, chunks)))


def format_csv_line(row):
    file = io.StringIO()
    csv.writer(file).writerow(row)
    return file.getvalue()


@deterministic
@given(
    st.lists(st.tuples(CELLS, CELLS, REWARDS, CELLS).map(format_csv_line) | IRREGULAR_LINES, max_size=12),
    st.integers(1, 80),
)
def test_arrow_in_blocks_matches_the_csv_module(lines, block_characters):
    body = (HEADER + "0,0,0,0\n" + "".join(lines)).encode()
    assert parse_or_get_error_row(body, "csv", block_characters, True) == parse_or_get_error_row(
        body, "csv", 10**6, False
    )


@deterministic
@given(
    st.lists(st.sampled_from([1, 2.5, "a", '"},{"', "}\n", "😀", True]), min_size=1, max_size=8),
    st.sampled_from([None, [{"a": {}}, {"b": []}]]),
    st.sampled_from(["[,]", "[ ,\n ] \n", " \n\n"]),
    st.integers(1, 300),
)
def test_json_parsing_is_independent_of_block_size(states, note, punctuation, block_characters):
    rows = [{"state": state, "note": note, "action": 0, "reward": 1, "next_state": 0} for state in states]
    delimiter = punctuation[1:].partition("]")[0]
    body = (
        punctuation[0]
        + delimiter.join(orjson.dumps(row).decode() for row in rows)
        + punctuation[1 + len(delimiter) :]
    )
    assert parse_or_get_error_row(body.encode(), "json", block_characters, True) == repr(parse_columns(rows))


@deterministic
@given(st.text('state,action;reward\n"[]{}:01.-', max_size=30), st.sampled_from(["", HEADER, '[{"state":']))
def test_arbitrary_text_raises_only_qdepot_errors(text, start):
    try:
        assert parse_columns(start + text)["reward"]
    except QdepotError as error:
        assert error.detail


def test_the_subprocess_parses_a_large_csv_and_locates_an_invalid_row():
    values = [number + 0.25 for number in range(120_000)]
    body = HEADER + "".join(f"{value},a,{value},{value + 1}\n" for value in values)
    columns = parse_columns(gzip.compress(body.encode(), 1), gzipped=True)
    assert columns["state"] == columns["reward"] == values and columns["next_state"][:-1] == values[1:]
    error = capture_error(parse_columns, body + "1,a,inf,1\n")
    assert len(error.extensions.pop("errors")) == 1
    assert error.extensions == {"row": 120_001, "line": 120_002, "column": "reward"}


def test_a_web_worker_does_not_import_pyarrow():
    program = "import sys, qdepot.formats.uploads; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_gzip_that_expands_past_the_limit_is_rejected():
    member = zlib.compress(b"0,0,0,0\n" * 2**20, wbits=31)
    error = capture_error(parse_columns, member * (limits.GZIP_BYTES_AT_ANY_RATIO // 2**23 + 1))
    assert error.code == "too_large" and "expands" in error.detail


def test_highly_compressed_gzip_within_the_limit_is_parsed():
    assert parse_columns(gzip.compress(HEADER.encode() + b"\n" * 2**24 + b"0,0,7,0"))["reward"] == [7]


@pytest.mark.parametrize("body", [gzip.compress(HEADER.encode(), mtime=0)[:-5], HEADER.encode()])
def test_invalid_gzip_is_rejected(body):
    assert "gzip" in capture_error(parse_columns, body, gzipped=True).detail


def test_a_body_past_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 2 * request_body.MAX_IN_MEMORY_BYTES)
    assert (
        capture_error(parse_columns, HEADER + "0,0,0,0\n" * request_body.MAX_IN_MEMORY_BYTES).code
        == "too_large"
    )


@pytest.mark.parametrize("start", [HEADER, '{"state": "'])
def test_a_row_over_the_length_limit_is_rejected(start):
    assert "A row is longer" in capture_error(parse_columns, start + "x" * 3 * limits.ROW_CHARACTERS).detail


@pytest.mark.parametrize(("depth", "cause"), [(1000, "column 'state'"), (50_000, "nested too deeply")])
def test_deep_nesting_is_rejected(depth, cause):
    body = f'{{"action": 0, "reward": 0, "next_state": 0, "state": {"[" * depth}{"]" * depth}}}'
    assert cause in capture_error(parse_columns, body).detail


def test_too_many_columns_are_rejected():
    assert capture_error(parse_columns, HEADER.rstrip() + "," * limits.UPLOAD_COLUMNS).code == "too_large"
