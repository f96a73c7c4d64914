import gzip
import io
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

from qdepot import errors
from qdepot.client.options import TrainingOptions
from qdepot.schemas.column_roles import ColumnOptions
from qdepot.schemas.datasets import ColumnNames
from qdepot.schemas.training import TrainRequest
from tests.support.api import LONG_RUNNING_REQUEST, make_bandit_model, make_transition

SPECIAL_LABELS = ["a,b", 'say "hi"', "雪 ☃", "50% & more+#?", "[1,2]", "(x)", "007", "=SUM(1)", "a/b", "None"]
CSV = b"state,action,reward,next_state,terminated\na,go,1,b,0\nb,go,2,c,1\n"


@pytest.fixture(params=["remote", "downloaded"])
def make_policy(request, client):
    """A factory of remote or downloaded policies, which must return the same decisions."""

    class RemotePolicy(namedtuple("Remote", "policy")):
        def action(self, state, **options):
            return client.action(self.policy, state, **options)

        def actions(self, states, **options):
            return client.actions(self.policy, states, **options)

    return RemotePolicy if request.param == "remote" else client.download


def test_train_waits_for_the_job_and_serves_its_policy(client, name):
    job = client.train("Taxi-v4", policy=name, seed=np.int64(1))
    assert (job.status, job.version, job.promoted) == ("succeeded", 1, True)
    assert job.report.value == pytest.approx(6.327464)
    assert client.action(name, 328).action == 1
    assert client.curve(job).optimal_value == pytest.approx(6.327464)
    assert [listed.id for listed in client.jobs(policy=name)] == [job.id]
    local = pickle.loads(pickle.dumps(client.download(name)))
    assert local.action(328, explain=True) == client.action(name, 328, explain=True)
    assert local.actions(np.arange(501)) == client.actions(name, np.arange(501))


def test_a_job_can_be_submitted_polled_and_cancelled(client):
    job = client.train(**LONG_RUNNING_REQUEST, wait=False)
    assert not job.finished and not client.wait(job, 0.05).finished
    with pytest.raises(errors.JobFailed, match="cancelled") as raised:
        client.wait(job.id, on_progress=client.cancel)
    assert raised.value.extensions["job"]["status"] == client.job(job).status == "cancelled"


def test_a_failed_job_raises(client):
    with pytest.raises(errors.JobFailed) as raised:
        client.train(**LONG_RUNNING_REQUEST, timeout=0.1)
    assert raised.value.extensions["job"]["status"] == "failed"


def test_special_character_labels_round_trip_as_states_and_actions(client, make_policy, name):
    client.import_table(
        name, {"states": SPECIAL_LABELS, "actions": SPECIAL_LABELS, "q": np.eye(len(SPECIAL_LABELS))}
    )
    policy = make_policy(name)
    for label in SPECIAL_LABELS:
        assert policy.action(label).action == policy.action(np.str_(label)).action == label
        assert policy.action("007", allowed=[label]).action == label
    assert policy.actions(np.array(SPECIAL_LABELS)).actions == SPECIAL_LABELS
    for missing_value in (None, np.nan):
        with pytest.raises(errors.InvalidState):
            policy.action(missing_value)


def test_all_numeric_types_encode_the_same_state(client, make_policy, name):
    client.import_table(name, {"states": [1, -3, 1e-7], "actions": [0, 1, 2], "q": np.eye(3)})
    policy = make_policy(name)
    for state in (
        1,
        1.0,
        "1",
        True,
        np.True_,
        np.uint8(1),
        np.float32(1),
        np.array(1),
        np.array([1]),
        (1,),
        Decimal(1),
    ):
        assert policy.action(state).action == 0 and policy.actions([state]).actions == [0]
    assert policy.actions(state for state in (-3, np.float64(1e-7))).actions == [1, 2]
    assert [policy.action(state).action for state in (-3, np.float64(1e-7))] == [1, 2]
    for allowed in (np.array([1]), {1}, range(1, 2), 1, "1"):
        assert policy.action(1, allowed=allowed).action == 1
    assert policy.action(1, epsilon=np.float32(1)).probability == pytest.approx(1 / 3)
    assert policy.actions([9]).errors[0].code == "unknown_state"
    with pytest.raises(errors.Invalid, match="epsilon"):
        policy.action(1, epsilon=2)
    with pytest.raises(errors.Invalid, match="mask"):
        policy.action(1, allowed=np.array([0, 0, 1], np.int8))
    with pytest.raises(errors.Invalid, match="list of states"):
        policy.actions("11")


def test_a_multi_feature_state_may_be_a_tuple_an_array_or_a_dict(client, make_policy, name):
    rows = [
        make_transition({"x": np.int8(x), "y": 1 - x}, f"a{x}", np.float32(1), {"x": 9, "y": 9})
        for x in (0, 1)
    ]
    client.train(transitions=iter(rows), policy=name)
    policy = make_policy(name)
    point = namedtuple("Point", "x y")
    states = [
        (1, 0),
        [np.int64(1), False],
        np.array([1.0, 0]),
        np.array([[1, 0]]),
        {"y": 0, "x": 1},
        point(1, 0),
    ]
    assert [policy.action(state).action for state in states] == policy.actions(states).actions == ["a1"] * 6
    assert policy.actions(np.array([[0, 1], [1, 0]])).actions == ["a0", "a1"]
    assert policy.action((9, 9)).terminal


