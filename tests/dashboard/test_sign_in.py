"""The dashboard of a service that has keys."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.api import assert_problem, assert_status, import_table, submit_job
from tests.support.dashboard import (
    MARKUP,
    choose_file,
    click_button,
    click_link,
    get_field,
    make_offers_csv,
)
from tests.support.proxies import run_documented_nginx
from tests.support.service import Service

KEYS = {role: f"{role}-0123456789abcdefghij" for role in ("admin", "read", "feedback")}
READ_ONLY_CONTROLS = {"Sign out", "Ask", "Copy", "CSV", "JSON", "NumPy", "Try again", "See all policies"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    keys = {f"{role}_keys": key for role, key in KEYS.items()}
    with Service(tmp_path_factory.mktemp("keys"), web_workers=1, job_workers=0, **keys) as service:
        yield service


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")


def test_only_the_shell_is_public_and_its_csp_is_strict(service):
    with httpx.Client(base_url=service.url, trust_env=False) as anonymous_client:
        policy = anonymous_client.get("/").raise_for_status().headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        for view in ("visualization", "rows", "changes?since=1"):
            path = f"/dashboard/policy/any/{view}"
            assert_problem(anonymous_client.get(path), 401)
            assert_problem(
                anonymous_client.get(path, headers={"Authorization": f"Bearer {KEYS['feedback']}"}), 403
            )
            assert_problem(service.http.get(path), 404)
        read_headers = {"Authorization": f"Bearer {KEYS['read']}"}
        assert_problem(anonymous_client.post("/dashboard/preview", content="a\n1", headers=read_headers), 403)


def test_a_new_user_signs_in_and_is_one_click_from_a_first_job(page, open_page, expected_errors):
    expected_errors |= {401, 403}
    open_page("")
    for key, message in {"wrong": "not valid", "clé": "ASCII", KEYS["feedback"]: "A feedback key"}.items():
        sign_in(page, key)
        expect(page.get_by_role("main").get_by_role("alert")).to_contain_text(message)
    sign_in(page, KEYS["admin"])
    page.get_by_role("button", name="Train the example").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_a_read_key_can_view_and_export_is_offered_no_change_and_is_never_exposed(
    page, open_page, service, name, expected_errors, request
):
    expected_errors |= {401, 403}
    import_table(service, name, "state,wait,go\nhere,0,1")
    request.addfinalizer(lambda: service.http.delete(f"/policy/{name}"))
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    open_page(f"policies/{name}")
    sign_in(page, KEYS["read"])
    expect(page.locator("pre")).to_contain_text("Bearer $QDEPOT_KEY")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.suggested_filename == f"{name}-v1.csv"
    assert download.value.path().read_bytes() == service.http.get(f"/policy/{name}/table?format=csv").content
    import_table(service, name, "state,wait,go\nhere,1,0")
    assert_status(service.http.put(f"/datasets/{name}?one_step=true", content="state,action,reward\n1,a,1"))
    job_path = f"jobs/{submit_job(service, dataset=name, policy=name)}"
    policy_paths = [f"policies/{name}{suffix}" for suffix in ("?version=2", "/versions", "/results")]
    for path in [*policy_paths, "policies", "datasets", f"datasets/{name}", job_path, "train"]:
        page.evaluate("document.querySelector('main').replaceChildren()")
        open_page(path)
        expect(page.locator("h1")).to_be_visible()
        offered = page.locator(":is(button, a.button):visible").all_inner_texts()
        assert set(offered) <= READ_ONLY_CONTROLS, path
    assert KEYS["read"] not in "".join(
        [page.content(), page.url, *requested_urls, service.log_path.read_text()]
    )


@pytest.mark.slow
def test_the_api_docs_need_no_key_and_have_a_field_for_each_upload(page, service):
    page.goto(f"{service.url}/docs")
    expect(page.locator(".opblock-summary-path", has_text="/train")).to_be_visible()
    for operation_id in ("datasets-replace_dataset", "tables-import_table"):
        operation = page.locator(f"#operations-{operation_id}")
        operation.locator(".opblock-summary-control").click()
        click_button(operation, "Try it out")
        body_field = operation.locator(".opblock-section-request-body :is(textarea, input[type=file])")
        expect(body_field).to_be_visible()


@pytest.mark.slow
def test_a_file_becomes_rules_under_a_path_prefix_on_postgres(
    page, postgres, tmp_path, start, expected_errors
):
    expected_errors.add(401)
    settings = {"database_url": postgres.create_database(), "admin_keys": KEYS["admin"]}
    service = start(Service(tmp_path, web_workers=1, job_workers=1, **settings))
    base_url, requested_urls = f"{start(run_documented_nginx(service.port))}/", []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(f"{base_url}#/train?source=file")
    sign_in(page, KEYS["admin"])
    choose_file(page, "offers.csv", make_offers_csv(1500, 1, MARKUP))
    get_field(page, "A whole decision").check()
    click_button(page, "Start training")
    click_link(page, "See the policy")
    expect(page.locator(".rules [aria-current]")).to_be_visible()
    expect(page.locator("pre")).to_contain_text(f"{base_url}policy/offers/action")
    assert all(url.startswith(base_url) for url in requested_urls), requested_urls
