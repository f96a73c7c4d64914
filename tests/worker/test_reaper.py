from qdepot.storage import jobs
from tests.support.service import QDEPOT_COMMAND, ProcessGroup, wait_until
from tests.support.storage import open_migrated_database


def test_job_runs_although_a_dead_worker_dequeued_its_message(database_url, tmp_path, start):
    database = open_migrated_database(database_url)
    with database.write() as tx:
        job_id = jobs.submit_job(tx, {"env": "ThreeStates-v0"}, None)
        table = "workflow_status" if database.is_sqlite else "dbos.workflow_status"
        tx.connection.exec_driver_sql(f"UPDATE {table} SET status = 'PENDING', executor_id = 'dead'")
    settings = {"database_url": database_url, "job_workers": 1, "lease_seconds": 1}
    start(ProcessGroup([*QDEPOT_COMMAND, "worker"], tmp_path, **settings))

    def has_succeeded():
        with database.read() as tx:
            return jobs.get_job(tx, job_id).status == "succeeded"

    wait_until(has_succeeded)
