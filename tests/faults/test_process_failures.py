"""An accepted job ends exactly once, with at most one version, whichever process is killed."""

import re
import signal

import psutil
import pytest

from qdepot.storage.database import Database
from tests.support.api import assert_status, get_job, make_bandit_model, request_action, submit_job
from tests.support.service import QDEPOT_COMMAND, ProcessGroup, Service, is_alive, wait_until

pytestmark = pytest.mark.slow

# Blocks until a file named "go" appears in the worker's directory.
BLOCKING_REQUEST = {
    "env": "Faulty-v0",
    "env_args": {"fault": "waits"},
    "algorithm": "q_learning",
    "steps": 200,
}


def wait_for_attempt(service, job_id, attempt_number):
    return wait_until(
        lambda: (job := get_job(service, job_id))["status"] == "running" and job["attempts"] == attempt_number
    )


def assert_job_succeeds_once(service, job_id, attempts):
    (service.directory / "go").touch()
    finished_job = get_job(service, job_id, wait=100)
    assert (finished_job["status"], finished_job["attempts"]) == ("succeeded", attempts), finished_job
    assert assert_status(service.http.get(f"/policy/{finished_job['policy']}"))["versions"] == [1]
    (service.directory / "go").unlink()
    return finished_job


def test_job_survives_sigkill_of_its_trainer_its_worker_and_the_service(
    start, tmp_path, database_url, fault_settings
):
    service = start(Service(tmp_path, database_url=database_url, job_workers=1, **fault_settings))
    first_id = submit_job(service, **BLOCKING_REQUEST)
    wait_for_attempt(service, first_id, 1)
    service.list_trainers()[0].kill()
    wait_for_attempt(service, first_id, 2)
    (orphan,) = service.list_trainers()
    orphan.parent().kill()
    wait_for_attempt(service, first_id, 3)
    wait_until(lambda: not is_alive(orphan))
    policy = assert_job_succeeds_once(service, first_id, attempts=3)["policy"]

    running_id, queued_id = submit_job(service, **BLOCKING_REQUEST), submit_job(service, **BLOCKING_REQUEST)
    wait_for_attempt(service, running_id, 1)
    service.kill()
    service.start()
    assert assert_status(request_action(service, policy, 0))["action"] == 1
    assert_job_succeeds_once(service, queued_id, attempts=1)
    assert_job_succeeds_once(service, running_id, attempts=2)


def test_worker_suspended_past_its_lease_cannot_add_a_version(start, tmp_path, database_url, fault_settings):
    settings = {"database_url": database_url, **fault_settings}
    service = start(Service(tmp_path, job_workers=0, **settings))
    suspended_worker = start(ProcessGroup([*QDEPOT_COMMAND, "worker"], tmp_path, job_workers=1, **settings))
    job_id = submit_job(service, **BLOCKING_REQUEST)
    wait_for_attempt(service, job_id, 1)
    # Suspend it between transactions, since SQLite cannot revoke the lock of a suspended process.
    with Database(database_url).write():
        suspended_worker.signal_group(signal.SIGSTOP)
    second_worker = start(ProcessGroup([*QDEPOT_COMMAND, "worker"], tmp_path, job_workers=1, **settings))
    wait_for_attempt(service, job_id, 2)
    finished_job = assert_job_succeeds_once(service, job_id, attempts=2)

    assert second_worker.stop() == 0
    (tmp_path / "go").touch()
    suspended_worker.signal_group(signal.SIGCONT)
    assert service.train_policy(transitions=make_bandit_model(a=1))["attempts"] == 1
    assert get_job(service, job_id) == finished_job
    assert assert_status(service.http.get(f"/policy/{finished_job['policy']}"))["versions"] == [1]


def test_sigterm_does_not_count_as_an_attempt_and_the_job_resumes(start, tmp_path, database_url):
    service = start(Service(tmp_path, database_url=database_url, web_workers=1, job_workers=1))
    job_id = submit_job(service, env="FrozenLake-v1", algorithm="q_learning", steps=10**11)
    wait_until(lambda: get_job(service, job_id)["progress"])
    processes = service.list_processes()
    service.signal_group(signal.SIGTERM)
    assert service.popen.wait(30) == 0
    wait_until(lambda: not any(map(is_alive, processes)))
    assert "Traceback" not in service.log_path.read_text()

    service.start()
    progress_at_stop = get_job(service, job_id)["progress"]
    resumed = wait_until(lambda: (job := get_job(service, job_id))["progress"] != progress_at_stop and job)
    assert resumed["progress"] > progress_at_stop and resumed["attempts"] == 1
    assert "resumes from its checkpoint" in service.log_path.read_text()


def test_concurrent_workers_run_each_job_once(start, tmp_path, postgres):
    url = postgres.create_database()
    service = start(Service(tmp_path, database_url=url, web_workers=1, job_workers=0))
    workers = [
        start(ProcessGroup([*QDEPOT_COMMAND, "worker"], tmp_path, database_url=url, job_workers=1))
        for _ in range(3)
    ]
    wait_until(lambda: all("ready" in worker.log_path.read_text() for worker in workers))
    job_ids = [submit_job(service, transitions=make_bandit_model(a=n), policy="raced") for n in range(40)]

    finished_jobs = [get_job(service, job_id, wait=100) for job_id in job_ids]
    assert sorted(job["version"] for job in finished_jobs) == list(range(1, 41))
    assert {job["attempts"] for job in finished_jobs} == {1}
    assert all("A job started" in worker.log_path.read_text() for worker in workers)


def test_serve_restarts_its_children_and_they_exit_with_it(start, tmp_path):
    service = start(Service(tmp_path, web_workers=1, job_workers=1))
    assert f"{service.url} " in service.log_path.read_text() and "curl -d" in service.log_path.read_text()
    (web_worker,) = service.list_web_workers()
    web_worker.parent().kill()
    wait_until(lambda: not is_alive(web_worker))
    assert service.train_policy(env="ThreeStates-v0")["status"] == "succeeded"

    processes = service.list_processes()
    psutil.Process(service.popen.pid).kill()
    wait_until(lambda: not any(map(is_alive, processes)))


def test_sigint_stops_all_processes_cleanly(start, tmp_path):
    service = start(Service(tmp_path, web_workers=2, job_workers=1))
    service.train_policy(env="ThreeStates-v0")
    processes = service.list_processes()
    service.signal_group(signal.SIGINT)

    assert service.popen.wait(30) == 0
    wait_until(lambda: not any(map(is_alive, processes)))
    assert not re.search(r'Traceback|"level":"(error|warning)', service.log_path.read_text())
