"""Requests, assertions and payloads for tests of a running service."""

import httpx


def assert_problem(response, status, code=None):
    """Assert that `response` is a problem document with this status and code, and return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == status and body["title"] and body["type"]
    assert body["code"] == (code or body["code"]), body
    return body["detail"]


def assert_status(response, status=200):
    """Assert the status code, and return the JSON body."""
    assert response.status_code == status, response.text
    return response.json()


def make_transition(state, action, reward, next_state="end", probability=1):
    return {
        "state": state,
        "action": action,
        "reward": reward,
        "next_state": next_state,
        "probability": probability,
    }


def make_bandit_model(**rewards):
    """Return an MDP with one state, "here", in which each action gives its reward and terminates."""
    return [make_transition("here", action, reward) for action, reward in rewards.items()]


def import_table(service, policy, csv):
    return assert_status(service.http.post(f"/policy/{policy}/versions", content=csv), 201)["version"]


def request_action(service, policy, state="here", **options):
    return service.http.get(f"/policy/{policy}/action", params={"state": state, **options})


def request_action_from_all_workers(service, policy, state="here", request_count=12, **options):
    """Send each request on a new connection, so that the requests are spread over the web workers."""
    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(
        base_url=service.url, headers=service.http.headers, limits=limits, verify=False
    ) as http:
        return [
            http.get(f"/policy/{policy}/action", params={"state": state, **options})
            for _ in range(request_count)
        ]


def submit_job(service, **request):
    return assert_status(service.http.post("/train", json=request), 202)["id"]


def get_job(service, job_id, wait=0):
    return assert_status(service.http.get(f"/jobs/{job_id}", params={"wait": wait}))


LONG_RUNNING_REQUEST = {"env": "FrozenLake-v1", "algorithm": "q_learning", "steps": 10**12}
