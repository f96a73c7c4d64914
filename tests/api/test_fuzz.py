import os
import subprocess
import sys
from pathlib import Path

import pytest

from qdepot.policy.serialization import serialize_table
from tests.support.api import assert_status, import_table
from tests.support.service import Service
from tests.support.trees import sample_tree_table

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "8")
IS_QUICK = int(EXAMPLES) < 20
# Generated names rarely exist, so these routes get those of the test's data. Nothing deletes that data.
CONFIG = """
[parameters]
"query.wait" = 0
[[operations]]
include-path-regex = "/(decision|decisions|rewards|results|action|actions|infer|table)$"
exclude-path-regex = "^/datasets"
parameters = { "path.policy" = "taxi", "query.wait" = 0 }
[[operations]]
include-path-regex = "/rules$"
parameters = { "path.policy" = "tree" }
[[operations]]
include-path-regex = "^/datasets/.*/(rows|actions)$"
parameters = { "path.dataset" = "orders" }
[[operations]]
include-method = "DELETE"
include-path-regex = "^/(policy|datasets)/[^/]*(/online)?$"
parameters = { "path.policy" = "absent", "path.dataset" = "absent" }
"""


# The quick run uses PostgreSQL, which is stricter about values. FUZZ_EXAMPLES=200 runs both databases.
@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgres"] if IS_QUICK else ["sqlite", "postgres"], indirect=True)
def test_schemathesis_finds_no_server_error_or_schema_violation(start, tmp_path, database_url):
    # There is no job worker, so jobs never finish and `wait` must be 0.
    service = start(Service(tmp_path, database_url=database_url, web_workers=1, job_workers=0))
    for table in ("state,0,1\n328,1,2\n14,2,1\n", "state,0,1\n328,2,1\n"):
        import_table(service, "taxi", table)
    import_table(service, "tree", serialize_table(sample_tree_table(0)))
    assert_status(
        service.http.put("/datasets/orders", content="state,action,reward,next_state\n" + "328,0,1,14\n" * 9)
    )
    assert_status(service.http.put("/policy/taxi/online", json={"default_reward": 0}))
    assert_status(service.http.post("/policy/taxi/decision", json={"state": 328, "decision_id": "first"}))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", EXAMPLES, "--generation-deterministic", "--no-color"]
    phases = "examples,fuzzing" if IS_QUICK else "examples,coverage,fuzzing"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{service.url}/openapi.json",
        "--phases",
        phases,
    ]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
