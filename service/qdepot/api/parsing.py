"""Parses query strings and JSON bodies into pydantic models."""

from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import unquote_plus

import orjson
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from qdepot import limits
from qdepot.errors import Invalid, MalformedJson, TooLarge, format_value
from qdepot.json_slices import JsonLimits, parse_in_slices
from qdepot.schemas.validation import format_validation_errors, resolve_error_path

Model = TypeVar("Model", bound=BaseModel)
# `unquote_plus` takes longer on the punctuation of a JSON state than the rest of its query does.
_JSON_ESCAPES = [(f"%{ord(character):X}", character) for character in '":[]{}']

_BATCH_LIMITS = JsonLimits(
    limits.JSON_VALUES,
    limits.BATCH_STATES,
    f"{limits.BATCH_STATES:,} items in a batch, or {limits.JSON_VALUES:,} JSON values and names. Split it.",
)
_REQUEST_LIMITS = JsonLimits(
    limits.REQUEST_VALUES, limits.REQUEST_VALUES, f"{limits.REQUEST_VALUES:,} JSON values and names."
)


def parse_query(model: type[Model], query: bytes) -> Model:
    """Split the string directly, since `parse_qsl` alone would take a fifth of an action query's time."""
    fields: dict[str, str] = {}
    for pair in query.decode(errors="replace").split("&"):
        name, _, value = pair.partition("=")
        name, value = decode_query_text(name), decode_query_text(value)
        if name in fields:
            raise Invalid(f"The query has {format_value(name)} twice. Separate its values with commas.")
        if pair:
            fields[name] = value
    return validate_fields(model, fields, "query parameter")


def decode_query_text(text: str) -> str:
    """As `unquote_plus`. The commas between a state's features are often the only escaped characters."""
    if "%" in text and "%" in (text := text.replace("%2C", ",")):
        for escape, character in _JSON_ESCAPES:
            text = text.replace(escape, character)
    return unquote_plus(text) if "%" in text or "+" in text else text


def parse_json(body: bytes, *, is_batch: bool = True) -> Any:
    """A batch may be larger than other bodies, but its arrays have at most `BATCH_STATES` items."""
    if not is_batch and len(body) > limits.REQUEST_BYTES:
        max_mib = limits.REQUEST_BYTES // limits.MIB
        raise TooLarge(f"The body exceeds the limit of {max_mib} MiB, not counting any `transitions`.")
    try:
        return parse_in_slices(
            body.removeprefix(b"\xef\xbb\xbf"), _BATCH_LIMITS if is_batch else _REQUEST_LIMITS
        )
    except orjson.JSONDecodeError as error:
        detail = f"The body is not JSON: {error}." if body else "The body is empty. Send JSON."
        raise MalformedJson(detail) from None


def parse_body(model: type[Model], body: bytes, *, is_batch: bool = True) -> Model:
    if not isinstance(fields := parse_json(body, is_batch=is_batch), dict):
        raise Invalid(f"The body must be a JSON object, not {format_value(fields)}.")
    return validate_fields(model, fields, "field")


def validate_fields(model: type[Model], fields: dict[str, Any], noun: str) -> Model:
    try:
        instance: Model = model.__pydantic_validator__.validate_python(fields)
    except ValidationError as error:
        errors = error.errors(include_url=False)
        if _coerce_integral_floats(fields, errors):
            return validate_fields(model, fields, noun)
        raise Invalid(format_validation_errors(model, fields, errors, noun)) from None
    return instance


def _coerce_integral_floats(fields: dict[str, Any], errors: Sequence[ErrorDetails]) -> bool:
    """Convert 1e6 or 3.0, which JSON Schema accepts as integers, in place. Return whether any changed."""
    changed = False
    for error in errors:
        number = error["input"]
        if (
            _is_integral_float(number)
            and error["type"] == "int_type"
            and (path := resolve_error_path(fields, error))
        ):
            container, key = path[-1]
            if container[key] is number:
                container[key], changed = int(number), True
                if isinstance(container, list):  # A list reports only its first invalid item.
                    container[:] = [int(item) if _is_integral_float(item) else item for item in container]
    return changed


def _is_integral_float(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
