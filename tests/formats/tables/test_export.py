import csv
import io

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot.errors import QdepotError
from qdepot.formats.request_body import detect_format
from qdepot.formats.tables import export
from qdepot.formats.tables.importer import read_table
from qdepot.policy import serialization
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import SelectionOptions, parse_allowed_actions, select_action
from qdepot.schemas.policies import ImportQuery
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, CategoricalFeature, IntegerFeature
from qdepot.spaces.labels import canonicalize_label

FLOATS = st.floats(allow_nan=False, allow_infinity=False)
SPECIAL_LABELS = [
    "=1+1",
    "'=x",
    "'",
    "-007",
    "@a",
    "[1]",
    "(0, 1)",
    '"',
    "1,5",
    "a;b|c",
    "state",
    "#qdepot",
    "nan",
    "a\r\nb",
]
TEXTS = st.sampled_from(SPECIAL_LABELS) | st.text(min_size=1, max_size=4).filter(str.strip)
LABELS = (st.integers(-(2**63), 2**63 - 1) | FLOATS | TEXTS).map(canonicalize_label)


def make_feature_strategy(name):
    return (
        st.builds(CategoricalFeature, st.lists(LABELS, min_size=1, max_size=3, unique=True), st.just(name))
        | st.builds(IntegerFeature, st.integers(1, 3), st.integers(-2, 2), st.just(name))
        | st.builds(
            BinnedFeature,
            st.lists(st.floats(-1e20, 1e20), max_size=2, unique=True).map(sorted),
            st.just(name),
        )
    )


@st.composite
def draw_table(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))

    def draw_encoder():
        names = draw(st.sampled_from([[None], [None], ["a"], [None, None], ["a", "=b"]]))
        full = Encoder(tuple(draw(make_feature_strategy(name)) for name in names))
        member_indices = np.flatnonzero(rng.random(full.size) < 0.7)
        return (
            Encoder(full.features, np.stack(full.unravel_indices(member_indices), axis=1))
            if len(member_indices) and draw(st.booleans())
            else full
        )

    states, actions = draw_encoder(), draw_encoder()
    shape = (states.size, actions.size)
    q = rng.choice([np.nan, 0, 1, 1, draw(FLOATS)], shape)
    terminal = rng.random(states.size) < draw(st.sampled_from([0, 0.3]))
    legal = rng.random(shape) < draw(st.sampled_from([1, 0.7]))
    q[terminal], q[0, 0], terminal[0], legal[0, 0] = np.nan, 0.5, False, True
    names = draw(st.none() | st.just(tuple(f'move "{n}"' for n in range(actions.size))))
    table = QTable.create_empty(states, actions, terminal=terminal, legal=legal, action_names=names)
    table = table.with_q_values(q, rng.integers(0, 300, shape), table.with_q_values(q).policy)
    return table.with_fallback(draw(st.none() | st.sampled_from(table.action_labels)))


def export_bytes(table, format):
    return b"".join(export.export_table(table, format))


def import_bytes(data):
    return read_table(io.BytesIO(data), detect_format(io.BytesIO(data), ""), ImportQuery()).table


def select_or_get_error_code(table, state, allowed, **options):
    try:
        return select_action(table, state, SelectionOptions(parse_allowed_actions(table, allowed), **options))
    except QdepotError as error:
        return error.code


@pytest.mark.parametrize("format", export.MEDIA_TYPES)
@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(draw_table())
def test_export_and_import_preserve_action_selection(format, table):
    imported = import_bytes(export_bytes(table, format))
    states = table.states.decode()
    unknown_states = [[9] * len(table.states.features), "new", {"a": 0}, {"a": 0, "=b": 0}]
    for state in states + unknown_states:
        assert select_or_get_error_code(imported, state, None) == select_or_get_error_code(table, state, None)
        for action in table.action_labels:
            options = {"epsilon": 1, "explain": format != "csv"}
            assert select_or_get_error_code(imported, state, [action], **options) == select_or_get_error_code(
                table, state, [action], **options
            )


