"""Hooks around every Flask request: authorization, response headers, logging and error handling."""

import logging
import time

from flask import Flask, Response, current_app, g, request

from qdepot.api import errors
from qdepot.api.authorization import HTTP_VERSION, Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import release_slot
from qdepot.api.path_prefix import get_path_prefix
from qdepot.api.peers import PEER_KEY, Peer
from qdepot.api.response_headers import SECURITY_HEADERS, choose_request_id
from qdepot.api.routing import get_operation
from qdepot.errors import Forbidden

log = logging.getLogger("qdepot.requests")


def install_hooks(app: Flask) -> None:
    app.before_request(_start_request)
    app.after_request(_finish_request)
    app.teardown_request(lambda _: release_slot())
    app.register_error_handler(Exception, errors.handle_exception)


def _get_required_permission(app: Flask, endpoint: str | None) -> Permission:
    if operation := get_operation(app, endpoint):
        return operation.permission
    # Static files contain no user data. Any valid key may receive a 404 for an unknown route.
    return Permission.PUBLIC if endpoint and endpoint.endswith(".static") else Permission.QUERY


def has_permission(permission: Permission) -> bool:
    try:
        get_context().authorizer.authorize_request(permission, g.peer, g.headers)
    except Forbidden:
        return False
    return True


def require_permission(permission: Permission, detail: str) -> None:
    """Raise Forbidden(detail) unless the request has `permission`, in addition to its route's."""
    if not has_permission(permission):
        raise Forbidden(detail)


def _start_request() -> None:
    g.start_time = time.perf_counter()
    g.headers = {name.lower().encode(): value.encode("latin-1", "replace") for name, value in request.headers}
    g.headers[HTTP_VERSION] = request.environ["SERVER_PROTOCOL"].removeprefix("HTTP/").encode()
    g.request_id = choose_request_id(g.headers.get(b"x-request-id")).decode()
    g.permission = _get_required_permission(current_app, request.endpoint)
    g.peer = request.environ.get(PEER_KEY) or _identify_wsgi_peer()
    get_context().start_threads()
    get_context().authorizer.authorize_request(g.permission, g.peer, g.headers)


def _identify_wsgi_peer() -> Peer:
    """WSGI has no standard key for the connection's local address, which gunicorn's socket gives."""
    connection = request.environ.get("gunicorn.socket")
    client = request.remote_addr or "", int(request.environ.get("REMOTE_PORT") or 0)
    return get_context().authorizer.identify_peer(client, connection.getsockname() if connection else None)


def _finish_request(response: Response) -> Response:
    response.headers["X-Request-ID"] = g.request_id
    if response.location and response.location.startswith("/"):
        response.location = get_path_prefix() + response.location
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name.title(), value)
    # Successful queries and health checks are too frequent to log; the metrics count the queries.
    if response.status_code >= 400 or g.permission not in (Permission.QUERY, Permission.PUBLIC):
        fields = {
            "request_id": g.request_id,
            "method": request.method,
            # The query string and unmatched paths are omitted, since they could contain a key.
            "path": request.path if request.url_rule else None,
            "status": response.status_code,
            "ms": round((time.perf_counter() - g.start_time) * 1000, 1),
        }
        log.info("request", extra=fields)
    return response
