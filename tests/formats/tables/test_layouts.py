"""Published Q-tables and policies: each is read correctly, or rejected with the parameter that settles it."""

import csv
import io
import re

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from qdepot.errors import Invalid, InvalidRows
from qdepot.formats import uploads
from qdepot.formats.tables.export import export_table
from tests.support.table_forms import assert_actions, iter_forms
from tests.support.uploads import capture_error, import_table, make_workbook, parse_table

GRID = {"0,0": "down", "0,1": "up", "1,0": "down", "1,1": "up"}
GRID_ROWS = ["0,0,0.1,0.9", "0,1,0.7,0.2", "1,0,0.3,0.4", "1,1,0.5,0.1"]
STOCK = {"low": "order", "high": "wait"}
MATRIX = "0.1,0.9,0.0\n0.7,0.2,0.0\n0.3,0.4,0.1\n"


def make_grid_csv(header, row_format="{1}"):
    return "\n".join([header, *(row_format.format(*item) for item in enumerate(GRID_ROWS))]) + "\n"


LAYOUTS = {
    "policy": ("State,Best_Action,Value\n1,3,-0.5\n2,0,1.25\n3,2,0.75\n", {1: 3, 2: 0, 3: 2}),
    "policy with a note": ("state,action,note\n1,3,top\n2,0,end\n", {1: 3, 2: 0}),
    "policy of labels": ("stock,what to do\nlow,order\nhigh,wait\n", STOCK),
    "policy of prices": ("state,action\nlow,9.5\nhigh,7.25\n", {"low": 9.5, "high": 7.25}),
    "policy of two features": (",x,y,policy\n0,0,0,2\n1,0,1,1\n2,1,0,2\n", {"0,0": 2, "0,1": 1}),
    "best action": (
        "state,0,1,2,best_action\n0,0.1,0.2,0.9,2\n1,0.7,0.2,0.1,0\n2,0.1,0.6,0.3,1\n",
        {0: 2, 1: 0, 2: 1},
    ),
    "best action and value": (
        "state,wait,order,max_q,action\nlow,0.1,0.9,0.9,order\nhigh,0.7,0.2,0.7,wait\n",
        STOCK,
    ),
    "value first": ("state,V,wait,order\nlow,0.9,0.1,0.9\nhigh,0.7,0.7,0.2\n", STOCK),
    "state columns": (make_grid_csv("x,y,up,down"), GRID),
    "index and state columns": (make_grid_csv(",x,y,up,down", "{0},{1}"), GRID),
    "prefixed state columns": ("state_a,state_b,up,down\n0,0,1,9\n0,1,7,2\n", {"0,0": "down", "0,1": "up"}),
    "index as state": (",wait,order\n0,0.1,0.9\n1,0.7,0.2\n", {0: "order", 1: "wait"}),
    "integer Q-values": ("stock,keep,replace\n0,1,0\n1,1,0\n2,0,1\n3,0,1\n", {1: "keep", 2: "replace"}),
    "long": ("State,Action,Q-Value\nlow,wait,0.1\nlow,order,0.9\nhigh,wait,0.7\nhigh,order,0.2\n", STOCK),
    "long with short names": ("s,a,q\n0,0,0.1\n0,1,0.9\n1,0,0.7\n1,1,0.2\n", {0: 1, 1: 0}),
    "long with two features": (
        "x,y,action,q\n0,0,up,1\n0,0,down,2\n0,1,up,3\n",
        {"0,0": "down", "0,1": "up"},
    ),
    "text column": ("state,wait,order,choice\nlow,0.1,0.9,order\nhigh,0.7,0.2,wait\n", STOCK),
    "boolean column": ("state,wait,order,end\nlow,0.1,0.9,True\nhigh,0.7,0.2,True\n", STOCK),
    "no header": (MATRIX, {0: 1, 1: 0, 2: 1}),
    "no header and equal rows": ("0.0,0.0\n0.0,0.0\n0.1,0.9\n0.0,0.0\n", {2: 1, 3: 0}),
    "no header and an empty cell": ("0.1,,0.5\n0.7,0.2,0.1\n0.1,0.4,0.2\n", {0: 2, 1: 0, 2: 1}),
    "no header and labels": ("S1,0.1,0.9\nS2,0.7,0.2\n", {"S1": 1, "S2": 0}),
    "numbered header": ("0,1,2\n" + MATRIX, {0: 1, 1: 0, 2: 1}),
    "no state column": ("left,right\n0.1,0.9\n0.7,0.2\n", {0: "right", 1: "left"}),
    "untrained first action": ("left,right,up\n0.0,0.9,0.1\n0.0,0.2,0.3\n", {0: "right", 1: "up"}),
    "blank feature": (
        "state,0,1,2\n\"('X', ' ', 'O')\",0,0.5,0\n\"(' ', 'X', 'O')\",0.4,0,0\n",
        {"('X', ' ', 'O')": 1, '[" ","X","O"]': 0},
    ),
    "empty feature": ("state_a,state_b,up,down\nx,,1,9\nx,y,7,2\n", {'["x",null]': "down", "x,y": "up"}),
}


