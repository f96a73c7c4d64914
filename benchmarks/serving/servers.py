"""The benchmarked servers, each as one process pinned to one core, on loopback."""

import json
from pathlib import Path

from benchmarks.peers import create_peer_environment
from benchmarks.serving.wrk import KEY, SERVER_CORE
from tests.support.service import QDEPOT_COMMAND, Service, find_free_port

_ENV = {"PYTHONPATH": str(Path(__file__).parent), "DO_NOT_TRACK": "1"}


def make_qdepot_server(directory: Path, **settings: str) -> Service:
    return Service(
        directory,
        [*SERVER_CORE, *QDEPOT_COMMAND, "serve"],
        web_workers=1,
        job_workers=0,
        admin_keys=KEY,
        **settings,
    )


def make_fastapi_server(directory: Path) -> Service:
    python = create_peer_environment("fastapi", "fastapi", "uvicorn[standard]", "numpy", "orjson")
    port = find_free_port()
    command = [*SERVER_CORE, python, "-m", "uvicorn", "fastapi_peer:app", "--port", port, "--no-access-log"]
    return Service(directory, command, port=port, env=_ENV, admin_keys=KEY)


def make_granian_server(directory: Path) -> Service:
    python = create_peer_environment("granian", "granian>=3,<4", "uvloop", "numpy", "orjson")
    port = find_free_port()
    options = ["--interface", "rsgi", "--loop", "uvloop", "--port", port]
    command = [*SERVER_CORE, python, "-m", "granian", *options, "granian_peer:app"]
    return Service(directory, command, port=port, env=_ENV, admin_keys=KEY)


def make_mlserver(directory: Path) -> Service:
    """Disable the inference pool and access log: MLServer's fastest configuration for so small a model."""
    python = create_peer_environment("mlserver", "mlserver")
    ports = {f"{kind}_port": find_free_port() for kind in ("http", "grpc", "metrics")}
    (directory / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports})
    )
    (directory / "model-settings.json").write_text(
        json.dumps({"name": "numbers", "implementation": "mlserver_peer.Policy"})
    )
    server = Service(
        directory,
        [*SERVER_CORE, python.with_name("mlserver"), "start", directory],
        port=ports["http_port"],
        env=_ENV,
    )
    server.ready_path = "/v2/models/numbers/ready"
    return server
