"""The forms in which people save one table, for the tests of imports."""

import csv
import io

from qdepot.policy.selection import select_action


def write_rows(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


FORMS = {
    "commas": write_rows,
    "tabs": lambda rows: write_rows(rows, "\t"),
    "decimal commas": lambda rows: write_rows([[c.replace(".", ",") for c in row] for row in rows], ";"),
    "title": lambda rows: write_rows([["Q-table"] + [""] * (len(rows[0]) - 1), [], *rows]),
    "empty rows": lambda rows: (
        "\ufeff" + write_rows([line for row in rows for line in (row, [""] * len(row))])
    ),
    "trailing delimiter": lambda rows: write_rows([[*row, ""] for row in rows]),
}


def assert_actions(table, expected):
    assert {state: select_action(table, state)["action"] for state in expected} == expected


def iter_forms(text):
    rows = list(csv.reader(io.StringIO(text)))
    return (format_rows(rows) for format_rows in FORMS.values())