def convert_number(cell):
    return float(cell) if re.fullmatch(r"-?[0-9.]+", cell) else cell or None


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_the_same_actions_in_every_form(name):
    text, expected = LAYOUTS[name]
    for form in iter_forms(text):
        assert_actions(import_table(form), expected)


@pytest.mark.parametrize("name", ["policy", "best action", "index and state columns", "long", "no header"])
def test_a_workbook_is_read_like_its_csv(name):
    text, expected = LAYOUTS[name]
    rows = [list(map(convert_number, row)) for row in csv.reader(io.StringIO(text))]
    assert_actions(import_table(make_workbook([["Q-table"], [], *rows])), expected)


@pytest.mark.parametrize("write_table", [pa.parquet.write_table, pa.feather.write_feather])
def test_a_columnar_file_is_read_like_its_csv(write_table):
    file = io.BytesIO()
    columns = {"wait": [0.1, 0.7], "order": [0.9, 0.2], "best_action": [1, 0], "__index_level_0__": [*STOCK]}
    write_table(pa.table(columns), file)
    assert_actions(import_table(file.getvalue()), STOCK)


@pytest.mark.parametrize(
    ("text", "column", "options", "expected"),
    [
        ("0,0.1,0.9\n1,0.7,0.2\n", "1", {"state": "1"}, {0: 1, 1: 0}),
        ("0,0.1,0.9\n1,0.7,0.2\n", "1", {"state": ""}, {0: 2, 1: 0}),
        ("x,y,up,down\n0,0,1,9\n0,1,7,2\n1,0,3,4\n", "y", {"state": "X,Y"}, {"0,0": "down", "0,1": "up"}),
        (",x,y,up,down\n0,0,0,1,9\n1,0,1,7,2\n2,1,0,3,4\n3,1,1,5,1\n", "y", {"state": "x,y"}, GRID),
        (make_grid_csv("state,row,col,up,down", "{0},{1}"), "row", {"ignore": "row,col"}, {0: "down"}),
        (make_grid_csv("state,shelf,bay,up,down", "{0},{1}"), "shelf", {"ignore": "shelf,bay"}, {1: "up"}),
        (
            "wear,load,run,fix\n0.5,0.5,0.1,0.2\n0.5,1.5,0.3,0.1\n1.5,0.5,0.1,0.4\n1.5,1.5,0.2,0.1\n",
            "wear",
            {"state": "wear,load"},
            {"0.5,1.5": "run"},
        ),
        (
            "state,value,premium\na,0.1,0.9\nb,0.7,0.2\n",
            "value",
            {"actions": "value,premium"},
            {"b": "value"},
        ),
        ("state,wait,order,visits\nlow,0.1,0.9,12\nhigh,0.7,0.2,3\n", "visits", {"ignore": "visits"}, STOCK),
        ("state,0,1,pick\n0,0.1,0.9,1\n1,0.7,0.2,0\n", "pick", {"ignore": "pick"}, {0: 1, 1: 0}),
        (
            "state,a,b,top\n0,0.1,0.9,0.9\n1,0.7,0.2,0.7\n2,0.3,0.4,0.4\n3,0.5,0.1,0.5\n",
            "top",
            {"ignore": "top"},
            {0: "b", 1: "a"},
        ),
        (
            "state,0,1,best_action\n0,0.1,0.9,0\n1,0.7,0.2,1\n",
            "best_action",
            {"action": "best_action"},
            {0: 0},
        ),
        ("state,left,right,best\n0,0.1,0.9,1\n1,0.7,0.2,0\n", "best", {"ignore": "best"}, {0: "right"}),
        ("state,move,gain\n0,2,0.5\n1,0,0.7\n2,1,0.1\n", "move", {"action": "move"}, {0: 2, 1: 0}),
        (",stock,wait,order\n0,10,0.1,0.9\n1,20,0.7,0.2\n", "stock", {"state": "stock"}, {20: "wait"}),
        ("load,0,1\n0.5,0.1,0.2\n0.25,0.3,0.1\n", "load", {"state": "load"}, {0.5: 1, 0.25: 0}),
        ("state,order\nlow,5\nhigh,0\n", "order", {"action": "order"}, {"low": 5, "high": 0}),
        ("state,price\nlow,9.5\nhigh,7.25\n", "price", {"action": "price"}, {"low": 9.5}),
        (
            '{"wait": {"low": 0.1, "high": 0.7}, "order": {"low": 0.9, "high": 0.2}}',
            "low",
            {"transpose": True},
            STOCK,
        ),
        ("hand,9,10,A\n11,D,H,H\n16,H,H,S\n17,S,S,S\n20,S,S,S\n", "9", {"action": "A"}, {"16,H,H": "S"}),
        ("action,low,high\nwait,0.1,0.7\norder,0.9,0.2\n", "low", {"transpose": True}, STOCK),
        (
            '{"wait": {"(0, 1)": 0.1}, "order": {"(0, 1)": 0.9}}',
            "(0, 1)",
            {"transpose": True},
            {"0,1": "order"},
        ),
    ],
)
def test_an_ambiguous_column_is_named_with_the_parameter_that_settles_it(text, column, options, expected):
    error = capture_error(import_table, text)
    assert error.extensions["column"] == column and f"?{next(iter(options))}=" in error.detail
    assert_actions(import_table(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("low,0.1,0.9\nhigh,0.7,0.2\n", {"header": False}, {"low": 1, "high": 0}),
        ("a,up\nb,down\nc,up\n", {"header": False}, {"a": "up", "b": "down"}),
        ("stock,9.5,7.5\nlow,0.1,0.9\n", {"header": True}, {"low": 7.5}),
        ("state,action,cost,gain\na,x,5,1\na,y,1,2\n", {"value": "gain"}, {"a": "y"}),
        ("state;A1;A2\nS1;1,250;2\n", {"decimal": "comma"}, {"S1": "A2"}),
    ],
)
def test_an_ambiguous_file_names_its_parameter(text, options, expected):
    assert f"?{next(iter(options))}=" in capture_error(import_table, text).detail
    assert_actions(import_table(text, **options), expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"(0, 1)": {"wait": 0.1, "order": 0.9}, "(1, 1)": {"wait": 0.7}}, {"0,1": "order", "1,1": "wait"}),
        ({"(0, 1)": [0.1, 0.9], "(1, 1)": [0.7, 0.2]}, {"0,1": 1, "1,1": 0}),
        ({"q_table": {"low": [0.1, 0.9], "high": [0.7, 0.2]}}, {"low": 1, "high": 0}),
        ({"q_table": {"low": {"wait": 0.1, "order": 0.9}}, "metadata": {"epsilon": 0.1}}, {"low": "order"}),
        ({"actions": ["wait", "order"], "Q": {"low": [0.1, 0.9], "high": [0.7, 0.2]}, "gamma": 0.9}, STOCK),
        ({"policy": {"0": 1, "1": 3}}, {0: 1, 1: 3}),
        ({"stock": ["low", "high"], "action": ["order", "wait"]}, STOCK),
        (STOCK, STOCK),
        ([{"state": "low", "wait": 0.1, "order": 0.9}, {"state": "high", "wait": 0.7, "order": 0}], STOCK),
        ('{"state": "low", "action": "order"}\n{"state": "high", "action": "wait"}\n', STOCK),
        ({"state": ["low", "high"], "wait": [0.1, 0.7], "order": [0.9, 0.2]}, STOCK),
        ({"index": ["low", "high"], "columns": ["wait", "order"], "data": [[0.1, 0.9], [0.7, 0.2]]}, STOCK),
        ([[0.1, 0.9], [0.7, None]], {0: 1, 1: 0}),
        ("1.0e-01 9.0e-01\n7.0e-01 -2.0e-01\n", {0: 1, 1: 0}),
        ("# left right\n0.1 0.9\n0.7 0.2\n", {0: "right", 1: "left"}),
    ],
)
def test_dumps_of_programs_are_read(body, expected):
    assert_actions(import_table(body), expected)


