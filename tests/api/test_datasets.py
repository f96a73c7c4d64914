import gzip
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import assert_problem, assert_status, get_job, request_action, submit_job

HEADER = "state,action,reward,next_state,terminated\n"


def make_csv(action, count=1, reward=1):
    return HEADER + f"here,{action},{reward},end,true\n" * count


def test_put_replaces_and_post_appends(api, name):
    route = f"/datasets/{name}"
    assert assert_status(api.http.post(route, content=make_csv("a", 2))) == {"name": name, "rows": 2}
    assert assert_status(api.http.post(route, content=make_csv("a", 3)))["rows"] == 5
    first = assert_status(api.http.get(route))
    assert assert_status(api.http.put(route, content=make_csv("b")))["rows"] == 1

    second = assert_status(api.http.get(route))
    assert (second["kind"], second["rows"]) == ("log", 1) and second["generation"] != first["generation"]
    assert second in assert_status(api.http.get("/datasets?limit=1000"))["items"]
    assert api.http.delete(route).status_code == 204
    assert_problem(api.http.get(route), 404)
    assert "letters" in assert_problem(api.http.put("/datasets/a b", content=make_csv("a")), 422)


def test_chunked_gzip_upload_is_read_completely(api, name):
    compressed = gzip.compress(make_csv("a", 300_000).encode())
    chunks = (compressed[start : start + 1000] for start in range(0, len(compressed), 1000))
    assert (
        assert_status(
            api.http.put(f"/datasets/{name}", content=chunks, headers={"Content-Encoding": "gzip"})
        )["rows"]
        == 300_000
    )

    api.train_policy(dataset=name, policy=name)
    assert assert_status(request_action(api, name, explain=True))["visits"] == {"a": 300_000}
    assert assert_status(api.http.get(f"/policy/{name}/versions/1"))["trained_on"]["rows"] == 300_000


def test_upload_with_an_invalid_row_changes_nothing(api, name):
    route = f"/datasets/{name}"
    assert_status(api.http.put(route, content=make_csv("a", 2)))
    for send in (api.http.put, api.http.post):
        assert "reward" in assert_problem(
            send(route, content=make_csv("b", 50) + "here,b,much,end,true\n"), 422
        )
    assert assert_status(api.http.get(route))["rows"] == 2


def test_repeated_idempotency_key_appends_once(api, name):
    def append_rows(body, key):
        return api.http.post(f"/datasets/{name}", content=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(6) as executor:
        assert {
            assert_status(response)["rows"]
            for response in executor.map(append_rows, [make_csv("a")] * 6, ["one"] * 6)
        } == {1}
    assert assert_status(append_rows(make_csv("a"), "two"))["rows"] == 2
    assert_problem(append_rows(make_csv("b"), "two"), 409)


def test_concurrent_single_row_appends_are_all_stored(api, name):
    def append_rows(index):
        return assert_status(api.http.post(f"/datasets/{name}", content=make_csv(f"a{index % 3}")))["rows"]

    with ThreadPoolExecutor(16) as executor:
        assert sorted(executor.map(append_rows, range(240))) == list(range(1, 241))
    api.train_policy(dataset=name, policy=name)
    assert assert_status(request_action(api, name, explain=True))["visits"] == {"a0": 80, "a1": 80, "a2": 80}


def test_rejected_or_duplicate_appends_do_not_affect_concurrent_ones(api, name):
    def append_rows(index):
        # Each key is sent three times: twice with one body, and once with another.
        key, body = str(index // 3), make_csv("a", 1 + (index % 3 == 2))
        return api.http.post(f"/datasets/{name}", content=body, headers={"Idempotency-Key": key}).status_code

    with ThreadPoolExecutor(24) as executor:
        statuses = list(executor.map(append_rows, range(180)))
    outcomes = [tuple(statuses[first : first + 3]) for first in range(0, 180, 3)]
    assert set(outcomes) <= {(200, 200, 409), (409, 409, 200)}
    api.train_policy(dataset=name, policy=name)
    assert assert_status(request_action(api, name, explain=True))["visits"] == {
        "a": 60 + outcomes.count((409, 409, 200))
    }


def test_job_trains_on_the_dataset_snapshot_at_submission(api, name):
    assert_status(api.http.put(f"/datasets/{name}", content=make_csv("first")))
    job_id = submit_job(api, dataset=name, policy=name)
    assert_status(api.http.post(f"/datasets/{name}", content=make_csv("second", 50, reward=9)))
    api.http.delete(f"/datasets/{name}")

    assert get_job(api, job_id, wait=200)["status"] == "succeeded"
    assert assert_status(request_action(api, name))["action"] == "first"
