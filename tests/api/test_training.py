import gymnasium
import pytest

from tests.support.api import (
    LONG_RUNNING_REQUEST,
    assert_problem,
    assert_status,
    get_job,
    make_bandit_model,
    make_transition,
    request_action,
    submit_job,
)


def test_taxi_reaches_its_optimum_with_default_settings_and_curl_headers(api, name):
    body = f'{{"env":"Taxi-v4","policy":"{name}"}}'
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    job = assert_status(api.http.post("/train?wait=200", content=body, headers=form))

    assert (job["status"], job["version"], job["promoted"]) == ("succeeded", 1, True)
    assert (job["progress"], job["attempts"], job["error"]) == (1, 1, None)
    assert job["report"]["algorithm"] == "q_learning"
    assert job["report"]["mean_return"] == pytest.approx(7.93)
    decision = assert_status(request_action(api, name, 328))
    assert (decision["state"], decision["action"], decision["action_name"]) == (328, 1, "north")
    assert decision["value"] == pytest.approx(9.62, abs=0.005)

    actions = assert_status(api.http.post(f"/policy/{name}/actions", json={"states": list(range(500))}))[
        "actions"
    ]
    taxi = gymnasium.make("Taxi-v4").unwrapped
    returns = []
    for state in taxi.initial_state_distrib.nonzero()[0]:
        total, done = 0, False
        while not done and total > -200:
            ((_, state, reward, done),) = taxi.P[state][actions[state]]
            total += reward
        returns.append(total)
    assert sum(returns) / len(returns) == pytest.approx(7.93)


def test_constant_alpha_and_epsilon_solve_three_states_and_gridworld(api):
    hyperparameters = {"alpha": 0.1, "epsilon": 0.1, "episodes": 1000, "seed": 1}
    three_states = api.train_policy(env="ThreeStates-v0", gamma=0.9, **hyperparameters)["policy"]
    grid = api.train_policy(env="Gridworld-v0", gamma=0.99, **hyperparameters)["policy"]

    assert [assert_status(request_action(api, three_states, state))["action"] for state in (0, 1)] == [2, 2]
    assert assert_status(request_action(api, grid, "0,0"))["value"] == pytest.approx(-4.901, abs=0.001)


def test_train_without_wait_returns_202_and_a_location(api):
    response = api.http.post("/train", json={"env": "ThreeStates-v0"})
    accepted = assert_status(response, 202)

    assert response.headers["location"] == f"/jobs/{accepted['id']}"
    assert get_job(api, accepted["id"], wait=200)["status"] == "succeeded"
    assert assert_status(api.http.get(f"/jobs/{accepted['id']}/curve"))["points"]


def test_null_field_is_equivalent_to_an_absent_one(service):
    job = service.train_policy(env="ThreeStates-v0", gamma=None, promote=None, timeout=None, dataset=None)
    assert job["promoted"] and job["request"].keys() == {"env", "policy", "seed"}


def test_deprecated_env_id_trains_the_current_version_with_a_note(api):
    job = api.train_policy(env="Taxi-v3")
    assert job["request"]["env"] == "Taxi-v4"
    assert "Taxi-v3" in job["notes"][0]


def test_generated_seed_is_reported_and_reproduces_the_table(api):
    request = {"env": "FrozenLake-v1", "steps": 5000}
    first = api.train_policy(**request)
    jobs = [first, *(api.train_policy(**request, seed=first["report"]["seed"] + offset) for offset in (0, 1))]
    checksums = [
        assert_status(api.http.get(f"/policy/{job['policy']}/versions/1"))["checksum"] for job in jobs
    ]
    assert checksums[0] == checksums[1] != checksums[2]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({}, "exactly one of"),
        ({"env": "Taxi-v4", "dataset": "d"}, "found env and dataset"),
        ({"env": "Taxy-v4"}, "Did you mean 'Taxi-v4'"),
        ({"env": "os:Taxi-v4"}, "is not available"),
        ({"env": "Taxi-v4", "gama": 0.9}, "Unknown field 'gama'. Did you mean 'gamma'"),
        ({"env": "Taxi-v4", "gamma": 1.5}, "gamma should be less than or equal to 1; it is 1.5"),
        ({"env": "Taxi-v4", "gamma": "0.9"}, "gamma should be a valid number"),
        ({"env": "Taxi-v4", "alpha": 2}, "alpha should be less than or equal to 1"),
        ({"env": "Taxi-v4", "alpha": {"schedule": "linear", "start": 1}}, "alpha.end is required"),
        ({"env": "Taxi-v4", "episodes": True}, "episodes should be a valid integer"),
        ({"env": "Taxi-v4", "algorithm": "qlearning"}, "'q_learning'"),
        ({"env": "Taxi-v4", "episodes": 5, "steps": 5}, "not both"),
        ({"env": "Taxi-v4", "ends": "truncated"}, "ends needs transitions or dataset"),
        ({"env": "Taxi-v4", "env_args": {"render_mode": "human"}}, "render_mode"),
        ({"env": "Taxi-v4", "fallback_action": 9}, "fallback_action"),
        ({"env": "Taxi-v4", "from_version": 3}, "There is no policy"),
        ({"env": "CartPole-v1", "bins": [list(range(100))] * 4}, "limit"),
        ({"env": "CartPole-v1", "bins": [[1, 0]] * 4}, "must be strictly increasing"),
        ({"dataset": "absent"}, "There is no dataset 'absent'"),
        ({"transitions": [make_transition(0, 0, "much")]}, "reward"),
        ({"transitions": [make_transition(0, 0, 1, probability=0.5)]}, "0.5"),
        ({"transitions": []}, "no rows"),
    ],
)
def test_invalid_request_reports_its_cause_and_stores_nothing(api, name, request_, cause):
    assert cause in assert_problem(api.http.post("/train", json=request_ | {"policy": name}), 422)
    assert assert_status(api.http.get("/jobs", params={"policy": name}))["items"] == []


