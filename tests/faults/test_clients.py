"""Slow clients, idle clients and oversized requests do not block other clients."""

import resource
import socket

import pytest

from qdepot import limits
from qdepot.storage import jobs, schema
from qdepot.storage.database import Database
from tests.support.api import assert_problem, assert_status, import_table, request_action, submit_job
from tests.support.service import Service


@pytest.fixture(scope="module")
def web_service(tmp_path_factory):
    """One web worker and no job worker, with a memory limit."""
    with Service(
        tmp_path_factory.mktemp("clients"), web_workers=1, job_workers=0, stall_seconds=2
    ) as service:
        import_table(service, "p", "state,a\nhere,1\n")
        if hasattr(resource, "prlimit"):
            resource.prlimit(service.list_web_workers()[0].pid, resource.RLIMIT_DATA, (3 * 2**30,) * 2)
        yield service


def send_raw_request(service, start, request):
    connection = start(socket.create_connection(("127.0.0.1", service.port), timeout=60))
    connection.sendall(request.replace("\n", "\r\n").encode())
    return connection


def read_to_end(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


def test_stalled_connections_block_no_request_and_time_out(web_service, start):
    partial_requests = [
        "",
        "GET /heal",
        "POST /train HTTP/1.1\nContent-Length: 500\n\n{",
        "PUT /datasets/d HTTP/1.1\nTransfer-Encoding: chunked\n\n5\nsta",
    ]
    stalled = [
        send_raw_request(web_service, start, partial_request) for partial_request in partial_requests * 60
    ]

    assert (
        assert_status(request_action(web_service, "p"))["action"] == "a"
        and assert_status(web_service.http.get("/policies"))["items"]
    )
    assert {read_to_end(connection) for connection in stalled} == {b""}
    assert_problem(web_service.http.get("/datasets/d"), 404)


@pytest.mark.slow
def test_long_polls_block_no_request_and_do_not_time_out_as_stalled(web_service, start):
    job_id = submit_job(web_service, env="Taxi-v4")
    waiting = [
        send_raw_request(web_service, start, f"GET /jobs/{job_id}?wait=100 HTTP/1.1\nConnection: close\n\n")
        for _ in range(220)
    ]
    read_to_end(send_raw_request(web_service, start, ""))  # Blocks for stall_seconds.

    assert assert_status(request_action(web_service, "p"))["action"] == "a"
    assert_status(web_service.http.post(f"/jobs/{job_id}/cancel"))
    assert all(b'"cancelled"' in read_to_end(connection) for connection in waiting)


def test_pipelined_responses_are_in_request_order(web_service, start):
    action = "GET /policy/p/action?state=here HTTP/1.1\n"
    responses = read_to_end(
        send_raw_request(
            web_service, start, f"{action}\nGET /policies HTTP/1.1\n\n{action}Connection: close\n\n"
        )
    )
    assert responses.count(b"200 OK") == 3
    assert responses.index(b'"action"') < responses.index(b'"items"') < responses.rindex(b'"action"')


def test_http2_upgrade_is_ignored_and_the_body_is_read(web_service, start):
    body = '{"states": ["here"]}'
    upgrade_headers = "Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AAMAAABk\n"
    post = f"POST /policy/p/actions HTTP/1.1\n{upgrade_headers}Content-Length: {len(body)}\n\n{body}"
    responses = read_to_end(
        send_raw_request(web_service, start, post * 2 + "GET /healthz HTTP/1.1\nConnection: close\n\n")
    )
    assert responses.count(b'"actions":["a"]') == 2


def test_non_ascii_label_must_be_percent_encoded(web_service, start):
    import_table(web_service, "cities", "state,a\nMünchen,1\n")
    assert assert_status(request_action(web_service, "cities", "München"))["state"] == "München"
    unescaped = send_raw_request(web_service, start, "GET /policy/cities/action?state=München HTTP/1.1\n\n")
    assert b"non-ASCII" in read_to_end(unescaped)


@pytest.mark.parametrize(
    ("raw_request", "status"),
    [
        (f"POST /train HTTP/1.1\nConnection: close\nContent-Length: {limits.JSON_BYTES + 1}\n\n", b"413"),
        (
            f"PUT /datasets/d HTTP/1.1\nConnection: close\nContent-Length: {limits.UPLOAD_BYTES + 1}\n\n",
            b"413",
        ),
        (f"GET /policy/p/action?state={'9' * 100_000} HTTP/1.1\n\n", b"413"),
        ("GET /policy/p/action?state=a b HTTP/1.1\n\n", b"400"),
    ],
    ids=["json", "upload", "url", "not-http"],
)
def test_request_is_rejected_before_its_body_is_read(web_service, start, raw_request, status):
    response = read_to_end(send_raw_request(web_service, start, raw_request))
    assert response.split()[1] == status and b"application/problem+json" in response


def test_chunked_body_over_the_limit_is_rejected(web_service):
    body_chunks = (b" " * limits.MIB for _ in range(80))
    assert "64 MiB" in assert_problem(web_service.http.post("/train", content=body_chunks), 413, "too_large")


def test_json_body_at_the_limit_is_accepted(web_service):
    body = b'{"states": ["here"]}'.ljust(limits.JSON_BYTES)
    assert assert_status(web_service.http.post("/policy/p/actions", content=body))["actions"] == ["a"]


def test_full_queue_returns_429_with_retry_after(web_service):
    with Database(f"sqlite:///{web_service.directory}/qdepot.db").write() as tx:
        job_id = jobs.submit_job(tx, {"env": "Taxi-v4", "policy": "filler"}, None)
        row = dict(tx.execute(schema.jobs.select().filter_by(id=job_id)).mappings().one(), number=None)
        tx.execute(schema.jobs.insert(), [row | {"id": f"copy{n}"} for n in range(limits.QUEUED_JOBS)])

    response = web_service.http.post("/train", json={"env": "Taxi-v4"})
    assert "limit" in assert_problem(response, 429, "queue_full") and response.headers["retry-after"]
    with Database(f"sqlite:///{web_service.directory}/qdepot.db").write() as tx:
        tx.execute(schema.jobs.delete().filter_by(policy="filler"))
