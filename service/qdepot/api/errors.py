"""Converts exceptions to problem documents (RFC 9457)."""

import logging
from http import HTTPStatus

import orjson
from flask import Response, g, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from qdepot import errors
from qdepot.errors import QdepotError
from qdepot.logs import escape_invalid_characters

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR = {
    errors.MalformedJson: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.QueueFull: 429,
    errors.Unavailable: 503,
}
_EXTRA_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "10"}, 503: {"retry-after": "2"}}


def encode_problem(error: Exception, *, is_inference: bool = False) -> tuple[int, bytes]:
    """Return the status and the JSON body. Open Inference Protocol clients read the message from `error`."""
    status, code, detail = _describe_error(error)
    extensions = error.extensions if isinstance(error, QdepotError) else {}
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code}
    detail = escape_invalid_characters(detail)
    messages = {"detail": detail, "error": detail} if is_inference else {"detail": detail}
    return status, orjson.dumps(document | messages | extensions, default=str)


def get_problem_headers(status: int) -> dict[str, str]:
    return {"content-type": MEDIA_TYPE} | _EXTRA_HEADERS.get(status, {})


def is_inference_path(path: str) -> bool:
    return f"{path}/".startswith("/v2/")


def handle_exception(error: Exception) -> Response:
    status, body = encode_problem(error, is_inference=is_inference_path(request.path))
    if status == 500:
        log.exception("A request failed.", extra={"request_id": g.get("request_id")})
    response = Response(body, status, get_problem_headers(status))
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def _describe_error(error: Exception) -> tuple[int, str, str]:
    match error:
        case QdepotError():
            status = next((_STATUS_BY_ERROR[cls] for cls in _STATUS_BY_ERROR if isinstance(error, cls)), 422)
            return status, error.code, error.detail
        case OSError():
            return 503, "unavailable", f"The service is temporarily unavailable: {error.strerror or error}."
        case MethodNotAllowed():
            methods = ", ".join(sorted(error.valid_methods or ()))
            return 405, "method_not_allowed", f"This route accepts only {methods}."
        case HTTPException(code=404):
            return 404, "not_found", "There is no such route. /docs lists them."
        case HTTPException(code=int(status)):
            return status, HTTPStatus(status).name.lower(), str(error.description)
    return 500, "internal", "Internal error. The server log has the traceback under this X-Request-ID."
