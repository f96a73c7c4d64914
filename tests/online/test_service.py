"""The loop in a running service: the fast path, the worker's join, retraining, the client and the example."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from qdepot import Client
from qdepot.errors import NotFound
from qdepot.registry.retraining import retrain_if_outdated
from qdepot.storage.database import Database
from tests.support.api import import_table
from tests.support.service import wait_until


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


def wait_for_retraining(client, policy):
    wait_until(lambda: not client.results(policy).pending)
    wait_until(lambda: all(job.finished for job in client.jobs(policy=policy)))


def run_batch(client, policy, rates, rng, count=400):
    """Send Bernoulli rewards with `rates` by action, and return each action's share."""
    batch = client.decisions(policy, ["x"] * count)
    rewards = (rng.random(count) < [rates[action] for action in batch.actions]).astype(float)
    client.rewards(
        policy, [{"decision_id": i, "reward": r} for i, r in zip(batch.decision_ids, rewards, strict=True)]
    )
    wait_for_retraining(client, policy)
    return {action: batch.actions.count(action) / count for action in rates}


def test_pipelined_responses_stay_in_order(service, client, name):
    client.start_online(name, features=["segment"], actions=["a", "b"], default_reward=0)
    decision = "POST /policy/{}/decision HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{}"
    bodies = [json.dumps({"state": "x", "decision_id": f"id{index}"}) for index in range(4)]
    first, *others = (decision.format(name, len(body), body) for body in bodies)
    health = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(first.encode())  # Loads the loop, so that the next one takes the fast path.
        received = b""
        while b"recorded" not in received:
            received += connection.recv(4096)
        connection.sendall(("".join(others) + health).encode())
        received += connection.makefile("rb").read()
    assert re.findall(rb'"(id\d|ok)"', received) == [b"id0", b"id1", b"id2", b"id3", b"ok"]
    assert received.count(b'"recorded":true') == 4


def test_loop_on_an_imported_policy_finds_an_added_action(service, client, name):
    import_table(service, name, "state,a,b\nx,1,0\n")
    client.start_online(name, actions=["c"], default_reward=None)
    rng = np.random.default_rng(0)
    shares = [run_batch(client, name, {"a": 0.3, "b": 0.1, "c": 0.9}, rng, 1000) for _ in range(3)]
    assert shares[0]["a"] > 0.85 and shares[-1]["c"] > 0.85
    assert client.action(name, "x").action == "c"
    with pytest.raises(NotFound, match="no decision 'unknown'"):
        client.reward(name, "unknown", 1)

    # A job submitted by hand leaves the loop's retraining on.
    client.train(dataset=name, policy=name)
    assert client.policy(name).retraining.dataset == name


def test_failing_retraining_raises_an_alert(client, name):
    client.start_online(
        name, features=["s"], actions=["a"], default_reward=None, train={"start_states": ["y"]}
    )
    run_batch(client, name, {"a": 0.5}, np.random.default_rng(0))
    [alert] = client.results(name).alerts
    assert alert.code == "retraining_failing" and "start_states" in alert.detail


@pytest.mark.slow
def test_loop_recovers_after_the_best_action_changes(client, name):
    client.start_online(name, features=["segment"], actions=["a", "b", "c"], default_reward=None)
    rng = np.random.default_rng(1)
    before = [run_batch(client, name, {"a": 0.6, "b": 0.3, "c": 0.3}, rng, 1000) for _ in range(4)]
    after = [run_batch(client, name, {"a": 0.3, "b": 0.3, "c": 0.7}, rng, 1000) for _ in range(10)]
    assert before[-1]["a"] > 0.9 and after[-1]["c"] > 0.8


@pytest.mark.slow
def test_loop_on_an_environment_keeps_its_action_names_and_discount(client, name):
    client.train("Taxi-v4", policy=name, gamma=0.9)
    assert client.start_online(name, default_reward=None).train["gamma"] == 0.9
    decision = client.decision(name, 328, allowed=["north"], episode=1)
    assert (decision.action, decision.propensity, decision.version) == (1, 1, 1)
    batch = client.decisions(name, [328] * 100)
    client.rewards(
        name, [{"decision_id": id, "reward": -1} for id in [decision.decision_id, *batch.decision_ids]]
    )
    wait_for_retraining(client, name)
    job = next(client.jobs(policy=name))
    assert (job.status, job.promoted) == ("succeeded", False)
    assert client.decision(name, 14).version == 1 and client.decision(name, 328).version == 2


@pytest.mark.slow
def test_example_proves_a_gain_over_the_holdout(service):
    script = Path(__file__).parents[2] / "examples" / "offers.py"
    output = subprocess.check_output(
        [sys.executable, script], env=os.environ | {"QDEPOT_URL": service.url}, text=True
    )
    lower, upper = map(float, re.search(r"between (\S+) and (\S+)\.\n", output).groups())
    assert 0 < lower < upper < 0.35


@pytest.mark.slow
def test_default_schedule_retrains_an_old_version_before_the_rows_grow_by_a_tenth(service, client, name):
    client.start_online(name, features=["segment"], actions=["a", "b"], default_reward=None)
    for count in (1000, 60):
        run_batch(client, name, {"a": 0.5, "b": 0.5}, np.random.default_rng(0), count)
    database = Database(f"sqlite:///{service.directory}/qdepot.db")
    for seconds_later, expected_rows in ((60, 1000), (7200, 1060)):
        with database.write() as tx:
            retrain_if_outdated(tx, name, time.time() + seconds_later)
        assert client.wait(next(client.jobs(policy=name))).report.log.rows == expected_rows
