"""Converts between Python values and the API's wire format. numpy is duck-typed, and never imported."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any
from urllib.parse import quote

import orjson

from qdepot.errors import Invalid, InvalidState, format_value
from qdepot.schemas.actions import Decisions
from qdepot.schemas.base import NAME_PATTERN
from qdepot.schemas.column_roles import join_column_names

_NAME_REGEX = re.compile(NAME_PATTERN)


def format_path(template: str, *names: str | int) -> str:
    """Validate `names` and fill `template`. A name with a slash would address another route."""
    for name in names:
        if name is None or not _NAME_REGEX.fullmatch(str(name)):
            raise Invalid(
                f"{format_value(name)} is not a valid name. A name has letters, digits, '.', '_' and '-', "
                "and starts with a letter or a digit."
            )
    return template.format(*names)


def encode_query(query: Mapping[str, object]) -> str:
    try:
        pairs = [f"{name}={_quote_value(str(value))}" for name, value in query.items() if value is not None]
    except UnicodeEncodeError as error:
        raise Invalid(f"{format_value(error.object)} is not valid Unicode text.") from None
    return "?" + "&".join(pairs) if pairs else ""


def format_column_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return the query parameters for keywords that name columns, in which a list is comma-separated."""
    return {
        name: join_column_names([*map(str, v)]) if isinstance(v, list | tuple) else v
        for name, v in options.items()
    }


def _quote_value(text: str) -> str:
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def encode_json(value: object) -> bytes:
    try:
        return orjson.dumps(value, default=to_json_value)
    except orjson.JSONEncodeError as error:
        raise Invalid(f"The value cannot be serialized as JSON: {error}.") from None


def encode_row(row: object) -> bytes:
    """Write an infinite cell as text, as a CSV has it. JSON would make it null, which is an empty cell."""
    if b"null" not in (encoded := encode_json(row)) or not isinstance(row, Mapping):
        return encoded
    infinities = {name: str(x) for name, x in row.items() if isinstance(x, Real) and abs(x) == math.inf}
    return encode_json({**row, **infinities}) if infinities else encoded


def to_builtin(value: Any) -> Any:
    """Convert an array to nested lists, and a numpy scalar to a Python scalar."""
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    return value.tolist() if hasattr(value, "tolist") else value


def encode_state(state: Any) -> str:
    if type(state) in (str, int):
        return str(state)
    if hasattr(state, "tolist"):
        state = to_json_value(state)
    if isinstance(state, list | tuple) and len(state) == 1:
        return encode_state(state[0])
    # As text, these would be mistaken for the labels "None" and "nan".
    if state is None or (isinstance(state, float) and not math.isfinite(state)):
        raise InvalidState(f"{format_value(state)} is not a state: expected a finite number or a label.")
    if type(state) is float:
        return str(state)
    encoded = encode_json(state)
    return encoded.decode() if encoded.startswith((b"[", b"{")) else str(orjson.loads(encoded))


def to_state_list(states: Any) -> list[Any]:
    if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
        raise Invalid(f"states must be a list of states, not {format_value(states)}. For one, use action().")
    batch: Any = states
    return list(batch if getattr(batch, "ndim", 0) > 2 else to_builtin(batch))


def encode_allowed_actions(allowed: Any) -> str | None:
    """Encode `allowed` as a JSON list. A str is taken to be comma-separated, and is passed through."""
    if allowed is None or isinstance(allowed, str):
        return allowed
    allowed = to_builtin(allowed)
    actions = list(allowed) if isinstance(allowed, Iterable) else [allowed]
    # Parsed as a list, an action mask would silently allow the actions 0 and 1.
    if all(isinstance(a, int | float) and a in (0, 1) for a in actions) and len(set(actions)) < len(actions):
        raise Invalid("allowed looks like a mask. List the actions themselves, as np.flatnonzero(mask) does.")
    return encode_json(actions).decode()


def to_allowed_lists(allowed_by_state: Iterable[Iterable[object] | None] | None) -> Any:
    if allowed_by_state is None:
        return None
    encoded = (
        None if actions is None else encode_allowed_actions([*actions]) for actions in allowed_by_state
    )
    return [text and orjson.loads(text) for text in encoded]


def to_steps_left(steps_left: Any) -> Any:
    """Convert an integer, or an iterable with one for each state, to built-in types."""
    steps_left = to_builtin(steps_left)
    return list(map(to_builtin, steps_left)) if isinstance(steps_left, Iterable) else steps_left


def parse_decisions(fields: dict[str, Any]) -> Decisions:
    """Build a batch response. `actions` and `values` skip validation, which is slower than the query."""
    decisions = Decisions.model_validate(fields | {"actions": [], "values": []})
    decisions.actions, decisions.values = fields["actions"], fields["values"]
    return decisions


def to_json_value(value: Any) -> Any:
    """The `default` hook of orjson. An array is one state, one action or bin edges, so it is flattened."""
    if hasattr(value, "tolist"):
        return (value.ravel() if getattr(value, "ndim", 0) > 1 else value).tolist()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError
