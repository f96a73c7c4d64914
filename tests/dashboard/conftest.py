import os
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_chromium, launch_chromium
from tests.support.dashboard import DESKTOP_WIDTH, PHONE_WIDTH

expect.set_options(timeout=60_000)

# Evaluated after each change of the page, so that it covers every state that a test passes through.
_INVARIANTS_SCRIPT = """
new MutationObserver(() => {
  if (!document.querySelector("#announcement")) return;
  if (document.querySelector("img[src=x]")) console.error("A label was parsed as HTML.");
  for (const control of document.querySelectorAll("input, select, textarea")) {
    if (!control.labels.length && !control.ariaLabel) console.error(`No label: ${control.outerHTML}`);
  }
}).observe(document, { childList: true, subtree: true });
"""


@pytest.fixture(scope="package")
def browser():
    """Not session-scoped, since Playwright holds the thread's event loop while it runs."""
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(params=[DESKTOP_WIDTH, pytest.param(PHONE_WIDTH, marks=pytest.mark.slow)])
def width(request):
    """Every test that uses `page` runs at both widths."""
    return request.param


@pytest.fixture
def expected_errors():
    """A test adds the HTTP statuses and the network errors that it expects, which Chromium logs."""
    return {404}


@pytest.fixture
def page(browser, width, expected_errors):
    """Fails the test on a console error, an exception, a request to another host or a horizontal overflow."""
    errors = []

    def record_message(message):
        is_expected = any(
            f"status of {error}" in message.text or f"net::{error}" in message.text
            for error in expected_errors
        )
        if message.type == "error" and not is_expected:
            errors.append(message.text)

    def record_request(request):
        if request.url.startswith("http") and urlsplit(request.url).hostname != "127.0.0.1":
            errors.append(request.url)

    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        page.set_default_timeout(60_000)
        page.add_init_script(_INVARIANTS_SCRIPT)
        page.on("console", record_message)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", record_request)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not errors


@pytest.fixture
def open_page(page, service):
    return lambda path: page.goto(f"{service.url}/#/{path}")
