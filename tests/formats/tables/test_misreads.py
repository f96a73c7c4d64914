"""Costs, rows that are not states, features beside Q-values, and illegal actions."""

import io

import numpy as np
import pytest

from qdepot.formats.tables.export import export_table
from tests.support.table_forms import assert_actions, iter_forms
from tests.support.uploads import capture_error, import_table, parse_table

STOCK = {"low": "order", "high": "wait"}
ROWS = "0,0.15,0.92\n1,0.71,0.24\n2,0.33,0.48\n3,0.57,0.12\n4,0.29,0.64\n"
LABELED_ROWS = "".join(f"{label}{line[1:]}\n" for label, line in zip("vwxyz", ROWS.split(), strict=True))
HEADER = "state,wait,order\n"


def format_csv(columns):
    lines = [columns, *zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def make_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ("state,cost_wait,cost_order\nlow,9.5,2.5\nhigh,1.5,inf\n", {}, ["cost_order", "cost_wait"]),
        ("state,waitCost,orderCost\nlow,9,2\nhigh,1,3\n", {"actions": "2,3"}, ["orderCost", "waitCost"]),
        ("Expected costs\nstate,wait,order\nlow,9,2\nhigh,1,3\n", {}, ["order", "wait"]),
        ("state,wait,order\n,(cost),(cost)\nlow,9.5,2.5\nhigh,1.5,3.5\n", {}, ["order", "wait"]),
        ("state,wait,order,optimal\nlow,9,2,order\nhigh,1,3,wait\n", {}, ["order", "wait"]),
        ("state,wait,order,V\nlow,9,2,2\nhigh,1,3,1\n", {"ignore": "V"}, ["order", "wait"]),
        ("state,action,cost\nlow,a,-1\nlow,b,-2\nhigh,a,-4\nhigh,b,-3\n", {}, ["b", "a"]),
        ({"costs": {"low": [9, 2], "high": [1, 3]}}, {}, [1, 0]),
    ],
)
def test_numbers_that_may_be_costs_need_minimize(body, options, expected):
    assert "?minimize=true" in capture_error(import_table, body, **options).detail
    table, layout = parse_table(body, minimize=True, **options)
    assert layout.minimize
    assert_actions(table, dict(zip(STOCK, expected, strict=True)))


def test_a_long_table_of_costs_is_minimized_unless_minimize_is_false():
    text = "state,action,expected_cost\nlow,wait,9\nlow,order,2\nhigh,wait,1\nhigh,order,3\n"
    for options in ({}, {"value": "expected_cost"}):
        table, layout = parse_table(text, **options)
        assert layout.minimize and table.values.tolist() == [-2, -1]
    assert import_table(text, minimize=False).values.tolist() == [9, 3]
    assert_actions(import_table(make_npy([[9, 2], [1, 3]]), minimize=True), {0: 1, 1: 0})


@pytest.mark.parametrize(
    ("text", "ignored_rows"),
    [
        (HEADER + ",EUR,EUR\n" + ROWS, [1]),
        (HEADER + "units,,\n" + LABELED_ROWS, [1]),
        (HEADER + "(kg),(EUR/h),(EUR/h)\n" + ROWS + "Total,2.05,2.40\nMean,0.41,0.48\n", [1, 7, 8]),
        (HEADER + LABELED_ROWS + "Average,0.41,0.48\nMax,0.71,0.92\n", [6, 7]),
        (HEADER + "Grand total,2.05,\n" + ROWS, [1]),
        (HEADER + ROWS + "Source: simulation,,\n", [6]),
        ("stock,action\n[pallets],[code]\n0,a\n1,b\n2,a\n3,b\n4,a\n", [1]),
        ("state,action,value\n0,a,1\n1,b,2\n2,a,3\n3,b,4\n4,a,5\nTotal,,15\n", [6]),
        (
            "x,y,up,down\n0,0,0.1,0.9\n0,1,0.7,0.2\n1,0,0.3,0.4\n1,1,0.5,0.1\n2,0,0.4,0.9\nMean,,0.4,0.5\n",
            [6],
        ),
    ],
)
def test_rows_of_units_notes_and_statistics_are_left_out_and_listed(text, ignored_rows):
    for form in iter_forms(text):
        table, layout = parse_table(form)
        assert (table.states.size, table.actions.size, layout.ignored_rows) == (5, 2, ignored_rows)


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (HEADER + LABELED_ROWS + "Total,9.9,9.9\n", 6),
        (HEADER + LABELED_ROWS + "max,0.71,0.92\n", 6),
        (HEADER + '"(True, False)",1,0\n"(False, True)",0,1\nAverage,7,7\n', 3),
        (HEADER + LABELED_ROWS + "Yhteensä,2.05,2.40\n", 6),
        (HEADER + "high,1,0\nlow,0,1\naverage,0.5,0.5\n", 3),
        ("stock,action\npallets,code\n0,a\n1,b\n2,a\n", 1),
        ("wait,order\n" + "".join(line[2:] + "\n" for line in ROWS.split()) + "2.05,2.40\n", 6),
        ("state,action,q\ns,a,1\ns,b,2\ns,Total,3\nt,a,1\nt,b,0\n", 3),
    ],
)
def test_a_row_that_may_be_a_state_is_named_with_ignore_rows(text, row):
    error = capture_error(import_table, text)
    assert error.extensions["row"] == row and f"?ignore_rows={row} " in error.detail
    (dropped, layout), kept = parse_table(text, ignore_rows=str(row)), import_table(text, ignore_rows="")
    assert layout.ignored_rows == [row] and dropped.q.size < kept.q.size


