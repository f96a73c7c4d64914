"""`steps_left` and constraints on every route of a running service."""

import itertools
import operator
import random

import pytest

from qdepot.errors import NoAllowedAction, UnknownState
from tests.support.api import (
    assert_problem,
    assert_status,
    make_bandit_model,
    make_transition,
    request_action,
)

HARVEST_MODEL = [
    make_transition("small", "harvest", 1, "small"),
    make_transition("small", "grow", 0, "large"),
    make_transition("large", "harvest", 5, "small"),
]
ACTIONS = ["run", "slow", "repair"]
COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}
COMPARISONS["in"] = lambda value, values: value in values


def request_inference(service, policy, states, **parameters):
    tensor = {"name": "state", "datatype": "BYTES", "shape": [len(states), len(states[0])]}
    body = {
        "inputs": [tensor | {"data": [list(map(str, state)) for state in states]}],
        "parameters": parameters,
    }
    return service.http.post(f"/v2/models/{policy}/infer", json=body)


def copy_through_export(service, policy, format):
    exported = service.http.get(f"/policy/{policy}/table", params={"format": format}).content
    assert_status(service.http.post(f"/policy/{policy}-{format}/versions", content=exported), 201)
    return f"{policy}-{format}"


def test_every_route_accepts_steps_left(service, client, name):
    job = client.train(transitions=HARVEST_MODEL, policy=name, horizon=2)
    assert job.request["gamma"] == 1
    local, states = client.download(name), ["small", "small", "small", "large"]

    for steps_left, expected in ((None, "grow"), (2, "grow"), (1, "harvest")):
        assert client.action(name, "small", steps_left=steps_left).action == expected
        assert local.action("small", steps_left=steps_left).action == expected
        assert client.actions(name, ["small"], steps_left=steps_left, epsilon=0).actions == [expected]
        response = request_inference(service, name, [["small"]], steps_left=steps_left)
        assert assert_status(response)["outputs"][0]["data"] == [expected]
    batch = service.http.post(f"/policy/{name}/actions?steps_left=1", json={"states": states})
    assert assert_status(batch)["values"] == [1, 1, 1, 5]
    steps = [1, None, 3, 2]
    for decisions in (
        client.actions(name, states, steps_left=steps),
        local.actions(states, steps_left=steps),
    ):
        assert (decisions.actions, decisions.values) == (
            ["harvest", "grow", None, "harvest"],
            [1, 5, None, 6],
        )
        assert [error.index for error in decisions.errors] == [2]


def test_an_invalid_steps_left_is_rejected(service, name):
    service.train_policy(transitions=HARVEST_MODEL, policy=name, horizon=2)
    service.train_policy(transitions=HARVEST_MODEL, policy=name)

    assert "the horizon, 2" in assert_problem(request_action(service, name, "small", steps_left=3), 422)
    assert "steps_left" in assert_problem(request_action(service, name, "small", steps_left=0), 422)
    assert "no horizon" in assert_problem(
        request_action(service, name, "small", steps_left=1, version=2), 422
    )
    response = service.http.post(f"/policy/{name}/actions", json={"states": ["small"], "steps_left": [1, 2]})
    assert "2 items for 1 states" in assert_problem(response, 422)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"env": "CartPole-v1", "horizon": 5}, "requires a known model"),
        ({"env": "Taxi-v4", "horizon": 5, "steps": 10}, "Omit steps"),
        ({"env": "Taxi-v4", "horizon": 5, "algorithm": "sarsa", "steps": 10}, "Omit algorithm, steps"),
        ({"dataset": "log", "horizon": 5, "max_leaves": 4}, "Replace max_leaves with bins"),
        ({"env": "Taxi-v4", "forbid": [{"action": 0, "when": {"state": {"ge": 1}}}]}, "when.state.ge"),
        ({"env": "Taxi-v4", "forbid": [{"action": 0, "when": {"state": {}}}]}, "at least one of gte"),
    ],
)
def test_an_invalid_request_is_rejected(service, fields, message):
    assert message in assert_problem(service.http.post("/train", json=fields), 422)


