"""The service behind real reverse proxies."""

import os
from urllib.parse import urljoin

import httpx
import pytest

from qdepot import Client
from qdepot.app import create_app
from qdepot.settings import Settings
from tests.support.api import assert_problem, assert_status, import_table, request_action
from tests.support.proxies import run_default_proxy, run_documented_nginx, run_keepalive_nginx
from tests.support.service import Service

TABLE_CSV = "state,a\nhere,1\n"


@pytest.fixture(scope="module")
def keyed_app_client(tmp_path_factory):
    database_url = f"sqlite:///{tmp_path_factory.mktemp('prefix')}/qdepot.db"
    return create_app(Settings(database_url=database_url, admin_keys="secret")).test_client()


def assert_all_forbidden(http, policy, cause):
    responses = [
        http.post("/train", json={"env": "Taxi-v4"}),
        http.get(f"/policy/{policy}/action?state=here"),
        http.post(f"/policy/{policy}/actions", json={"states": ["here"]}),
        http.post(f"/policy/{policy}/versions", content=TABLE_CSV + "there,1\n" * 20_000),
    ]
    assert all(cause in assert_problem(response, 403) for response in responses)


def test_without_keys_a_bare_nginx_is_forbidden(api, name, start):
    import_table(api, name, TABLE_CSV)
    assert_status(request_action(api, name))
    with httpx.Client(base_url=start(run_default_proxy("nginx", api.port)), trust_env=False) as http:
        assert_all_forbidden(http, name, "not HTTP/1.1")


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can start nginx's worker as another user.")
def test_without_keys_nginx_is_forbidden_with_http_1_1_too(api, name, start):
    import_table(api, name, TABLE_CSV)
    assert_status(request_action(api, name))
    with httpx.Client(base_url=start(run_keepalive_nginx(api.port)), trust_env=False) as http:
        assert_all_forbidden(http, name, "another user")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "cause"), [("apache2", "proxy"), ("caddy", "proxy"), ("haproxy", "host")]
)
def test_without_keys_other_default_proxies_are_forbidden(service, name, start, program, cause):
    import_table(service, name, TABLE_CSV)
    url = start(run_default_proxy(program, service.port))
    with httpx.Client(base_url=url, headers={"Host": "qdepot.example"}, trust_env=False) as http:
        assert_all_forbidden(http, name, cause)


@pytest.mark.parametrize(
    ("header", "prefix"), [("/a/b-1/", "/a/b-1"), ("//example.com", ""), ("/a/../b", ""), ('/"><b>', "")]
)
def test_only_a_plain_forwarded_prefix_is_used(keyed_app_client, header, prefix):
    headers = {"X-Forwarded-Prefix": header, "Authorization": "Bearer secret"}
    response = keyed_app_client.post("/train", json={"env": "Taxi-v4"}, headers=headers)
    assert response.location == f"{prefix}/jobs/{response.json['id']}"
    assert keyed_app_client.get("/openapi.json", headers=headers).json["servers"] == [{"url": prefix or "."}]


@pytest.mark.slow
def test_documented_nginx_configuration_serves_everything_under_its_prefix(start, tmp_path):
    service = start(Service(tmp_path, admin_keys="secret", web_workers=1, job_workers=0))
    url = start(run_documented_nginx(service.port))
    http = start(httpx.Client(base_url=url, headers=service.http.headers, trust_env=False, timeout=100))

    large_table_csv = TABLE_CSV + "".join(f"{'s' * 900}{index},1\n" for index in range(2000))
    for response in (
        http.post("/policy/p/versions", content=large_table_csv),
        http.post("/train", json={"env": "Taxi-v4"}),
    ):
        assert_status(http.get(urljoin(str(response.url), response.headers["location"])))
    (server,) = assert_status(http.get("/openapi.json"))["servers"]
    assert urljoin(f"{url}/openapi.json", server["url"]) == url
    assert Client(url, key="secret").action("p", "here").action == "a"
    assert_status(http.get("/policy/p/action", params={"state": "here", "key": "k" * 30_000}))
    for path in ("/", "/dashboard/static/js/main.js", "/docs", "/docs/static/js/swagger-ui-bundle.js"):
        assert http.get(path).status_code == 200


def test_without_keys_the_documented_nginx_configuration_is_forbidden(service, name, start):
    with httpx.Client(base_url=start(run_documented_nginx(service.port)), trust_env=False) as http:
        assert_all_forbidden(http, name, "proxy")
