"""Requests are bounded by what they would build. benchmarks/limits.py measures the memory and latency."""

import gzip
import tempfile
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import chain

import numpy as np
import orjson
import pytest

from qdepot import limits
from qdepot.api import batch_response, large_requests
from qdepot.api.inference import tensors
from qdepot.api.request_body import SPOOLED_BODY_KEY, RequestBody
from qdepot.app import create_app
from qdepot.errors import Invalid
from qdepot.formats.request_body import spool_body
from qdepot.formats.tables import export as table_export
from qdepot.policy.rules import get_rule_set
from qdepot.policy.serialization import serialize_table
from qdepot.schemas.inference import Input
from qdepot.settings import Settings
from qdepot.storage.idempotency import make_record
from tests.support.trees import make_wide_tree_table

ROW = {"state": 0, "action": "a", "reward": 1, "next_state": 1, "terminated": True}
INFER_BODY = orjson.dumps({"inputs": [{"name": "state", "datatype": "INT64", "shape": [1], "data": [0]}]})


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    app = create_app(Settings(database_url=f"sqlite:///{tmp_path_factory.mktemp('large')}/qdepot.db"))
    client = app.test_client()
    for policy, label_size in (("short", 1), ("long", 300), ("longest", 998)):
        header = ",".join(f"{'a' * label_size}{index}" for index in range(20))
        assert (
            client.post(f"/policy/{policy}/versions", data=f"state,{header}\n0{',1' * 20}\n").status_code
            == 201
        )
    return client


def post_and_measure(client, path, body):
    """Return the response, and the peak of the memory that the request allocated, in MiB."""
    tracemalloc.start()
    try:
        return client.post(path, data=body), tracemalloc.get_traced_memory()[1] / limits.MIB
    finally:
        tracemalloc.stop()


def test_batch_with_a_large_response_is_rejected_before_it_is_built(client):
    response, peak_mib = post_and_measure(
        client, "/policy/long/actions?explain=true", orjson.dumps({"states": [0] * 100_000})
    )
    assert response.status_code == 413 and peak_mib < 20
    assert "the limit is 128 MiB. Send at most 10,2" in response.json["detail"]


def test_explained_batch_needs_little_more_memory_than_its_response(client):
    response, peak_mib = post_and_measure(
        client, "/policy/longest/actions?explain=true", orjson.dumps({"states": [0] * 1000})
    )
    assert len(response.json["q_values"]) == 1000 and response.content_length == len(response.data)
    assert peak_mib < 1.3 * response.content_length / limits.MIB


def test_chunked_batch_equals_the_whole_batch(client, monkeypatch):
    table = {
        "states": ["a", "b", "end"],
        "actions": [0],
        "q": [[1], [None], [None]],
        "terminal": [False, False, True],
    }
    assert client.post("/policy/chunked/versions", json=table).status_code == 201
    body = {"states": ["a", "a", "a", "end", "b", "a", "a", "a", [], "a"]}
    expected = [client.post(f"/policy/chunked/actions?explain={flag}", json=body).json for flag in (0, 1)]
    assert [error["index"] for error in expected[0]["errors"]] == [4, 8] and expected[0]["terminal"].index(
        True
    ) == 3
    monkeypatch.setattr(batch_response, "CHUNK_STATE_VALUES", 3)
    assert [
        client.post(f"/policy/chunked/actions?explain={flag}", json=body).json for flag in (0, 1)
    ] == expected


@pytest.mark.slow
def test_ten_million_empty_transitions_are_rejected_without_being_built(client):
    body = b'{"transitions": [' + b"{}," * 9_999_999 + b"{}]}"
    response, peak_mib = post_and_measure(client, "/train", body)
    assert (response.status_code, response.json["code"]) == (422, "invalid_rows") and peak_mib < 60


@pytest.mark.slow
def test_large_transitions_are_parsed_outside_the_web_worker(client):
    body = orjson.dumps({"policy": "inline", "transitions": [ROW] * 100_000, "gamma": 0.5})
    response, peak_mib = post_and_measure(client, "/train", body)
    assert response.json["request"]["gamma"] == 0.5 and peak_mib < 2 * len(body) / limits.MIB
    jobs = [client.post("/train", data=body, headers={"Idempotency-Key": "k"}).json for _ in range(2)]
    assert jobs[0]["id"] == jobs[1]["id"]
    assert (
        client.post(
            "/train", data=body.replace(b":1,", b":2,", 1), headers={"Idempotency-Key": "k"}
        ).status_code
        >= 400
    )


