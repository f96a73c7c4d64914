import json
import subprocess
import sys

from openapi_spec_validator import OpenAPIV31SpecValidator
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import assert_status, import_table, make_bandit_model, request_action_from_all_workers
from tests.support.service import wait_until


def fetch_metrics(api, **labels):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {sample.name: sample.value for sample in samples if sample.labels == labels}


def test_health_routes_return_ok(api):
    assert (
        assert_status(api.http.get("/healthz")) == assert_status(api.http.get("/readyz")) == {"status": "ok"}
    )


def test_metrics_are_summed_across_web_workers(api, name):
    import_table(api, name, "state,a\nhere,1\n")
    request_action_from_all_workers(api, name, request_count=30)
    request_action_from_all_workers(api, name, "elsewhere", request_count=7)
    assert_status(api.http.post(f"/policy/{name}/actions", json={"states": ["here", "here", "elsewhere"]}))

    samples = fetch_metrics(api, policy=name, version="1")
    assert samples["qdepot_queries_total"] == 40
    assert samples["qdepot_unknown_states_total"] == 8
    assert samples["qdepot_query_seconds_count"] == 38


def test_metrics_count_jobs(api):
    api.train_policy(transitions=make_bandit_model(a=1))
    succeeded = len(assert_status(api.http.get("/jobs?status=succeeded&limit=1000"))["items"])
    assert fetch_metrics(api, status="succeeded")["qdepot_jobs_total"] >= succeeded > 0
    wait_until(lambda: fetch_metrics(api)["qdepot_queue_depth"] == 0)


def test_logs_are_json_with_the_request_id(service, name):
    service.http.get("/policy/absent", headers={"X-Request-ID": name})
    (line,) = (json.loads(line) for line in service.log_path.read_text().splitlines() if name in line)
    assert (line["request_id"], line["path"], line["status"]) == (name, "/policy/absent", 404)


def test_openapi_document_is_valid(service):
    document = assert_status(service.http.get("/openapi.json"))
    OpenAPIV31SpecValidator(document).validate()
    assert document["components"]["schemas"]["TrainRequest"]["additionalProperties"] is False


def test_web_worker_imports_no_numba_scipy_or_pyarrow():
    script = "import sys, qdepot.launch; assert not {'numba', 'scipy', 'pyarrow'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
