from collections import Counter

import pytest

from qdepot import Client
from tests.support.api import assert_problem, assert_status, import_table, make_transition, request_action

TABLE = "state,A1,A2\nS1,0.5,0.2\nS2,0.1,-0.4\nS3,-0.2,0.0\nS4,0.6,0.3\n"
TRANSITIONS = [
    {
        "state": {"stock": stock, "day": day},
        "action": action,
        "reward": reward,
        "next_state": {"stock": 9, "day": "sun"},
        "terminated": True,
    }
    for stock, day, action, reward in [(0, "mon", "order", 5), (0, "mon", "wait", 1), (3, "tue", "wait", 2)]
]


def request_actions(api, policy, states, **options):
    return assert_status(api.http.post(f"/policy/{policy}/actions", json={"states": states}, params=options))


def test_imported_table_serves_its_greedy_actions(api, name):
    import_table(api, name, TABLE)
    assert [assert_status(request_action(api, name, f"S{n}"))["action"] for n in (1, 2, 3, 4)] == [
        "A1",
        "A1",
        "A2",
        "A1",
    ]
    assert assert_status(request_action(api, name, "S3")) == {
        "policy": name,
        "version": 1,
        "state": "S3",
        "action": "A2",
        "value": 0,
    }


def test_multi_feature_state_accepts_comma_array_and_object_syntax(api, name):
    api.train_policy(transitions=TRANSITIONS, policy=name)
    for state in ("0,mon", "0.0, mon", '[0,"mon"]', '[false,"mon"]', '{"day":"mon","stock":"0"}'):
        decision = assert_status(request_action(api, name, state))
        assert (decision["state"], decision["action"]) == ([0, "mon"], "order")


def test_invalid_unknown_and_terminal_states_are_distinguished(api, name):
    api.train_policy(transitions=TRANSITIONS, policy=name)
    assert "2 values (stock, day)" in assert_problem(request_action(api, name, "0"), 422, "invalid_state")
    assert "'stock', 'day'" in assert_problem(request_action(api, name, '{"stock":0}'), 422, "invalid_state")
    assert "never trained" in assert_problem(request_action(api, name, "3,mon"), 422, "unknown_state")
    terminal = assert_status(request_action(api, name, "9,sun"))
    assert (terminal["action"], terminal["terminal"]) == (None, True)


def test_state_outside_the_observation_space_is_invalid(api):
    policy = api.train_policy(env="ThreeStates-v0")["policy"]
    for state in ("3", "-1", "1.5", "one", "", "NaN", "9" * 2000):
        assert_problem(request_action(api, policy, state), 422, "invalid_state")


def test_invalid_query_is_rejected(api, name):
    import_table(api, name, TABLE)
    route = f"/policy/{name}/action"
    assert "state is required" in assert_problem(api.http.get(route), 422)
    assert "Did you mean 'explain'" in assert_problem(request_action(api, name, "S1", explian="true"), 422)
    assert "twice" in assert_problem(api.http.get(f"{route}?state=S1&state=S2"), 422)
    assert "epsilon" in assert_problem(request_action(api, name, "S1", epsilon="nan"), 422)
    assert "no version 7" in assert_problem(request_action(api, name, "S1", version=7), 404)
    assert "no alias 'beta'" in assert_problem(request_action(api, name, "S1", version="beta"), 404)
    assert_problem(request_action(api, name, "S1", version="9" * 30), 404)
    assert f"Did you mean '{name}'" in assert_problem(request_action(api, name + "x", "S1"), 404)


def test_batch_takes_allowed_actions_for_each_state(service, name):
    import_table(service, name, TABLE)
    path, states, allowed = f"/policy/{name}/actions", ["S1"] * 4, [["A2"], None, ["A2", "A1"], ["A9"]]
    decisions = assert_status(service.http.post(path, json={"states": states, "allowed": allowed}))
    assert decisions["actions"] == ["A2", "A1", "A1", None]
    assert [(error["index"], error["code"]) for error in decisions["errors"]] == [(3, "no_allowed_action")]
    assert_problem(service.http.post(path, json={"states": states, "allowed": allowed[:1]}), 422, "invalid")
    client, expected = Client(service.url), ["A2", "A2", "A1", None]
    assert client.actions(name, states, allowed=["A2"], allowed_by_state=allowed).actions == expected
    assert client.download(name).actions(states, allowed=["A2"], allowed_by_state=allowed).actions == expected


