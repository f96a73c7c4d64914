import itertools

import pytest

from tests.support.api import (
    assert_problem,
    assert_status,
    get_job,
    import_table,
    make_bandit_model,
    request_action,
    request_action_from_all_workers,
    submit_job,
)
from tests.support.service import wait_until


def make_table_csv(action):
    return f"state,{action},worse\nhere,1,0\n"


def set_alias(api, policy, alias="live", **body):
    return assert_status(api.http.put(f"/policy/{policy}/aliases/{alias}", json=body))


def get_served_actions(api, policy, **options):
    return {
        (assert_status(r)["version"], r.json()["action"])
        for r in request_action_from_all_workers(api, policy, **options)
    }


@pytest.fixture
def two_versions(api, name):
    return [import_table(api, name, make_table_csv(action)) for action in ("old", "new")]


def test_all_workers_apply_promotion_and_rollback_immediately(api, name, two_versions):
    assert get_served_actions(api, name) == {(1, "old")}
    for version, action in [(2, "new"), (1, "old")] * 3:
        set_alias(api, name, version=version)
        assert get_served_actions(api, name) == {(version, action)}
    history = assert_status(api.http.get(f"/policy/{name}/history?limit=2"))["items"]
    assert [(change["version"], change["reason"]) for change in history] == [
        (1, "Rolled back by hand."),
        (2, "Promoted by hand."),
    ]


def test_all_workers_serve_the_version_of_a_succeeded_job(api, name):
    for version in (1, 2, 3):
        api.train_policy(transitions=make_bandit_model(a=version), policy=name)
        assert get_served_actions(api, name) == {(version, "a")}


def test_reused_policy_id_never_serves_the_deleted_table(api, name, two_versions):
    assert get_served_actions(api, name, version=1) == get_served_actions(api, name) == {(1, "old")}
    assert api.http.delete(f"/policy/{name}").status_code == 204
    assert {response.status_code for response in request_action_from_all_workers(api, name)} == {404}

    assert import_table(api, name, make_table_csv("other")) == 1
    assert get_served_actions(api, name, version=1) == get_served_actions(api, name) == {(1, "other")}


def test_version_can_be_deleted_unless_an_alias_references_it(api, name, two_versions):
    set_alias(api, name, "staging", version=2)
    assert (
        get_served_actions(api, name, version="staging")
        == get_served_actions(api, name, version=2)
        == {(2, "new")}
    )
    assert "staging" in assert_problem(api.http.delete(f"/policy/{name}/versions/2"), 409)
    assert_problem(api.http.delete(f"/policy/{name}/aliases/live"), 409)

    assert api.http.delete(f"/policy/{name}/aliases/staging").status_code == 204
    assert api.http.delete(f"/policy/{name}/versions/2").status_code == 204
    assert {response.status_code for response in request_action_from_all_workers(api, name, version=2)} == {
        404
    }
    assert import_table(api, name, make_table_csv("third")) == 3
    policy = assert_status(api.http.get(f"/policy/{name}"))
    assert (policy["versions"], policy["aliases"]) == ([1, 3], {"live": {"version": 1, "canary": None}})


def test_invalid_alias_is_rejected(api, name, two_versions):
    route = f"/policy/{name}/aliases"
    assert_problem(api.http.put(f"{route}/live", json={"version": 9}), 404)
    assert_problem(api.http.put(f"{route}/2", json={"version": 1}), 422)
    assert_problem(
        api.http.put(f"{route}/live", json={"version": 1, "canary": {"version": 2, "share": 2}}), 422
    )


def test_canary_receives_its_share_with_sticky_keys(api, name, two_versions):
    def get_canary_keys(share):
        set_alias(api, name, version=1, canary={"version": 2, "share": share})
        return {
            key
            for key in range(200)
            if assert_status(request_action(api, name, key=f"user-{key}"))["version"] == 2
        }

    small_share, large_share = get_canary_keys(0.2), get_canary_keys(0.5)
    assert 12 <= len(small_share) <= 70 and 65 <= len(large_share) <= 135 and small_share < large_share
    assert get_served_actions(api, name, key=f"user-{min(small_share)}") == {(2, "new")}
    assert get_served_actions(api, name, request_count=40) == {(1, "old"), (2, "new")}


def test_gate_rejects_worse_or_incompatible_versions(api, name):
    def train_version(**request):
        job = api.train_policy(policy=name, **request)
        return job["promoted"], job["reason"]

    assert train_version(env="Taxi-v4")[0]
    is_promoted, reason = train_version(env="Taxi-v4", episodes=2000, alpha=0.1, epsilon=0.1, seed=0)
    assert not is_promoted and reason
    assert not train_version(env="FrozenLake-v1")[0]
    assert not train_version(env="Taxi-v4", promote="never")[0]
    assert assert_status(request_action(api, name, 328))["version"] == 1
    assert train_version(env="Taxi-v4")[0]
    assert train_version(env="ThreeStates-v0", promote="always")[0]


@pytest.mark.parametrize(
    "manual_alias", [{"version": 1}, {"version": 2, "canary": {"version": 1, "share": 0.5}}]
)
def test_rollback_or_canary_holds_the_policy_until_the_newest_version_is_promoted(api, name, manual_alias):
    def train_version():
        return api.train_policy(transitions=make_bandit_model(a=1), policy=name)

    train_version(), train_version()
    assert set_alias(api, name, **manual_alias)["held"]
    third = train_version()
    assert not third["promoted"] and "by hand" in third["reason"]
    assert set_alias(api, name, version=2)["held"]
    assert not set_alias(api, name, version=3)["held"]
    assert train_version()["promoted"]


