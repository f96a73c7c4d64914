"""Checks each page's links, and runs its ```sh blocks in order with only the port replaced."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import run_temporary_service

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SHELL_BLOCK = re.compile(r"^```sh\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A page that shows an error does so in a ```console block.
PRELUDE = 'set -euo pipefail\ncurl() { command curl --silent --show-error --fail-with-body "$@"; }\n'


@pytest.fixture(scope="module")
def shared_service():
    with run_temporary_service(web_workers=1) as service:
        yield service


@pytest.fixture
def empty_service(shared_service):
    http = shared_service.http
    for policy in http.get("/policies").json()["items"]:
        http.delete(f"/policy/{policy['id']}")
    for dataset in http.get("/datasets").json()["items"]:
        http.delete(f"/datasets/{dataset['name']}")
    return shared_service


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SHELL_BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_shell_examples_succeed(page, empty_service, tmp_path):
    script = "\n".join(SHELL_BLOCK.findall(page.read_text())).replace(":8000", f":{empty_service.port}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    env = os.environ | {
        "QDEPOT_URL": empty_service.url,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    result = subprocess.run(
        ["bash", "-c", PRELUDE + script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
