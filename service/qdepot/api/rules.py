"""The route that reads a tree version as rules."""

from flask import Response

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import acquire_slot_if_large, make_spooled_response
from qdepot.api.routing import ApiBlueprint
from qdepot.json_slices import encode_in_slices
from qdepot.policy.rule_sql import format_rules_sql
from qdepot.policy.rule_text import format_rules_text
from qdepot.policy.rules import get_rule_set
from qdepot.schemas.policies import RulesQuery
from qdepot.schemas.rules import Rules
from qdepot.spaces.encoder import list_feature_names
from qdepot.spaces.tree_encoder import TreeEncoder

routes = ApiBlueprint("rules", __name__)


@routes.register_operation(
    "GET /policy/<policy>/rules", Permission.READ, "get_rules", responses={200: (Rules, "text/plain")}
)
def get_rules(policy: str, query: RulesQuery) -> Response:
    """Read a tree version's rules.

    With `format=text` or `sql` the response is plain text. An alias with a canary gives its main version.
    """
    resolver = get_context().alias_resolver
    ref = resolver.resolve_route(policy, query.version).main
    table = resolver.table_cache.load_table(ref)
    rule_set, headers = get_rule_set(table), {"Qdepot-Version": str(ref.version)}
    acquire_slot_if_large(len(rules := rule_set.rules) * rule_set.max_rule_bytes)
    assert isinstance(table.states, TreeEncoder)
    if query.format == "json":
        features = list_feature_names(table.states.features)
        content = {"policy": policy, "version": ref.version, "features": features, "rules": rules}
        return make_spooled_response(
            encode_in_slices(content), headers | {"Content-Type": "application/json"}
        )
    text = format_rules_sql(rules, table.states) if query.format == "sql" else format_rules_text(rules)
    return make_spooled_response([text.encode()], headers | {"Content-Type": "text/plain; charset=utf-8"})
