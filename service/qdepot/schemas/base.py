"""Base classes and types that the other schemas share."""

from contextlib import suppress
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    SerializeAsAny,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import CoreSchema

from qdepot import limits

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
MAX_NAME_LENGTH = 128
Name = Annotated[str, Field(pattern=NAME_PATTERN, max_length=MAX_NAME_LENGTH)]
VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]

Scalar = bool | int | float | str
SpaceValue = Scalar | list[Scalar | None] | dict[str, Scalar | None]
"""A state or an action in JSON: a scalar, or one scalar per feature, which is null if empty."""

Item = TypeVar("Item")

_VALIDATION_CHUNK_ITEMS = 10_000


def _validate_in_chunks(items: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """One call on a long list would hold the GIL for long."""
    if isinstance(items, list) and len(items) > _VALIDATION_CHUNK_ITEMS:
        starts = range(0, len(items), _VALIDATION_CHUNK_ITEMS)
        with suppress(ValidationError):  # The call below reports it with its index in the whole list.
            return [
                item for start in starts for item in handler(items[start : start + _VALIDATION_CHUNK_ITEMS])
            ]
    return handler(items)


CHUNKED = WrapValidator(_validate_in_chunks)
"""For a long list that has no `max_length`, which would apply to each chunk."""
# Serializing by the union's members is ten times slower.
StateList = Annotated[list[SerializeAsAny[SpaceValue]], Field(min_length=1), CHUNKED]


class RequestModel(BaseModel):
    """A JSON request body. Types are not coerced, and unknown fields are rejected."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type[BaseModel], handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        _enable_fail_fast(schema := handler(source))
        return schema


def _enable_fail_fast(node: Any) -> None:
    """Stop each collection at its first invalid item: an error takes hundreds of times the item's bytes."""
    if isinstance(node, dict):
        if node.get("type") in ("list", "dict"):
            node["fail_fast"] = True
        node = [child for key, child in node.items() if key not in ("config", "default", "metadata")]
    for child in node if isinstance(node, list | tuple) else ():
        _enable_fail_fast(child)


class QueryModel(BaseModel):
    """The query parameters of a request."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ResponseModel(BaseModel):
    """A response body. Unknown fields are ignored, so that an older client can read a newer service."""

    model_config = ConfigDict(defer_build=True)


class PageQuery(QueryModel):
    limit: int = Field(100, ge=1, le=limits.PAGE_ITEMS, description="The maximum number of items per page.")
    cursor: Name | None = Field(None, description="The `next` of the previous page.")


class Page(ResponseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(None, description="Send as `cursor` for the next page; null on the last.")


class Problem(ResponseModel):
    """An error response (RFC 9457 problem details)."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    code: str = Field(description="A stable, machine-readable error code.", examples=["unknown_state"])
    detail: str = Field(description="The cause of the error and how to fix it.")


class Health(ResponseModel):
    status: str = "ok"
