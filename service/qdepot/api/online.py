"""The routes of the online loop. Under `qdepot serve`, the fast path handles most decisions and rewards."""

from typing import Any

from flask import Response

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import acquire_slot_if_large, make_batch_response
from qdepot.api.parsing import parse_json
from qdepot.api.request_body import read_json_body
from qdepot.api.routing import ApiBlueprint
from qdepot.online import lifecycle, results
from qdepot.online.service import PreparedRequest, prepare_rewards
from qdepot.schemas.online import (
    DecisionBatchRequest,
    DecisionRecord,
    DecisionRequest,
    OnlineConfig,
    OnlineDecision,
    OnlineDecisions,
    OnlineLoop,
    RewardReceipt,
    Rewards,
)
from qdepot.schemas.results import Results, ResultsQuery
from qdepot.storage import loops
from qdepot.storage.database import Transaction

# About the memory of one decision or reward until it is committed, without its labels.
_BYTES_PER_ITEM = 500

routes = ApiBlueprint("online", __name__)


@routes.register_operation("PUT /policy/<policy>/online", Permission.ADMIN, "start_online")
def start_loop(policy: str, body: OnlineConfig) -> OnlineLoop:
    """Start the online loop, or replace its configuration. A missing policy is created, with no data."""
    context = get_context()
    return lifecycle.start_loop(context.database, policy, body, context.alias_resolver.table_cache.load_table)


@routes.register_operation("GET /policy/<policy>/online", Permission.READ, "get_online")
def get_loop(tx: Transaction, policy: str) -> OnlineLoop:
    """Read the online loop's configuration."""
    return loops.get_loop(tx, policy, running_only=True).config


@routes.register_operation("DELETE /policy/<policy>/online", Permission.ADMIN, "stop_online")
def stop_loop(tx: Transaction, policy: str) -> None:
    """Stop decisions and retraining. The data is kept, and recorded decisions still take their rewards."""
    lifecycle.stop_loop(tx, policy)


@routes.register_operation(
    "POST /policy/<policy>/decision", Permission.APPEND, "make_decision", responses={200: OnlineDecision}
)
def make_decision(policy: str, body: DecisionRequest) -> dict[str, Any]:
    """Draw an action for a state, and record the decision before responding."""
    service = get_context().online_service
    return _commit_request(service.prepare_decision(service.load_loop(policy), body))


@routes.register_operation(
    "POST /policy/<policy>/decisions", Permission.APPEND, "make_decisions", responses={200: OnlineDecisions}
)
def make_decisions(policy: str, body: DecisionBatchRequest) -> Response:
    """Make and record a decision for each state.

    Each state is assigned its own arm. An invalid state gets nulls, and an entry in `errors`.
    """
    service = get_context().online_service
    acquire_slot_if_large(_BYTES_PER_ITEM * len(body.states))
    return make_batch_response(_commit_request(service.prepare_decisions(service.load_loop(policy), body)))


@routes.register_operation(
    "POST /policy/<policy>/rewards",
    Permission.APPEND,
    "send_rewards",
    request_content=Rewards,
    responses={200: RewardReceipt},
)
def record_rewards(policy: str) -> Response:
    """Record the reward of one decision, or of several.

    A reward replaces the decision's earlier or default reward. An unknown id is an entry in `errors`.
    """
    loop = get_context().alias_resolver.resolve_loop(policy, running_only=False).loop
    rewards = parse_json(read_json_body())
    acquire_slot_if_large(_BYTES_PER_ITEM * len(rewards) if isinstance(rewards, list) else 0)
    return make_batch_response(_commit_request(prepare_rewards(loop, rewards)))


@routes.register_operation(
    "GET /policy/<policy>/decisions/<path:decision_id>", Permission.ADMIN, "get_decision"
)
def get_decision(tx: Transaction, policy: str, decision_id: str) -> DecisionRecord:
    """Read a decision's record."""
    return results.get_decision_record(tx, policy, decision_id)


@routes.register_operation("GET /policy/<policy>/results", Permission.READ, "get_results")
def get_results(tx: Transaction, policy: str, query: ResultsQuery) -> Results:
    """Read the measured reward of each arm, the comparisons between arms, and the alerts."""
    return results.get_results(tx, policy, query.since)


def _commit_request(prepared: PreparedRequest) -> dict[str, Any]:
    write, build_response = prepared
    return build_response(get_context().recorder.commit_write(write))
