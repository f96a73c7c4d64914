"""The routes for policies, versions and aliases. The rules for changing them are in `registry`."""

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import open_request_row
from qdepot.api.routing import ApiBlueprint
from qdepot.registry import aliases, deletion, history, retraining
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.policies import (
    AliasChange,
    AliasPreconditions,
    AliasUpdate,
    Policy,
    RollbackQuery,
    Version,
)
from qdepot.storage import policies, schema, versions
from qdepot.storage.database import Transaction

routes = ApiBlueprint("policies", __name__)


@routes.register_operation("GET /policies", Permission.READ, "list_policies")
def list_policies(tx: Transaction, query: PageQuery) -> Page[Policy]:
    """List policies by id."""
    return policies.list_policies(tx, query)


@routes.register_operation("GET /policy/<policy>", Permission.READ, "get_policy")
def get_policy(tx: Transaction, policy: str) -> Policy:
    """Read a policy."""
    return policies.get_policy(tx, policy)


@routes.register_operation("DELETE /policy/<policy>", Permission.ADMIN, "delete_policy")
def delete_policy(tx: Transaction, policy: str) -> None:
    """Delete a policy with all its versions, and cancel its unfinished jobs."""
    deletion.delete_policy(tx, policy)


@routes.register_operation("GET /policy/<policy>/versions", Permission.READ, "list_versions")
def list_versions(tx: Transaction, policy: str, query: PageQuery) -> Page[Version]:
    """List a policy's versions, newest first."""
    return versions.list_versions(tx, policy, query)


@routes.register_operation("GET /policy/<policy>/versions/<int:version>", Permission.READ, "get_version")
def get_version(policy: str, version: int) -> Version:
    """Read a version's request, report and checksum."""
    with open_request_row(schema.versions, policy=policy, version=min(version, 2**31 - 1)) as tx:
        return versions.get_version(tx, policy, version)


@routes.register_operation(
    "DELETE /policy/<policy>/versions/<int:version>", Permission.ADMIN, "delete_version"
)
def delete_version(tx: Transaction, policy: str, version: int) -> None:
    """Delete a version that no alias or retraining trigger references."""
    deletion.delete_version(tx, policy, version)


@routes.register_operation("PUT /policy/<policy>/aliases/<alias>", Permission.ADMIN, "set_alias")
def set_alias(policy: str, alias: str, body: AliasUpdate) -> Policy:
    """Promote, roll back or start a canary.

    Queries use `live` unless they specify another alias. Every web worker on this machine applies the
    change to all queries after the response, and other machines apply it within a second.
    """
    context = get_context()
    load_table = context.alias_resolver.table_cache.load_table
    return aliases.move_alias(context.database, policy, alias, body, load_table)


@routes.register_operation("POST /policy/<policy>/rollback", Permission.ADMIN, "rollback")
def roll_back_alias(policy: str, query: RollbackQuery) -> Policy:
    """End a canary, or else restore the most recent older version of the alias."""
    context = get_context()
    load_table = context.alias_resolver.table_cache.load_table
    return aliases.move_alias(context.database, policy, query.alias, query, load_table)


@routes.register_operation("DELETE /policy/<policy>/aliases/<alias>", Permission.ADMIN, "delete_alias")
def delete_alias(tx: Transaction, policy: str, alias: str, query: AliasPreconditions) -> None:
    """Delete an alias other than `live`."""
    aliases.delete_alias(tx, policy, alias, query)


@routes.register_operation("GET /policy/<policy>/history", Permission.READ, "get_history")
def get_history(tx: Transaction, policy: str, query: PageQuery) -> Page[AliasChange]:
    """List the alias changes, newest first."""
    return history.list_history(tx, policy, query)


@routes.register_operation("DELETE /policy/<policy>/retraining", Permission.ADMIN, "delete_retraining")
def delete_retraining(tx: Transaction, policy: str) -> None:
    """End the policy's retraining, if it has any, and cancel its unfinished automatic job."""
    policies.get_policy_row(tx, policy)
    retraining.stop_retraining(tx, policy)
