import gzip

import orjson
import pyarrow as pa
import pytest

from qdepot.data.codec import decode_transitions
from qdepot.data.validation import validate_probabilities
from qdepot.formats.uploads import parse_inline_transitions
from qdepot.spaces.labels import canonicalize_label
from tests.support.uploads import (
    InMemoryDataset,
    capture_error,
    convert_to_lists,
    make_arrow_file,
    parse_columns,
)

HEADER = "state,action,reward,next_state\n"
CLEAN = """\
state,action,reward,next_state,terminated
low,order,-2.5,high,false
high,0,1250.75,0.5,false
0.5,order,0.125,007,true
"""
COLUMNS = {
    "state": ["low", "high", 0.5],
    "action": ["order", 0, "order"],
    "reward": [-2.5, 1250.75, 0.125],
    "next_state": ["high", 0.5, "007"],
    "terminated": [False, False, True],
}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
LINES = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")
FILE_VARIANTS = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\r\n", 1),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "german thousands": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "money": CLEAN.replace("1250.75", '"$1,250.75"').replace("-2.5", "(2.50)").replace("0.125", "12.5%"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "title": "Orders by state, March\n\n" + CLEAN,
    "padded title": "State,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "spaces and quotes": "\n".join(", ".join(f'"{cell} "' for cell in line.split(",")) for line in LINES),
    "header spelling": CLEAN.replace(LINES[0], "STATE, Action,Reward ,NextState,Done"),
    "index column": "\n".join(f"{number or ''},{line}" for number, line in enumerate(LINES)),
    "trailing separators": CLEAN.replace("e\n", "e,\n"),
    "two files joined": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]),
    "booleans": CLEAN.replace("false", "", 1).replace("false", "No").replace("true", "1.0"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json": RECORDS,
    "pretty json": orjson.dumps(RECORDS, option=orjson.OPT_INDENT_2),
    "json lines": b"\r\n\r\n".join(map(orjson.dumps, RECORDS)),
    "json of texts": [{key: str(value) for key, value in record.items()} for record in RECORDS],
}


def make_parquet(**columns):
    return make_arrow_file(columns, "parquet")


def parse_inline(rows):
    with parse_inline_transitions(rows) as upload:
        return decode_transitions(upload.schema, upload.chunks)


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_parse_to_the_same_columns(variant):
    assert parse_columns(FILE_VARIANTS[variant]) == COLUMNS


def test_parquet_types_become_canonical_labels():
    body = make_parquet(
        state=[{"level": 1, "day": "mon"}, {"level": 2, "day": "3"}],
        action=pa.array([0.1, 2], pa.float32()),
        cost=pa.array([1, 2], pa.uint8()),
        next_state=[{"level": 2, "day": "3"}, None],
        done=pa.array(["no", "yes"]).dictionary_encode(),
        note=[b"\xff", b""],
    )
    assert parse_columns(body) == {
        "state": [(1, "mon"), (2, 3)],
        "action": [0.1, 2],
        "reward": [-1, -2],
        "next_state": [(2, 3), (None, None)],
        "terminated": [False, True],
    }


def test_a_corrupted_parquet_file_is_rejected():
    body = make_parquet(state=[1], action=[1], reward=[1], next_state=[1])
    assert "cannot be read as Parquet" in capture_error(parse_columns, body[:-20]).detail


def test_labels_are_canonicalized_and_leading_zeros_are_kept():
    spellings = [3, "3", 3.0, " 3.0 ", "007", True, "TRUE", 2**62 + 1, 0.5]
    rows = [{"state": state, "action": 0, "reward": 0, "next_state": 0} for state in spellings]
    assert parse_columns(rows)["state"] == [3, 3, 3, 3, "007", 1, 1, 2**62 + 1, 0.5]


def test_columns_are_mapped_and_the_others_reported():
    body = ",Stock,Week Day,order,spend,next_stock,next_week_day,clerk\n0,3,mon,1,4,2,tue,x\n"
    dataset = InMemoryDataset().append(body, state="stock,weekday", action="order", cost="spend")
    assert convert_to_lists(dataset.rows) == {
        "state": [(3, "mon")],
        "action": [1],
        "reward": [-4],
        "next_state": [(2, "tue")],
    }
    assert dataset.rows.state_names == ("stock", "weekday")
    assert dataset.rows.ignored_columns == ("clerk",)


