"""The routes that submit a training job and list the environments."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import orjson
from flask import Response

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.jobs import make_submission_response, submit_job
from qdepot.api.large_requests import LARGE_BYTES, release_slot
from qdepot.api.parsing import parse_body
from qdepot.api.request_body import make_idempotency_record, read_json_body
from qdepot.api.routing import ApiBlueprint
from qdepot.errors import Invalid
from qdepot.formats.request_body import open_temporary_file, write_all
from qdepot.formats.uploads import parse_inline_transitions
from qdepot.json_slices import find_member_array
from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.envs import EnvInfo
from qdepot.schemas.jobs import Job, WaitQuery
from qdepot.schemas.training import TrainRequest
from qdepot.storage import blobs, datasets, jobs, versions
from qdepot.storage.database import Transaction
from qdepot.storage.pagination import parse_cursor

InlineRows = list[dict[str, Any]] | IO[bytes] | None

# A larger `transitions` array goes to the parser subprocess without being parsed here.
_MAX_IN_PROCESS_BYTES = 512 * 1024

routes = ApiBlueprint("training", __name__)


@routes.register_operation(
    "POST /train",
    Permission.ADMIN,
    "train",
    request_content=TrainRequest,
    responses={200: Job, 202: Job},
    idempotent=True,
)
def train_policy(query: WaitQuery) -> Response:
    """Train a policy.

    Returns 202 and the job. With `wait`, returns 200 once the job has finished, or 422 `job_failed`.
    """
    with ExitStack() as stack:
        job = _submit_training(stack, *_read_request(stack))
    return make_submission_response(job, query.wait)


@routes.register_operation("GET /envs", Permission.READ, "list_envs")
def list_envs(query: PageQuery) -> Page[EnvInfo]:
    """List the available environments and their arguments."""
    envs = get_context().catalogue.describe_envs()
    start = parse_cursor(query.cursor or "0")
    end = start + query.limit
    return Page[EnvInfo](items=envs[start:end], next=str(end) if end < len(envs) else None)


def _read_request(stack: ExitStack) -> tuple[TrainRequest, InlineRows]:
    """Return the request and its `transitions`. A large array is in a file that `stack` closes."""
    body, rows_file = read_json_body(), None
    span = find_member_array(body, "transitions") if len(body) > _MAX_IN_PROCESS_BYTES else None
    if span and span.stop - span.start > _MAX_IN_PROCESS_BYTES:
        write_all(rows_file := stack.enter_context(open_temporary_file()), memoryview(body)[span])
        body = b"".join([body[: span.start], b"[]", body[span.stop :]])
    if len(body) <= LARGE_BYTES:
        release_slot()
    request = parse_body(TrainRequest, body, is_batch=False)
    return request, rows_file or request.transitions


def _submit_training(stack: ExitStack, request: TrainRequest, rows: InlineRows) -> Job:
    try:
        request, notes = get_context().catalogue.resolve_request(request)
    except RecursionError:
        raise Invalid("env_args is nested too deeply.") from None
    fields = request.model_dump(
        mode="json", exclude={"transitions", "columns"}, exclude_unset=True, exclude_none=True
    )
    content: Iterable[bytes] = [orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)]
    upload = None
    if rows is not None:
        parsed = stack.enter_context(parse_inline_transitions(rows, request.columns))
        blob = stack.enter_context(blobs.stage_blob(get_context().database, parsed.chunks))
        upload = datasets.StagedUpload(blob, parsed.schema, parsed.row_count)
        content = chain(content, parsed.chunks)
    idempotency = make_idempotency_record(content)

    def insert_job(tx: Transaction) -> str:
        if request.policy and request.from_version:
            versions.get_version_ref(tx, request.policy, request.from_version)
        snapshot = datasets.get_snapshot(tx, request.dataset) if request.dataset else None
        actions = [a for a in (*(request.actions or ()), request.fallback_action) if a is not None]
        if request.dataset and actions:
            datasets.declare_actions(tx, request.dataset, actions)
        snapshot = datasets.store_inline_rows(tx, upload) if upload else snapshot
        return jobs.submit_job(tx, fields, snapshot, notes=notes, idempotency=idempotency)

    return submit_job(idempotency, insert_job)
