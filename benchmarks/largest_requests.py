"""The requests of `benchmarks.limits`, in groups. A group may set up its policies between two requests."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import orjson

from qdepot import limits
from qdepot.policy.serialization import serialize_table
from tests.support.api import assert_status, import_table, submit_job
from tests.support.service import Service
from tests.support.trees import make_wide_tree_table

STATE_COUNT = limits.BATCH_STATES
FEATURE_COUNT = limits.JSON_VALUES // STATE_COUNT - 2
UPLOAD_HEADER = b"state,action,reward,next_state\n"
UPLOAD_ROW = b"%b%%08d,a,1.5,%b%%08d\n" % ((b"s" * (limits.LABEL_CHARACTERS - 8),) * 2)
LOG_ROW = {"state": 1234, "action": "a", "reward": 1.5, "next_state": 1235, "terminated": False}


@dataclass(frozen=True)
class Request:
    route: str
    status: int
    body: bytes | Callable[[], Iterator[bytes]] = b""
    """A function streams the body, which is chunked unless `headers` has a Content-Length."""
    headers: dict[str, str] = field(default_factory=dict)
    concurrency: int = 1


def encode_array(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_repeated(template: bytes, item: object, count: int) -> bytes:
    """Return `template` with %b replaced by a JSON array of `count` times `item`."""
    return template % (b"[" + b",".join([orjson.dumps(item)] * count) + b"]")


def import_labelled_table(service: Service, policy: str, label_size: int) -> None:
    header = ",".join(f"{'a' * label_size}{index}" for index in range(20))
    import_table(service, policy, f"state,{header}\n0{',0.1234567890123456' * 20}\n")


def list_batch_requests(service: Service) -> Iterator[Request]:
    def encode_states(state: object, count: int = STATE_COUNT) -> bytes:
        return encode_repeated(b'{"states": %b}', state, count)

    for policy, label_size in (("short", 4), ("long", 300), ("longest", limits.LABEL_CHARACTERS - 2)):
        import_labelled_table(service, policy, label_size)
    wide_state = ["s" * 24] * FEATURE_COUNT
    import_table(service, "wide", orjson.dumps({"states": [wide_state], "actions": [0], "q": [[1]]}))
    yield Request("POST /policy/short/actions?explain=true", 200, encode_states(0), concurrency=2)
    yield Request("POST /policy/long/actions?explain=true", 200, encode_states(0, 10_000), concurrency=4)
    yield Request("POST /policy/long/actions?explain=true", 413, encode_states(0))
    yield Request("POST /policy/longest/actions", 200, encode_states(0), concurrency=4)
    yield Request("POST /policy/short/actions", 200, encode_states(1, 60_000))
    yield Request("POST /policy/short/actions", 200, encode_states("x" * 660))
    yield Request("POST /policy/short/actions", 413, encode_states(0, STATE_COUNT + 1))
    yield Request("POST /policy/short/actions", 413, encode_states(0).ljust(limits.JSON_BYTES + 1))
    yield Request("POST /policy/wide/actions", 200, encode_states(wide_state), concurrency=4)
    yield Request("POST /policy/wide/actions", 413, encode_states([0] * (FEATURE_COUNT + 1)))


def list_inference_requests(service: Service) -> Iterator[Request]:
    def encode_input(shape: list[int], datatype: str = "FP64", **fields: object) -> bytes:
        return orjson.dumps({"inputs": [{"name": "state", "shape": shape, "datatype": datatype, **fields}]})

    def make_binary_request(route: str, status: int, shape: list[int], datatype: str, data: bytes) -> Request:
        json = encode_input(shape, datatype, parameters={"binary_data_size": len(data)})
        return Request(route, status, json + data, {"Inference-Header-Content-Length": str(len(json))})

    import_labelled_table(service, "longest", limits.LABEL_CHARACTERS - 2)
    yield Request(
        "POST /v2/models/longest/infer", 200, encode_input([STATE_COUNT], data=[0] * STATE_COUNT), {}, 4
    )
    width = limits.JSON_VALUES // STATE_COUNT
    for feature_count, status in ((width - 1, 200), (width, 200), (width + 1, 413)):
        policy, shape = f"wide{feature_count}", [STATE_COUNT, feature_count]
        import_table(
            service, policy, orjson.dumps({"states": [[0.5] * feature_count], "actions": [0], "q": [[1]]})
        )
        route, data = f"POST /v2/models/{policy}/infer", np.full(shape, 0.5).ravel()
        if feature_count < width:
            yield Request(route, status, encode_input(shape, data=data.tolist()))
        else:
            yield make_binary_request(route, status, shape, "FP64", data.tobytes())
    shape, label = [STATE_COUNT, width - 1], "s" * 22
    import_table(service, "text", orjson.dumps({"states": [[label] * shape[1]], "actions": [0], "q": [[1]]}))
    rows = [[label] * shape[1]] * (STATE_COUNT - 1)
    yield Request("POST /v2/models/text/infer", 200, encode_input([len(rows), shape[1]], "BYTES", data=rows))
    data = (len(label).to_bytes(4, "little") + label.encode()) * (shape[0] * shape[1])
    yield make_binary_request("POST /v2/models/text/infer", 200, shape, "BYTES", data)
    compressed = zlib.compress(bytes(limits.JSON_BYTES + 1))
    yield Request("POST /v2/models/longest/infer", 413, compressed, {"Content-Encoding": "deflate"}, 8)


def list_job_requests(service: Service) -> Iterator[Request]:
    row_count = (limits.JSON_BYTES - 100) // (len(orjson.dumps(LOG_ROW)) + 1)
    yield Request(
        "POST /train", 202, encode_repeated(b'{"transitions": %b}', LOG_ROW, row_count), concurrency=2
    )
    yield Request("POST /train", 413, encode_repeated(b'{"transitions": %b}', LOG_ROW, row_count + 2))
    yield Request("POST /train", 422, encode_repeated(b'{"transitions": %b}', {}, 10_000_000))
    assert_status(service.http.put("/datasets/log", json=[LOG_ROW]))
    template, count = b'{"policy": "probe", "dataset": "log", "start_states": %b}', limits.REQUEST_VALUES - 10
    for route in ("POST /train", "POST /evaluate"):
        yield Request(route, 202, encode_repeated(template, "s" * 13, count), concurrency=2)
        yield Request(route, 422, encode_repeated(template, None, count))
        yield Request(route, 413, encode_repeated(template, 0, limits.REQUEST_VALUES))
    job_id = assert_status(service.http.get("/jobs?limit=1"))["items"][0]["id"]
    yield Request(f"GET /jobs/{job_id}", 200, concurrency=4)
    yield Request(f"POST /jobs/{job_id}/cancel", 200)
    for _ in range(100):
        submit_job(service, dataset="log", start_states=[0] * 1000)
    yield Request(f"GET /jobs?limit={limits.PAGE_ITEMS}", 200, concurrency=4)


def list_table_requests(_: Service) -> Iterator[Request]:
    q = np.random.default_rng(0).integers(100, size=(limits.TABLE_CELLS // 10 + 1, 10)).astype(float)
    yield Request("POST /policy/large/versions", 201, encode_array(q[1:]), concurrency=2)
    yield Request("POST /policy/large/versions", 413, encode_array(q))
    yield Request("GET /policy/large/action?state=0", 200, concurrency=4)
    for view in ("visualization", "rows", "changes?since=1"):
        yield Request(f"GET /dashboard/policy/large/{view}", 200, concurrency=4)
    yield Request("PUT /policy/large/aliases/live", 200, b'{"version": 2}')
    yield Request("POST /policy/large/rollback", 200)
    yield Request("GET /policy/large/table?format=npz", 200, concurrency=4)
    yield Request("GET /policy/large/table?format=json", 200, concurrency=2)
    yield Request("GET /policy/large/table?format=csv", 200)


def list_label_requests(_: Service) -> Iterator[Request]:
    """Tables whose size is in their labels."""
    labels = [f"label-{index:014}" for index in range(limits.TABLE_ACTIONS)]
    for policy, table, state in (
        ("states", {"states": labels, "actions": [0], "q": [[1]] * len(labels)}, labels[0]),
        ("actions", {"states": [0], "actions": labels, "q": [[1] * len(labels)]}, 0),
    ):
        yield Request(f"POST /policy/{policy}/versions", 201, orjson.dumps(table))
        yield Request(f"GET /policy/{policy}/action?state={state}", 200, concurrency=4)
        yield Request(f"GET /v2/models/{policy}", 200)
        yield Request(f"GET /dashboard/policy/{policy}/rows", 200)
        for file_format in ("npz", "json", "csv"):
            yield Request(f"GET /policy/{policy}/table?format={file_format}", 200)


def list_rule_requests(service: Service) -> Iterator[Request]:
    for policy, label_size, status in (("tree", 50, 200), ("verbose", 900, 413)):
        import_table(service, policy, serialize_table(make_wide_tree_table(limits.TREE_LEAVES, label_size)))
        yield Request(f"GET /policy/{policy}/action?state=0,other&explain=true", status)
        for file_format in ("json", "text", "sql"):
            yield Request(f"GET /policy/{policy}/rules?format={file_format}", status, concurrency=2)
    for count, status in ((10_000, 200), (STATE_COUNT, 413)):
        body = encode_repeated(b'{"states": %b}', [0, "other"], count)
        yield Request("POST /policy/tree/actions?explain=true", status, body)


def list_dataset_requests(service: Service) -> Iterator[Request]:
    lines = "".join(f"{index},a,0.12345678901234567,{index + 1},0\n" for index in range(10**6, 10**6 + 1000))
    csv = b"state,action,reward,next_state,terminated\n" + lines.encode() * 2500
    yield Request("PUT /datasets/log", 200, csv, concurrency=2)
    yield Request("POST /datasets/log", 200, csv)
    yield Request("PUT /datasets/log", 413, b"state" + b"," * limits.UPLOAD_COLUMNS)
    for file_format in ("csv", "jsonl", "parquet"):
        yield Request(f"GET /datasets/log/rows?format={file_format}&stop=300000", 200, concurrency=2)
    yield Request("DELETE /datasets/log/rows?start=1000&stop=4000000", 200)
    actions = [str(index).ljust(limits.LABEL_CHARACTERS, "a") for index in range(limits.ACTIONS_LISTED + 1)]
    yield Request("PUT /datasets/log/actions", 200, orjson.dumps({"actions": actions[1:]}))
    yield Request("PUT /datasets/log/actions", 422, orjson.dumps({"actions": actions}))
    for index in range(20):
        assert_status(service.http.put(f"/datasets/actions{index}", json=[LOG_ROW]))
        assert_status(service.http.put(f"/datasets/actions{index}/actions", json={"actions": actions[1:]}))
    yield Request("GET /datasets", 200, concurrency=4)
    states = ",".join(f"s{index}" for index in range(limits.STATE_FEATURES))
    labels = (f"{index:01000}".replace("0", "s") for index in range(250 * limits.STATE_FEATURES))
    csv = f"action,reward,{states}\n" + "".join(
        f"a,1,{','.join(state)}\n" for state in zip(*[labels] * limits.STATE_FEATURES, strict=True)
    )
    yield Request(f"PUT /datasets/wide?one_step=true&state={states}", 200, csv.encode())
    for file_format in ("csv", "jsonl", "parquet"):
        yield Request(f"GET /datasets/wide/rows?format={file_format}", 200, concurrency=limits.ROW_EXPORTS)
    yield Request("DELETE /datasets/wide/rows?start=2&stop=2", 200)


def stream_log(size_bytes: int) -> Iterator[bytes]:
    """Yield a CSV of `size_bytes`, with a new label in each row. Empty lines pad it to that size."""
    yield UPLOAD_HEADER
    row_count, padding = divmod(size_bytes - len(UPLOAD_HEADER), len(UPLOAD_ROW % (0, 0)))
    for start in range(0, row_count, 500):
        yield b"".join(UPLOAD_ROW % (index, index + 1) for index in range(start, min(start + 500, row_count)))
    yield b"\n" * padding


def list_upload_requests(service: Service) -> Iterator[Request]:
    def make_request(route: str, status: int, size_bytes: int) -> Request:
        return Request(route, status, partial(stream_log, size_bytes), {"Content-Length": str(size_bytes)})

    yield make_request("PUT /datasets/log", 200, limits.UPLOAD_BYTES)
    row_count = (limits.UPLOAD_BYTES - len(UPLOAD_HEADER)) // len(UPLOAD_ROW % (0, 0))
    last_row = assert_status(service.http.get(f"/datasets/log/rows?format=jsonl&start={row_count}"))
    assert last_row["next_state"].endswith(f"{row_count:08}")
    yield make_request("POST /dashboard/preview", 200, limits.UPLOAD_BYTES)
    yield make_request("PUT /datasets/log", 413, limits.UPLOAD_BYTES + 1)
    yield Request("POST /datasets/log", 413, partial(stream_log, limits.UPLOAD_BYTES + 1))
    # Gzip members of 1 MiB. The random bytes keep the first body within GZIP_RATIO.
    random_bytes = np.random.default_rng(0).bytes(limits.MIB // limits.GZIP_RATIO)
    for route, content, size_bytes in (
        ("PUT /datasets/log", random_bytes, limits.EXPANDED_UPLOAD_BYTES),
        ("POST /policy/large/versions", b"", limits.GZIP_BYTES_AT_ANY_RATIO),
    ):
        body = gzip.compress(content.ljust(limits.MIB)) * (size_bytes // limits.MIB) + gzip.compress(b" ")
        yield Request(route, 413, body, {"Content-Encoding": "gzip"})
    assert assert_status(service.http.get("/datasets/log"))["rows"] == row_count


def list_online_requests(_: Service) -> Iterator[Request]:
    actions = [f"{'a' * 330}{index}" for index in range(limits.ONLINE_ACTIONS)]
    features = [f"feature{index}" for index in range(FEATURE_COUNT - 3)]
    config = {"features": features, "actions": actions, "default_reward": 0}
    yield Request("PUT /policy/loop/online", 200, orjson.dumps(config))
    yield Request("PUT /policy/loop/online", 422, orjson.dumps(config | {"actions": [*actions, "b"]}))
    ids, state = [str(index).ljust(100, "i") for index in range(STATE_COUNT)], ["s" * 14] * len(features)
    batch = {"states": [state] * STATE_COUNT, "decision_ids": ids, "keys": ids, "episodes": ids}
    yield Request("POST /policy/loop/decisions", 200, orjson.dumps(batch))
    yield Request("POST /policy/loop/decisions", 413, encode_repeated(b'{"states": %b}', 0, STATE_COUNT + 1))
    yield Request("POST /policy/loop/decision", 200, orjson.dumps({"state": state, "allowed": actions}))
    rewards = [{"decision_id": decision_id, "reward": 1} for decision_id in ids]
    yield Request("POST /policy/loop/rewards", 200, orjson.dumps(rewards), concurrency=2)
    yield Request("POST /policy/loop/rewards", 200, encode_repeated(b"%b", {}, STATE_COUNT))
    yield Request("POST /policy/loop/rewards", 413, encode_repeated(b"%b", {}, STATE_COUNT + 1))
    yield Request("GET /policy/loop/results", 200)


GROUPS: dict[str, Callable[[Service], Iterator[Request]]] = {
    "batches": list_batch_requests,
    "inference": list_inference_requests,
    "jobs": list_job_requests,
    "tables": list_table_requests,
    "labels": list_label_requests,
    "rules": list_rule_requests,
    "datasets": list_dataset_requests,
    "uploads": list_upload_requests,
    "online": list_online_requests,
}
