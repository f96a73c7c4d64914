import re
import subprocess

import httpx
import pytest

from qdepot.app import create_app
from qdepot.settings import Settings
from tests.support.api import assert_problem, assert_status, import_table, request_action
from tests.support.service import QDEPOT_COMMAND, ProcessGroup, Service, find_free_port, make_wsgi_service

KEYS = {"admin": "admin-secret", "read": "read-secret", "feedback": "feedback-secret"}
ROW = "state,action,reward,next_state\nhere,a,1,there\n"
PUBLIC_ROUTES = re.compile(r"GET /(healthz|readyz|docs|openapi.json|v2/health/\w+|)|GET .*static/.*")
QUERY_ROUTES = re.compile(r"GET /policy/p/action|POST /policy/p/actions|\w+ /v2\b.*")


@pytest.fixture(scope="module", params=["serve", "wsgi"])
def keyed(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("keyed")
    keys = {f"{role}_keys": f"{key}, spare-{key}" for role, key in KEYS.items()}
    server = (
        Service(directory, web_workers=1, job_workers=0, **keys)
        if request.param == "serve"
        else make_wsgi_service(directory, 1, **keys)
    )
    with server:
        import_table(server, "p", "state,a\nhere,1\n")
        assert_status(server.http.put("/datasets/log", content=ROW))
        assert_status(request_action(server, "p"))
        yield server


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return create_app(Settings(database_url=f"sqlite:///{tmp_path_factory.mktemp('app')}/qdepot.db"))


def list_routes(app):
    for rule in app.url_map.iter_rules():
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            path = rule.rule.replace("<dataset>", "log") if method == "POST" else rule.rule
            path = path.replace("<policy>", "absent" if method == "DELETE" else "p")
            yield f"{method} {re.sub('<.*?>', '9', path)}"


def get_permitted_roles(route):
    if PUBLIC_ROUTES.fullmatch(route):
        return {None, "wrong", *KEYS}
    if QUERY_ROUTES.fullmatch(route):
        return set(KEYS)
    if re.fullmatch(r"POST /(datasets/log|policy/p/(decisions?|rewards))", route):
        return {"admin", "feedback"}
    if route in ("GET /policy/p/decisions/9", "GET /datasets/9/rows"):
        return {"admin"}
    return {"admin", "read"} if route.startswith("GET") else {"admin"}


def test_each_route_permits_only_its_roles(keyed, app):
    with httpx.Client(base_url=keyed.url) as http:
        for route in list_routes(app):
            method, path = route.split()
            for role in (None, "wrong", *KEYS):
                headers = {"Authorization": f"Bearer {KEYS.get(role, role)}"} if role else {}
                query = "?state=here" if path.endswith("/action") else ""
                body = b'{"states": ["here"]}' if path.endswith("/actions") else b""
                status = http.request(method, path + query, headers=headers, content=body).status_code
                if role in get_permitted_roles(route):
                    assert status not in (401, 403) and status < 500, (route, role)
                else:
                    assert status == (403 if role in KEYS else 401), (route, role)


def test_feedback_key_appends_but_cannot_create_a_dataset(keyed):
    headers = {"Authorization": "bearer spare-feedback-secret"}
    assert assert_status(keyed.http.post("/datasets/log", content=ROW, headers=headers))["rows"] > 1
    assert "admin key" in assert_problem(keyed.http.post("/datasets/new", content=ROW, headers=headers), 403)
    assert_problem(keyed.http.get("/datasets/new"), 404)


def test_keys_appear_in_no_log_or_response(keyed):
    rejected = keyed.http.get("/policies", headers={"Authorization": "Bearer nearly-admin-secret"})
    assert rejected.headers["www-authenticate"] == "Bearer"
    keyed.http.get("/admin-secret?key=admin-secret")
    pages = [keyed.http.get(path).text for path in ("/", "/metrics", "/openapi.json", "/policies")]
    assert "secret" not in "".join([rejected.text, keyed.log_path.read_text(), *pages])


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Forwarded-For": "127.0.0.1"}, "proxy"),
        ({"Forwarded": "for=127.0.0.1"}, "proxy"),
        ({"Host": "localhost.example.com"}, "host"),
        ({"Host": "127.0.0.1.example.com:8000"}, "host"),
        ({"Origin": "https://example.com"}, "another site"),
        ({"Origin": "http://127.0.0.1:1"}, "another site"),
        ({"Origin": "null"}, "another site"),
        ({"Sec-Fetch-Site": "cross-site"}, "another site"),
    ],
)
def test_without_keys_only_local_requests_are_served(api, name, headers, cause):
    import_table(api, name, "state,a\nhere,1\n")
    same_origin = {"Origin": api.url, "Sec-Fetch-Site": "same-origin"}
    assert_status(api.http.get(f"/policy/{name}/action?state=here", headers=same_origin))

    assert cause in assert_problem(api.http.get(f"/policy/{name}/action?state=here", headers=headers), 403)
    assert_problem(api.http.post(f"/policy/{name}/actions", json={"states": ["here"]}, headers=headers), 403)
    assert_problem(api.http.post("/train", json={"env": "Taxi-v4"}, headers=headers), 403)


def test_without_keys_cross_site_navigation_reaches_only_the_dashboard(service):
    link_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert service.http.get("/", headers=link_headers).status_code == 200
    assert_problem(service.http.get("/policies", headers=link_headers), 403)


def test_without_keys_the_app_rejects_a_remote_peer(app):
    statuses = {
        peer: app.test_client().get("/policies", environ_base={"REMOTE_ADDR": peer}).status_code
        for peer in ("127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.7", "::10", "")
    }
    assert list(statuses.values()) == [200, 200, 200, 403, 403, 403]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0", "read_keys": "secret"}, "Set QDEPOT_ADMIN_KEYS"),
        ({"database_url": "postgres://me:sec@ret-secret@127.0.0.1/db"}, "%40"),
        (
            {"database_url": f"postgres://me:secret@127.0.0.1:{find_free_port()}/db"},
            "database is unavailable",
        ),
        ({"database_url": "secret"}, "not a URL"),
        ({"lease_seconds": "soon"}, "QDEPOT_LEASE_SECONDS"),
    ],
    ids=["open-address", "unescaped-at", "no-database", "no-url", "bad-number"],
)
def test_serve_rejects_invalid_settings_without_printing_secrets(tmp_path, settings, cause):
    env = ProcessGroup([], tmp_path, port=find_free_port(), **settings).env
    result = subprocess.run(
        [*QDEPOT_COMMAND, "serve"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60
    )
    assert result.returncode != 0 and cause in result.stderr
    assert "secret" not in result.stderr + result.stdout and "Traceback" not in result.stderr
