"""An optimised FastAPI baseline: async, with a precomputed argmax and no response model."""

import hmac
import os

import numpy as np
import orjson
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

Q = np.load("q.npy")
ACTIONS, VALUES = Q.argmax(axis=1), Q.max(axis=1)
BEARER = f"Bearer {os.environ['QDEPOT_ADMIN_KEYS']}"
app = FastAPI()


class States(BaseModel):
    states: list[int]


def make_response(request: Request, **fields: object) -> Response:
    if not hmac.compare_digest(request.headers.get("authorization", ""), BEARER):
        raise HTTPException(401)
    return Response(orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


@app.get("/policy/{policy}/action")
async def get_action(policy: str, state: int, request: Request) -> Response:
    if not 0 <= state < len(Q):
        raise HTTPException(422)
    return make_response(
        request, policy=policy, version=1, state=state, action=ACTIONS[state], value=VALUES[state]
    )


@app.post("/policy/{policy}/actions")
async def get_actions(policy: str, body: States, request: Request) -> Response:
    states = np.array(body.states)
    if states.min() < 0 or states.max() >= len(Q):
        raise HTTPException(422)
    return make_response(request, policy=policy, version=1, actions=ACTIONS[states], values=VALUES[states])


@app.get("/readyz")
async def check_ready() -> None:
    pass