def test_dropping_a_row_renumbers_neither_states_nor_errors():
    assert "?ignore_rows=1 " in capture_error(import_table, "left,right\n-,-\n0.1,0.9\n0.7,0.2\n").detail
    error = capture_error(import_table, HEADER + ",EUR,EUR\n" + ROWS.replace("0.48", "0.4B"))
    assert "Row 4 (line 5), column 'order'" in error.detail
    assert "the rows are 1 to 5" in capture_error(import_table, HEADER + ROWS, ignore_rows="2,6").detail


@pytest.mark.parametrize(
    "labels",
    [["high", "low", "average"], ["min", "mid", "max"], ["ok", "dent", "total loss"], ["start", "S1", "S2"]],
)
def test_a_state_that_is_named_like_a_statistic_is_kept(labels):
    table = import_table(format_csv({"state": labels, "wait": [0.1, 0.7, 0.3], "order": [0.9, 0.2, 0.4]}))
    assert table.states.decode() == labels


@pytest.mark.parametrize(
    ("states", "actions"),
    [(["a", "b", "total"], ["x", "y"]), (["a", "b", "c"], ["low_cost", "high_cost"])],
)
def test_a_csv_export_keeps_rows_and_columns_that_look_like_totals_or_costs(states, actions):
    table = import_table({"states": states, "actions": actions, "q": [[1, 2], [3, 5], [4, 7]]})
    assert np.array_equal(import_table(b"".join(export_table(table, "csv"))).q, table.q)


RNG = np.random.default_rng(0)
UNIFORM, RUN, FIX = RNG.uniform(size=(3, 12))
LEVELS = np.tile([0.2, 0.4, 0.6], 4)


@pytest.mark.parametrize(
    "columns",
    [
        {"phi": UNIFORM, "run": RUN, "fix": FIX},
        {"phi": UNIFORM, "alpha": RUN, "beta": FIX},
        {"alpha": RUN, "beta": FIX, "phi": UNIFORM.round(2)},
        {"": range(12), "phi": np.sort(UNIFORM), "run": RUN, "fix": FIX},
        {"state": range(12), "phi": LEVELS, "alpha": RUN, "beta": FIX},
        {"state": range(12), "phi": UNIFORM.round(2), "run": RUN, "fix": FIX},
        {"state": range(12), "Q_alpha": RUN, "Q_beta": FIX, "phi": UNIFORM},
    ],
    ids=",".join,
)
def test_a_feature_on_the_scale_of_the_q_values_is_not_served(columns):
    text = format_csv(columns)
    error = capture_error(import_table, text)
    assert error.extensions["column"] == "phi" and "?state=" in error.detail
    assert import_table(text, ignore="phi").actions.size == 2


def test_an_array_with_a_column_of_states_needs_state():
    content = make_npy(np.column_stack([np.arange(1, 13), RUN, FIX]))
    assert "?state=1" in capture_error(import_table, content).detail
    expected = dict(enumerate((FIX > RUN).astype(int).tolist(), 1))
    assert_actions(import_table(content, state="1"), expected)
    assert import_table(content, state="").actions.size == 3


@pytest.mark.parametrize("state_name", ["state", "", "machine", None])
def test_ordinary_tables_are_not_ambiguous(state_name):
    rng = np.random.default_rng(1)
    for names in (
        ["left", "down", "right", "up"],
        ["small", "medium", "large"],
        ["wait", "order", "expedite"],
    ):
        for row_count in (8, 16, 100):
            q = rng.normal(0, 10, (row_count, 1)) + rng.normal(0, 0.5, (row_count, len(names)))
            columns = {} if state_name is None else {state_name: range(row_count)}
            table = import_table(format_csv(columns | dict(zip(names, q.T, strict=True))))
            assert np.array_equal(table.q, q)


@pytest.mark.parametrize(
    "body",
    [
        *iter_forms("state,0,1\n0,-inf,-5\n1,-1,-Infinity\n2,-2,-3\n"),
        "-inf,-5.0\n-1.0,-inf\n-2.0,-3.0\n",
        "-inf -5.0e+00\n-1.0e+00 -inf\n-2.0e+00 -3.0e+00\n",
        "state,action,q\n0,0,-inf\n0,1,-5\n1,0,-1\n1,1,-inf\n2,0,-2\n2,1,-3\n",
        '{"0": [-Infinity, -5], "1": [-1, -Infinity], "2": [-2, -3]}',
        '{"states": [0, 1, 2], "actions": [0, 1], "q": [[-Infinity, -5], [-1, -Infinity], [-2, -3]]}',
        make_npy([[-np.inf, -5], [-1, -np.inf], [-2, -3]]),
    ],
    ids=lambda _: "",
)
def test_negative_infinity_is_an_illegal_action(body):
    table = import_table(body)
    assert_actions(table, {0: 1, 1: 0, 2: 0})
    assert table.legal.tolist() == [[False, True], [True, False], [True, True]]
