"""A faulty simulator fails its own job and no other."""

import pytest

from tests.support.api import LONG_RUNNING_REQUEST, assert_problem, assert_status, get_job, submit_job
from tests.support.service import Service, is_alive, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def faulty_service(tmp_path_factory, fault_settings):
    with Service(tmp_path_factory.mktemp("faulty"), job_memory_mb=900, **fault_settings) as service:
        yield service


@pytest.mark.parametrize(
    ("fault", "timeout", "reason", "attempts"),
    [
        ("raises", 100, "injected fault", 1),
        ("exits", 100, "SystemExit", 1),
        ("crashes", 100, "SIGSEGV", 3),
        ("hangs", 0.5, "timeout of 0.5 s", 1),
        ("leaks", 100, "900 MiB of memory", 1),
        ("forks", 100, "900 MiB of memory", 1),
    ],
)
def test_job_fails_with_the_cause_of_the_fault(faulty_service, fault, timeout, reason, attempts):
    response = faulty_service.http.post(
        "/train?wait=200", json={"env": "Faulty-v0", "env_args": {"fault": fault}, "timeout": timeout}
    )
    assert reason in assert_problem(response, 422, "job_failed")
    assert response.json()["job"]["attempts"] == attempts


def test_long_job_does_not_block_a_short_job_and_cancellation_kills_its_trainer(faulty_service):
    job_id = submit_job(faulty_service, **LONG_RUNNING_REQUEST)
    wait_until(lambda: get_job(faulty_service, job_id)["progress"])
    assert faulty_service.train_policy(env="ThreeStates-v0")["status"] == "succeeded"
    assert get_job(faulty_service, job_id)["status"] == "running"

    trainers = faulty_service.list_trainers()
    assert_status(faulty_service.http.post(f"/jobs/{job_id}/cancel"))
    wait_until(lambda: sum(not is_alive(trainer) for trainer in trainers) == 1)
    assert get_job(faulty_service, job_id)["status"] == "cancelled"
