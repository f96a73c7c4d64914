"""The action routes. Under `qdepot serve`, the fast path handles most of these requests instead of Flask."""

from typing import Any

from flask import Response

from qdepot.api.authorization import Permission
from qdepot.api.batch_response import encode_batch_response
from qdepot.api.context import get_context
from qdepot.api.large_requests import acquire_slot_if_large, make_spooled_response
from qdepot.api.routing import ApiBlueprint
from qdepot.schemas.actions import ActionQuery, ChoiceQuery, Decision, Decisions, States
from qdepot.serving.response_size import check_batch_limits

routes = ApiBlueprint("actions", __name__)


@routes.register_operation(
    "GET /policy/<policy>/action", Permission.QUERY, "get_action", responses={200: Decision}
)
def get_action(policy: str, query: ActionQuery) -> dict[str, Any]:
    """Get the policy's action for a state."""
    service = get_context().action_service
    loaded = service.resolve_version(policy, query.version, query.key)
    acquire_slot_if_large(check_batch_limits(loaded[1], 1, query))
    return service.select_action(loaded, query.state, query)


@routes.register_operation(
    "POST /policy/<policy>/actions", Permission.QUERY, "get_actions", responses={200: Decisions}
)
def get_actions(policy: str, query: ChoiceQuery, body: States) -> Response:
    """Get the actions for a batch of states, all from one version.

    An invalid or unknown state gets nulls, and an entry in `errors`.
    """
    service = get_context().action_service
    loaded = service.resolve_version(policy, query.version, query.key)
    acquire_slot_if_large(response_bytes := check_batch_limits(loaded[1], len(body.states), query))
    chunks = encode_batch_response(service, loaded, body, query, response_bytes)
    return make_spooled_response(chunks, {"Content-Type": "application/json"})
