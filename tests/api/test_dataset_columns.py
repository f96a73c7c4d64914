"""The dataset parameters and declared actions, through HTTP, the client and the command line."""

import io
import math
import subprocess

import pytest
from sqlalchemy import update

from qdepot.app import create_app
from qdepot.errors import InvalidRows
from qdepot.settings import Settings
from qdepot.storage import datasets, schema
from qdepot.storage.database import Database
from tests.support.api import assert_status, request_action
from tests.support.service import QDEPOT_COMMAND

BANDIT = "kind,tier,fluid,dose,reward\nnew,,1,2,4\nnew,,0,1,1\ncafé,gold,1,2,2\ncafé,gold,0,1,3\n"
ADMIN, FEEDBACK = ({"Authorization": f"Bearer {role}-secret"} for role in ("admin", "feedback"))


@pytest.mark.slow
def test_the_command_line_trains_on_a_one_step_log_in_another_encoding(service, client, name, tmp_path):
    (path := tmp_path / "log.csv").write_text(BANDIT, "cp1252")
    flags = ["--state", "*", "--action", "fluid,dose", "--one-step", "--encoding", "cp1252"]
    for arguments in (
        ["train", path, "--policy", name, "--dataset", name, *flags],
        ["declare-actions", name, "1,1"],
    ):
        subprocess.run([*QDEPOT_COMMAND, *arguments, "--url", service.url], check=True, capture_output=True)
    assert assert_status(request_action(service, name, "new,"))["action"] == [1, 2]
    assert client.actions(name, [["new", None], {"kind": "café", "tier": "gold"}]).actions == [[1, 2], [0, 1]]

    client.feedback(
        name, state=["new", None], action=[1, 1], reward=0, propensity=0.5, time=3, covariates={"age": 30}
    )
    client.upload(name, io.StringIO(BANDIT), append=True)
    dataset = client.dataset(name)
    assert (dataset.rows, dataset.one_step, dataset.covariates) == (9, True, ["age"])
    assert (dataset.action_columns, dataset.declared_actions) == (["fluid", "dose"], [[1, 1]])
    assert client.declare_actions(name, []).declared_actions == []


@pytest.mark.parametrize(
    ("content", "expected_value"),
    [
        ("state,action,probability,reward,next_state\na,go,1,1,b\na,jump,1,-inf,b\n", 1),
        ("episode,state,action,reward,terminated\n1,a,go,2,true\n1,b,,,\n", 2),
        ("episode,state,action,reward,terminated\n1,a,go,3,true\n1,a,stop,0,false\n", 3),
    ],
    ids=["illegal action", "final state", "padding"],
)
def test_a_job_trains_on_a_dataset_with_rows_that_are_not_decisions(client, name, content, expected_value):
    client.upload(name, content.encode())
    assert client.train(dataset=name, policy=name).report.value == pytest.approx(expected_value)
    assert client.action(name, "a").action == "go"


def test_the_client_sends_an_infinite_cell_as_infinite_and_not_as_empty(client, name):
    row = {"state": "a", "action": "go", "probability": 1, "reward": 1, "next_state": "b"}
    client.train(policy=name, transitions=[row, row | {"action": "jump", "reward": -math.inf}])
    assert client.action(name, "a").action == "go"
    with pytest.raises(InvalidRows, match="column 'hours'"):
        client.upload(name, [row | {"hours": math.inf}], duration="hours")


def test_inline_transitions_take_the_parameters_of_an_upload(client, name):
    rows = [
        {"a, b": 1, "c": None, "offer": offer, "reward": reward} for offer, reward in (("x", 1), ("y", 2))
    ]
    client.train(
        transitions=rows, policy=name, columns={"state": ["a, b", "c"], "action": "offer", "one_step": True}
    )
    assert client.action(name, {"a, b": 1, "c": None}).action == "y"


def test_the_charset_of_the_content_type_is_the_encoding(service, name):
    body, headers = (
        "state,action,reward,done\ncafé,a,1,1".encode("cp1252"),
        {"Content-Type": "text/csv; charset=cp1252"},
    )
    assert assert_status(service.http.put(f"/datasets/{name}", content=body, headers=headers))["rows"] == 1


@pytest.mark.parametrize("is_from_first_release", [False, True])
def test_a_feedback_key_appends_only_known_actions(tmp_path, is_from_first_release):
    url = f"sqlite:///{tmp_path}/qdepot.db"
    app = create_app(Settings(database_url=url, admin_keys="admin-secret", feedback_keys="feedback-secret"))
    http = app.test_client()

    def append_actions(*actions, headers=FEEDBACK, method="POST"):
        rows = [{"state": 0, "action": action, "reward": 0, "done": True} for action in actions]
        return http.open("/datasets/log", method=method, json=rows, headers=headers)

    assert append_actions("a", 2, headers=ADMIN).status_code == 200
    if is_from_first_release:
        with Database(url).write() as tx:
            layout = datasets.get_snapshot(tx, "log").layout.model_dump(
                include={"kind", "state_names", "order"}
            )
            tx.execute(update(schema.datasets).values(layout=layout))
    rejected = append_actions("a", "made-up")
    assert rejected.status_code == 403 and "'made-up'" in rejected.json["detail"]
    assert append_actions("a", "2.0").json["rows"] == 4

    assert http.put("/datasets/log/actions", json={"actions": ["b"]}, headers=ADMIN).status_code == 200
    request = {"dataset": "log", "actions": ["a", "c", "d"], "fallback_action": "d"}
    assert http.post("/train", json=request, headers=ADMIN).status_code == 202
    assert (
        http.post("/train", json={"dataset": "log", "fallback_action": "e"}, headers=ADMIN).status_code == 202
    )
    assert append_actions("f", headers=ADMIN).status_code == 200
    assert append_actions(*"bcdef").json["rows"] == 10

    assert append_actions("g", headers=ADMIN, method="PUT").status_code == 200
    assert [append_actions(action).status_code for action in "bfg"] == [200, 403, 200]
