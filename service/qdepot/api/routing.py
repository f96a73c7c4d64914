"""Declares each route once, for Flask, for authorization and for the OpenAPI document."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flask import Blueprint, Flask, Response, request
from pydantic import BaseModel

from qdepot import limits
from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.large_requests import LARGE_BYTES, make_spooled_response
from qdepot.api.parsing import parse_body, parse_query
from qdepot.api.request_body import read_json_body
from qdepot.errors import Invalid, NotFound, format_value
from qdepot.policy.batch_selection import encode_json
from qdepot.schemas.base import MAX_NAME_LENGTH, NAME_PATTERN, QueryModel

View = TypeVar("View", bound=Callable[..., Any])
Content = type[BaseModel] | tuple[type[BaseModel] | str, ...] | None
"""A JSON model; alternatives, each a JSON model or a media type; or no content."""

_NAME_REGEX = re.compile(NAME_PATTERN)


@dataclass
class Operation:
    """Calls `view` with the path parameters, and with a validated `query` and `body` if it declares them.

    A view that declares `tx` runs in a transaction, which is read-only for GET.
    """

    view: Callable[..., Any]
    permission: Permission
    operation_id: str | None = None
    """Generated clients use it as a name. A route without one is not in the OpenAPI document."""
    responses: Mapping[int, Content] = field(default_factory=dict)
    request_content: Content = None
    idempotent: bool = False

    def __post_init__(self) -> None:
        """The content types default to the view's annotations."""
        types = inspect.get_annotations(self.view)
        self.responses = self.responses or {200 if types["return"] else 204: types["return"]}
        self.request_content = self.request_content or types.get("body")
        self.query: type[BaseModel] = types.get("query", QueryModel)

    @property
    def max_body_bytes(self) -> int:
        if self.request_content is None:
            return 0
        return limits.UPLOAD_BYTES if isinstance(self.request_content, tuple) else limits.JSON_BYTES

    def __call__(self, **arguments: Any) -> Response:
        _check_path_parameters(arguments)
        query = parse_query(self.query, request.query_string)
        if self.query is not QueryModel:
            arguments["query"] = query
        if model := self.view.__annotations__.get("body"):
            is_batch = self.permission is not Permission.ADMIN
            arguments["body"] = parse_body(model, read_json_body(), is_batch=is_batch)
        is_read, database = request.method in ("GET", "HEAD"), get_context().database
        if "tx" in self.view.__annotations__:
            with database.read() if is_read else database.write() as tx:
                result = self.view(tx=tx, **arguments)
        else:
            result = self.view(**arguments)
        if self.permission is Permission.ADMIN and not is_read and "policy" in arguments:
            # The response acknowledges a change to the policy, which must then survive a database outage.
            get_context().alias_resolver.outage_store.save_policy(arguments["policy"])
        return result if isinstance(result, Response) else make_json_response(result)


class ApiBlueprint(Blueprint):
    def register_operation(self, route: str, *arguments: Any, **options: Any) -> Callable[[View], View]:
        """Register a view for `route`, "METHOD /path", with these other fields of its `Operation`."""

        def register_view(view: View) -> View:
            method, path = route.split()
            endpoint, operation = re.sub(r"\W", "_", route), Operation(view, *arguments, **options)
            self.add_url_rule(path, endpoint, operation, methods=[method], provide_automatic_options=False)
            return view

        return register_view


def get_operation(app: Flask, endpoint: str | None) -> Operation | None:
    view = app.view_functions.get(endpoint or "")
    return view if isinstance(view, Operation) else None


def make_json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    if content is None:
        return Response(status=204)
    body = content.model_dump_json().encode() if isinstance(content, BaseModel) else encode_json(content)
    if len(body) > LARGE_BYTES:
        return make_spooled_response([body], {"Content-Type": "application/json", **(headers or {})}, status)
    return Response(body, status, headers, content_type="application/json")


def _check_path_parameters(path_parameters: dict[str, Any]) -> None:
    for parameter, name in path_parameters.items():
        is_name = isinstance(name, str) and parameter != "decision_id"  # The caller chooses that id.
        if is_name and not (len(name) <= MAX_NAME_LENGTH and _NAME_REGEX.fullmatch(name)):
            error_class = NotFound if request.method in ("GET", "HEAD", "DELETE") else Invalid
            raise error_class(
                f"Invalid {parameter} name {format_value(name)}. A name has up to {MAX_NAME_LENGTH} letters, "
                "digits, '.', '_' and '-', and starts with a letter or a digit."
            )
