"""The API in this process, with no job worker: a test runs the reward join at a time that it chooses."""

import time

import httpx
import pytest

from qdepot.app import create_app
from qdepot.data.codec import decode_rows
from qdepot.online.maintenance import join_loop
from qdepot.settings import Settings
from qdepot.storage import datasets, loops
from tests.support.api import assert_status

CONFIG = {"features": ["segment"], "actions": ["a", "b"], "default_reward": 0, "retrain_after": 10**9}


class LoopHarness:
    def __init__(self, app, policy):
        self.policy, self.path = policy, f"/policy/{policy}"
        self.database = app.extensions["qdepot"].database
        self.http = httpx.Client(transport=httpx.WSGITransport(app), base_url="http://localhost")

    def put_config(self, **fields):
        return self.http.put(f"{self.path}/online", json=CONFIG | fields)

    def start(self, **fields):
        return assert_status(self.put_config(**fields))

    def decide(self, state="x", **fields):
        return assert_status(self.http.post(f"{self.path}/decision", json={"state": state, **fields}))

    def decide_batch(self, states, **fields):
        return assert_status(self.http.post(f"{self.path}/decisions", json={"states": states, **fields}))

    def send_rewards(self, rewards_by_id, **fields):
        body = [{"decision_id": id, "reward": reward, **fields} for id, reward in rewards_by_id.items()]
        return assert_status(self.http.post(f"{self.path}/rewards", json=body))

    def read_loop(self):
        with self.database.read() as tx:
            return loops.find_loop(tx, self.policy)

    def join(self, seconds_later=601):
        while join_loop(self.database, self.read_loop(), time.time() + seconds_later):
            pass

    def get_results(self, **query):
        return assert_status(self.http.get(f"{self.path}/results", params=query))

    def read_rows(self):
        with self.database.read() as tx:
            snapshot = datasets.find_snapshot(tx, self.policy)
        return snapshot and decode_rows(snapshot.layout, datasets.read_chunks(self.database, snapshot))


@pytest.fixture(scope="session")
def sqlite_app(tmp_path_factory):
    return create_app(Settings(database_url=f"sqlite:///{tmp_path_factory.mktemp('online')}/qdepot.db"))


@pytest.fixture(scope="session")
def postgres_app(postgres):
    return create_app(Settings(database_url=postgres.create_database()))


@pytest.fixture
def loop(sqlite_app, name):
    return LoopHarness(sqlite_app, name)


@pytest.fixture(params=["sqlite_app", "postgres_app"])
def stored_loop(request, name):
    """Like `loop`, on each back end."""
    return LoopHarness(request.getfixturevalue(request.param), name)
