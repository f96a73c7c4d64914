"""The API and its jobs in the test's process, so that the order of events is fixed."""

from qdepot.app import create_app
from qdepot.settings import Settings
from qdepot.storage.job_claims import JobAttempt
from qdepot.worker.runner import JobRunner

ROW = {"state": "here", "action": "stay", "reward": 1, "next_state": "here"}


class InProcessService:
    """The policy is "p", and the dataset "d"."""

    def __init__(self, database_url):
        app = create_app(Settings(database_url=database_url))
        self.http, self.context = app.test_client(), app.extensions["qdepot"]

    def append_rows(self, row_count, row=ROW):
        assert self.http.post("/datasets/d", json=[row] * row_count).status_code == 200

    def submit_job(self, **fields):
        return self.http.post("/train", json={"policy": "p", "dataset": "d", **fields}).json["id"]

    def list_jobs(self, **filters):
        return self.http.get("/jobs", query_string=filters).json["items"]

    def run_jobs(self):
        while queued := self.list_jobs(status="queued"):
            attempt = JobAttempt(queued[-1]["id"], 1)
            with self.context.database.write() as tx:
                attempt.claim_job(tx)
            JobRunner(self.context.database, self.context.catalogue, attempt, lambda: False).run_job()
        return self.http.get("/policy/p").json

    def train_policy(self, **fields):
        self.submit_job(**fields)
        return self.run_jobs()
