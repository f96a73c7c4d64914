"""The route that submits an evaluation job."""

import orjson
from flask import Response

from qdepot.api.authorization import Permission
from qdepot.api.jobs import make_submission_response, submit_job
from qdepot.api.request_body import make_idempotency_record
from qdepot.api.routing import ApiBlueprint
from qdepot.errors import NotFound
from qdepot.schemas.evaluation import INHERITED_FIELDS, EvaluateRequest
from qdepot.schemas.jobs import Job, WaitQuery
from qdepot.schemas.policies import LIVE
from qdepot.storage import datasets, jobs, policies, versions
from qdepot.storage.database import Transaction

routes = ApiBlueprint("evaluation", __name__)


@routes.register_operation(
    "POST /evaluate", Permission.ADMIN, "evaluate", responses={200: Job, 202: Job}, idempotent=True
)
def evaluate_version(query: WaitQuery, body: EvaluateRequest) -> Response:
    """Evaluate a version on a dataset, in a job that stores no version.

    The `value` is exact on a model, and an off-policy estimate on a log. `wait` is as in POST /train.
    """
    fields = body.model_dump(mode="json", exclude_none=True)
    idempotency = make_idempotency_record([b"evaluate", orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)])

    def insert_job(tx: Transaction) -> str:
        version = versions.get_version(tx, body.policy, _resolve_version_number(tx, body))
        inherited = {name: x for name, x in (version.request or {}).items() if name in INHERITED_FIELDS}
        request = inherited | fields | {"version": version.version}
        return jobs.submit_job(tx, request, datasets.get_snapshot(tx, body.dataset), idempotency=idempotency)

    return make_submission_response(submit_job(idempotency, insert_job), query.wait)


def _resolve_version_number(tx: Transaction, request: EvaluateRequest) -> int:
    if (name := str(request.version or LIVE)).isdigit():
        return int(name)
    if alias := policies.get_policy(tx, request.policy).aliases.get(name):
        return alias.version
    raise NotFound(f"{request.policy!r} has no alias {name!r}. Give version as a number.")
