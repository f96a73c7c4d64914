import numpy as np
import pytest

from qdepot.errors import Invalid

GRID_CSV = b"x,y,up,down\n0,0,1,9\n0,1,7,2\n1,0,3,4\n"


def test_import_parameters_settle_an_ambiguous_file(client, name):
    with pytest.raises(Invalid, match=r"\?state=x,y"):
        client.import_table(name, GRID_CSV)
    layout = client.import_table(name, GRID_CSV, state=["x", "y"], header=True).layout
    assert (layout.kind, layout.state, layout.actions) == ("wide", ["x", "y"], ["up", "down"])
    assert client.action(name, {"x": 0, "y": 1}).action == "up"


@pytest.mark.parametrize(
    "table",
    [
        {(0, 0): np.array([0.5, 0.1]), (0, np.int64(1)): np.array([0.1, 0.9])},
        {(0, 0): {0: 0.5, 1: 0.1}, (0, 1): {0: np.float32(0.1), 1: 0.9}},
        {(0, 0): 0, (0, 1): 1},
        [{"state": (0, 0), "action": 0}, {"state": (0, 1), "action": 1}],
        np.array([[[0.5, 0.1], [0.1, 0.9]]]),
    ],
)
def test_python_values_are_imported(client, name, table):
    client.import_table(name, table)
    assert client.actions(name, [(0, 0), (0, 1)]).actions == [0, 1]


def test_the_encoding_is_a_parameter_or_the_charset(client, service, name):
    content = "state,café,thé\nmatin,1,0\n".encode("cp1252")
    with pytest.raises(Invalid, match=r"line 1.*\?encoding="):
        client.import_table(name, content)
    assert client.import_table(name, content, encoding="cp1252").layout.actions == ["café", "thé"]
    headers = {"Content-Type": "text/csv; charset=cp1252"}
    response = service.http.post(f"/policy/{name}/versions", content=content, headers=headers)
    assert response.json()["layout"]["actions"] == ["café", "thé"]


def test_costs_and_ignored_rows_are_keywords_and_are_reported(client, name):
    content = b"state,cost_a,cost_b\n0,5,2\n1,1,3\nall,7,7\n"
    layout = client.import_table(name, content, minimize=True, ignore_rows=[3]).layout
    assert (layout.minimize, layout.ignored_rows) == (True, [3])
    assert client.actions(name, [0, 1]).actions == ["cost_b", "cost_a"]


def test_an_infinity_in_a_dict_is_not_sent_as_null(client, name):
    client.import_table(name, {"low": np.array([-np.inf, -1.0])})
    assert set(client.actions(name, ["low"] * 50, epsilon=1).actions) == {1}
    with pytest.raises(Invalid, match="is infinite"):
        client.import_table(name, {"low": [np.inf, 1.0]})