@pytest.mark.parametrize(
    ("path", "template", "item", "count", "cause"),
    [
        (
            "/train",
            b'{"env": "x", "start_states": [%b0]}',
            b"0,",
            limits.REQUEST_VALUES,
            "500,000 JSON values",
        ),
        ("/evaluate", b'{"policy": "%b"}', b"x", limits.REQUEST_BYTES, "8 MiB"),
        ("/policy/short/actions", b'{"states": [[%b0]]}', b"0,", limits.JSON_VALUES, "2,500,000 JSON values"),
        ("/policy/short/actions", b'{%b"states": []}', b'"unknown": 0,', 30_000, "10,000 members"),
    ],
)
def test_json_past_a_limit_names_it(client, path, template, item, count, cause):
    response = client.post(path, data=template % (item * count))
    assert response.status_code == 413 and cause in response.json["detail"]


def test_only_the_first_invalid_item_of_a_list_is_kept(client):
    body = orjson.dumps({"dataset": "d", "start_states": [None] * 40_000})
    response, peak_mib = post_and_measure(client, "/train", body)
    assert "start_states[0]" in response.json["detail"] and peak_mib < 20


def test_job_list_omits_large_fields(client):
    job = client.post(
        "/train", json={"transitions": [ROW], "policy": "listed", "start_states": [0] * 1000}
    ).json
    (listed,) = client.get("/jobs?policy=listed").json["items"]
    assert listed["request"] == job["request"] | {"start_states": "(2,001 bytes, not listed)"}
    assert client.get(f"/jobs/{job['id']}").json["request"]["start_states"] == [0] * 1000


def test_large_requests_wait_for_each_other_and_small_ones_do_not(client, monkeypatch):
    monkeypatch.setattr(limits, "LARGE_REQUEST_WAIT_SECONDS", 0.01)
    large_body = b'{"states": [0]}' + b" " * large_requests.LARGE_BYTES
    with client.application.test_request_context():
        large_requests.acquire_slot_if_large(limits.JSON_BYTES)
        with ThreadPoolExecutor() as executor:
            responses = executor.map(
                lambda body: client.post("/policy/short/actions", data=body), [large_body, large_body.strip()]
            )
            assert [response.status_code for response in responses] == [503, 200]
    for body, status in ((large_body + b"x", 400), (large_body, 200)):
        assert client.post("/policy/short/actions", data=body).status_code == status


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_inference_request_is_accepted_within_the_limit(client, monkeypatch, encoding, compress):
    def post_body(data):
        return client.post("/v2/models/short/infer", data=data, headers={"Content-Encoding": encoding})

    monkeypatch.setattr(limits, "JSON_BYTES", 2 * limits.MIB)
    for size, status in ((0, 200), (limits.JSON_BYTES, 200), (limits.JSON_BYTES + 1, 413)):
        assert post_body(compress(INFER_BODY.ljust(size))).status_code == status
    assert post_body(compress(INFER_BODY)[:-5]).status_code == post_body(INFER_BODY).status_code == 422


def test_inference_body_may_name_its_model_but_not_another_version(client):
    for version, status in (("", 200), ("1", 200), ("2", 422)):
        body = orjson.loads(INFER_BODY) | {"model_name": "short", "model_version": version}
        assert client.post("/v2/models/short/infer", json=body).status_code == status
    assert client.get("/v2/").json["name"] == "qdepot"


@pytest.mark.parametrize("encoding", ["flat", "nested", "numbers", "strings"])
def test_tensor_of_several_blocks_keeps_its_states_in_order(monkeypatch, encoding):
    monkeypatch.setattr(tensors, "_BLOCK_STATES", 2)
    states = np.arange(15).reshape(5, 3).astype("U2" if encoding == "strings" else "<i8")
    fields, binary = {"data": (states.ravel() if encoding == "flat" else states).tolist()}, b""
    datatype = "BYTES" if encoding == "strings" else "INT64"
    if encoding in ("numbers", "strings"):
        binary = tensors.encode_tensor(datatype, states.ravel().tolist())
        fields = {"parameters": {"binary_data_size": len(binary)}}

    def decode_states(state_count):
        tensor = Input(name="state", shape=[state_count, 3], datatype=datatype, **fields)
        return tensors.decode_states(tensor, memoryview(binary))

    assert decode_states(5) == states.tolist()
    for state_count in (4, 6):
        with pytest.raises(Invalid, match="shape"):
            decode_states(state_count)


