"""An installed package works without the source checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.api import assert_status, request_action
from tests.support.service import Service

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def build_wheel(tmp_path):
    run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    return next(tmp_path.glob("*.whl"))


def get_git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_an_installed_copy_trains_taxi_and_a_wide_log_and_serves_them_after_a_restart(
    tmp_path, start, get_requirement, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv = tmp_path / "venv"
    run_uv("venv", "--python", sys.executable, venv)
    run_uv(
        "pip",
        "install",
        "--python",
        venv,
        "--constraint",
        ROOT / "constraints.txt",
        get_requirement(tmp_path),
    )
    link_library_bytecode(venv)

    service = start(Service(tmp_path, [venv / "bin" / "qdepot", "serve"], web_workers=1, job_workers=1))
    assert service.train_policy(env="Taxi-v4", policy="taxi")["report"]["mean_return"] == pytest.approx(7.93)
    offers = subprocess.check_output([venv / "bin" / "python", ROOT / "examples" / "make_offer_log.py"])
    (tmp_path / "offers.csv").write_bytes(offers)
    options = ["--policy=offers", "--state=*", "--action=offer", "--reward=profit", "--one-step", "--seed=1"]
    command = [venv / "bin" / "qdepot", "train", "offers.csv", *options]
    subprocess.run(command, cwd=tmp_path, env=service.env | {"QDEPOT_URL": service.url}, check=True)
    assert service.stop() == 0
    assert assert_status(request_action(service.start(), "taxi", 328))["action"] == 1
    visitor = "29,ios,135.5,12,false,city-1,20,4"
    assert assert_status(request_action(service, "offers", visitor))["action"] == "free_shipping"
    assert all(service.http.get(page).status_code == 200 for page in ("/", "/docs"))


def link_library_bytecode(venv):
    """Reuse this environment's library bytecode; compiling it would take longer than the rest of the test."""
    source_packages = Path(sysconfig.get_path("purelib"))
    (target_packages,) = venv.glob("lib/*/site-packages")
    for cache in source_packages.rglob("__pycache__"):
        link = target_packages / cache.relative_to(source_packages)
        if link.parent.is_dir() and not link.exists():
            link.symlink_to(cache)
