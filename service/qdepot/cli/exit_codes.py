"""Maps errors to messages on stderr and to exit codes."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from qdepot import errors
from qdepot.cli.output import print_stderr
from qdepot.errors import QdepotError

EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
_EXIT_USAGE_ERROR = 2
_EXIT_CODES = {
    errors.JobFailed: 1,
    errors.NotFound: 3,
    errors.Unauthorized: 4,
    errors.Forbidden: 4,
    errors.Unavailable: 5,
    errors.QueueFull: 5,
    errors.UnknownState: 6,
    errors.NoAllowedAction: 6,
}
# The service's messages name query parameters and JSON fields, which are rewritten as flags.
_QUERY_PARAMETER = re.compile(r"(?:(?<= )|^)\?([a-z_]+)=(?:(true|false)\b)?")
_ENDS_FIELD = re.compile(r'"ends": "(terminated|truncated)"')


@contextmanager
def exit_on_error(*, as_json: bool) -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise the flush at interpreter exit raises BrokenPipeError again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        _exit_with_error(errors.Invalid(cause), as_json)
    except QdepotError as error:
        _exit_with_error(error, as_json)


def _exit_with_error(error: QdepotError, as_json: bool) -> None:
    detail = _ENDS_FIELD.sub(r"--ends \1", _QUERY_PARAMETER.sub(_format_flag, error.detail))
    if isinstance(error, errors.Unauthorized):
        detail = "The API key is missing or invalid. Set QDEPOT_KEY, or pass --key."
    if as_json:
        problem = error.extensions | {"code": error.code, "detail": detail}
        print(json.dumps(problem, default=str), file=sys.stderr)
    else:
        print_stderr(f"qdepot: {detail}")
    sys.exit(next((code for cls, code in _EXIT_CODES.items() if isinstance(error, cls)), _EXIT_USAGE_ERROR))


def _format_flag(parameter: re.Match[str]) -> str:
    """A boolean flag takes no value."""
    name = parameter[1].replace("_", "-")
    return {"true": f"--{name}", "false": f"--no-{name}"}.get(parameter[2], f"--{name}=")
