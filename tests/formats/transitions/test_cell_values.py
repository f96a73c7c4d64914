"""Decimal separators and null markers."""

import pytest

from tests.support.uploads import capture_error, parse_columns

HEADER = "state,action,reward,next_state\n"
SEMICOLON_TEMPLATE = "state;action;reward;done\n50;go;{};1\n1.200;go;2;1\n"


@pytest.mark.parametrize(
    ("row", "column", "point", "comma"),
    [
        ("0;0;1,250;0", "reward", 1250, 1.25),
        ("0;0;1.250;0", "reward", 1.25, 1250),
        ("1,5;0;1;0", "state", "1,5", 1.5),
    ],
)
def test_an_ambiguous_decimal_separator_must_be_specified(row, column, point, comma):
    body = HEADER.replace(",", ";") + row
    assert "?decimal=comma" in capture_error(parse_columns, body).detail
    assert parse_columns(body, decimal="point")[column] == [point]
    assert parse_columns(body, decimal="comma")[column] == [comma]


def test_one_unambiguous_number_determines_the_decimal_separator():
    header = HEADER.replace(",", ";")
    assert parse_columns(header + "0;0;1.250;0\n0;0;0,5;0")["reward"] == [1250, 0.5]
    assert parse_columns(header + "0;0;1,250;0\n0;0;0.5;0")["reward"] == [1250, 0.5]
    assert "decimal separator" in capture_error(parse_columns, header + "0;0;1,5;0\n0;0;0.5;0").detail


@pytest.mark.parametrize("copies", [1, 100_000])
def test_a_point_in_a_state_is_a_thousands_separator_with_decimal_commas(copies):
    def make_body(reward, state=7):
        return (
            SEMICOLON_TEMPLATE.format(reward) + f"{state};go;0;1\n" * copies + "1.200;go;0;1\n" * 2 * copies
        )

    for columns in (parse_columns(make_body("0,5")), parse_columns(make_body(1), decimal="comma")):
        assert set(columns["state"]) == {7, 50, 1200}
    assert set(parse_columns(make_body("0.5"))["state"]) == {1.2, 7, 50}
    assert set(parse_columns(make_body(1, state=7.5))["state"]) == {1.2, 7.5, 50}
    assert "one decimal separator" in capture_error(parse_columns, make_body("0,5", state=0.125)).detail
    assert "'1.200' may be 1200 or 1.2. Send ?decimal=" in capture_error(parse_columns, make_body(1)).detail


@pytest.mark.parametrize("null_text", ["NaN", "NA", "n/a", "<NA>", "null", "#N/A", "#REF!", "#DIV/0!"])
def test_a_null_marker_in_a_numeric_column_is_not_a_label(null_text):
    header = "state,action,reward,next_state,terminated\n1,a,0,2,false\n"
    error = capture_error(parse_columns, f"{header}{null_text},a,0,2,false\n")
    assert (error.extensions["row"], error.extensions["column"]) == (2, "state") and "missing" in error.detail
    assert parse_columns(f"{header}2,a,0,{null_text},true\n")["next_state"] == [2, None]


def test_na_among_other_text_is_a_label():
    rows = parse_columns("state,action,reward,next_state\nEU,a,0,NA\nNA,a,0,EU\n")
    assert rows["state"] == ["EU", "NA"]


def test_null_markers_are_empty_cells_in_booleans_and_in_json():
    assert parse_columns(f"{HEADER[:-1]},done\n1,a,0,2,NULL\n2,a,0,,1")["terminated"] == [False, True]
    row = '{"state": 1, "action": "a", "reward": 0, "next_state": NaN, "done": true}'
    assert parse_columns(row)["next_state"] == [None]
