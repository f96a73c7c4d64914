"""Encodes a batch's decisions as Open Inference Protocol output tensors, which cannot contain null."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from qdepot.api.inference.tensors import encode_tensor, infer_datatype
from qdepot.errors import CLASSES_BY_CODE, Invalid
from qdepot.policy.qtable import QTable
from qdepot.schemas.inference import Datatype, OutputName, RequestedOutput, TensorMetadata
from qdepot.spaces.encoder import Encoder

Json = dict[str, Any]

_DEFAULT_OUTPUTS = (RequestedOutput(name="action"), RequestedOutput(name="value"))


def describe_outputs(table: QTable) -> list[TensorMetadata]:
    datatype, shape = _infer_action_datatype(table), get_tensor_shape(table.actions)
    action = TensorMetadata(name="action", datatype=datatype, shape=shape)
    return [action, TensorMetadata(name="value", datatype="FP64", shape=[-1])]


def get_tensor_shape(encoder: Encoder, count: int = -1) -> list[int]:
    return [count] if len(encoder.features) == 1 else [count, len(encoder.features)]


def encode_outputs(
    table: QTable, decisions: Json, requested: Sequence[RequestedOutput], binary: bool
) -> tuple[list[Json], list[bytes]]:
    """Return the JSON of each output, and the buffers of the binary outputs."""
    selected = {output.name: output.parameters for output in requested or _DEFAULT_OUTPUTS}
    _check_decisions(decisions, selected)
    count = len(decisions["actions"])
    outputs, buffers = [], []
    for name, parameters in selected.items():
        datatype, elements = _get_output_elements(table, decisions, name)
        shape = get_tensor_shape(table.actions, count) if name == "action" else [count]
        output: Json = {"name": name, "datatype": datatype, "shape": shape}
        if binary if parameters is None or parameters.binary_data is None else parameters.binary_data:
            buffers.append(encode_tensor(datatype, elements))
            output["parameters"] = {"binary_data_size": len(buffers[-1])}
        else:
            output["data"] = elements
        outputs.append(output)
    return outputs, buffers


def _check_decisions(decisions: Json, selected: Iterable[OutputName]) -> None:
    for error in decisions["errors"]:
        raise CLASSES_BY_CODE[error["code"]](
            f"At index {error['index']}: {error['detail']}", index=error["index"]
        )
    # Without the `terminal` output, a placeholder is indistinguishable from a real action.
    if "terminal" in decisions and "action" in selected and "terminal" not in selected:
        index = decisions["terminal"].index(True)
        raise Invalid(
            f"At index {index}: The state is terminal, so it has no action. "
            "Omit the state, or also request the output `terminal`.",
            index=index,
        )


def _get_output_elements(table: QTable, decisions: Json, name: OutputName) -> tuple[Datatype, list[Any]]:
    count = len(decisions["actions"])
    match name:
        case "action":
            return _flatten_actions(table, decisions["actions"])
        case "value":
            return "FP64", decisions["values"].tolist()
        case "probability":
            return "FP64", decisions.get(name) or [1.0] * count
        case _:
            return "BOOL", list(map(bool, decisions.get(name) or [False] * count))


def _flatten_actions(table: QTable, actions: list[Any]) -> tuple[Datatype, list[Any]]:
    if (feature_count := len(table.actions.features)) > 1:
        actions = list(chain.from_iterable(action or [None] * feature_count for action in actions))
    distinct = set(actions)
    # `allowed` can contain an action that is not in the table.
    datatype = _infer_action_datatype(table, distinct)
    if datatype == "BYTES":
        strings = {action: "" if action is None else str(action) for action in distinct}
        return datatype, list(map(strings.__getitem__, actions))
    return datatype, [action or 0 for action in actions] if None in distinct else actions


def _infer_action_datatype(table: QTable, extra_values: Iterable[object] = ()) -> Datatype:
    fallback = table.fallback_action
    fallback_values = fallback if isinstance(fallback, list) else [fallback]
    return infer_datatype(table.actions.features, [*extra_values, *fallback_values])
