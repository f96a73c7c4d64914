from qdepot.storage import jobs
from qdepot.storage.job_claims import JobAttempt
from tests.support.storage import open_migrated_database


def test_attempt_with_a_stale_fencing_token_writes_nothing(database_url):
    with open_migrated_database(database_url).write() as tx:
        stale = JobAttempt(job_id := jobs.submit_job(tx, {"env": "Taxi-v4"}, None), fencing_token=1)
        assert stale.claim_job(tx) and not stale.claim_job(tx)
        stale.retry_job(tx, "it was killed")
        assert JobAttempt(job_id, fencing_token=2).claim_job(tx)
        before = jobs.get_job(tx, job_id)
        stale.fail_job(tx, "late"), stale.complete_job(tx), stale.release_job(tx), stale.retry_job(tx, "late")
        assert jobs.get_job(tx, job_id) == before and (before.status, before.attempts) == ("running", 2)
