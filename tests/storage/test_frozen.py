"""Databases written by a released version stay usable. `freeze.py` describes what they contain."""

import gzip
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.storage.freeze import CSV_HEADER, FROZEN_DIRECTORY
from tests.support.api import assert_status, get_job
from tests.support.service import Service

# The episodes and the value with which each checkpointed job ends.
RESUMED_RESULTS = {
    "0001-postgres.json.gz": [(23_992_810, 0.542026), (4676, 6.733453), (4653, 6.584952)],
    "0001-sqlite.json.gz": [(23_992_369, 0.542026), (4676, 6.733453), (4653, 6.584952)],
}


def contains_json(actual, expected):
    """Compare recursively, and ignore the fields that later releases add."""
    if isinstance(expected, dict):
        return all(contains_json(actual[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return all(contains_json(*pair) for pair in zip(actual, expected, strict=True))
    return actual == expected


@pytest.mark.parametrize("path", sorted(FROZEN_DIRECTORY.glob("*.json.gz")), ids=lambda path: path.name)
@pytest.mark.slow
def test_frozen_database_serves_runs_jobs_resumes_checkpoints_and_retrains(path, start, tmp_path, request):
    frozen = json.loads(gzip.decompress(path.read_bytes()))
    if "sqlite" in path.name:
        url = f"sqlite:///{tmp_path}/qdepot.db"
        with closing(sqlite3.connect(tmp_path / "qdepot.db")) as connection:
            connection.executescript(frozen["sql"])
    else:
        with psycopg.connect(url := request.getfixturevalue("postgres").create_database()) as connection:
            connection.execute(frozen["sql"])

    with Service(tmp_path, database_url=url, web_workers=1, job_workers=0) as service:
        for route, expected in frozen["reads"].items():
            assert contains_json(assert_status(service.http.get(route)), expected), route

    service = start(Service(tmp_path, database_url=url, web_workers=1, job_workers=1))
    assert len(frozen["checkpointed"]) == 3
    resumed_results = []
    for job_id, released_report in frozen["checkpointed"].items():
        job = get_job(service, job_id, wait=200)
        assert (job["status"], job["attempts"]) == ("succeeded", 1), job["error"]
        # The release drew other random numbers, so its uninterrupted run agrees up to sampling error.
        report = job["report"]
        assert report["steps"] == released_report["steps"]
        assert report["episodes"] == pytest.approx(released_report["episodes"], rel=0.05)
        tolerance = 3 * (report["value_error"] or 1e-9)
        assert report["value"] == pytest.approx(released_report["value"], abs=tolerance)
        resumed_results.append((report["episodes"], round(report["value"], 6)))
    assert resumed_results == RESUMED_RESULTS[path.name]
    assert service.log_path.read_text().count("resumes from its checkpoint") == 3

    queued_jobs = [get_job(service, job_id, wait=100) for job_id in frozen["queued"]]
    assert [job["status"] for job in queued_jobs] == ["succeeded"] * 2
    assert queued_jobs[1]["report"]["log"]["rows"] == 101

    # The policy "shop" has retrain_after=50.
    for row_count, expected_job_count in ((49, 1), (1, 2)):
        rows = CSV_HEADER + "3,tue,wait,2,0,end,1\n" * row_count
        assert_status(service.http.post("/datasets/orders?state=stock,day", content=rows))
        shop_jobs = assert_status(service.http.get("/jobs?policy=shop"))["items"]
        assert len(shop_jobs) == expected_job_count
    retraining_job = get_job(service, shop_jobs[0]["id"], wait=100)
    assert (retraining_job["version"], retraining_job["report"]["log"]["rows"]) == (2, 151)
