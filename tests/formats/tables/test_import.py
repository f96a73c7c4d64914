import gzip
import io
import zipfile

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot.errors import Invalid, QdepotError
from qdepot.formats.request_body import detect_format
from qdepot.formats.tables.export import export_table
from qdepot.formats.tables.importer import read_table
from qdepot.policy import serialization
from qdepot.policy.selection import SelectionOptions, select_action
from qdepot.schemas.policies import ImportQuery
from tests.support.uploads import capture_error, encode_body, import_table

CLEAN = "state,A1,A2\nS1,0.5,0.2\nS2,0.1,-0.4\nS3,-0.2,0.0\nS4,0.6,0.3\n"
Q = [[0.5, 0.2], [0.1, -0.4], [-0.2, 0.0], [0.6, 0.3]]
PLAIN = {"states": ["S1", "S2", "S3", "S4"], "actions": ["A1", "A2"], "q": Q}
WITH_METADATA = {
    "states": [[0, "a"], [1, "b"]],
    "actions": [0, 1],
    "q": [[1, None], [None, None]],
    "terminal": [False, True],
    "legal": [[True, False], [True, True]],
    "state_parts": [{"kind": "bins", "edges": [1]}, {"kind": "labels"}],
    "action_parts": [{"kind": "range", "size": 2}],
    "action_names": ["stay", "go"],
    "fallback_action": 0,
}


