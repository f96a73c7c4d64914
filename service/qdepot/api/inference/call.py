"""Parses one inference request and encodes its response, for both Flask and the fast path."""

from collections.abc import Iterable

import orjson

from qdepot.api.authorization import Headers
from qdepot.api.inference.outputs import encode_outputs
from qdepot.api.inference.tensors import decode_states
from qdepot.api.parsing import parse_body
from qdepot.errors import Invalid, format_value
from qdepot.json_slices import SLICE_ITEMS, clear_in_slices, encode_in_slices
from qdepot.schemas.actions import ChoiceQuery
from qdepot.schemas.inference import InferenceRequest, RequestParameters
from qdepot.serving.action_service import ActionService, LoadedVersion

_JSON_LENGTH_HEADER = "inference-header-content-length"


class InferenceCall:
    def __init__(self, body: bytes, headers: Headers) -> None:
        length = _parse_json_length(body, headers)
        self._request = parse_body(InferenceRequest, body[:length])
        self._states = decode_states(self._request.inputs[0], memoryview(body)[length:])
        clear_in_slices(self._request.inputs[0].data or [])
        self.state_count = len(self._states)
        parameters = self._request.parameters or RequestParameters()
        self._binary_output = parameters.binary_data_output
        key = None if parameters.key is None else str(parameters.key)
        self.query = ChoiceQuery(
            allowed=parameters.allowed, epsilon=parameters.epsilon, steps_left=parameters.steps_left, key=key
        )

    def run_inference(
        self, service: ActionService, loaded: LoadedVersion
    ) -> tuple[Iterable[bytes], dict[str, str]]:
        """Return the response's chunks and headers. This frees the states, so call it once."""
        ref, table = loaded
        if (body_version := self._request.model_version) and body_version != str(ref.version):
            raise Invalid(
                f"model_version is {format_value(body_version)}, but the path selects version {ref.version}. "
                f"Post to /v2/models/{ref.policy}/versions/VERSION/infer."
            )
        decisions = service.select_actions(loaded, self._states, self.query)
        clear_in_slices(self._states)
        outputs, buffers = encode_outputs(table, decisions, self._request.outputs or [], self._binary_output)
        model_fields = {"model_name": ref.policy, "model_version": str(ref.version)}
        id_field = {} if self._request.id is None else {"id": self._request.id}
        content = model_fields | id_field | {"outputs": outputs}
        chunks = encode_in_slices(content) if self.state_count > SLICE_ITEMS else [orjson.dumps(content)]
        if not buffers:
            return chunks, {"content-type": "application/json"}
        json = list(chunks)
        headers = {"content-type": "application/octet-stream", _JSON_LENGTH_HEADER: str(sum(map(len, json)))}
        return json + buffers, headers


def _parse_json_length(body: bytes, headers: Headers) -> int:
    length = headers.get(_JSON_LENGTH_HEADER.encode(), b"%d" % len(body))
    if not (length.isdigit() and len(length) < 20 and int(length) <= len(body)):
        raise Invalid(
            f"{_JSON_LENGTH_HEADER.title()} must be from 0 to the body size, {len(body):,}; "
            f"it is {format_value(length.decode('latin-1'))}."
        )
    return int(length)
