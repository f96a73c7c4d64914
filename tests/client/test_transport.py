"""The client's retries, connection reuse and error handling, against a scripted HTTP server."""

import json
import multiprocessing
import shutil
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from qdepot import Client, errors, limits
from tests.support.service import find_free_port

DECISION = (200, {"policy": "p", "version": 1, "state": 0, "action": 1, "value": 0})
SIZE = (200, {"name": "d", "rows": 1})
DROP, STALL = "drop", "stall"


def make_unavailable_response(retry_after="0"):
    return (
        503,
        {"status": 503, "code": "unavailable", "detail": "Database unavailable."},
        {"Retry-After": retry_after},
    )


def make_job_response(status):
    null_fields = dict.fromkeys(
        ["version", "promoted", "reason", "error", "report", "started_at", "finished_at"]
    )
    fields = {"id": "j", "policy": "p", "progress": 0, "attempts": 1, "notes": [], "request": {}}
    return 200, null_fields | fields | {"status": status, "created_at": 0}


class ScriptedHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, self.body, self.client_address))
        step = self.server.script.pop(0)
        if step in (DROP, STALL):
            self.close_connection = True
            return step == STALL and self.rfile.read(1)
        status, body, headers = (*step, {})[:3]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = "Close-After-Response" in headers
        return self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.disconnected.set()

    def make_client(self, *script, path="", **options):
        self.script, self.requests, self.disconnected = list(script), [], threading.Event()
        return Client(f"127.0.0.1:{self.server_port}{path}", **options)


