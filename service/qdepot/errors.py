"""The exceptions that are reported to callers. Each class has a stable error `code`."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

CLASSES_BY_CODE: dict[str, type["QdepotError"]] = {}


class QdepotError(Exception):
    """`detail` gives the cause and the fix. `extensions` are the machine-readable members of RFC 9457."""

    code = "error"

    def __init_subclass__(cls) -> None:
        CLASSES_BY_CODE.setdefault(cls.code, cls)

    def __init__(self, detail: str, **extensions: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.extensions = extensions


class MalformedJson(QdepotError):
    code = "malformed_json"


class Unauthorized(QdepotError):
    code = "unauthorized"


class Forbidden(QdepotError):
    code = "forbidden"


class NotFound(QdepotError):
    code = "not_found"


class Conflict(QdepotError):
    code = "conflict"


class TooLarge(QdepotError):
    code = "too_large"


class QueueFull(QdepotError):
    code = "queue_full"


class Unavailable(QdepotError):
    code = "unavailable"


class Damaged(Unavailable):
    code = "damaged"


class Invalid(QdepotError):
    code = "invalid"


class InvalidRows(Invalid):
    code = "invalid_rows"


class Confounded(InvalidRows):
    code = "confounded"


class InvalidState(Invalid):
    code = "invalid_state"


class UnknownState(Invalid):
    code = "unknown_state"


class NoAllowedAction(Invalid):
    code = "no_allowed_action"


class JobFailed(Invalid):
    code = "job_failed"


def format_value(value: object, max_length: int = 80) -> str:
    """Return the escaped repr of a user's `value`, truncated to `max_length` characters."""
    formatter = reprlib.Repr()
    formatter.maxstring = formatter.maxother = max_length
    text = formatter.repr(value)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the closest of `choices`, or "" if none is similar to `word`."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word[:200].casefold(), by_casefold, n=1)
    return f" Did you mean {by_casefold[matches[0]]!r}?" if matches else ""
