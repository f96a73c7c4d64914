"""Hosted PostgreSQL: a pooler in transaction mode, a strict default isolation level, and an outage."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from qdepot.storage import dbos_messages, jobs
from tests.support.api import (
    assert_problem,
    assert_status,
    import_table,
    make_bandit_model,
    request_action_from_all_workers,
)
from tests.support.postgres import PostgresServer
from tests.support.proxies import run_pgbouncer
from tests.support.service import Service, wait_until
from tests.support.storage import open_migrated_database

pytestmark = pytest.mark.slow

POOL_SIZE = 4
ROW = {"state": "here", "action": "a", "reward": 1, "next_state": "end", "terminated": True}


def assert_concurrent_appends_succeed(service):
    with ThreadPoolExecutor(16) as executor:
        responses = list(executor.map(lambda _: service.http.post("/datasets/log", json=[ROW]), range(200)))
    assert sorted(assert_status(response)["rows"] for response in responses) == list(range(1, 201))


def test_appends_succeed_under_a_serializable_default(start, tmp_path, postgres):
    with psycopg.connect(url := postgres.create_database(), autocommit=True) as connection:
        connection.execute(
            f"ALTER DATABASE {connection.info.dbname} SET default_transaction_isolation = serializable"
        )
    assert_concurrent_appends_succeed(
        start(Service(tmp_path, database_url=url, web_workers=2, job_workers=0))
    )


def test_service_works_through_pgbouncer_and_leaves_no_session_state(start, tmp_path, postgres):
    url = start(run_pgbouncer(postgres, postgres.create_database(), POOL_SIZE))
    service = start(Service(tmp_path, database_url=url, web_workers=2, job_workers=1))
    assert_concurrent_appends_succeed(service)
    for reward in range(8):
        assert service.train_policy(transitions=make_bandit_model(a=reward), policy="p")["attempts"] == 1
    assert service.stop() == 0
    assert '"level":"error"' not in (log := service.log_path.read_text()) and "task failed" not in log

    # An open transaction pins a server connection, so these are all different ones.
    for connection in [start(psycopg.connect(url)) for _ in range(POOL_SIZE)]:
        session_state = connection.execute(
            "SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels() "
            "UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() "
            "UNION ALL SELECT name FROM pg_settings WHERE source = 'session' "
            "AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')"
        )
        assert session_state.fetchall() == []


def test_worker_learns_of_each_job_through_pgbouncer(start, postgres):
    def listen_for_jobs():
        with pytest.raises(InterruptedError):
            dbos_messages.listen_for_jobs(database, record_call)

    def record_call():
        calls.append(None)
        if len(calls) == 3:
            raise InterruptedError

    database = open_migrated_database(start(run_pgbouncer(postgres, postgres.create_database(), POOL_SIZE)))
    calls = []
    (listener := threading.Thread(target=listen_for_jobs, daemon=True)).start()
    for call_count in (1, 2):
        wait_until(lambda expected=call_count: len(calls) == expected, 20)
        with database.write() as tx:
            jobs.submit_job(tx, {"env": "Taxi-v4"}, None)
    listener.join(20)
    assert len(calls) == 3


def test_acknowledged_changes_hold_when_postgres_stops_before_other_workers_refresh(
    start, tmp_path, needs_postgres
):
    def encode_table(state_count, best_action):
        np.save(file := io.BytesIO(), np.tile(np.eye(2)[best_action], (state_count, 1)))
        return file.getvalue()

    def get_responses(policy):
        return [r for s in (writer, reader) for r in request_action_from_all_workers(s, policy, 0, 2)]

    postgres = start(PostgresServer())
    settings = {
        "database_url": postgres.create_database(),
        "web_workers": 1,
        "env": {"TMPDIR": str(tmp_path)},
    }
    writer, reader = (start(Service(tmp_path, job_workers=0, **settings)) for _ in range(2))
    # The large table exceeds what a worker preloads or prefetches.
    for policy, state_count in (("small", 1), ("large", 1_000_000), ("deleted", 1)):
        import_table(writer, policy, encode_table(state_count, 0))
        import_table(writer, policy, encode_table(state_count, 1))
        assert_status(writer.http.put(f"/policy/{policy}/aliases/live", json={"version": 2}))
    for policy in ("small", "deleted"):
        assert {assert_status(response)["version"] for response in get_responses(policy)} == {2}

    # Suspended outside a transaction or inside a read, the reader cannot refresh before the outage.
    (web_worker,) = reader.list_web_workers()
    web_worker.suspend()
    assert_status(writer.http.put("/policy/small/aliases/live", json={"version": 1}))
    assert_status(writer.http.post("/policy/large/rollback"))
    assert writer.http.delete("/policy/deleted").status_code == 204
    postgres.stop("immediate")
    web_worker.resume()

    for policy in ("small", "large"):
        decisions = map(assert_status, get_responses(policy))
        assert {(decision["version"], decision["action"]) for decision in decisions} == {(1, 0)}
    for response in get_responses("deleted"):
        assert_problem(response, 503)

    postgres.start()
    for policy in ("small", "large"):
        wait_until(lambda policy=policy: writer.http.delete(f"/policy/{policy}").status_code == 204)
    wait_until(lambda: not list(tmp_path.glob(f"qdepot-*/*/{'[0-9a-f]' * 32}")), 20)
