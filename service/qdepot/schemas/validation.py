"""Formats pydantic validation errors as messages that name the field, the constraint and the value."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from qdepot.errors import format_suggestion, format_value
from qdepot.schemas.base import NAME_PATTERN

_MAX_REPORTED_FIELDS = 5


def format_validation_errors(
    model: type[BaseModel], data: object, errors: Sequence[ErrorDetails], noun: str = "field", root: str = ""
) -> str:
    """Return one sentence for each invalid field of `data`. `root` is the path of `data` in the request."""
    by_path: dict[str, list[ErrorDetails]] = {}
    for error in errors[:100]:
        keys = [key for _, key in resolve_error_path(data, error)]
        keys += error["loc"][-1:] if error["type"] == "missing" else ()
        path = root + "".join(f"[{key}]" if isinstance(key, int) else f".{key[:80]}" for key in keys)
        by_path.setdefault(path.removeprefix("."), []).append(error)
    # A union reports an error for each member. The member with the deepest path is the intended one.
    paths = [p for p in by_path if not any(q.startswith((f"{p}.", f"{p}[")) for q in by_path)]
    return " ".join(
        format_field_error(path, by_path[path], noun, model.model_fields)
        for path in paths[:_MAX_REPORTED_FIELDS]
    )


def resolve_error_path(data: Any, error: ErrorDetails) -> list[tuple[Any, int | str]]:
    """Return the (container, key) pairs from `data` to the invalid value, without union member names."""
    path = []
    for key in error["loc"]:
        is_index = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if is_index or (isinstance(data, dict) and key in data):
            path.append((data, key))
            data = data[key]
    return path


def format_field_error(
    path: str, errors: Sequence[ErrorDetails], noun: str = "field", field_names: Iterable[str] = ()
) -> str:
    """Return one sentence for the errors of the field at `path`, with the input if the errors include it."""
    errors = [error for error in errors if not error["type"].endswith("_type")] or errors
    first = errors[0]
    match first["type"]:
        case "missing":
            return f"The {noun} {path} is required."
        case "extra_forbidden":
            return f"Unknown {noun} {format_value(path)}.{format_suggestion(path, field_names)}"
        case "value_error":
            return f"{path}: {first['ctx']['error']}" if path else str(first["ctx"]["error"])
        case "string_pattern_mismatch" if first["ctx"]["pattern"] == NAME_PATTERN:
            rule = "should have only letters, digits, '.', '_' and '-', and start with a letter or a digit"
        case _:
            rule = ", or ".join(dict.fromkeys(error["msg"].removeprefix("Input ")[:200] for error in errors))
    actual = f"; it is {format_value(first['input'])}" if "input" in first else ""
    return f"{path or 'The value'}{' ' if rule.startswith('should') else ': '}{rule}{actual}."