def test_allowed_restricts_the_selection_and_the_fallback(api, name):
    api.train_policy(transitions=TRANSITIONS, policy=name, fallback_action="call")

    assert assert_status(request_action(api, name, "0,mon", allowed="wait,other"))["action"] == "wait"
    for state, options in (("5,fri", {}), ("3,tue", {"allowed": "order,call"})):
        decision = assert_status(request_action(api, name, state, **options))
        assert (decision["action"], decision["value"], decision["fallback"]) == ("call", None, True)
    assert_problem(request_action(api, name, "3,tue", allowed="order"), 422, "no_allowed_action")
    assert_problem(request_action(api, name, "5,fri", allowed="order"), 422, "no_allowed_action")


def test_explain_returns_q_values_and_visits(api, name):
    api.train_policy(transitions=TRANSITIONS, policy=name)
    decision = assert_status(request_action(api, name, "3,tue", explain="true"))
    assert decision["q_values"] == {"order": None, "wait": pytest.approx(2)}
    assert decision["visits"] == {"order": 0, "wait": 1}


def test_epsilon_greedy_frequencies_match_the_reported_probabilities(api, name):
    api.train_policy(transitions=TRANSITIONS, policy=name)
    decisions = request_actions(api, name, [[3, "tue"]] * 6000, epsilon=0.3, allowed="wait,order,new")

    propensities = dict(zip(decisions["actions"], decisions["probability"], strict=True))
    assert propensities == pytest.approx({"wait": 0.8, "order": 0.1, "new": 0.1})
    assert {a: n / 6000 for a, n in Counter(decisions["actions"]).items()} == pytest.approx(
        propensities, abs=0.035
    )
    assert sum(decisions["explored"]) / 6000 == pytest.approx(0.3, abs=0.035)
    single_candidate = assert_status(request_action(api, name, "3,tue", epsilon=1))
    assert (single_candidate["action"], single_candidate["explored"], single_candidate["probability"]) == (
        "wait",
        True,
        1,
    )


def test_exploration_never_selects_an_illegal_action(api, name):
    api.train_policy(transitions=[make_transition(0, "a", 1), make_transition(1, "b", 1)], policy=name)
    assert set(request_actions(api, name, [0] * 200, epsilon=1, allowed="a,b,c")["actions"]) == {"a"}


@pytest.mark.parametrize("copies", [1, 3000])
def test_batch_preserves_order_and_reports_errors_by_index(api, name, copies):
    api.train_policy(transitions=TRANSITIONS, policy=name)
    states = [[0, "mon"], None, "3,tue", [3, "mon"], {"stock": 9, "day": "sun"}]
    decisions = request_actions(api, name, states * copies)

    assert decisions["actions"] == ["order", None, "wait", None, None] * copies
    assert decisions["values"][:4] == pytest.approx([5, None, 2, None])
    assert [(e["index"], e["code"]) for e in decisions["errors"][:2]] == [
        (1, "invalid_state"),
        (3, "unknown_state"),
    ]
    assert decisions["terminal"][:5] == [False, False, False, False, True]
    assert request_actions(api, name, [])["actions"] == []


def test_batch_size_is_limited(api, name):
    import_table(api, name, TABLE)
    assert len(request_actions(api, name, ["S1"] * 100_000)["actions"]) == 100_000
    response = api.http.post(f"/policy/{name}/actions", json={"states": ["S1"] * 100_001})
    assert "100,000" in assert_problem(response, 413, "too_large")


def test_request_id_is_echoed_or_generated(api, name):
    import_table(api, name, TABLE)
    route = f"/policy/{name}/action?state=S1"
    for _ in range(2):
        assert api.http.get(route, headers={"X-Request-ID": "trace-7"}).headers["x-request-id"] == "trace-7"
    assert api.http.get(route).headers["x-request-id"] != api.http.get(route).headers["x-request-id"]


def test_security_headers_are_on_fast_path_and_flask_responses(api, name):
    import_table(api, name, TABLE)
    queries = [request_action(api, name, state) for state in ("S1", "S1", "S1", "unknown")]
    for response in (*queries, api.http.get("/policies"), api.http.get("/absent")):
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("path", ["/policy/any/actions", "/v2/models/any/infer"])
@pytest.mark.parametrize(("state", "count"), [(b"[],", 200_000), (b"1,", 7_000_000)])
def test_oversized_batch_is_rejected_before_parsing(service, path, state, count):
    unterminated_json = b'{"states":["\\\\",' + state * count
    assert "100,000" in assert_problem(service.http.post(path, content=unterminated_json), 413)


def test_brackets_in_labels_do_not_count_towards_the_batch_limit(service, name):
    import_table(service, name, TABLE)
    states = ['a"' + "[{" * 450] * 1500 + ["S3"]
    assert (
        assert_status(service.http.post(f"/policy/{name}/actions", json={"states": states}))["actions"][-1]
        == "A2"
    )