@pytest.fixture
def server():
    with ScriptedServer(("127.0.0.1", 0), ScriptedHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def sleeps(monkeypatch):
    durations = []
    monkeypatch.setattr(
        "qdepot.client.transport.time",
        type("Clock", (), {"monotonic": time.monotonic, "sleep": durations.append}),
    )
    return durations


def test_a_read_is_retried_after_the_retry_after_delay(server, sleeps):
    assert server.make_client(make_unavailable_response("2"), DROP, DECISION).action("p", 0).action == 1
    assert 2 <= sleeps[0] < 2.5 and sleeps[1] < 1


def test_retries_are_bounded_in_number_and_by_the_timeout(server, sleeps):
    with pytest.raises(errors.Unavailable, match="Database unavailable"):
        server.make_client(*[make_unavailable_response()] * 9).action("p", 0)
    assert len(server.requests) == 3
    with pytest.raises(errors.Unavailable, match="Database unavailable"):
        server.make_client(make_unavailable_response("3600"), DECISION).action("p", 0)
    assert len(server.requests) == 1


def test_an_upload_is_resent_in_full_with_the_same_idempotency_key(server, sleeps):
    client = server.make_client(DROP, make_unavailable_response(), SIZE, SIZE)
    client.upload("d", ({"state": n} for n in range(2)), append=True)
    client.feedback("d", state=0, action=0, reward=0)
    keys = [headers["Idempotency-Key"] for _, headers, _, _ in server.requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert {body for _, _, body, _ in server.requests[:3]} == {b'{"state":0}\n{"state":1}\n'}


def test_a_write_without_an_idempotency_key_is_never_resent(server):
    for write in (
        lambda c: c.import_table("p", b"x"),
        lambda c: c.promote("p", 1),
        lambda c: c.rollback("p"),
        lambda c: c.delete_policy("p"),
    ):
        with pytest.raises(errors.Unavailable, match="may have been executed"):
            write(server.make_client(DROP, DROP))
        assert len(server.requests) == 1
        with pytest.raises(errors.Unavailable, match="Database unavailable"):
            write(server.make_client(make_unavailable_response(), make_unavailable_response()))
        assert len(server.requests) == 1


def test_a_write_is_retried_after_a_refused_connection(sleeps):
    with pytest.raises(errors.Unavailable, match=r"set QDEPOT_URL\.$"):
        Client(f"127.0.0.1:{find_free_port()}").delete_policy("p")
    assert len(sleeps) == 2


def test_proxy_variables_are_ignored(server, monkeypatch):
    for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{find_free_port()}")
    for variable in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    assert server.make_client(DECISION).action("p", 0).action == 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed.")
def test_https_verifies_the_certificate_against_ssl_cert_file(server, monkeypatch, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.make_client(DECISION)
    monkeypatch.setattr("qdepot.client.connections._get_ssl_context", ssl.create_default_context)
    url = f"https://127.0.0.1:{server.server_port}"
    with pytest.raises(errors.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(url, retries=0).action("p", 0)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert Client(url).action("p", 0).action == 1


def test_a_stalled_response_times_out(server):
    with pytest.raises(errors.Unavailable, match=r"did not respond within 0\.1 s"):
        server.make_client(STALL, DECISION, timeout=0.1).action("p", 0)
    assert len(server.requests) == 1


def test_a_connection_is_reused_until_the_service_closes_it(server):
    client = server.make_client(DECISION, (*DECISION, {"Close-After-Response": 1}), (204, b""), retries=0)
    client.action("p", 0)
    client.action("p", 0)
    assert server.disconnected.wait(10)
    client.delete_policy("p")
    first, second, third = (address for *_, address in server.requests)
    assert first == second != third


def test_a_forked_child_makes_its_own_connection(server):
    client = server.make_client(DECISION, DECISION, DECISION)
    client.action("p", 0)
    child = multiprocessing.get_context("fork").Process(target=client.action, args=("p", 0))
    child.start()
    child.join()
    client.action("p", 0)
    parent_address, child_address, later_parent_address = (address for *_, address in server.requests)
    assert child.exitcode == 0 and parent_address == later_parent_address != child_address


def test_wait_tolerates_a_restart(server):
    client = server.make_client(make_job_response("queued"), DROP, make_job_response("succeeded"), retries=0)
    assert client.train("Taxi-v4").status == "succeeded"


def test_lists_follow_the_pagination_cursor(server):
    pages = [(200, {"items": [make_job_response("queued")[1]], "next": cursor}) for cursor in ("c1", None)]
    assert len(list(server.make_client(*pages, path="/depot/").jobs(status="queued"))) == 2
    assert server.requests[1][0] == "/depot/jobs?cursor=c1&status=queued"


def test_unexpected_responses_and_redirects_raise_unavailable(server):
    redirect = (301, b"", {"Location": "/elsewhere"})
    for response in ((200, b"<html>"), (404, b"<html>"), (404, ["x"]), (200, {"a": 1}), redirect):
        for call in (lambda c: c.action("p", 0), lambda c: c.actions("p", [0]), lambda c: c.download("p")):
            with pytest.raises(errors.Unavailable, match="URL of a qdepot service"):
                call(server.make_client(response, key="secret"))
            assert len(server.requests) == 1


def test_a_refused_connection_names_the_url():
    url = f"http://127.0.0.1:{find_free_port()}"
    with pytest.raises(errors.Unavailable, match=f"No qdepot service is listening at {url}"):
        Client(url, retries=0).action("p", 0)


def test_the_url_and_the_key_come_from_the_environment(server, monkeypatch):
    server.make_client(DECISION)
    monkeypatch.setenv("QDEPOT_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("QDEPOT_KEY", "secret\n")
    Client().action("p", 0)
    assert server.requests[0][1]["Authorization"] == "Bearer secret" and "secret" not in repr(Client())


@pytest.mark.parametrize(
    "url", ["ftp://x", "http://", "http://a b", "x:port", "http://[::1", "a..b", "http://u:p@x"]
)
def test_an_invalid_url_is_rejected_by_the_constructor(url):
    with pytest.raises(errors.Invalid, match="URL"):
        Client(url)


def test_an_upload_rejected_by_its_headers_raises_the_service_error(service):
    with pytest.raises(errors.TooLarge, match="limit"):
        Client(service.url).train(transitions=[{"state": "x" * limits.JSON_BYTES}])
