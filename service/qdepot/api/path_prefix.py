"""The path prefix under which a proxy publishes the service."""

import re

from flask import request

# A value such as //example.com would turn a path into the URL of another host.
_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)


def get_path_prefix() -> str:
    """Return X-Forwarded-Prefix if it is a plain path, or else the WSGI script name, with no final slash."""
    prefix = request.headers.get("X-Forwarded-Prefix", "").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else request.script_root
