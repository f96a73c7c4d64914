from qdepot.formats.uploads import parse_inline_transitions
from qdepot.schemas.jobs import JobsQuery
from qdepot.storage import blobs, datasets, jobs, triggers
from tests.support.api import make_bandit_model
from tests.support.storage import open_migrated_database


def test_any_transaction_that_makes_a_trigger_due_submits_its_job(database_url):
    def replace_dataset():
        with (
            parse_inline_transitions(make_bandit_model(a=1)) as upload,
            blobs.stage_blob(database, upload.chunks) as blob,
            database.write() as tx,
        ):
            return datasets.replace_dataset(
                tx, "d", datasets.StagedUpload(blob, upload.schema, upload.row_count)
            )

    def list_jobs():
        with database.read() as tx:
            return jobs.list_jobs(tx, JobsQuery()).items

    database = open_migrated_database(database_url)
    snapshot = replace_dataset()
    with database.write() as tx:
        triggers.write_trigger(tx, {"dataset": "d", "policy": "p", "retrain_after": 1}, snapshot)
    assert list_jobs() == []

    replace_dataset(), replace_dataset()
    (first_job,) = list_jobs()
    with database.write() as tx:
        jobs.cancel_job(tx, first_job.id)
    assert [job.status for job in list_jobs()] == ["queued", "cancelled"]
