"""Runs the Python and JavaScript examples of docs/calling.md."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "calling.md"


@pytest.fixture
def read_examples(service, client, name, monkeypatch):
    """Returns a language's code blocks, rewritten to use the shared service and this test's policy."""
    client.train("Taxi-v4", policy=name)
    monkeypatch.setenv("QDEPOT_URL", service.url)
    text = MANUAL_PATH.read_text().replace(":8000", f":{service.port}").replace('"taxi"', f'"{name}"')
    return lambda language: "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_python_examples_run(read_examples, capsys):
    namespace = {}
    exec(read_examples("python"), namespace)
    assert capsys.readouterr().out.startswith("1\n")
    assert namespace["terminated"] and namespace["result"].as_numpy("action")[0] == 1


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed.")
def test_the_javascript_example_runs(read_examples):
    assert (
        subprocess.check_output(["node", "--input-type=module"], input=read_examples("js"), text=True)
        == "1\n"
    )