def test_dropping_a_constraint_is_never_silent(service, name):
    request = {"transitions": make_bandit_model(safe=1, risky=2), "policy": name}
    service.train_policy(**request, forbid=[{"action": "risky"}])

    held, forced = service.train_policy(**request), service.train_policy(**request, promote="always")
    assert (held["promoted"], forced["promoted"]) == (False, True)
    assert "drops the live version's constraint" in held["reason"]
    assert "drops the live version's constraint" in forced["reason"]


def draw_rule(rng):
    wear = rng.choice(
        [{name: rng.randrange(1, 10) / 10} for name in ("gte", "gt", "lte", "lt")] + [{"in": [0.4]}]
    )
    line = {"line": {"in": rng.sample("abc", 2)}} if rng.random() < 0.5 else {}
    return {"action": rng.choice(ACTIONS[:2]), "when": {"wear": wear} | line}


def draw_rows(rng, is_model):
    states = [{"line": line, "wear": wear / 10} for line in "ab" for wear in range(0, 10, 2)]
    return [
        {"state": state, "action": action, "reward": rng.random() - ACTIONS.index(action)}
        | {"next_state": rng.choice(states)}
        | ({"probability": 1} if is_model else {"terminated": False})
        for state, action, _ in itertools.product(states, ACTIONS, range(1 if is_model else 12))
    ]


def is_forbidden(rules, state, action):
    features = dict(zip(("line", "wear"), state, strict=True))
    return any(
        rule["action"] == action
        and all(
            COMPARISONS[name](features[feature], operand)
            for feature, condition in rule["when"].items()
            for name, operand in condition.items()
        )
        for rule in rules
    )


@pytest.mark.parametrize(
    "seed", [0, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 4, 5, 7))]
)
def test_no_route_serves_a_forbidden_action(service, client, name, seed):
    rng = random.Random(seed)
    rules, is_model = [draw_rule(rng) for _ in range(3)], seed % 2 == 0
    fields = {"bins": {"wear": [0.45]} if seed < 4 else None, "horizon": 3 if seed in (2, 3) else None}
    fields["discretizer"] = "tree" if seed == 7 else None
    client.train(
        transitions=draw_rows(rng, is_model), policy=name, forbid=rules, fallback_action="run", **fields
    )
    states = [[line, wear / 20] for line in "abc" for wear in range(-1, 22)]
    copies = [copy_through_export(service, name, format) for format in ("npz", "json", "csv")]
    local, served = client.download(name), []

    for options in ({}, {"epsilon": 1}, {"epsilon": 0.5, "allowed": ACTIONS[:2]}, {"explain": True}):
        for policy in (name, *copies):
            served += zip(states, client.actions(policy, states, **options).actions, strict=True)
        served += zip(states, local.actions(states, **options).actions, strict=True)
        for state in rng.sample(states, 8):
            try:
                served.append((state, client.action(name, state, **options).action))
            except (NoAllowedAction, UnknownState):
                assert is_forbidden(rules, state, "run")
    answered = [state for state, action in served[: len(states)] if action]
    response = assert_status(request_inference(service, name, answered, epsilon=0.5))
    served += zip(answered, response["outputs"][0]["data"], strict=True)
    assert_status(service.http.put(f"/policy/{name}/online", json={"default_reward": 0}))
    online = assert_status(service.http.post(f"/policy/{name}/decisions", json={"states": states * 3}))
    assert any(online["actions"])
    served += zip(states * 3, online["actions"], strict=True)
    export = assert_status(service.http.get(f"/policy/{name}/table"))
    rows = [] if fields["discretizer"] else zip(export["states"], export["q"], strict=True)
    for state, q_values in rows:
        served += [
            (state, action) for action, q in zip(export["actions"], q_values, strict=True) if q is not None
        ]

    assert len({action for _, action in served} - {None}) > 1
    assert [pair for pair in served if is_forbidden(rules, *pair)] == []