@pytest.mark.parametrize("format", export.MEDIA_TYPES)
@pytest.mark.parametrize("horizon", [1, 3])
def test_export_and_import_preserve_stages_and_constraints(format, horizon):
    stage_q = np.random.default_rng(0).choice([np.nan, 0.5, -1, 2], (horizon, 3, 2))
    rules = [{"action": "steps_left", "when": {"state": {"in": ["=S2", 7], "lt": 9}}}]
    table = make_plain_table(("S1", "=S2", 7), ("steps_left", "A2")).with_stages(stage_q).with_rules(rules)
    table = table.with_declared_actions(["steps_left", "unlogged"])

    imported = import_bytes(export_bytes(table, format))
    assert serialization.serialize_table(imported) == serialization.serialize_table(table)


def test_a_csv_export_with_a_horizon_may_be_sorted_but_must_be_complete():
    table = make_plain_table().with_stages(np.arange(8.0).reshape(2, 2, 2))
    header, *lines = export_bytes(table, "csv").splitlines()
    assert lines == [b"S1,2,4.0,5.0,", b"S2,2,6.0,7.0,", b"S1,1,0.0,1.0,", b"S2,1,2.0,3.0,"]

    assert import_bytes(b"\n".join([header, *sorted(lines)])).later_q.tolist() == table.later_q.tolist()
    for edited in (lines[1:], lines[:-1], [*lines[:3], lines[1]]):
        with pytest.raises(QdepotError, match="exactly one row for each steps_left"):
            import_bytes(b"\n".join([header, *edited]))


def test_only_a_table_with_an_optional_part_is_stored_in_format_2():
    tables = make_plain_table(), make_plain_table().with_rules([{"action": "A1"}])
    headers = (np.load(io.BytesIO(serialization.serialize_table(table)))["header"] for table in tables)

    assert [orjson.loads(header.tobytes())["format"] for header in headers] == [1, 2]


def make_plain_table(states=("S1", "S2"), actions=("A1", "A2")):
    table = QTable.create_empty(
        Encoder((CategoricalFeature(states),)), Encoder((CategoricalFeature(actions),))
    )
    return table.with_q_values(np.resize([0.5, np.nan, -0.25, 1], table.q.shape))


def test_a_table_without_metadata_exports_only_labels_and_values():
    assert export_bytes(make_plain_table(), "csv") == b"state,A1,A2\nS1,0.5,\nS2,-0.25,1.0\n"
    assert orjson.loads(export_bytes(make_plain_table(), "json")) == {
        "states": ["S1", "S2"],
        "actions": ["A1", "A2"],
        "q": [[0.5, None], [-0.25, 1]],
    }
    assert export_bytes(make_plain_table(), "npz") == serialization.serialize_table(make_plain_table())


def test_csv_export_escapes_spreadsheet_formulas():
    labels = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "'=1", "\uff1d1", "a;=1", "a\t=1", "a\n=1"]
    data = export_bytes(make_plain_table(labels, labels), "csv")
    rows = list(csv.reader(io.StringIO(data.decode())))
    assert all(cell[0] in "'\"a" for cell in [*rows[0][1:-1], *(row[0] for row in rows[1:])])
    # A spreadsheet may also split cells at semicolons or tabs.
    assert b";=" not in data and b"\t" not in data
    assert import_bytes(data).states.decode() == import_bytes(data).action_labels == labels


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_large_table_is_streamed_in_chunks(format):
    table = make_plain_table(range(30_000))
    chunks = list(export.export_table(table, format))
    assert max(map(len, chunks)) < sum(map(len, chunks)) / 4
    assert np.array_equal(import_bytes(b"".join(chunks)).q, table.q, equal_nan=True)


def test_row_metadata_survives_reordering_csv_rows():
    table = QTable.create_empty(
        Encoder((IntegerFeature(3),)),
        Encoder((IntegerFeature(1),)),
        terminal=np.array([False, False, True]),
        grid=("S.G",),
    )
    header, *rows = export_bytes(table.with_q_values(np.array([[1], [2], [np.nan]])), "csv").splitlines()
    imported = import_bytes(b"\n".join([header, *rows[::-1]]))
    assert (imported.q[:2, 0].tolist(), imported.terminal.tolist(), imported.grid) == (
        [1, 2],
        [False, False, True],
        ("S.G",),
    )
