"""No acknowledged decision or reward is lost or counted twice, through kills and a database restart."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from qdepot.data.codec import decode_rows
from qdepot.storage import datasets
from qdepot.storage.database import Database
from tests.support.api import assert_problem, assert_status
from tests.support.postgres import PostgresServer
from tests.support.service import Service, wait_until

pytestmark = pytest.mark.slow

CONFIG = {"features": ["n"], "actions": ["a", "b"], "default_reward": -1, "reward_timeout": 0.05}


def post_until_acknowledged(services, resource, body):
    for service in itertools.cycle(services):
        with suppress(httpx.TransportError):
            response = service.http.post(f"/policy/p/{resource}", json=body)
            assert response.status_code in (200, 503), response.text
            if response.is_success and response.json().get("recorded", True):
                return response.json()
        threading.Event().wait(0.05)
    return None


@pytest.mark.parametrize("back_end", ["sqlite", "postgres"])
def test_each_acknowledged_decision_is_one_row_with_its_last_reward(back_end, start, tmp_path, request):
    url, postgres = f"sqlite:///{tmp_path}/qdepot.db", None
    if back_end == "postgres":
        request.getfixturevalue("needs_postgres")
        url = (postgres := start(PostgresServer())).create_database()
    services = [start(Service(tmp_path, database_url=url, web_workers=1, job_workers=1)) for _ in range(2)]
    assert_status(services[0].http.put("/policy/p/online", json=CONFIG | {"retrain_after": 10**9}))
    numbers, acknowledged, stopping = itertools.count(), [], threading.Event()

    def run_caller(order):
        """Each decision's state and final reward are its number. Many rewards arrive after the timeout."""
        while not stopping.wait(0.02):
            batch = [next(numbers) for _ in range(5)]
            post_until_acknowledged(order, "decisions", {"states": batch, "decision_ids": batch})
            for offset in (0.5, 0):
                rewards = [{"decision_id": number, "reward": number + offset} for number in batch]
                assert post_until_acknowledged(order, "rewards", rewards) == {"accepted": 5, "errors": []}
                stopping.wait(0.15)
            acknowledged.extend(batch)

    def wait_for_progress():
        count = len(acknowledged)
        wait_until(lambda: len(acknowledged) > count + 50)

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(run_caller, order) for order in (services, services[::-1]) * 2]
        try:
            wait_for_progress()
            services[0].kill()
            services[0].start()
            wait_for_progress()
            if postgres:
                postgres.stop("immediate")
                try:
                    decision = assert_status(services[1].http.post("/policy/p/decision", json={"state": -1}))
                    assert decision["action"] in CONFIG["actions"] and not decision["recorded"]
                    assert_problem(
                        services[1].http.post("/policy/p/rewards", json={"decision_id": 0, "reward": 0}), 503
                    )
                finally:
                    postgres.start()
                wait_for_progress()
            services[1].kill()
            wait_for_progress()
        finally:
            stopping.set()
    for caller in callers:
        caller.result()

    def is_fully_joined():
        [arm] = assert_status(services[0].http.get("/policy/p/results"))["arms"]
        mean = sum(acknowledged) / len(acknowledged)
        return arm["decisions"] == len(acknowledged) and arm["mean_reward"] == pytest.approx(mean, abs=1e-9)

    wait_until(is_fully_joined)
    with (database := Database(url)).read() as tx:
        snapshot = datasets.get_snapshot(tx, "p")
    rows = decode_rows(snapshot.layout, datasets.read_chunks(database, snapshot))
    assert rows.state[0].labels[rows.state[0].codes].tolist() == rows.reward.tolist()
    assert sorted(rows.reward) == sorted(acknowledged)
