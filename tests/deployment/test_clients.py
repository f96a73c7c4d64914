"""Third-party clients. They are installed in an environment of their own, since they pin many packages."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import qdepot
from tests.support.api import assert_status, import_table

pytestmark = pytest.mark.slow

DIRECTORY = Path(__file__).parent
REQUIREMENTS = ["kserve==0.21.0", "openapi-python-client==0.29.1", "pandas", "polars"]


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def client_python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("clients")
    run_command(sys.executable, "-m", "uv", "venv", "--python", sys.executable, venv)
    run_command(sys.executable, "-m", "uv", "pip", "install", "--python", venv, *REQUIREMENTS)
    return venv / "bin" / "python"


def test_kserve_client_queries_a_policy(service, name, client_python):
    import_table(service, name, "state,0,1\nlow,1,2\nhigh,4,3\n")
    run_command(client_python, DIRECTORY / "kserve_program.py", service.url, name)


def test_data_frames_are_imported_and_uploaded(service, name, client_python):
    source = Path(qdepot.__file__).parent.parent
    env = os.environ | {"PYTHONPATH": str(source)}
    run_command(client_python, DIRECTORY / "data_frame_program.py", service.url, name, env=env)


def test_generated_client_has_every_route_and_uploads_trains_and_queries(
    service, name, client_python, tmp_path
):
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    options = ["--url", f"{service.url}/openapi.json", "--meta", "none", "--config", "config.yaml"]
    output = run_command(client_python, "-m", "openapi_python_client", "generate", *options, cwd=tmp_path)
    assert "warning" not in output.lower(), output

    paths = assert_status(service.http.get("/openapi.json"))["paths"]
    operation_ids = {operation["operationId"] for path in paths.values() for operation in path.values()}
    assert {module.stem for module in tmp_path.glob("qdepot_client/api/*/[!_]*.py")} == operation_ids
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    run_command(client_python, DIRECTORY / "generated_client_program.py", service.url, name, env=env)