def test_a_state_feature_column_gets_no_second_role():
    body = "probability,cost,action,reward,a,b\n0.5,2,0,1,0.5,3\n"
    dataset = InMemoryDataset().append(body, state="probability,cost", next_state="a,b")
    assert (dataset.schema.kind, convert_to_lists(dataset.rows)["reward"]) == ("log", [1])


def test_an_empty_mapping_ignores_the_column():
    schema = (
        InMemoryDataset()
        .append("state,action,reward,next_state,probability\n0,0,0,0,0.1\n", probability="")
        .schema
    )
    assert (schema.kind, schema.ignored_columns) == ("log", ["probability"])


def test_vectorized_json_numbers_get_canonical_labels():
    for states in ([*range(20), 2**63], [*range(20), 0.5, -0.0], [*range(20), 0.5, 2**53 + 1]):
        assert parse_columns([RECORDS[0] | {"state": state} for state in states])["state"] == [
            *map(canonicalize_label, states)
        ]


def test_a_column_name_is_not_interpreted_as_sql():
    name = "x'); DROP TABLE jobs; --"
    assert parse_columns([{name: 1, "action": 0, "reward": 0, "next_state": 1}], state=name)["state"] == [1]


def test_tuple_reprs_are_states_of_several_features():
    columns = parse_columns(HEADER + '"(14, 10, False)",0,1,"[20, 10, True]"\n')
    assert (columns["state"], columns["next_state"]) == ([(14, 10, 0)], [(20, 10, 1)])
    assert parse_columns(HEADER + '"(0, 1)",0,1,goal\n')["state"] == ["(0, 1)"]


@pytest.mark.parametrize(("column", "terminated"), [("done", [True, False]), ("terminated", [True, True])])
def test_truncated_overrides_done_and_not_terminated(column, terminated):
    assert (
        parse_columns(f"state,action,reward,next_state,{column},truncated\n0,0,0,1,1,0\n0,0,0,1,1,1\n")[
            "terminated"
        ]
        == terminated
    )


def test_all_terminated_rows_need_no_next_state():
    assert parse_columns("state,action,reward,terminated\na,0,1,true\n")["next_state"] == [None]


def test_episodes_may_be_ordered_by_time():
    columns = parse_columns(
        "id,at,state,action,reward\nb,2030-01-02 10:00,1,0,0\na,2030-01-01,2,0,0\n", episode="id", step="at"
    )
    assert columns["episode"] == [1, 0] and "next_state" not in columns
    assert columns["step"][0] - columns["step"][1] == 34 * 3600


def test_an_invalid_step_is_ignored_if_there_is_next_state():
    dataset = InMemoryDataset().append("episode,step,state,action,reward,next_state\n1,checkout,0,0,0,1\n")
    assert dataset.rows.step is None and dataset.schema.ignored_columns == ["step"]


