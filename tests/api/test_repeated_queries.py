"""The response cache and the parser's shortcut, on one connection that repeats its headers."""

import http.client
import json
import socket

import pytest

from tests.support.api import assert_status, import_table
from tests.support.service import Service

KEY = "repeated-queries-key"
AUTHORIZATION = f"Authorization: Bearer {KEY}\r\n"


@pytest.fixture(scope="module")
def keyed_service(tmp_path_factory):
    with Service(
        tmp_path_factory.mktemp("repeated"), web_workers=1, job_workers=0, admin_keys=KEY
    ) as service:
        yield service


@pytest.fixture
def send(keyed_service, name, start):
    """Sends a GET for each query in one write, and returns the last status and body, or all of them."""
    import_table(keyed_service, name, "state,left,right\na,1,0\nb,0,1\n")
    connection = start(socket.create_connection(("127.0.0.1", keyed_service.port), timeout=30))
    stream = connection.makefile("rb")

    def read_response():
        status = int(stream.readline().split()[1])
        return status, json.loads(stream.read(int(http.client.parse_headers(stream)["content-length"])))

    def send_queries(*queries, headers=AUTHORIZATION, body=""):
        requests = (f"GET /policy/{name}/action?{query} HTTP/1.1\r\n{headers}\r\n{body}" for query in queries)
        connection.sendall("".join(requests).encode())
        responses = [read_response() for _ in queries]
        return responses if len(queries) > 1 else responses[0]

    for _ in range(3):
        assert send_queries("state=a")[1]["action"] == "left"
    return send_queries


def test_a_cached_response_ends_with_its_version(keyed_service, name, send):
    import_table(keyed_service, name, "state,left,right\na,0,1\nb,1,0\n")
    for version, action in [(2, "right"), (1, "left"), (2, "right")]:
        assert_status(keyed_service.http.put(f"/policy/{name}/aliases/live", json={"version": version}))
        assert [send("state=a")[1]["action"] for _ in range(3)] == [action] * 3

    keyed_service.http.delete(f"/policy/{name}").raise_for_status()
    assert send("state=a")[0] == 404
    import_table(keyed_service, name, "state,up\na,1\n")
    assert [send("state=a")[1]["action"] for _ in range(3)] == ["up"] * 3


def test_a_canary_keeps_its_share_and_exploration_stays_random(keyed_service, name, send):
    assert {send("state=a&epsilon=1")[1]["action"] for _ in range(60)} == {"left", "right"}
    import_table(keyed_service, name, "state,left,right\na,0,1\nb,1,0\n")
    alias = {"version": 1, "canary": {"version": 2, "share": 0.25}}
    assert_status(keyed_service.http.put(f"/policy/{name}/aliases/live", json=alias))

    decisions = [send("state=a")[1] for _ in range(2000)]
    assert {(decision["version"], decision["action"]) for decision in decisions} == {
        (1, "left"),
        (2, "right"),
    }
    assert sum(decision["version"] == 2 for decision in decisions) == pytest.approx(500, abs=100)


@pytest.mark.slow
def test_a_canary_keeps_its_share_when_only_its_table_needs_flask(keyed_service, name, send):
    actions = ["left", "right", *(f"action{index}" for index in range(2000))]
    values = ",".join(map(str, range(len(actions))))
    import_table(keyed_service, name, f"state,{','.join(actions)}\na,{values}\nb,{values}\n")
    alias = {"version": 1, "canary": {"version": 2, "share": 0.5}}
    assert_status(keyed_service.http.put(f"/policy/{name}/aliases/live", json=alias))

    versions = [send("state=a&allowed=left")[1]["version"] for _ in range(400)]
    assert versions.count(2) == pytest.approx(200, abs=55)


def test_cached_responses_are_counted(keyed_service, name, send):
    for _ in range(10):
        send("state=b")
    lines = keyed_service.http.get("/metrics").text.splitlines()
    counts = [line for line in lines if line.startswith("qdepot_queries_total") and name in line]
    assert [float(line.split()[-1]) for line in counts] == [13]


@pytest.mark.parametrize("headers", ["", AUTHORIZATION.replace(KEY, KEY[::-1])])
def test_each_request_needs_its_own_key(send, headers):
    assert [send("state=a", headers=headers)[0] for _ in range(3)] == [401] * 3


def test_pipelined_queries_each_get_a_response(send):
    for _ in range(3):
        assert [body["action"] for _, body in send("state=a", "state=b")] == ["left", "right"]
    for _ in range(3):
        headers = f"{AUTHORIZATION}Content-Length: 4\r\n"
        assert send("state=b", headers=headers, body="\r\n\r\n")[1]["action"] == "right"


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("version=1&state=%62&explain=true", 200),
        ("key=state=a&state=b", 200),
        ("state=b&state=a", 422),
        ("state=b&colour=red", 422),
        ("state=c", 422),
        ("state=b c", 400),
        ("state=é", 400),
    ],
)
def test_a_repeated_head_does_not_change_how_its_url_is_read(send, query, status):
    actual_status, body = send(query)
    assert (actual_status, body.get("action")) == (status, "right" if status == 200 else None)


def test_a_large_batch_equals_its_single_queries(keyed_service, name, send):
    import_table(keyed_service, name, 'state,é,"a ""b"""\na,-1e-7,-2\nb,0,123456.789\n')
    url, states = f"/policy/{name}/actions?version=2", ["a", "b"] * 150
    for _ in range(2):  # The first loads the version.
        decisions = assert_status(keyed_service.http.post(url, json={"states": states}))
    assert decisions == {
        "policy": name,
        "version": 2,
        "actions": ["é", 'a "b"'] * 150,
        "values": [-1e-7, 123456.789] * 150,
        "errors": [],
    }
    with_unknown = assert_status(keyed_service.http.post(url, json={"states": [*states, "c"]}))
    assert with_unknown["actions"] == [*decisions["actions"], None] and len(with_unknown["errors"]) == 1


def test_a_rejected_batch_has_the_same_error_as_in_flask(keyed_service, name, send):
    url, body = f"/policy/{name}/actions", {"states": ["a"], "steps_left": 2}
    fast_path, flask = (keyed_service.http.post(url + query, json=body) for query in ("", "?explain=true"))
    assert assert_status(fast_path, 422) == assert_status(flask, 422)
    assert fast_path.headers["content-type"] == flask.headers["content-type"]
