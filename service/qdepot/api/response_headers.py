"""The headers of every response, from Flask or from the fast path."""

import random
import re

SECURITY_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_SAFE_ID = re.compile(rb"[\w.:/=+-]{1,128}")


def choose_request_id(client_id: bytes | None) -> bytes:
    """Return the client's X-Request-ID if it is safe to echo and log, or else a random one."""
    return client_id if client_id and _SAFE_ID.fullmatch(client_id) else b"%016x" % random.getrandbits(64)
