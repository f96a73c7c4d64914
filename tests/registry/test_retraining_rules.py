"""When retraining starts, ends, promotes and prunes."""

import pytest

from qdepot import limits
from tests.support.in_process import ROW, InProcessService


@pytest.fixture
def app(tmp_path):
    (app := InProcessService(f"sqlite:///{tmp_path}/qdepot.db")).append_rows(20)
    return app


@pytest.mark.parametrize("route", ["/datasets/d", "/policy/p/retraining"])
@pytest.mark.parametrize("has_pending_request", [False, True])
def test_deletion_ends_retraining_for_good(app, route, has_pending_request):
    app.train_policy(retrain_after=1)
    if has_pending_request:
        app.submit_job(retrain_after=1)
    app.append_rows(1)
    assert app.http.delete(route).status_code == 204
    app.append_rows(50)
    policy = app.run_jobs()
    assert policy["retraining"] is None and len(policy["versions"]) == 1 + has_pending_request


def test_experiment_leaves_retraining_on(app):
    app.submit_job(retrain_after=5)
    assert app.train_policy(promote="never")["retraining"]["last_job"] is None
    app.append_rows(5)
    policy, (job,) = app.run_jobs(), app.list_jobs(automatic="true")
    assert policy["retraining"]["last_job"] == {"id": job["id"], "status": "succeeded", "error": None}
    assert job["automatic"] and policy["aliases"]["live"]["version"] == 3


def test_automatic_job_on_the_rows_of_an_experiment_does_not_go_live(app):
    app.train_policy(retrain_after=5)
    app.http.put("/datasets/d", json=[ROW] * 30)
    policy = app.train_policy(promote="never")
    assert policy["versions"] == [1, 2, 3] and policy["aliases"]["live"]["version"] == 1
    app.append_rows(5)
    assert app.run_jobs()["aliases"]["live"]["version"] == 4


def test_growing_schedule_waits_for_a_fraction_of_the_rows(app):
    app.train_policy(retrain_after=12, retrain_growth=0.5)
    for _ in range(52):
        app.append_rows(1)
        app.run_jobs()
    assert [job["report"]["log"]["rows"] for job in app.list_jobs()] == [72, 48, 32, 20]


def test_old_automatic_versions_and_job_records_are_pruned(app, monkeypatch):
    monkeypatch.setattr(limits, "AUTOMATIC_JOB_RECORDS", 3)
    app.train_policy(retrain_after=1, keep_versions=2)
    for version in range(2, 8):
        app.append_rows(1)
        policy = app.run_jobs()
        if version == 3:
            app.http.put("/policy/p/aliases/staging", json={"version": 3})
    assert policy["versions"] == [1, 3, 6, 7]
    assert [job["version"] for job in app.list_jobs()] == [7, 6, 5, 1]
    assert app.http.get("/policy/p/versions/3").json["automatic"]


def test_automatic_job_keeps_the_episode_ends_of_the_first_job(app):
    app.append_rows(200, ROW | {"reward": 2, "action": "work"})
    app.train_policy(retrain_after=1)
    app.append_rows(1, ROW | {"next_state": "typo", "action": "leave", "reward": 3})
    app.run_jobs()
    app.append_rows(1)
    assert app.run_jobs()["retraining"]["last_job"]["status"] == "succeeded"
    assert [job["report"]["log"]["ends"] for job in app.list_jobs(automatic="true")] == ["truncated"] * 2


def test_jobs_can_be_searched_and_filtered(app):
    on_dataset, on_env = app.submit_job(policy="Shop_1"), app.submit_job(dataset=None, env="Taxi-v4")
    for filters, expected in [
        ({"search": "shop_"}, [on_dataset]),
        ({"search": "taxi"}, [on_env]),
        ({"search": on_env[:8]}, [on_env]),
        ({"search": "%"}, []),
        ({"dataset": "d"}, [on_dataset]),
        ({"automatic": "false"}, [on_env, on_dataset]),
    ]:
        assert [job["id"] for job in app.list_jobs(**filters)] == expected


@pytest.mark.parametrize("method", ["PUT", "POST"])
def test_upload_can_skip_the_retraining_of_one_policy(app, method):
    app.submit_job(policy="other", retrain_after=1), app.train_policy(retrain_after=1)
    app.http.open("/datasets/d?skip_retraining=p", method=method, json=[ROW] * 30)
    assert [job["policy"] for job in app.list_jobs(automatic="true")] == ["other"]
    assert app.http.get("/datasets/d").json["retraining"] == ["other", "p"]


def test_deleting_rows_makes_no_row_new(app):
    app.train_policy(retrain_after=3)
    app.append_rows(2)
    assert app.http.delete("/datasets/d/rows?start=16&stop=21").json["rows"] == 16
    app.append_rows(1)
    assert not app.list_jobs(automatic="true")
    app.append_rows(1)
    assert len(app.list_jobs(automatic="true")) == 1
