"""A hand-written RSGI endpoint for Granian, with a key check and a precomputed argmax."""

import hmac
import os

import numpy as np
import orjson

Q = np.load("q.npy")
ACTIONS, VALUES = Q.argmax(axis=1).tolist(), Q.max(axis=1).tolist()
BEARER = f"Bearer {os.environ['QDEPOT_ADMIN_KEYS']}"
HEADERS = [("content-type", "application/json")]


async def app(scope, protocol) -> None:
    if scope.path == "/readyz":
        return protocol.write(200, [])
    if not hmac.compare_digest(scope.headers.get("authorization", ""), BEARER):
        return protocol.write(401, [])
    text = scope.query_string.removeprefix("state=")
    if not text.isdecimal() or (state := int(text)) >= len(ACTIONS):
        return protocol.write(422, [])
    policy = scope.path.split("/")[2]
    body = {"policy": policy, "version": 1, "state": state, "action": ACTIONS[state], "value": VALUES[state]}
    return protocol.write_bytes(200, HEADERS, orjson.dumps(body))