def test_the_last_axis_of_an_array_is_the_action():
    q, file = np.random.default_rng(0).normal(size=(2, 3, 4)), io.BytesIO()
    np.save(file, q)
    assert_actions(import_table(file.getvalue()), {(x, y): q[x, y].argmax() for x, y in np.ndindex(2, 3)})
    assert "not to an array" in capture_error(import_table, file.getvalue(), state="x").detail


def test_the_layout_lists_each_column_by_role():
    table, layout = parse_table(LAYOUTS["best action and value"][0])
    assert (layout.kind, layout.state, layout.ignored) == ("wide", ["state"], ["max_q", "action"])
    assert layout.actions == table.action_labels == ["wait", "order"]
    table, layout = parse_table(LAYOUTS["policy"][0])
    assert (layout.kind, layout.action, layout.value) == ("policy", "Best_Action", "Value")
    assert table.values.tolist() == [-0.5, 1.25, 0.75]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("state,action,q\na,x,1\na,y,2\na,x,3\n", {}, "Row 3 (line 4), column 'action': state 'a' has"),
        ("state,a,b\nx,tensor(0.5),0.1\ny,tensor(0.2),0.3\n", {}, "Row 1 (line 2), column 'a'"),
        ("left,right\n0.1,0.9\noops,0.2\n0.5,0.1\n", {}, "Row 2 (line 3), column 'left'"),
        (",0.9,0.0\n0.7,0.2,0.0\n", {}, "?header="),
        ("down,up,\n0.9,0.1,0.5\n0.2,0.7,0.5\n", {}, "the column has no action"),
        ("state,a,b\nx,1,2\n", {"ignore": "c"}, "?ignore= lists 'c'"),
        ("state,a,b\nx,1,2\n", {"state": "a", "ignore": "a"}, "twice"),
        ('{"low": 0.5, "high": 0.25}', {}, "a Q-value for each action"),
    ],
)
def test_an_error_locates_its_cause(text, options, cause):
    assert cause in capture_error(import_table, text, **options).detail


