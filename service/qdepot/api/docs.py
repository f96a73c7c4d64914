"""Serves the OpenAPI document and Swagger UI, whose files come from a Python package instead of a CDN."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from flask import Response, current_app

from qdepot.api.authorization import Permission
from qdepot.api.openapi import build_openapi_document
from qdepot.api.path_prefix import get_path_prefix
from qdepot.api.routing import ApiBlueprint, make_json_response

_SWAGGER_DIRECTORY = files("flask_openapi_swagger") / "templates" / "swagger"
routes = ApiBlueprint("docs", __name__, static_folder=str(_SWAGGER_DIRECTORY), static_url_path="/docs/static")

_SCRIPT = """
document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
SwaggerUIBundle({url: "openapi.json", dom_id: "#docs", validatorUrl: null, deepLinking: true});
"""
_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>qdepot API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/static/css/swagger-ui.css">
<div id="docs"></div>
<script src="docs/static/js/swagger-ui-bundle.js"></script>
<script>{_SCRIPT}</script>
</html>"""
_SCRIPT_HASH = b64encode(sha256(_SCRIPT.encode()).digest()).decode()
_CONTENT_SECURITY_POLICY = (
    f"default-src 'self'; script-src 'self' 'sha256-{_SCRIPT_HASH}'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
)
_get_cached_document = cache(build_openapi_document)


@routes.register_operation("GET /openapi.json", Permission.PUBLIC)
def get_openapi() -> Response:
    app = current_app._get_current_object()  # type: ignore[attr-defined]
    # "." is relative to the document's URL, so it also suits a proxy that does not send its prefix.
    return make_json_response(_get_cached_document(app) | {"servers": [{"url": get_path_prefix() or "."}]})


@routes.register_operation("GET /docs", Permission.PUBLIC)
def get_docs() -> Response:
    return Response(_PAGE, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})
