"""A tree version, imported from a file, on every route that takes a version."""

from dataclasses import replace

import orjson
import pytest

import qdepot
from qdepot.formats.tables.export import export_table
from qdepot.spaces.regions import NULL_SET, Split
from qdepot.spaces.tree_features import RawCategoricalFeature, RawNumericFeature
from tests.support.api import assert_problem, assert_status, import_table, request_action
from tests.support.trees import FORBID, make_tree_table, sample_states, sample_tree_table

FEATURES = (RawNumericFeature((), "age", 18, 80, ("",)), RawCategoricalFeature(["ios", "web"], "device"))
NODES = [Split(0, 30.0, NULL_SET), None, Split(1, None, frozenset(["ios"])), None, None]
TABLE = make_tree_table(NODES, [[3, 1, 2], [1, 3, 2], [1, 2, 3]], FEATURES, ["a", "b", "c"])


def export_json(table):
    return b"".join(export_table(table, "json"))


@pytest.fixture
def client(service, name):
    import_table(service, name, export_json(TABLE))
    with qdepot.Client(service.url) as client:
        yield client


def test_queries(client, service, name):
    states = [[30, "tv"], [None, "ios"], [31, "ios"], [85, "web"], [31, "tv"], [31, None], [1e6, "ios"]]
    actions, flags = list("aabcccb"), [False] * 4 + [True] * 3
    for source, arguments in ((client, [name]), (client.download(name), [])):
        singles = [source.action(*arguments, state) for state in states]
        assert ([d.action for d in singles], [d.extrapolated for d in singles]) == (actions, flags)
        batch = source.actions(*arguments, [{"age": age, "device": device} for age, device in states])
        assert (batch.actions, batch.extrapolated) == (actions, flags)
    assert (
        f'qdepot_unknown_states_total{{policy="{name}",version="1"}} 6.0' in service.http.get("/metrics").text
    )
    assert client.action(name, "40,ios", allowed=["a", "c"]).action == "c"
    assert client.action(name, "40,ios", epsilon=1).probability == pytest.approx(1 / 3)
    assert client.action(name, "40,ios", explain=True).rule == client.rules(name).rules[1]
    assert "not a finite number" in assert_problem(request_action(service, name, "old,ios"), 422)
    assert [error.index for error in client.actions(name, [[1, "ios"], ["old", "ios"], [1]]).errors] == [1, 2]


def test_inference_protocol(client, service, name):
    assert assert_status(service.http.get(f"/v2/models/{name}"))["inputs"][0]["shape"] == [-1, 2]
    tensor = {"name": "state", "datatype": "BYTES", "shape": [2, 2], "data": ["", "ios", "40", "tv"]}
    body = {"inputs": [tensor], "outputs": [{"name": "action"}, {"name": "extrapolated"}]}
    outputs = assert_status(service.http.post(f"/v2/models/{name}/infer", json=body))["outputs"]
    assert [output["data"] for output in outputs] == [["a", "c"], [False, True]]


def test_rules_route(client, service, name):
    assert client.rules(name).rules[1].model_dump()["conditions"] == [
        {"feature": "age", "gt": 30, "null": False},
        {"feature": "device", "in": ["ios"], "null": False},
    ]
    assert "age > 30 and device is not ios" in client.rules(name, format="text")
    assert client.rules(name, format="sql").startswith(
        'CASE\n  WHEN ("age" <= 30.0 OR "age" IS NULL) THEN \'a\''
    )
    import_table(service, name, "state,a,b\n0,1,2\n")
    assert "discretizer" in assert_problem(service.http.get(f"/policy/{name}/rules?version=2"), 422)


def test_canary_and_dashboard_with_another_tree(client, service, name):
    nodes = [Split(0, 50.0, NULL_SET), None, None]
    import_table(
        service, name, export_json(make_tree_table(nodes, [[3, 1, 2], [1, 2, 3]], FEATURES, [*"abc"]))
    )
    client.canary(name, 2, 0.5)
    decisions = [client.action(name, [40, "ios"], key=str(key)) for key in range(30)]
    assert {(decision.version, decision.action) for decision in decisions} == {(1, "b"), (2, "a")}
    path = f"/dashboard/policy/{name}"
    assert assert_status(service.http.get(f"{path}/visualization"))["kind"] == "tree"
    assert (
        assert_status(service.http.get(f"{path}/rows"))["items"][1]["label"] == "age > 30 and device is ios"
    )
    changes = assert_status(service.http.get(f"{path}/changes?version=2&since=1"))["items"]
    assert {change["label"] for change in changes} == {
        "30 < age <= 50 and device is ios",
        "30 < age <= 50 and device is not ios",
        "age > 50 and device is ios",
    }


@pytest.mark.parametrize("format", ["json", "csv", "npz"])
def test_export_and_import(service, name, format):
    states, table = sample_states(100, seed=1), sample_tree_table(3)
    features = list(table.states.features)
    features[2] = replace(
        features[2], labels=[*features[2].labels, *(f"label number {i}" for i in range(9000))]
    )
    table = replace(table, states=replace(table.states, features=tuple(features))).with_rules(FORBID)
    with qdepot.Client(service.url) as client:
        client.import_table(name, export_json(table))
        client.import_table(name, client.export(name, format=format))
        assert client.rules(name, 2).rules == client.rules(name, 1).rules
        first, second = (client.actions(name, states, version=version) for version in (1, 2))
        assert (first.actions, first.extrapolated) == (second.actions, second.extrapolated)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"feature": [0, None, 2, None, None]}, "splits feature 2"),
        ({"feature": [0, None, 1, None, 0]}, "have no leaf"),
        (
            {
                "feature": [0, None, 0, None, None],
                "threshold": [30, None, 20, None, None],
                "labels": [[]] * 5,
            },
            "same side",
        ),
        ({"threshold": [30, None, 1, None, None]}, "has a threshold"),
        ({"feature": [None], "threshold": [None], "labels": [None]}, "must be its leaves"),
        ({"rows": [1]}, "for each leaf"),
    ],
)
def test_invalid_tree_is_rejected(service, name, changes, expected):
    content = orjson.loads(export_json(TABLE))
    content["tree"] |= changes
    assert expected in assert_problem(service.http.post(f"/policy/{name}/versions", json=content), 422)