@pytest.mark.parametrize(
    "actions", [["value", "premium"], ["action", "wait"], ["state", "b"], ["total", "b"]]
)
def test_a_csv_export_keeps_actions_that_are_named_like_other_columns(actions):
    table = import_table({"states": ["x", "y"], "actions": actions, "q": [[1, 0], [0, 1]]})
    assert_actions(import_table(b"".join(export_table(table, "csv"))), dict(zip("xy", actions, strict=True)))


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_large_table_is_read_exactly(format):
    q = np.random.default_rng(0).normal(size=(30_000, 4))
    q[::7, 1] = np.nan
    states = list(range(len(q)))[::-1]
    table = import_table({"states": states, "actions": [*"abcd"], "q": q.tolist()})
    content = b"".join(export_table(table, format))
    imported = import_table(b"Title\n\n" + content if format == "csv" else content)
    assert imported.states.decode() == states and np.array_equal(imported.q, q, equal_nan=True)
    error = capture_error(import_table, content.replace(repr(q.item(20_000, 0)).encode(), b"[]"))
    assert "Row 20001" in error.detail or "q[20000]" in error.detail


def test_a_small_file_of_a_large_table_is_built_in_the_subprocess(monkeypatch):
    calls, parse_in_subprocess = [], uploads.parse_in_subprocess
    monkeypatch.setattr(
        uploads, "parse_in_subprocess", lambda *args: calls.append(1) or parse_in_subprocess(*args)
    )
    assert import_table(STOCK).q.shape == (2, 2) and not calls
    assert import_table({str(index): index for index in range(300)}).q.shape == (300, 300) and calls
    assert capture_error(import_table, {str(index): index for index in range(4000)}).code == "too_large"


