"""Health checks and Prometheus metrics."""

from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from qdepot.api.authorization import Permission
from qdepot.api.context import get_context
from qdepot.api.routing import ApiBlueprint
from qdepot.schemas.base import Health

routes = ApiBlueprint("operations", __name__)


@routes.register_operation("GET /healthz", Permission.PUBLIC, "check_alive")
def check_alive() -> Health:
    """Check that the process is alive."""
    return Health()


@routes.register_operation("GET /readyz", Permission.PUBLIC, "check_ready")
def check_ready() -> Health:
    """Check readiness. The process stays ready during a database outage, serving its cached policies."""
    get_context().alias_resolver.check_ready()
    return Health()


@routes.register_operation("GET /metrics", Permission.READ, "get_metrics", responses={200: ("text/plain",)})
def get_metrics() -> Response:
    """Read the Prometheus metrics of all this instance's web workers."""
    collectors = get_context().metrics_collector, get_context().online_collector
    return Response(b"".join(map(generate_latest, collectors)), content_type=CONTENT_TYPE_LATEST)
