"""Splits an alias's traffic between its main version and its canary."""

import hashlib
import random

from qdepot.storage.routes import Route
from qdepot.storage.versions import VersionRef


def draw_canary_or_main(route: Route, key: str | None) -> VersionRef:
    """Return the canary with probability `route.share`. With a `key`, the draw is a hash of it."""
    if route.canary is None:
        return route.main
    # The hash is equal in every process, and a key stays on the canary as the share grows.
    draw = random.random() if key is None else hash_to_fraction(f"{route.main.policy}/{key}")
    return route.canary if draw < route.share else route.main


def hash_to_fraction(text: str) -> float:
    """Return a hash that is uniform on [0, 1)."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48
