import struct
import sys

import numpy as np
import orjson
import pytest
import tritonclient.http as triton
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.api import assert_problem, assert_status, import_table, make_transition
from tests.support.service import make_wsgi_service

INTEGER_TABLE = "state,7,9\n0,1,0\n1,0,2\n2,3,0\n"
LABEL_TABLE = 'state,stay,"gö, now"\n"a,b",1,0\n雪,0,2\n'
NUMERIC_DTYPES = [
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "f2",
    "f4",
    "f8",
    "bool",
]
JSON_LENGTH = "Inference-Header-Content-Length"


def connect_client(service):
    return triton.InferenceServerClient(f"127.0.0.1:{service.port}")


@pytest.fixture
def client(api):
    with connect_client(api) as client:
        yield client


@pytest.fixture
def numbers(api, name):
    import_table(api, name, INTEGER_TABLE)
    return name


def infer_states(client, policy, states, binary=True, outputs=None, **options):
    states = np.asarray(states)
    tensor = triton.InferInput("state", list(states.shape), np_to_triton_dtype(states.dtype))
    tensor.set_data_from_numpy(states, binary_data=binary)
    outputs = outputs and [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs]
    return client.infer(policy, [tensor], outputs=outputs, **options)


def make_bytes_array(*labels):
    return np.array([label.encode() for label in labels], object)


def post_tensor(service, policy, binary=b"", request=None, **tensor):
    header_json = orjson.dumps({"inputs": [{"name": "state", **tensor}]} | (request or {}))
    headers = {JSON_LENGTH: str(len(header_json))} if binary else {}
    return service.http.post(f"/v2/models/{policy}/infer", content=header_json + binary, headers=headers)


def test_health_and_metadata_are_read_by_tritonclient(client, numbers):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready(numbers) and client.is_model_ready(numbers, "1")
    assert not client.is_model_ready(numbers, "2") and not client.is_model_ready("absent")
    assert client.get_model_metadata(numbers) == {
        "name": numbers,
        "versions": ["1"],
        "platform": "qdepot",
        "inputs": [{"name": "state", "datatype": "INT64", "shape": [-1]}],
        "outputs": [
            {"name": "action", "datatype": "INT64", "shape": [-1]},
            {"name": "value", "datatype": "FP64", "shape": [-1]},
        ],
    }
    assert "gevent.monkey" not in sys.modules or not sys.modules["gevent.monkey"].is_anything_patched()


def test_every_numeric_datatype_is_read_in_binary_and_in_json(api, client, numbers):
    for dtype in NUMERIC_DTYPES:
        for binary in (True, False) if dtype != "f2" else (True,):
            result = infer_states(client, numbers, np.array([1, 0], dtype), binary, ["action", "value"])
            assert result.as_numpy("action").tolist() == [9, 7], dtype
            assert result.as_numpy("value").tolist() == [2, 1], dtype
    two_and_one = struct.pack("<2H", 0x4000, 0x3F80)
    response = post_tensor(
        api, numbers, two_and_one, shape=[2], datatype="BF16", parameters={"binary_data_size": 4}
    )
    assert assert_status(response)["outputs"][0]["data"] == [7, 9]


def test_column_vector_and_empty_inputs_are_accepted(client, numbers):
    result = infer_states(client, numbers, [[2], [1]], request_id="r-1")
    assert result.as_numpy("action").dtype == np.int64 and result.as_numpy("value").tolist() == [3, 2]
    assert result.get_response()["id"] == "r-1"
    assert infer_states(client, numbers, np.zeros(0, int)).as_numpy("action").shape == (0,)


def test_only_requested_outputs_are_returned_in_their_requested_encoding(client, numbers):
    assert infer_states(client, numbers, [1], outputs=["value"]).as_numpy("action") is None
    tensor = triton.InferInput("state", [1], "INT64")
    tensor.set_data_from_numpy(np.array([1]))
    mixed = [triton.InferRequestedOutput("value", binary_data=False), triton.InferRequestedOutput("action")]
    result = client.infer(numbers, [tensor], outputs=mixed)
    assert result.get_output("value")["data"] == [2] and "data" not in result.get_output("action")
    assert result.as_numpy("action").tolist() == [9]