def test_malformed_request_is_rejected(api):
    for body in (b"", b"env=Taxi-v4", b'{"env": ', b"\xff\xfe", b"[" * 100_000):
        assert_problem(api.http.post("/train", content=body), 400, "malformed_json")
    assert "JSON object" in assert_problem(api.http.post("/train", content=b"[" * 1000 + b"]" * 1000), 422)
    assert "letters" in assert_problem(
        api.http.post("/train", json={"env": "Taxi-v4", "policy": "../x"}), 422
    )
    assert "'wait'" in assert_problem(api.http.post("/train?waitt=1", json={"env": "Taxi-v4"}), 422)


def test_job_that_fails_during_wait_returns_job_failed_with_the_job(api, name):
    divergent_request = {"transitions": [make_transition(0, 0, 1, next_state=0)], "gamma": 1, "policy": name}
    response = api.http.post("/train?wait=200", json=divergent_request)

    assert "finite" in assert_problem(response, 422, "job_failed")
    assert get_job(api, response.json()["job"]["id"], wait=5)["status"] == "failed"
    assert_problem(api.http.get(f"/policy/{name}"), 404)


def test_repeated_idempotency_key_returns_the_first_job(api, name):
    def post_request(reward):
        return api.http.post(
            "/train", json={"transitions": make_bandit_model(a=reward)}, headers={"Idempotency-Key": name}
        )

    assert assert_status(post_request(1), 202)["id"] == assert_status(post_request(1), 202)["id"]
    assert_problem(post_request(2), 409, "conflict")


def test_cancelled_job_creates_no_version(api, name):
    job_id = submit_job(api, policy=name, **LONG_RUNNING_REQUEST)
    assert get_job(api, job_id, wait=0.2)["status"] in ("queued", "running")

    assert assert_status(api.http.post(f"/jobs/{job_id}/cancel"))["status"] == "cancelled"
    assert assert_status(api.http.post(f"/jobs/{job_id}/cancel"))["status"] == "cancelled"
    assert_problem(api.http.get(f"/policy/{name}"), 404)
    assert_problem(api.http.post(f"/jobs/{api.train_policy(env='ThreeStates-v0')['id']}/cancel"), 409)


def test_job_list_is_paginated(api, name):
    job_ids = [api.train_policy(transitions=make_bandit_model(a=1), policy=name)["id"] for _ in range(3)]

    first = assert_status(api.http.get("/jobs", params={"policy": name, "limit": 2}))
    second = assert_status(
        api.http.get("/jobs", params={"policy": name, "limit": 2, "cursor": first["next"]})
    )
    assert [item["id"] for item in first["items"] + second["items"]] == job_ids[::-1]
    assert second["next"] is None
    assert_problem(api.http.get("/jobs?cursor=abc"), 422)


def test_environments_are_listed(api):
    env_ids = {env["id"] for env in assert_status(api.http.get("/envs"))["items"]}
    assert {"ThreeStates-v0", "Gridworld-v0", "Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"} <= env_ids


def test_unknown_resources_and_methods_return_problem_documents(api):
    for path in (
        "/jobs/none",
        "/jobs/%00",
        "/policy/none",
        "/policy/a%20b/action?state=1",
        "/datasets/none",
        "/x",
    ):
        assert_problem(api.http.get(path), 404, "not_found")
    response = api.http.get("/train")
    assert "POST" in assert_problem(response, 405) and response.headers["allow"] == "POST"


def test_integer_field_accepts_an_integral_float(service, name):
    schedule = {"schedule": "linear", "start": 1, "end": 0.1, "over": 5e2}
    stored_request = service.train_policy(
        env="ThreeStates-v0", policy=name, steps=1e3, seed=7.0, epsilon=schedule
    )["request"]
    assert (
        repr((stored_request["steps"], stored_request["seed"], stored_request["epsilon"]["over"]))
        == "(1000, 7, 500)"
    )
    assert_status(service.http.put(f"/policy/{name}/aliases/live", json={"version": 1.0}))
    for inexact in (7.5, 1e17):
        assert "seed" in assert_problem(
            service.http.post("/train", json={"env": "Taxi-v4", "seed": inexact}), 422
        )


def test_deeply_nested_env_args_are_rejected(service):
    body = '{"env":"Taxi-v4","env_args":{"is_rainy":' + "[" * 1020 + "]" * 1020 + "}}"
    assert "env_args" in assert_problem(service.http.post("/train", content=body), 422)


def test_environment_list_is_paginated(service):
    all_envs = assert_status(service.http.get("/envs"))["items"]
    first = assert_status(service.http.get("/envs?limit=2"))
    rest = assert_status(service.http.get("/envs", params={"cursor": first["next"]}))
    assert (first["items"], rest["items"], rest["next"]) == (all_envs[:2], all_envs[2:], None)
