"""The dashboard's HTML shell and its data routes, which are not part of the public API."""

from pathlib import Path
from typing import Any

from flask import Response, request
from pydantic import Field

from qdepot import limits
from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.hooks import has_permission
from qdepot.api.large_requests import acquire_slot_if_large
from qdepot.api.request_body import RequestBody
from qdepot.api.routing import ApiBlueprint
from qdepot.confidence import Z_95
from qdepot.dashboard.policy_diff import compare_on_rows, compare_policies
from qdepot.dashboard.row_sample import read_newest_states
from qdepot.dashboard.state_list import list_states
from qdepot.dashboard.visualization import build_visualization
from qdepot.formats.uploads import parse_preview
from qdepot.policy.qtable import QTable
from qdepot.schemas.actions import VersionQuery
from qdepot.schemas.base import Name, QueryModel
from qdepot.schemas.column_roles import COLUMN_ROLES, DEFAULT_NAME_ROLES, MULTI_COLUMN_ROLES
from qdepot.storage import versions

routes = ApiBlueprint(
    "dashboard",
    __name__,
    static_folder=Path(__file__).with_name("static"),
    static_url_path="/dashboard/static",
)

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_PAGE_SIZE = 15
_CONSTANTS = {
    "column_roles": COLUMN_ROLES,
    "multi_column_roles": MULTI_COLUMN_ROLES,
    "default_name_roles": DEFAULT_NAME_ROLES,
    "z_95": Z_95,
}


class PreviewQuery(QueryModel):
    encoding: str | None = Field(None, max_length=40)


class StageQuery(VersionQuery):
    steps_left: int | None = Field(None, ge=1, description="Limited to the horizon, and ignored without one.")


class VisualizationQuery(StageQuery):
    around: int | None = Field(None, ge=0, description="The index of a state to zoom in on.")


class RowsQuery(StageQuery):
    cursor: int = Field(0, ge=0, lt=2**31)

    @property
    def page(self) -> slice:
        return slice(self.cursor, self.cursor + _PAGE_SIZE)


class ChangesQuery(RowsQuery):
    since: Name


@routes.register_operation("GET /", Permission.PUBLIC)
def get_shell() -> Response:
    """Public, since it contains no data and is also the sign-in page."""
    response = routes.send_static_file("index.html")
    response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    return response


@routes.register_operation("GET /dashboard/session", Permission.READ)
def get_session() -> dict[str, Any]:
    return {"can_write": has_permission(Permission.ADMIN), "constants": _CONSTANTS}


@routes.register_operation("POST /dashboard/preview", Permission.ADMIN, request_content=("*/*",))
def preview_file(query: PreviewQuery) -> dict[str, Any]:
    """The body is a file of rows, or the first rows of a text file. Nothing is stored."""
    body = RequestBody(limits.UPLOAD_BYTES).open_file()
    return parse_preview(body, content_type=request.mimetype, encoding=query.encoding)


@routes.register_operation("GET /dashboard/policy/<policy>/visualization", Permission.READ)
def get_visualization(policy: str, query: VisualizationQuery) -> dict[str, Any]:
    table = _load_table(policy, query.version)
    stage = _select_stage(table, query)
    return build_visualization(stage, query.around) | {"horizon": table.horizon, "steps_left": stage.horizon}


@routes.register_operation("GET /dashboard/policy/<policy>/rows", Permission.READ)
def get_rows(policy: str, query: RowsQuery) -> dict[str, Any]:
    return list_states(_select_stage(_load_table(policy, query.version), query), query.page)


@routes.register_operation("GET /dashboard/policy/<policy>/changes", Permission.READ)
def get_changes(policy: str, query: ChangesQuery) -> dict[str, Any]:
    """Trees are compared on the rows that the newer one was trained on, while that dataset exists."""
    old, new = _load_table(policy, query.since), _load_table(policy, query.version)
    if (old.states.is_tree or new.states.is_tree) and (dataset := _find_dataset(policy, query)):
        states = read_newest_states(get_context().database, dataset, new.states)
        if states:
            return compare_on_rows(old, new, states, query.page) | {"dataset": dataset}
    return compare_policies(old, new, query.page)


def _find_dataset(policy: str, query: ChangesQuery) -> str | None:
    context = get_context()
    refs = [context.alias_resolver.resolve_route(policy, name).main for name in (query.version, query.since)]
    with context.database.read() as tx:
        sources = [versions.get_version(tx, policy, ref.version).trained_on for ref in refs]
    return next((source.dataset for source in sources if source and source.dataset), None)


def _select_stage(table: QTable, query: StageQuery) -> QTable:
    return table.select_stage(
        min(query.steps_left, table.horizon) if query.steps_left and table.horizon else None
    )


def _load_table(policy: str, version: str) -> QTable:
    table = get_context().alias_resolver.load_main_table(policy, version)
    acquire_slot_if_large(table.q.nbytes)
    return table