def test_string_labels_use_the_bytes_datatype(api, client, name):
    import_table(api, name, LABEL_TABLE)
    metadata = client.get_model_metadata(name)
    assert metadata["inputs"][0]["datatype"] == metadata["outputs"][0]["datatype"] == "BYTES"
    assert infer_states(client, name, make_bytes_array("雪", "a,b")).as_numpy("action").tolist() == [
        "gö, now".encode(),
        b"stay",
    ]
    assert infer_states(client, name, make_bytes_array("雪"), False, ["action"]).as_numpy(
        "action"
    ).tolist() == ["gö, now"]


def test_states_and_actions_may_have_several_features(api, client, name):
    table = {"states": [[1, 2], [2, 1]], "actions": [[0, 0.5], [1, 2]], "q": [[1, 0], [0, 1]]}
    import_table(api, name, orjson.dumps(table))
    metadata = client.get_model_metadata(name)
    assert metadata["inputs"][0]["shape"] == [-1, 2] and metadata["outputs"][0]["datatype"] == "FP64"
    for states in (
        [[2, 1], [1, 2]],
        make_bytes_array("2,1", "[1,2]"),
        make_bytes_array("2", "1", "1", "2").reshape(2, 2),
    ):
        assert infer_states(client, name, states).as_numpy("action").tolist() == [[1, 2], [0, 0.5]]
    nested = assert_status(post_tensor(api, name, shape=[1, 2], datatype="INT32", data=[[2, 1]]))
    assert nested["outputs"][0] == {"name": "action", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}


def test_versions_aliases_and_canaries_select_the_table(api, client, numbers):
    import_table(api, numbers, "state,7,9\n0,0,1\n")
    assert_status(api.http.put(f"/policy/{numbers}/aliases/next", json={"version": 2}))
    for version, action in (("", 7), ("1", 7), ("2", 9), ("next", 9)):
        assert infer_states(client, numbers, [0], model_version=version).as_numpy("action").tolist() == [
            action
        ]
    canary_alias = {"version": 1, "canary": {"version": 2, "share": 0.5}}
    assert_status(api.http.put(f"/policy/{numbers}/aliases/live", json=canary_alias))
    for key in range(8):
        decision = assert_status(api.http.get(f"/policy/{numbers}/action?state=0&key={key}"))
        result = infer_states(client, numbers, [0], parameters={"key": key})
        assert result.get_response()["model_version"] == str(decision["version"])


def test_allowed_and_epsilon_are_parameters(client, numbers):
    assert infer_states(client, numbers, [0], parameters={"allowed": "9"}).as_numpy("action").tolist() == [9]
    result = infer_states(
        client, numbers, [0], outputs=["explored", "probability"], parameters={"epsilon": 1}
    )
    assert result.as_numpy("explored").tolist() == [True] and result.as_numpy("probability").tolist() == [0.5]


def test_tritonclient_reads_the_errors(client, numbers):
    with pytest.raises(InferenceServerException, match=r"^\[422\] At index 1: .* never trained on state 5"):
        infer_states(client, numbers, [0, 5])
    with pytest.raises(InferenceServerException, match=r"^\[404\] There is no policy"):
        infer_states(client, "absent", [0])
    with pytest.raises(InferenceServerException, match=r"^\[404\] There is no such route"):
        client.get_model_config(numbers)


def test_terminal_state_is_an_error_unless_the_terminal_output_is_requested(api, client, name):
    api.train_policy(policy=name, transitions=[make_transition("here", 5, 1)], fallback_action="ask")
    with pytest.raises(InferenceServerException, match="index 1: The state is terminal"):
        infer_states(client, name, make_bytes_array("here", "end"))
    for binary in (True, False):
        outputs = ["action", "value", "terminal", "fallback"]
        result = infer_states(client, name, make_bytes_array("here", "end", "new"), binary, outputs)
        assert result.as_numpy("action").astype(str).tolist() == ["5", "", "ask"]
        np.testing.assert_equal(result.as_numpy("value"), [1, 0, np.nan])
        assert result.as_numpy("terminal").tolist() == [False, True, False]
        assert result.as_numpy("fallback").tolist() == [False, False, True]


