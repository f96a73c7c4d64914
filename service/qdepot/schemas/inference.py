"""The request and response models of the Open Inference Protocol."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, InstanceOf

from qdepot.schemas.base import RequestModel, ResponseModel
from qdepot.schemas.constraints import Horizon

Datatype = Literal[
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "BF16",
    "FP32",
    "FP64",
    "BYTES",
]
OutputName = Literal["action", "value", "terminal", "fallback", "extrapolated", "explored", "probability"]


class Parameters(RequestModel):
    """Unknown parameters are ignored, since clients add some, such as `priority` and `content_type`."""

    model_config = ConfigDict(extra="ignore")


class InputParameters(Parameters):
    binary_data_size: int | None = Field(None, ge=0, description="The byte count after the JSON.")


class OutputParameters(Parameters):
    binary_data: bool | None = None
    classification: Literal[0] = Field(0, description="Not supported.")


class RequestParameters(Parameters):
    binary_data_output: bool = False
    allowed: str | None = Field(None, description="As on the action route.")
    epsilon: float | None = Field(None, ge=0, le=1, description="The probability of a random action.")
    steps_left: Horizon | None = Field(None, description="For a version with a horizon: the decisions left.")
    key: str | int | None = Field(None, description="Equal keys get the same side of a canary.")


class Input(RequestModel):
    name: Literal["state"]
    shape: list[Annotated[int, Field(ge=0)]] = Field(
        min_length=1, max_length=2, description="[n], or [n, features]."
    )
    datatype: Datatype
    parameters: InputParameters | None = None
    # `list[Any]` would copy millions of elements while it holds the GIL.
    data: InstanceOf[list[Any]] | None = Field(None, description="Flat, or a list for each state.")


class RequestedOutput(RequestModel):
    name: OutputName
    parameters: OutputParameters | None = None


class InferenceRequest(RequestModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"inputs": [{"name": "state", "shape": [2], "datatype": "INT64", "data": [328, 14]}]}
            ]
        }
    )

    id: str | None = Field(None, description="Echoed in the response.")
    model_name: str | None = Field(None, description="Sent by KServe's client. The path selects the policy.")
    model_version: str | None = Field(
        None, description="If given, it must be the version that the path selects."
    )
    parameters: RequestParameters | None = None
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] | None = Field(None, description="By default, `action` and `value`.")


class TensorMetadata(ResponseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class Output(TensorMetadata):
    parameters: dict[str, int] | None = None
    data: list[Any] | None = None


class InferenceResponse(ResponseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


class ModelMetadata(ResponseModel):
    name: str
    versions: list[str]
    platform: str = "qdepot"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(ResponseModel):
    name: str = "qdepot"
    version: str
    extensions: list[str] = Field(default_factory=lambda: ["binary_tensor_data"])


class ServerLive(ResponseModel):
    live: bool = True


class ServerReady(ResponseModel):
    ready: bool = True


class ModelReady(ServerReady):
    name: str