def test_page_of_large_items_ends_early_and_omits_none(client, monkeypatch):
    names = [f"paged{index:02}" for index in range(12)]
    for name in names:
        assert client.put(f"/datasets/{name}", json=[ROW | {"action": "a" * 1000}]).status_code == 200
    for max_bytes, limit, page_count in (
        (limits.PAGE_BYTES, 12, 1),
        (limits.PAGE_BYTES, 8, 2),
        (1000, 12, 12),
    ):
        monkeypatch.setattr(limits, "PAGE_BYTES", max_bytes)
        pages, cursor = [], "paged"
        while cursor:
            page = client.get(f"/datasets?limit={limit}&cursor={cursor}").json
            pages.append([item["name"] for item in page["items"]])
            cursor = page["next"]
        assert (len(pages), list(chain(*pages))) == (page_count, names)


def test_csv_export_of_very_many_actions_round_trips_without_the_layout_check(client, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_COLUMNS", 10)
    monkeypatch.delattr(table_export, "infer_layout")
    assert client.post("/policy/copy/versions", data=client.get("/policy/short/table?format=csv").data).json
    tables = [client.get(f"/policy/{policy}/table?format=json").json for policy in ("short", "copy")]
    assert tables[0] == tables[1]


def test_concurrent_requests_build_the_rules_once():
    table = make_wide_tree_table(256, 1)
    with ThreadPoolExecutor() as executor:
        rule_sets = list(executor.map(get_rule_set, [table] * 4))
    assert len(set(map(id, rule_sets))) == 1


def test_large_upload_is_on_disk_once_and_its_idempotency_key_covers_all_of_it(client):
    body = b"state,action,reward,next_state\n" + b"here,a,1,there\n" * 20_000
    with tempfile.SpooledTemporaryFile(1) as file:
        file.write(body)
        file.seek(0)
        environ = {SPOOLED_BODY_KEY: file, "wsgi.input": file, "CONTENT_LENGTH": str(len(body))}
        with client.application.test_request_context(
            headers={"Idempotency-Key": "k"}, environ_overrides=environ
        ):
            request_body = RequestBody(len(body))
            with spool_body(request_body.open_file(), gzipped=False) as spooled:
                assert spooled is file and spooled.read() == body
            assert request_body.get_idempotency_record() == make_record("k", [sha256(body).digest()])


def test_open_row_exports_are_limited(client, monkeypatch):
    monkeypatch.setattr(limits, "LARGE_REQUEST_WAIT_SECONDS", 0.01)
    assert client.put("/datasets/exported", json=[ROW]).status_code == 200
    for _ in range(2):
        responses = [client.get("/datasets/exported/rows") for _ in range(limits.ROW_EXPORTS + 1)]
        assert [response.status_code for response in responses] == [200] * limits.ROW_EXPORTS + [503]
        for response in responses:
            response.close()


def test_decisions_are_bounded_by_their_actions(client):
    config = {"features": ["x"], "actions": ["a" * 1000], "default_reward": 0}
    assert client.put("/policy/loop/online", json=config).status_code == 200
    response = client.post("/policy/loop/decisions", json={"states": [0] * 40_000})
    assert response.status_code == 413 and "128 MiB" in response.json["detail"]


def test_rules_are_bounded(client, monkeypatch):
    assert (
        client.post("/policy/tree/versions", data=serialize_table(make_wide_tree_table(8, 900))).status_code
        == 201
    )
    with monkeypatch.context() as patch:
        patch.setattr(limits, "RULES_BYTES", 100_000)
        assert "max_leaves" in client.get("/policy/tree/rules").json["detail"]
    assert len(client.get("/policy/tree/rules").json["rules"]) == 8
    response = client.post("/policy/tree/actions?explain=true", json={"states": [[0, "other"]] * 5000})
    assert response.status_code == 413 and "128 MiB" in response.json["detail"]
