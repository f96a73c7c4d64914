"""A database that is unavailable, full or corrupted."""

import resource
from contextlib import ExitStack

import psutil
import pytest
from sqlalchemy import select, update

from qdepot.api.response_headers import SECURITY_HEADERS
from qdepot.errors import Unavailable
from qdepot.schemas.policies import Alias
from qdepot.serving.alias_resolver import AliasResolver
from qdepot.storage.aliases import write_alias
from qdepot.storage.database import Database
from qdepot.storage.schema import blob_chunks, versions
from tests.faults.test_process_failures import BLOCKING_REQUEST, assert_job_succeeds_once, wait_for_attempt
from tests.support.api import (
    assert_problem,
    assert_status,
    import_table,
    make_bandit_model,
    request_action,
    request_action_from_all_workers,
    submit_job,
)
from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.service import Service, wait_until

pytestmark = pytest.mark.slow

TABLE_CSV = "state,a,b\nhere,1,0\n"


def test_cached_policies_are_served_during_an_outage_and_jobs_recover(
    start, tmp_path, needs_postgres, fault_settings
):
    postgres = start(PostgresServer())
    service = start(
        Service(
            tmp_path,
            database_url=postgres.create_database(),
            job_workers=1,
            **fault_settings | {"web_workers": 2},
        )
    )
    import_table(service, "kept", TABLE_CSV)
    job_id = submit_job(service, **BLOCKING_REQUEST)
    wait_for_attempt(service, job_id, 1)
    postgres.stop("immediate")

    wait_until(lambda: service.log_path.read_text().count("Serving from the cache") == 2)
    assert {
        assert_status(response)["action"] for response in request_action_from_all_workers(service, "kept")
    } == {"a"}
    assert service.http.get("/readyz").status_code == 200
    assert "qdepot_database_up 0.0" in service.http.get("/metrics").text
    response = service.http.post("/train", json={"env": "Taxi-v4"})
    assert PASSWORD not in assert_problem(response, 503, "unavailable") and response.headers["retry-after"]
    # Five restarts take longer than the lease.
    wait_until(lambda: service.log_path.read_text().count("A background task failed") >= 5)

    postgres.start()
    assert_job_succeeds_once(service, job_id, attempts=1)
    assert service.train_policy(transitions=make_bandit_model(a=1))["attempts"] == 1
    assert PASSWORD not in service.log_path.read_text()


def test_policy_is_served_if_an_outage_interrupts_a_refresh_at_any_read(start, tmp_path, database_url):
    class FailingDatabase(Database):
        remaining_reads = 100

        def read(self):
            self.remaining_reads -= 1
            if self.remaining_reads < 0:
                raise Unavailable("The database is down.")
            return super().read()

    def get_served_version():
        ref = resolver.resolve_route("kept", "live").main
        resolver.table_cache.load_table(ref)
        return ref.version

    service = start(Service(tmp_path, database_url=database_url, web_workers=1, job_workers=0))
    for _ in range(2):
        import_table(service, "kept", TABLE_CSV)
    served_versions = []
    for read_count in range(5):
        assert_status(service.http.put("/policy/kept/aliases/live", json={"version": 1}))
        resolver = AliasResolver(database := FailingDatabase(database_url), cache_bytes=2**24)
        assert get_served_version() == 1
        # As on another machine: this one's changes do not depend on the refresh.
        with Database(database_url).write() as tx:
            write_alias(tx, "kept", "live", Alias(version=2), "Promoted.", held=False)
        database.remaining_reads = read_count
        served_versions.append(get_served_version())
    assert served_versions == [1, 1, 1, 2, 2]


def test_read_from_suspended_postgres_times_out_and_then_recovers(start, needs_postgres):
    def select_one():
        with database.read() as tx:
            return tx.execute(select(1)).scalar()

    postgres = start(PostgresServer())
    database = Database(postgres.get_url("postgres") + "?connect_timeout=2")
    select_one()
    server = psutil.Process(int((postgres.directory / "data" / "postmaster.pid").read_text().split()[0]))
    with ExitStack() as stack:
        for process in (server, *server.children()):
            process.suspend()
            stack.callback(process.resume)
        with pytest.raises(Unavailable):
            select_one()
    assert select_one() == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process.")