def make_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def make_npz(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(f"{name}.npy", member if isinstance(member, bytes) else make_npy(member))
    return file.getvalue()


def make_npy_with_shape(shape, dtype="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(16)


def read_in_process(body):
    """Read without the subprocess that an uploaded archive gets."""
    file = io.BytesIO(encode_body(body))
    return read_table(file, detect_format(file, ""), ImportQuery()).table


def make_modified_export(header=(), **arrays):
    members = dict(np.load(io.BytesIO(serialization.serialize_table(read_in_process(WITH_METADATA)))))
    modified_header = orjson.loads(members["header"].tobytes()) | dict(header)
    return make_npz(**members | arrays | {"header": np.frombuffer(orjson.dumps(modified_header), np.uint8)})


FILE_VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": "\ufeff"
    + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and empty rows": "Q-table,March,\n\n" + CLEAN.replace("\n", "\n,,\n"),
    "empty corner": "Q-table,,\n" + CLEAN.removeprefix("state"),
    "another corner": "Q-table\n" + CLEAN.replace("state", "machine"),
    "index column": "".join(f"{number or ''},{line},\n" for number, line in enumerate(CLEAN.splitlines())),
    "spaces": CLEAN.replace(",", " , ").replace("state", "STATE"),
    "total row": CLEAN + "Total,1.0,0.1\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "json": PLAIN,
    "savez": make_npz(**PLAIN),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_import_to_the_same_table(variant):
    table = import_table(FILE_VARIANTS[variant], content_type="application/x-www-form-urlencoded")
    assert [select_action(table, state)["action"] for state in PLAIN["states"]] == ["A1", "A1", "A2", "A1"]
    assert table.q.tolist() == Q


@pytest.mark.parametrize(
    "array", [np.array(Q), np.asfortranarray(Q), np.array(Q, ">f4"), np.int8(np.array(Q) * 10)]
)
def test_a_bare_array_has_integer_states_and_actions(array):
    table = import_table(make_npy(array))
    assert [select_action(table, state)["action"] for state in range(4)] == [0, 0, 1, 0]
    assert capture_error(select_action, table, 4).code == "invalid_state"


def test_a_tie_goes_to_the_first_column_and_an_empty_cell_is_never_chosen():
    table = import_table("state,b,a,c\n1,2,2,\n2,NaN,-5,\n")
    assert [select_action(table, state)["action"] for state in (1, 2)] == ["b", "a"]


@pytest.mark.parametrize(
    "body",
    [
        'state,a,b\n"(1, 0)",0,1\n"(0, 1)",1,0\n',
        {"states": [{"x": 1, "y": 0}, {"y": 1, "x": 0}], "actions": ["a", "b"], "q": [[0, 1], [1, 0]]},
    ],
)
def test_states_may_have_several_features(body):
    table = import_table(body)
    assert [select_action(table, state)["action"] for state in ("1,0", [0, 1])] == ["b", "a"]
    assert capture_error(select_action, table, "0,0").code == "unknown_state"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "no header"),
        ("state,A1\n", "no states"),
        ("state\nS1\n", "no actions"),
        ("state,A1\nS1,\n", "no values"),
        (CLEAN.replace("-0.4", "oops"), "Row 2 (line 3), column 'A2'"),
        (CLEAN.replace("-0.4", "inf"), "state 'S2' and action 'A2' is infinite"),
        (CLEAN.replace("S2", ""), "Row 2 (line 3), column 'state'"),
        (CLEAN.replace("S2", "S1"), "'S1' is duplicated"),
        ("state,1,1.0\na,0,0\n", "action 1 is duplicated"),
        ("state,A1,\nS1,1,2\n", "has no action"),
        ("state;A1\nS1;1,250\n", "may be 1.25 or 1250"),
        ({"q": Q}, "no list of states"),
        (PLAIN | {"q": Q[:3]}, "shape (3, 2)"),
        (PLAIN | {"q": [*Q[:3], [1]]}, "q[3]"),
        (PLAIN | {"q": [*Q[:3], [1, True]]}, "q[3] contains True"),
        (PLAIN | {"q": [*Q[:2], ["x", 1], [1, True]]}, "'x', not a number or null. q[3] contains True"),
        (PLAIN | {"fallback": "A1"}, "'fallback'"),
        (PLAIN | {"states": ["a", "b", "c", None]}, "invalid state"),
        (PLAIN | {"states": [[1], [2], [3], 4]}, "same 1 features"),
        (WITH_METADATA | {"action_names": ["stay"]}, "1 action_names for 2 actions"),
        (WITH_METADATA | {"fallback_action": 2}, "not an action"),
        (WITH_METADATA | {"grid": ["S.G"]}, "grid"),
        (WITH_METADATA | {"visits": [[-1, 0], [0, 0]]}, "non-negative integers"),
        (WITH_METADATA | {"state_parts": [{"kind": "bins", "edges": [2, 1]}]}, "must be strictly increasing"),
        ('{"states": ' + "[" * 50_000, "nested too deeply"),
        (make_npy(np.zeros(3)), "shape (3,)"),
        (make_npy(np.zeros((0, 2))), "no states"),
        (make_npy(np.array([["a"]])), "must contain numbers"),
        (make_npy(np.array([[0, np.inf]])), "state 0 and action 1 is infinite"),
        (make_npy(np.array(Q))[:-1], "corrupted"),
        (make_npy_with_shape((10**9, 10**9)), "more than 10,000,000 cells"),
        (make_npy_with_shape((10**12, 0)), "more than 10,000,000 cells"),
        (make_npz(q=Q, header=make_npy_with_shape((10**12,), "|u1")), "larger than"),
        (make_npz(q=make_npy(np.array(Q)) + bytes(10**6)), "corrupted"),
        (make_npz(a=Q, b=Q), "no array named q"),
        (make_modified_export({"format": 99}), "Upgrade"),
        (make_modified_export({"actions": [{"kind": "range", "size": 3}]}), "shape (2, 2)"),
        (make_modified_export({"actions": [{"kind": "labels", "labels": [1, "1"]}]}), "is duplicated"),
        (make_modified_export(states=[[1, 1], [0, 0]]), "out of order"),
        (make_modified_export(states=[[0, 0], [1, 2]]), "outside"),
        (make_modified_export(terminal=[0.0, 1.0]), "true or false"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_an_error_names_its_cause(body, cause):
    assert cause in capture_error(read_in_process, body).detail


def test_nothing_is_unpickled(tmp_path):
    class PickleProbe:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    object_array = np.array([[PickleProbe()]], object)
    for body in (make_npy(object_array), make_npz(q=object_array)):
        with pytest.raises(Invalid, match="nothing is unpickled"):
            import_table(body)
    assert not (tmp_path / "unpickled").exists()


def assert_servable_or_rejected(body):
    try:
        table = serialization.deserialize_table(serialization.serialize_table(read_in_process(body)))
    except QdepotError:
        return
    for format in ("json", "csv"):
        assert b"".join(export_table(table, format))
    for state in table.states.decode():
        try:
            assert orjson.dumps(select_action(table, state, SelectionOptions(explain=True)))
        except QdepotError as error:
            assert error.code == "unknown_state"


FILES = [
    b"".join(export_table(read_in_process(WITH_METADATA), format)) for format in ("json", "csv", "npz")
] + [make_npy(np.array(Q))]
JSON = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 2**63, 1e308, "", "a", "range", "labels", "bins"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["kind", "size", "labels", "name"]), inner)
    ),
    max_leaves=4,
)
deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@deterministic
@given(
    st.sampled_from(FILES),
    st.floats(0, 1),
    st.integers(0, 3),
    st.binary(max_size=2) | st.sampled_from([b"9", b"[", b'"']),
)
def test_a_corrupted_file_is_servable_or_rejected(body, position, deleted_count, inserted):
    index = int(position * len(body))
    assert_servable_or_rejected(body[:index] + inserted + body[index + deleted_count :])


@deterministic
@given(st.sampled_from([*WITH_METADATA, "visits", "grid"]), JSON)
def test_arbitrary_metadata_is_servable_or_rejected(field, value):
    assert_servable_or_rejected(WITH_METADATA | {field: value})
    assert_servable_or_rejected(make_modified_export({field: value}))


def test_a_file_of_transitions_is_rejected():
    assert (
        "as a dataset"
        in capture_error(import_table, "state,action,reward,next_state\n0,1,5,1\n1,0,2,0").detail
    )
