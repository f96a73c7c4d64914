"""The routes under /v2."""

from importlib import metadata
from typing import Any

from flask import Response, g

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.inference.call import InferenceCall
from qdepot.api.inference.outputs import describe_outputs, get_tensor_shape
from qdepot.api.inference.tensors import infer_datatype
from qdepot.api.large_requests import acquire_slot_if_large, make_spooled_response
from qdepot.api.request_body import read_compressible_body
from qdepot.api.routing import ApiBlueprint
from qdepot.schemas.inference import (
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ModelReady,
    ServerLive,
    ServerMetadata,
    ServerReady,
    TensorMetadata,
)
from qdepot.schemas.policies import LIVE
from qdepot.serving.response_size import check_batch_limits
from qdepot.storage import policies

routes = ApiBlueprint("inference", __name__)

_MODEL = "/v2/models/<policy>"
_VERSION = f"{_MODEL}/versions/<version>"
_INFER_CONTENT: dict[str, Any] = {
    "request_content": InferenceRequest,
    "responses": {200: (InferenceResponse, "application/octet-stream")},
}


@routes.register_operation("GET /v2/", Permission.QUERY)
@routes.register_operation("GET /v2", Permission.QUERY, "get_server_metadata")
def get_server_metadata() -> ServerMetadata:
    """Read the server's name, version and extensions."""
    return ServerMetadata(version=metadata.version("qdepot"))


@routes.register_operation("GET /v2/health/live", Permission.PUBLIC, "check_server_live")
def check_server_live() -> ServerLive:
    """Check that the process is alive."""
    return ServerLive()


@routes.register_operation("GET /v2/health/ready", Permission.PUBLIC, "check_server_ready")
def check_server_ready() -> ServerReady:
    """Check that the server is ready for queries."""
    get_context().alias_resolver.check_ready()
    return ServerReady()


@routes.register_operation(f"GET {_MODEL}", Permission.QUERY, "get_model_metadata")
@routes.register_operation(f"GET {_VERSION}", Permission.QUERY, "get_version_metadata")
def get_version_metadata(policy: str, version: str = LIVE) -> ModelMetadata:
    """Read the datatypes and shapes of a version: a number or an alias, by default `live`."""
    table = get_context().alias_resolver.load_main_table(policy, version)
    with get_context().database.read() as tx:
        versions = list(map(str, policies.get_policy(tx, policy).versions))
    datatype, shape = infer_datatype(table.states.features), get_tensor_shape(table.states)
    inputs = [TensorMetadata(name="state", datatype=datatype, shape=shape)]
    return ModelMetadata(name=policy, versions=versions, inputs=inputs, outputs=describe_outputs(table))


@routes.register_operation(f"GET {_MODEL}/ready", Permission.QUERY, "check_model_ready")
@routes.register_operation(f"GET {_VERSION}/ready", Permission.QUERY, "check_version_ready")
def check_version_ready(policy: str, version: str = LIVE) -> ModelReady:
    """Load a version, by default the live one, and check that it is ready for queries."""
    get_context().alias_resolver.load_main_table(policy, version)
    return ModelReady(name=policy)


@routes.register_operation(f"POST {_MODEL}/infer", Permission.QUERY, "infer", **_INFER_CONTENT)
@routes.register_operation(f"POST {_VERSION}/infer", Permission.QUERY, "infer_with_version", **_INFER_CONTENT)
def infer_with_version(policy: str, version: str = LIVE) -> Response:
    """Get the actions of a version, by default the live one, for a tensor of states.

    One invalid or unknown state fails the request. Tensors may be JSON or binary.
    """
    service = get_context().action_service
    call = InferenceCall(read_compressible_body(), g.headers)
    loaded = service.resolve_version(policy, version, call.query.key)
    acquire_slot_if_large(check_batch_limits(loaded[1], call.state_count, call.query))
    return make_spooled_response(*call.run_inference(service, loaded))