def test_full_disk_loses_no_acknowledged_write(start, tmp_path):
    def limit_file_size(size):
        for process in service.list_web_workers():
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def append_row():
        row = {"state": "s" * 900, "action": "a", "reward": 1, "next_state": "t" * 900, "terminated": True}
        return service.http.post("/datasets/log", json=[row])

    service = start(Service(tmp_path, web_workers=1, job_workers=0))
    import_table(service, "kept", TABLE_CSV)
    limit_file_size(2**20)
    responses = [append_row() for _ in range(150)]

    acknowledged_count = sum(response.status_code == 200 for response in responses)
    assert (
        acknowledged_count > 0 and assert_problem(responses[-1], 503) and responses[-1].headers["retry-after"]
    )
    spooling_error = service.http.put(
        "/datasets/large", content=b"state,action\n" * 500_000, headers={"X-Request-ID": "r1"}
    )
    assert_problem(spooling_error, 503)
    assert (SECURITY_HEADERS | {"x-request-id": "r1"}).items() <= dict(spooling_error.headers).items()
    assert assert_status(request_action(service, "kept"))["action"] == "a"
    limit_file_size(resource.RLIM_INFINITY)
    assert assert_status(append_row())["rows"] == acknowledged_count + 1
    service.kill()
    assert assert_status(service.start().http.get("/datasets/log"))["rows"] == acknowledged_count + 1


def test_corrupted_blob_is_never_served_or_promoted(start, tmp_path, database_url):
    service = start(Service(tmp_path, database_url=database_url, web_workers=1, job_workers=0))
    for _ in range(2):
        import_table(service, "corrupt", TABLE_CSV)
    with Database(database_url).write() as tx:
        is_version_2 = (
            blob_chunks.c.blob == select(versions.c.blob).where(versions.c.version == 2).scalar_subquery()
        )
        data = bytearray(tx.execute(select(blob_chunks.c.data).where(is_version_2)).scalar_one())
        data[len(data) // 2] ^= 1
        tx.execute(update(blob_chunks).where(is_version_2).values(data=bytes(data)))

    assert "checksum" in assert_problem(request_action(service, "corrupt", version=2), 503, "damaged")
    assert_problem(service.http.get("/policy/corrupt/table?version=2"), 503, "damaged")
    assert_problem(service.http.put("/policy/corrupt/aliases/live", json={"version": 2}), 503, "damaged")
    assert assert_status(request_action(service, "corrupt"))["version"] == 1


def test_rollback_to_a_corrupted_version_is_rejected(start, tmp_path, database_url):
    service = start(Service(tmp_path, database_url=database_url, web_workers=1, job_workers=0))
    for _ in range(2):
        import_table(service, "corrupt", TABLE_CSV)
    assert_status(service.http.put("/policy/corrupt/aliases/live", json={"version": 2}))
    service.stop()  # Empties the table cache.
    with Database(database_url).write() as tx:
        tx.execute(update(versions).filter_by(version=1).values(checksum="0"))

    assert_problem(service.start().http.post("/policy/corrupt/rollback"), 503, "damaged")
    assert assert_status(request_action(service, "corrupt"))["version"] == 2


def test_promotion_propagates_to_another_machine(start, tmp_path, postgres):
    def start_instance(name):
        (tmp_path / name).mkdir()
        settings = {"database_url": url, "web_workers": 1, "job_workers": 0}
        return start(Service(tmp_path, env={"TMPDIR": str(tmp_path / name)}, **settings))

    url = postgres.create_database()
    local, remote = start_instance("local"), start_instance("remote")
    import_table(local, "shared", TABLE_CSV), import_table(local, "shared", TABLE_CSV)
    assert assert_status(request_action(remote, "shared"))["version"] == 1
    assert_status(local.http.put("/policy/shared/aliases/live", json={"version": 2}))
    wait_until(lambda: assert_status(request_action(remote, "shared"))["version"] == 2)
    local.http.delete("/policy/shared")
    wait_until(lambda: request_action(remote, "shared").status_code == 404)