def test_concurrent_jobs_never_promote_a_worse_version(api, name):
    undertrained = {"episodes": 1500, "alpha": 0.1, "epsilon": 0.1}
    job_ids = [
        submit_job(api, env="Taxi-v4", policy=name, **(undertrained if n % 3 else {})) for n in range(1, 13)
    ]
    jobs = sorted((get_job(api, job_id, wait=200) for job_id in job_ids), key=lambda job: job["version"])

    assert [job["version"] for job in jobs] == list(range(1, 13))
    promoted = [job["report"]["value"] for job in jobs if job["promoted"]]
    assert all(later >= earlier - 0.1 for earlier, later in itertools.pairwise(promoted))
    assert promoted[-1] == pytest.approx(6.327464)


def test_appends_trigger_retraining_until_a_later_request_removes_the_trigger(api, name):
    def append_rewards(action, reward, rows):
        row = {"state": "here", "action": action, "reward": reward, "next_state": "end", "terminated": True}
        assert_status(api.http.post(f"/datasets/{name}", json=[row] * rows))

    def list_jobs():
        return assert_status(api.http.get("/jobs", params={"policy": name}))["items"]

    append_rewards("old", 1, 30)
    api.train_policy(dataset=name, policy=name, retrain_after=50)
    append_rewards("new", 2, 49)
    assert len(list_jobs()) == 1
    for _ in range(6):
        append_rewards("new", 2, 50)
        assert sum(job["status"] in ("queued", "running") for job in list_jobs()) <= 1

    def get_newest_row_count():
        return assert_status(api.http.get(f"/policy/{name}/versions"))["items"][0]["trained_on"]["rows"]

    wait_until(lambda: get_newest_row_count() == 379)
    assert assert_status(request_action(api, name))["action"] == "new"
    count = len(list_jobs())
    api.train_policy(dataset=name, policy=name)
    append_rewards("new", 2, 100)
    assert (
        len(list_jobs()) == count + 1 and assert_status(api.http.get(f"/policy/{name}"))["retraining"] is None
    )


def append_rows(api, name, count=1):
    row = {"state": "here", "action": "stay", "reward": 1, "next_state": "here"}
    assert_status(api.http.post(f"/datasets/{name}", json=[row] * count))


def get_newest_job(api, name):
    return assert_status(api.http.get("/jobs", params={"policy": name}))["items"][0]


@pytest.mark.parametrize("invalid_fields", [{"gamma": 1, "retrain_after": 7}, {"bins": {"nope": [1]}}])
def test_failed_request_keeps_the_retraining_trigger(api, name, invalid_fields):
    append_rows(api, name)
    api.train_policy(dataset=name, policy=name, retrain_after=1)
    failed = api.http.post("/train?wait=60", json={"dataset": name, "policy": name} | invalid_fields)
    assert failed.json()["code"] == "job_failed"
    retraining = assert_status(api.http.get(f"/policy/{name}"))["retraining"]
    assert (retraining["dataset"], retraining["after"], retraining["last_job"]) == (name, 1, None)
    append_rows(api, name)
    wait_until(lambda: get_newest_job(api, name)["version"] == 2)


def test_retraining_with_promote_always_does_not_undo_a_rollback(api, name):
    append_rows(api, name)
    api.train_policy(dataset=name, policy=name)
    api.train_policy(dataset=name, policy=name, retrain_after=1, promote="always")
    assert_status(api.http.put(f"/policy/{name}/aliases/live", json={"version": 1}))
    append_rows(api, name)
    wait_until(lambda: get_newest_job(api, name)["version"] == 3)
    assert assert_status(request_action(api, name))["version"] == 1


def test_from_version_of_a_retraining_trigger_cannot_be_deleted(api, name):
    append_rows(api, name)
    api.train_policy(dataset=name, policy=name)
    request = {"dataset": name, "policy": name, "retrain_after": 1, "from_version": 1}
    job = api.http.post("/train", json=request | {"steps": 10**10}).json()
    assert api.http.delete(f"/policy/{name}/versions/1").status_code == 409
    assert_status(api.http.post(f"/jobs/{job['id']}/cancel"))
    api.train_policy(**request)
    assert api.http.delete(f"/policy/{name}/versions/1").status_code == 409


def test_deleting_a_policy_cancels_its_unfinished_job(api, name):
    api.train_policy(env="FrozenLake-v1", policy=name)
    job = api.http.post("/train", json={"env": "FrozenLake-v1", "policy": name, "steps": 10**10}).json()
    assert api.http.delete(f"/policy/{name}").status_code == 204
    assert assert_status(api.http.get(f"/jobs/{job['id']}"))["status"] == "cancelled"


@pytest.mark.parametrize("format", ["json", "csv", "npz"])
def test_export_and_import_preserve_the_served_actions(api, name, format):
    original = api.train_policy(env="Gridworld-v0", gamma=1)["policy"]
    exported = api.http.get(f"/policy/{original}/table", params={"format": format})
    import_table(api, name, exported.content)

    states = {"states": [[row, column] for row in range(4) for column in range(4)]}
    before, after = (
        assert_status(api.http.post(f"/policy/{policy}/actions", json=states)) for policy in (original, name)
    )
    assert after == before | {"policy": name}
