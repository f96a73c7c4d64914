import pytest

from tests.support.api import assert_problem, assert_status, make_bandit_model, make_transition


def test_a_version_is_evaluated_exactly_on_another_model_and_nothing_is_stored(client, name):
    client.train(transitions=make_bandit_model(a=1, b=0), policy=name, gamma=0.5)
    client.train(transitions=make_bandit_model(a=0, b=1), policy=name, promote="never")
    client.upload(name, [make_transition("here", "a", 3, "here"), make_transition("here", "b", 7)])

    job = client.evaluate(name, name)
    assert (job.report.value, job.report.value_error) == (pytest.approx(6), None)
    assert (job.version, job.promoted, job.request["version"]) == (None, None, 1)
    assert client.evaluate(name, name, gamma=0.9).report.value == pytest.approx(30)
    assert client.evaluate(name, name, version=2).report.value == pytest.approx(7)
    assert client.policy(name).versions == [1, 2]


def test_evaluation_follows_the_bins_constraints_and_horizon_of_the_version(client, name):
    def make_model(*states):
        return [make_transition(s, action, r, s) for s in states for action, r in (("run", 5), ("rest", 1))]

    forbid = [{"action": "run", "when": {"state": {"gt": 7}}}]
    client.train(transitions=make_model(2, 9), policy=name, bins=[[5]], forbid=forbid, horizon=3)
    client.upload(name, make_model(1, 8))

    assert client.evaluate(name, name).report.value == pytest.approx((15 + 3) / 2)


def test_an_evaluation_leaves_the_retraining_trigger(client, name):
    client.upload(name, make_bandit_model(a=1))
    client.train(dataset=name, policy=name, retrain_after=5)
    client.evaluate(name, name)

    assert client.policy(name).retraining.after == 5


def test_an_invalid_evaluation_names_the_cause(service, client, name):
    client.train(transitions=make_bandit_model(a=1), policy=name)
    client.upload(name, [make_transition("elsewhere", "z", 1)])
    client.upload(f"{name}-wide", [make_transition([1, 2], "a", 1, [1, 2])])

    for fields, message in [
        ({"dataset": "absent"}, "absent"),
        ({"version": 9}, "no version 9"),
        ({"version": "staging"}, "no alias 'staging'"),
        ({}, "serves none of the dataset's actions"),
        ({"dataset": f"{name}-wide"}, "has the features"),
    ]:
        response = service.http.post("/evaluate?wait=60", json={"policy": name, "dataset": name} | fields)
        assert message in assert_problem(response, 422)


def test_a_repeated_idempotency_key_returns_the_first_job(service, client, name):
    client.upload(name, make_bandit_model(a=1))
    client.train(dataset=name, policy=name)
    request = {"json": {"policy": name, "dataset": name}, "headers": {"Idempotency-Key": name}}

    first, second = (assert_status(service.http.post("/evaluate", **request), 202) for _ in range(2))
    assert first["id"] == second["id"]


def test_half_life_weights_the_newest_rows_of_an_evaluation(service, client, name):
    client.train(transitions=make_bandit_model(a=1), policy=name)
    client.upload(
        name, [{"state": "here", "action": "a", "reward": r, "done": True} for r in [0] * 50 + [1] * 50]
    )

    assert client.evaluate(name, name).report.value == pytest.approx(0.5)
    report = client.evaluate(name, name, half_life=5).report
    assert (report.value, report.log.half_life) == (pytest.approx(1024 / 1025), 5)
    response = service.http.post("/evaluate", json={"policy": name, "dataset": name, "half_life": "0d"})
    assert "half_life must be above 0" in response.text


def test_a_version_is_evaluated_on_a_log(client, name):
    client.train(transitions=make_bandit_model(a=1, b=0), policy=name)
    rows = [{"state": "here", "action": "ab"[i % 2], "reward": i % 4} for i in range(400)]
    client.upload(name, rows, one_step=True)

    report = client.evaluate(name, name).report
    assert (report.value, report.log.logged_value, report.log.improvement) == pytest.approx((1, 1.5, -0.5))
    assert report.value_error == pytest.approx(200**-0.5, rel=0.2) and report.log.rows == 400
