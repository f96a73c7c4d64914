"""Generates the OpenAPI document from the routes and their pydantic models."""

import inspect
import re
from collections.abc import Iterator
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from flask import Flask
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema
from werkzeug.routing import Rule

from qdepot.api import errors
from qdepot.api.routing import Content, Operation, get_operation
from qdepot.schemas.base import MAX_NAME_LENGTH, NAME_PATTERN, Problem

Json = dict[str, Any]

_SCHEMA_MODE: JsonSchemaMode = "validation"
_BINARY_TYPE = "application/octet-stream"
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_PATH_PARAMETER = re.compile(r"<(?:(int|path):)?(\w+)>")
_PATH_EXAMPLES = {"policy": "taxi", "alias": "live", "dataset": "orders", "version": 1}
_DESCRIPTION = (
    "Train tabular reinforcement learning policies, store them as versions, and query them for actions. "
    "Errors are problem documents (RFC 9457) with a stable `code`."
)


def build_openapi_document(app: Flask) -> Json:
    all_routes = [(rule, get_operation(app, rule.endpoint)) for rule in app.url_map.iter_rules()]
    routes = [(rule, operation) for rule, operation in all_routes if operation and operation.operation_id]
    contents = [content for _, op in routes for content in (op.request_content, *op.responses.values())]
    alternatives = [item for content in (*contents, Problem) for item in _list_alternatives(content)]
    models = dict.fromkeys(item for item in alternatives if isinstance(item, type))
    schemas_by_key, definitions = models_json_schema(
        [(m, _SCHEMA_MODE) for m in models], ref_template="#/components/schemas/{model}"
    )
    references = {model: reference for (model, _), reference in schemas_by_key.items()}
    paths: dict[str, Json] = {}
    for rule, operation in routes:
        (method,) = (rule.methods or set()) - {"HEAD"}
        path = _PATH_PARAMETER.sub(r"{\2}", rule.rule)
        paths.setdefault(path, {})[method.lower()] = _describe_operation(rule, operation, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": "qdepot", "version": version("qdepot"), "description": _DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_operation(rule: Rule, operation: Operation, references: dict[Any, Json]) -> Json:
    summary, _, description = inspect.cleandoc(operation.view.__doc__ or "").partition("\n\n")
    roles = operation.permission.roles
    roles_note = f"Keys: {', '.join(roles)}." if roles else "Needs no key."
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, **_describe_content(content, references)}
        for status, content in operation.responses.items()
    }
    problem = {"content": {errors.MEDIA_TYPE: {"schema": references[Problem]}}}
    responses["4XX"] = {"description": "Rejected. `detail` gives the cause and the fix.", **problem}
    responses["503"] = {"description": "The database is unavailable. See `Retry-After`.", **problem}
    result: Json = {
        "operationId": operation.operation_id,
        "tags": [rule.endpoint.partition(".")[0]],
        "summary": summary,
        "description": f"{description}\n\n{roles_note}".strip(),
        "parameters": list(_describe_parameters(rule, operation)),
        "responses": responses,
        # The empty alternative applies when no keys are configured.
        "security": [{"key": []}, {}] if roles else [],
    }
    if operation.request_content:
        result["requestBody"] = _describe_request_body(operation.request_content, references)
    return result


def _describe_request_body(content: Content, references: dict[Any, Json]) -> Json:
    """A file has one media type: generated clients cannot choose among several with the same schema."""
    if not isinstance(content, tuple):
        return {"required": True, **_describe_content(content, references)}
    media_types = ", ".join(f"`{media_type}`" for media_type in content)
    description = f"The file itself. Its format is detected from its content, or given as {media_types}."
    return {
        "required": True,
        "description": description,
        "content": {_BINARY_TYPE: {"schema": _BINARY_SCHEMA}},
    }


def _describe_parameters(rule: Rule, operation: Operation) -> Iterator[Json]:
    for converter, name in _PATH_PARAMETER.findall(rule.rule):
        is_integer = converter == "int"
        string_schema: Json = {"type": "string", "minLength": 1}
        if converter != "path":
            string_schema = {"type": "string", "pattern": NAME_PATTERN, "maxLength": MAX_NAME_LENGTH}
        schema: Json = {"type": "integer", "minimum": 1} if is_integer else string_schema
        if name in _PATH_EXAMPLES:
            schema["examples"] = [_PATH_EXAMPLES[name] if is_integer else str(_PATH_EXAMPLES[name])]
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    query = operation.query.model_json_schema()
    for name, schema in query["properties"].items():
        description = schema.pop("description", "")
        # A query string has no null: an optional parameter is omitted instead.
        if schema.get("default", ...) is None:
            schema = schema["anyOf"][0]
        parameter = {"name": name, "in": "query", "required": name in query.get("required", ())}
        yield parameter | {"description": description, "schema": schema}
    if operation.idempotent:
        description = "Requests with the same key are executed only once."
        schema = {"type": "string"}
        yield {"name": "Idempotency-Key", "in": "header", "description": description, "schema": schema}


def _describe_content(content: Content, references: dict[Any, Json]) -> Json:
    schemas = [
        (item, _get_file_schema(item)) if isinstance(item, str) else ("application/json", references[item])
        for item in _list_alternatives(content)
    ]
    return {"content": {media_type: {"schema": schema} for media_type, schema in schemas}} if schemas else {}


def _list_alternatives(content: Content) -> tuple[type[BaseModel] | str, ...]:
    return content if isinstance(content, tuple) else (content,) if content else ()


def _get_file_schema(media_type: str) -> Json:
    if media_type == "application/json":
        return {"type": "object"}
    return {"type": "string"} if media_type.startswith("text/") else _BINARY_SCHEMA