def test_inferences_are_counted(api, client, numbers):
    infer_states(client, numbers, [0, 1, 2])
    counts = [line for line in api.http.get("/metrics").text.splitlines() if numbers in line]
    assert any("queries_total" in line and float(line.split()[-1]) == 3 for line in counts), counts


def test_only_health_routes_are_public(tmp_path, start):
    service = start(
        make_wsgi_service(tmp_path, workers=1, admin_keys="admin-key", feedback_keys="feedback-key")
    )
    import_table(service, "p", INTEGER_TABLE)
    with connect_client(service) as client:
        assert client.is_server_live() and client.is_server_ready() and not client.is_model_ready("p")
        for call in (
            client.get_server_metadata,
            lambda: client.get_model_metadata("p"),
            lambda: infer_states(client, "p", [0]),
        ):
            with pytest.raises(InferenceServerException, match=r"^\[401\] Send a key"):
                call()
        result = infer_states(client, "p", [0], headers={"Authorization": "Bearer feedback-key"})
        assert result.as_numpy("action").tolist() == [7]


def test_malformed_tensor_is_rejected_with_its_cause(api, numbers):
    def get_error_detail(binary=b"", status=422, **changes):
        size = {"parameters": {"binary_data_size": len(binary)}} if binary else {"data": [0]}
        return assert_problem(
            post_tensor(api, numbers, binary, **{"shape": [1], "datatype": "INT64"} | size | changes), status
        )

    assert "needs 2 elements" in get_error_detail(shape=[2])
    assert "does not fit the datatype" in get_error_detail(data=["0"])
    assert "does not fit the datatype" in get_error_detail(data=[[0, 1]])
    assert "'state'" in get_error_detail(name="input")
    assert "INT64" in get_error_detail(datatype="LONG")
    assert "shape" in get_error_detail(shape=[-1])
    assert "features" in get_error_detail(shape=[1, 0], data=[])
    assert "Split it" in get_error_detail(status=413, shape=[10**12])
    assert "either data" in get_error_detail(data=None)
    assert "needs 8 bytes" in get_error_detail(b"\0" * 7)
    assert "binary_data_size is 9" in get_error_detail(b"\0" * 8, parameters={"binary_data_size": 9})
    assert "4-byte length" in get_error_detail(b"\xff\xff\xff\xffa", datatype="BYTES")
    assert "UTF-8" in get_error_detail(b"\1\0\0\0\xff", datatype="BYTES")
    assert "nan" in get_error_detail(struct.pack("<d", np.nan), datatype="FP64")
    assert "'action'" in get_error_detail(request={"outputs": [{"name": "logits"}]})
    for length in ("-1", "x", "999", "9" * 5000):
        response = api.http.post(f"/v2/models/{numbers}/infer", content="{}", headers={JSON_LENGTH: length})
        assert JSON_LENGTH in assert_problem(response, 422)


elements = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    shape=st.lists(st.integers(0, 2), min_size=1, max_size=2),
    datatype=st.sampled_from(["BOOL", "UINT64", "INT8", "FP16", "BF16", "FP64", "BYTES"]),
    content=st.lists(elements, max_size=4)
    | st.sampled_from([1, 2, 4, 8]).flatmap(lambda n: st.binary(min_size=n, max_size=n)),
)
def test_no_tensor_causes_a_server_error(service, name, shape, datatype, content):
    if not service.http.get(f"/v2/models/{name}/ready").is_success:
        import_table(service, name, INTEGER_TABLE)
    binary = content if isinstance(content, bytes) else b""
    payload = {"parameters": {"binary_data_size": len(binary)}} if binary else {"data": content}
    response = post_tensor(service, name, binary, shape=shape, datatype=datatype, **payload)
    assert response.status_code == 200 or assert_problem(response, 422) == response.json()["error"]
