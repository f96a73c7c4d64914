"""Detects a request that is repeated with the same Idempotency-Key."""

from collections.abc import Iterable
from hashlib import sha256
from typing import TypedDict

from qdepot.errors import Conflict


class IdempotencyRecord(TypedDict):
    """Hashes of the header and of the request's content. Both are columns of `jobs` and of `uploads`."""

    key: str | None
    digest: str | None


NO_KEY = IdempotencyRecord(key=None, digest=None)
DigestsByKey = dict[str | None, str | None]


def make_record(key: str | None, content: Iterable[bytes]) -> IdempotencyRecord:
    if not key:
        return NO_KEY
    digest = sha256()
    for chunk in content:
        digest.update(chunk)
    return IdempotencyRecord(key=sha256(key.encode()).hexdigest(), digest=digest.hexdigest())


def is_duplicate_request(record: IdempotencyRecord, stored_digests: DigestsByKey) -> bool:
    if record["key"] is None or record["key"] not in stored_digests:
        return False
    if record["digest"] != stored_digests[record["key"]]:
        raise Conflict("This Idempotency-Key was used before with a different body. Send a new key.")
    return True