@pytest.mark.parametrize("format", ["csv", "json", "npz"])
@pytest.mark.parametrize(
    "feature", [{"kind": "labels"}, {"kind": "bins", "edges": [], "has_empty_bin": True}]
)
def test_an_empty_feature_survives_an_export(format, feature):
    content = {"states": [[0, 1], [0, None]], "actions": [0, 1], "q": [[1, 0], [0, 1]]}
    table = import_table(content | {"state_parts": [{"kind": "labels"}, feature]})
    assert_actions(import_table(b"".join(export_table(table, format))), {(0, 1): 0, (0, None): 1})


@pytest.mark.parametrize(
    ("content", "expected_rows"),
    [
        ("state,a1,a2\n0,0.1,0.2\n1,0.1,0.o\n2,0.3,0.1\n3,1.x,0.5\n,0.1,0.2\n", [2, 4, 5]),
        ("state,action,q\ns,a,0.1\ns,b,0.o\nt,,0.2\ns,a,0.3\nt,b,0.5\n", [2, 3, 4]),
        ("state,a1,a2\n0,0.1\n1,0.1,0.2\n2,0.3,0.1,9\n3,0.3,0.1\n", [1, 3]),
        ("0.1,0.2\n0.5,0.2\n0.1\n0.3,0.4\n0.3\n", [3, 5]),
        (
            "state,a1,a2\n" + "".join(f"{i},0.5,{'0.o' if i % 3 == 2 else 0.1}\n" for i in range(90)),
            list(range(3, 61, 3)),
        ),
    ],
    ids=["wide", "long", "row width", "no header", "more than 20"],
)
def test_an_error_lists_the_first_invalid_rows_of_all_columns(content, expected_rows):
    with pytest.raises(InvalidRows) as raised:
        import_table(content)
    assert [error["row"] for error in raised.value.extensions["errors"]] == expected_rows


def test_an_error_lists_each_duplicated_state():
    with pytest.raises(Invalid, match=r"'s' is duplicated\. The state 't' is duplicated\. Give"):
        import_table("state,a1,a2\n" + "".join(f"{state},0.1,0.2\n" for state in "stust"))


@pytest.mark.parametrize(
    ("content", "column", "role", "state"),
    [
        ("temperature,heat,cool\n18.5,0.9,0.1\n25.5,0.1,0.8\n21.2,0.4,0.3\n", "temperature", "state", 25.5),
        ("state,heat,cool,value_estimate\n0,0.9,0.1,0.95\n1,0.1,0.8,0.85\n", "value_estimate", "ignore", 1),
        ("state,heat,cool,epsilon\n0,0.09,0.01,0.1\n1,0.01,0.08,0.1\n", "epsilon", "ignore", 1),
    ],
)
def test_a_numeric_column_that_is_unlike_the_q_values_is_not_served(content, column, role, state):
    with pytest.raises(Invalid, match=rf"Column '{column}' may hold .*\?{role}="):
        import_table(content)
    assert_actions(import_table(content, **{role: column}), {state: "cool"})
