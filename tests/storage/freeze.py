"""`python -m tests.storage.freeze` dumps a database of each back end, with the responses expected from it."""

import gzip
import json
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from qdepot.storage.migrate import REVISION
from tests.support.api import assert_status, get_job, import_table, make_bandit_model, submit_job
from tests.support.postgres import PostgresServer, find_postgres_bin_directory
from tests.support.service import Service, wait_until

FROZEN_DIRECTORY = Path(__file__).parent / "frozen"
CSV_HEADER = "stock,day,action,reward,next_stock,next_day,done\n"
READ_PATHS = [
    "/policies",
    "/datasets",
    "/jobs?status=succeeded",
    *(
        f"/policy/{policy}/{resource}"
        for policy in ("grid", "shop", "typed")
        for resource in ("versions", "history", "table")
    ),
    "/policy/grid/action?state=0,0&explain=true&version=staging",
    "/policy/shop/action?state=7.5,mon&explain=true",
    "/policy/shop/action?state=1,sun",
    "/policy/typed/action?state=007&key=a",
]
SIMULATOR = {"env": "Taxi-v4", "env_args": {"fickle_passenger": True}, "seed": 1}
# One for each checkpoint format: the compiled TD loop, and the model-free and model-based simulator learners.
CHECKPOINTED_REQUESTS = [
    {"env": "FrozenLake-v1", "algorithm": "q_learning", "steps": 10**8, "seed": 1},
    SIMULATOR | {"algorithm": "q_learning", "steps": 100_000},
    SIMULATOR | {"steps": 100_000},
]


def create_policies(service):
    service.train_policy(env="Gridworld-v0", policy="grid")
    assert_status(service.http.put("/policy/grid/aliases/staging", json={"version": 1}))
    first_rows = "".join(f"{n / 10},mon,{'order' if n % 2 else 'wait'},{n % 2},0,end,1\n" for n in range(100))
    for rows in (first_rows, "3,tue,wait,2,0,end,1\n"):
        assert_status(service.http.post("/datasets/orders?state=stock,day", content=CSV_HEADER + rows))
    service.train_policy(
        dataset="orders", policy="shop", bins={"stock": [5]}, fallback_action="wait", retrain_after=50
    )
    for value in (1, -1):
        import_table(service, "typed", f"state,a,b\n007,{value},0\n")
    alias = {"version": 1, "canary": {"version": 2, "share": 0.5}}
    assert_status(service.http.put("/policy/typed/aliases/live", json=alias))


def interrupt_job(directory, url, job_id):
    """Stop the worker while it runs `job_id`, which saves a checkpoint and moves to the back of the queue."""
    with Service(directory, database_url=url, web_workers=1, job_workers=1) as service:
        wait_until(lambda: get_job(service, job_id)["progress"] > 0.3, 600)
        service.stop()


def fill_database(directory, url):
    """Return the ids of the unfinished jobs, and the expected reports and responses."""
    with Service(directory, database_url=url, web_workers=1, job_workers=1) as service:
        create_policies(service)
        reports = [service.train_policy(**request)["report"] for request in CHECKPOINTED_REQUESTS]
        service.stop()
    with Service(directory, database_url=url, web_workers=1, job_workers=0) as service:
        checkpointed_ids = [submit_job(service, **request) for request in CHECKPOINTED_REQUESTS]
    for job_id in checkpointed_ids:
        interrupt_job(directory, url, job_id)
    with Service(directory, database_url=url, web_workers=1, job_workers=0) as service:
        assert {get_job(service, job_id)["status"] for job_id in checkpointed_ids} == {"queued"}
        return {
            "checkpointed": {
                job_id: {name: report[name] for name in ("steps", "episodes", "value")}
                for job_id, report in zip(checkpointed_ids, reports, strict=True)
            },
            "queued": [
                submit_job(service, transitions=make_bandit_model(a=1)),
                submit_job(service, dataset="orders", bins={"stock": [5]}),
            ],
            "reads": {path: assert_status(service.http.get(path)) for path in READ_PATHS},
        }


def write_frozen_database(backend, sql, expected):
    frozen = json.dumps({"sql": sql, **expected}).encode()
    (FROZEN_DIRECTORY / f"{REVISION}-{backend}.json.gz").write_bytes(gzip.compress(frozen, mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, PostgresServer() as postgres:
        expected = fill_database(Path(directory), f"sqlite:///{directory}/qdepot.db")
        sql = "\n".join(sqlite3.connect(f"{directory}/qdepot.db").iterdump())
        write_frozen_database("sqlite", sql, expected)
        expected = fill_database(Path(directory), url := postgres.create_database())
        dump = subprocess.check_output(
            [find_postgres_bin_directory() / "pg_dump", "--no-owner", "--inserts", url], text=True
        )
        sql = "\n".join(line for line in dump.splitlines() if not line.startswith("\\"))
        write_frozen_database("postgres", sql, expected)
