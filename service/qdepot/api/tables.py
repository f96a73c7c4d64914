"""The routes that export and import a version's table."""

from typing import Any

from flask import Response, request

from qdepot import limits
from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import acquire_slot_if_large, make_spooled_response, make_streamed_response
from qdepot.api.request_body import RequestBody, get_charset, is_gzipped
from qdepot.api.routing import ApiBlueprint, make_json_response
from qdepot.formats.tables import export
from qdepot.formats.uploads import parse_table_upload
from qdepot.registry import promotion
from qdepot.schemas.policies import ExportQuery, Imported, ImportQuery
from qdepot.storage import versions

routes = ApiBlueprint("tables", __name__)
_MEDIA_TYPES = tuple(export.MEDIA_TYPES.values())
_IMPORT_CONTENT: dict[str, Any] = {"request_content": _MEDIA_TYPES, "responses": {201: Imported}}


@routes.register_operation(
    "GET /policy/<policy>/table", Permission.READ, "export_table", responses={200: _MEDIA_TYPES}
)
def export_table(policy: str, query: ExportQuery) -> Response:
    """Export a version's table. An alias with a canary gives its main version."""
    ref = get_context().alias_resolver.resolve_route(policy, query.version).main
    headers = {
        "Content-Disposition": f'attachment; filename="{policy}-v{ref.version}.{query.format}"',
        "Qdepot-Version": str(ref.version),
        "Content-Type": export.MEDIA_TYPES[query.format],
    }
    acquire_slot_if_large(ref.bytes)
    content = export.export_table(get_context().alias_resolver.table_cache.load_table(ref), query.format)
    # The text formats are encoded as they are sent. An .npz is built whole.
    return (make_spooled_response if query.format == "npz" else make_streamed_response)(content, headers)


@routes.register_operation(
    "POST /policy/<policy>/versions", Permission.ADMIN, "import_table", **_IMPORT_CONTENT
)
def import_table(policy: str, query: ImportQuery) -> Response:
    """Import a table as a new version.

    Send any export, or a Q-table or a policy as CSV, xlsx, JSON, Parquet, `.npy` or `.npz`. The response's
    `layout` says how the file was read. The parameters are needed only where an error names them.
    """
    database = get_context().database
    body = RequestBody(limits.UPLOAD_BYTES).open_file()
    options = query.model_copy(update={"encoding": query.encoding or get_charset()})
    parser = parse_table_upload(body, content_type=request.mimetype, gzipped=is_gzipped(), options=options)
    with parser as (table, layout), versions.stage_version(database, table) as staged, database.write() as tx:
        imported = promotion.register_imported_version(tx, policy, staged, layout)
    return make_json_response(imported, 201, {"Location": f"/policy/{policy}/versions/{imported.version}"})