def test_error_responses_raise_the_matching_exception_class(client, name):
    client.import_table(name, np.eye(2))
    with pytest.raises(errors.InvalidState) as raised:
        client.action(name, (1, 2))
    assert raised.value.code == "invalid_state" and "not a state" in raised.value.detail
    with pytest.raises(errors.NotFound):
        client.action(name, 0, version="beta")
    with pytest.raises(errors.Conflict):
        client.delete_version(name, 1)
    with pytest.raises(errors.InvalidRows) as raised:
        client.upload(name, CSV.replace(b"go,2", b"go,x"))
    assert raised.value.extensions["column"] == "reward"
    with pytest.raises(errors.Invalid, match="Did you mean 'gamma'"):
        client.train("Taxi-v4", gama=0.9)
    with pytest.raises(errors.Invalid, match="alpha should be a finite number"):
        client.train("Taxi-v4", alpha=np.nan)
    with pytest.raises(errors.Invalid, match="equal length"):
        client.import_table(name, [[1, 2], [3]])
    with pytest.raises(errors.Invalid, match="cannot be serialized"):
        client.action(name, object())


def test_a_name_with_a_slash_is_rejected(client, name):
    client.import_table(name, np.eye(2))
    client.import_table(name, [[0, 1], [1, 0]])
    with pytest.raises(errors.Invalid, match="not a valid name"):
        client.delete_policy(f"{name}/versions/2")
    assert client.policy(name).versions == [1, 2]


def test_rows_are_uploaded_from_paths_bytes_files_and_iterables(client, name, tmp_path):
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(CSV))
    row = {"state": "a", "action": "go", "reward": np.float32(1), "next_state": "b", "terminated": np.True_}
    sources = [path, str(path), CSV, io.BytesIO(CSV), io.StringIO(CSV.decode()), (row for _ in range(2))]
    assert [client.upload(name, source, append=True).rows for source in sources] == [2, 4, 6, 8, 10, 12]
    assert client.upload(name, CSV).rows == client.dataset(name).rows == 2
    with pytest.raises(errors.Invalid, match="No such file"):
        client.upload(name, tmp_path / "absent.csv")
    client.delete_dataset(name)
    assert name not in [dataset.name for dataset in client.datasets()]


def test_feedback_appends_to_a_dataset_with_mapped_columns(client, name):
    log = b"Stock,Day,Order,Profit,S2,D2,Over\n1,mon,5,1,0,tue,1\n"
    columns = {"action": "Order", "reward": "Profit", "next_state": ("S2", "D2"), "terminated": "Over"}
    client.upload(name, log, state=["Stock", "Day"], **columns)
    step = {"action": np.int64(7), "reward": np.float64(3), "next_state": (0, "tue"), "terminated": True}
    assert client.feedback(name, state=(2, "mon"), **step).rows == 2
    assert client.feedback(name, state={"Stock": 3, "Day": "mon"}, **step).rows == 3
    client.train(dataset=name, policy=name)
    assert client.actions(name, [(1, "mon"), (2, "mon"), (3, "mon")]).actions == [5, 7, 7]


def test_promote_canary_and_rollback_update_the_alias(client, name):
    for _ in range(4):
        client.import_table(name, np.eye(2))
    client.promote(name, 3)
    assert client.promote(name).aliases["live"].version == 4
    client.canary(name, np.int64(2), 1)
    assert client.action(name, 0, key="user 1").version == 2
    assert [client.rollback(name).aliases["live"].version for _ in range(3)] == [4, 3, 1]
    with pytest.raises(errors.Conflict, match="older than 1"):
        client.rollback(name)
    client.promote(name, 2, alias="beta")
    assert client.download(name, "beta").version == 2
    client.delete_alias(name, "beta")
    client.delete_version(name, 2)
    assert [version.version for version in client.versions(name)] == [4, 3, 1]
    client.delete_policy(name)
    assert name not in [policy.id for policy in client.policies()]


def test_every_export_format_imports_to_the_same_actions(client, name):
    client.train(transitions=make_bandit_model(left=1, right=2), policy=name)
    for format in ("json", "csv", "npz"):
        version = client.import_table(name, client.export(name, 1, format=format)).version
        assert client.actions(name, ["here", "end"], version=version).actions == ["right", None]


def test_threads_share_a_client_without_mixing_responses(client, name):
    client.import_table(name, np.eye(40))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda state: client.action(name, state).action, range(40))) == list(range(40))


def test_typed_keywords_match_the_api_fields():
    assert {*TrainingOptions.__annotations__, "env"} == set(TrainRequest.model_fields)
    assert set(ColumnOptions.__annotations__) == set(ColumnNames.model_fields)
