"""Calls the service with KServe's client. `test_clients.py` runs it in an environment that has the client."""

import asyncio
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput


async def call_service(url: str, policy: str) -> None:
    client = InferenceRESTClient(RESTConfig(protocol="v2"))

    async def infer(states: list[str], *, binary: bool = False, **fields: object) -> dict[str, list[object]]:
        tensor = InferInput("state", [len(states)], "BYTES")
        tensor.set_data_from_numpy(np.array(states, object), binary_data=binary)
        response = await client.infer(url, InferRequest(policy, [tensor], **fields), model_name=policy)
        return {output.name: output.as_numpy().tolist() for output in response.outputs}

    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, policy) and not await client.is_model_ready(url, "absent")
    for binary in (False, True):
        outputs = await infer(["low", "high"], binary=binary, parameters={"binary_data_output": binary})
        assert outputs == {"action": [1, 0], "value": [2.0, 4.0]}, outputs
    outputs = await infer(["low"], parameters={"allowed": "0"}, request_outputs=[RequestedOutput("value")])
    assert outputs == {"value": [1.0]}, outputs
    try:
        await infer(["absent"])
    except httpx.HTTPStatusError as error:
        assert "never trained" in error.response.json()["error"]
    else:
        raise AssertionError("An unknown state got an action.")


asyncio.run(call_service(*sys.argv[1:]))