@pytest.mark.parametrize(
    ("bad", "column", "cause"),
    [
        ("a,0,nan,b", "reward", "'nan' is not a finite number"),
        ("a,0,-inf,b", "reward", "not a finite number"),
        ("a,0,1e999,b", "reward", "not a finite number"),
        ("a,0,,b", "reward", "empty"),
        ("a,0,#DIV/0!,b", "reward", "not a finite number"),
        (" ,0,1,b", "state", "empty"),
        ("a,,1,b", "action", "empty"),
        ("a,0,1,", "next_state", "not terminated"),
        ("a" * 1001 + ",0,1,b", "state", "longer than"),
    ],
)
def test_the_first_invalid_cell_is_located_by_row_line_and_column(bad, column, cause):
    error = capture_error(parse_columns, f"A title\n{HEADER}a,0,1,b\n\n{bad}\n,,oops,\nshort\n")
    assert error.detail.startswith(f"Row 2 (line 5), column '{column}'") and cause in error.detail
    listed_rows = [item["row"] for item in error.extensions.pop("errors")]
    assert (error.code, error.extensions) == ("invalid_rows", {"row": 2, "line": 5, "column": column})
    assert listed_rows == [2, 3, 4]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        ("[]", "no rows"),
        ("state,acton,reward,next_state\n0,0,0,0\n", "Did you mean 'acton'?"),
        ("state,action,reward\n0,0,0\n", "?next_state=NAME"),
        ("state,action,reward,Reward,next_state\n0,0,0,1,0\n", "same name"),
        ("state,action,reward,cost,next_state\n0,0,1,1,0\n", "?reward=NAME or ?cost=NAME"),
        (HEADER + "0,0,1,5,1\n", "Row 1 (line 2) has 5 cells, and the header 4"),
        (HEADER.replace("\n", ",\n") + "0,0,1,5,1,\n", "Put quotes"),
        (HEADER + "0,0,1\n", "ends before column 'next_state'"),
        (HEADER + '0,0,1,1\n"0,0,1,1\n0,0,1,1\n', "quote opens in line 3"),
        (CLEAN.replace("true", "maybe"), "neither true nor false"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (b"PK\x03\x04", "zip archive is corrupted"),
        ("state,action,reward,next_state,probability\n0,0,0,0,80\n", "80 is outside the range 0 to 1"),
        ('[{"state": 0, "action": 0, "reward": NaN, "next_state": 0}]', "Row 1, column 'reward'"),
        ([RECORDS[0], 7], "Row 2 is 7"),
        ([RECORDS[0] | {"action": [1, None]}], "Row 1, column 'action'"),
        ([RECORDS[0] | {"state": [1, 2], "next_state": [1, 2, 3]}], "must be 2 values"),
        ([RECORDS[0] | {"state": [[1], 2]}], "Row 1, column 'state'"),
        ([RECORDS[0] | {"state": [0] * 65}], "at most 64 features"),
    ],
)
def test_an_error_names_its_cause(body, cause):
    assert cause in capture_error(parse_columns, body).detail


@pytest.mark.parametrize(
    "body",
    [
        orjson.dumps(RECORDS)[:-1],
        orjson.dumps(RECORDS)[:-9],
        orjson.dumps(RECORDS) * 2,
        b"\n".join(map(orjson.dumps, RECORDS))[:-3],
        b'{"state": "\\ud800", "action": 0, "reward": 0, "next_state": 0}',
        b"state,action",
    ],
)
def test_malformed_or_truncated_json_is_rejected(body):
    assert capture_error(parse_columns, body, content_type="application/json").code == "malformed_json"


def test_probabilities_must_sum_to_one_inline_and_across_appends():
    third = {"state": ["a", 1], "action": "go", "reward": 0, "next_state": ["a", 1], "probability": 0.333333}
    assert len(parse_inline([third] * 3)) == 3
    error = capture_error(parse_inline, [third] * 2)
    assert "state ['a', 1] and action 'go'" in error.detail and "0.666666" in error.detail
    validate_probabilities(InMemoryDataset().append([third] * 2).append(third).rows)


def test_inline_rows_are_validated_in_the_subprocess_too():
    rows = [{"state": n, "action": 0, "reward": 0, "next_state": 0, "probability": 1} for n in range(12_000)]
    assert convert_to_lists(parse_inline(rows))["state"] == list(range(12_000))
    assert "state 11999 and action 0" in capture_error(parse_inline, [*rows, rows[-1]]).detail


def test_a_tuple_repr_may_contain_strings():
    columns = parse_columns(HEADER + """"(1, 'mon')",0,1,"[2, ""tue""]"\n""")
    assert (columns["state"], columns["next_state"]) == ([(1, "mon")], [(2, "tue")])


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_parquet_episodes_may_be_uuids(kind):
    episodes = pa.array([b"\xff" * 16, b"\xfe" * 16, b"\xff" * 16], kind)
    assert parse_columns(make_parquet(state=[1, 2, 3], action=[0] * 3, reward=[0] * 3, episode=episodes))[
        "episode"
    ] == [
        1,
        0,
        1,
    ]
