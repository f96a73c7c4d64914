"""Real reverse proxies and a real connection pooler on loopback, for the tests and the soak benchmark."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.service import ProcessGroup, find_free_port, wait_until

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "operations.md"

_NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    %s
}
"""
_APACHE_MODULES = "".join(
    f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
    for name in ("mpm_event", "authz_core", "proxy", "proxy_http")
)
# For each program: its arguments, and the least configuration that forwards port PROXY to port UPSTREAM.
_DEFAULT_CONFIGS = {
    "nginx": (
        ["-p", ".", "-e", "stderr", "-c", "config"],
        _NGINX_CONFIG
        % "server { listen 127.0.0.1:PROXY; location / { proxy_pass http://127.0.0.1:UPSTREAM; } }",
    ),
    "apache2": (
        ["-X", "-d", ".", "-f", "config"],
        f"{_APACHE_MODULES}ServerName localhost\nErrorLog error.log\nPidFile apache.pid\n"
        "Listen 127.0.0.1:PROXY\nProxyPass / http://127.0.0.1:UPSTREAM/\n",
    ),
    "caddy": (
        ["run", "--adapter", "caddyfile", "--config", "config"],
        "{\nadmin off\n}\nhttp://:PROXY {\nbind 127.0.0.1\nreverse_proxy 127.0.0.1:UPSTREAM\n}\n",
    ),
    "haproxy": (
        ["-db", "-f", "config"],
        "global\nmaxconn 100\nlisten qdepot\nmode http\nbind 127.0.0.1:PROXY\nserver a 127.0.0.1:UPSTREAM\n",
    ),
}
# Few server connections, used in turn, so that each client connection meets several.
_PGBOUNCER_CONFIG = """
[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = PROXY
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
"""


@contextmanager
def run_default_proxy(program: str, upstream_port: int) -> Iterator[str]:
    """Yield the URL of `program` in its default configuration."""
    arguments, config = _DEFAULT_CONFIGS[program]
    with _run_server(program, arguments, {"config": config.replace("UPSTREAM", str(upstream_port))}) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_keepalive_nginx(upstream_port: int) -> Iterator[str]:
    """Yield the URL of nginx with the defaults of 1.29.7 and later. Under root, its worker runs as nobody."""
    arguments, config = _DEFAULT_CONFIGS["nginx"]
    directives = f'{upstream_port}; proxy_http_version 1.1; proxy_set_header Connection "";'
    config = config.replace("UPSTREAM;", directives).replace("master_process off;", "")
    with _run_server("nginx", arguments, {"config": config}) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_documented_nginx(upstream_port: int) -> Iterator[str]:
    """Yield the service's URL behind the manual's nginx configuration, with only its ports replaced."""
    config = re.search(r"```nginx\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)[1]
    config = config.replace(":8000;", f":{upstream_port};").replace("listen 80;", "listen 127.0.0.1:PROXY;")
    with _run_server("nginx", _DEFAULT_CONFIGS["nginx"][0], {"config": _NGINX_CONFIG % config}) as port:
        yield f"http://127.0.0.1:{port}/qdepot"


@contextmanager
def run_pgbouncer(postgres: PostgresServer, database_url: str, pool_size: int) -> Iterator[str]:
    """Yield `database_url` through PgBouncer in transaction mode."""
    files = {"config": _PGBOUNCER_CONFIG % (postgres.port, pool_size), "users": f'"qdepot" "{PASSWORD}"\n'}
    # PgBouncer refuses to run as root.
    user_arguments = ["--user", "postgres"] if os.geteuid() == 0 else []
    with _run_server("pgbouncer", [*user_arguments, "config"], files) as port:
        yield database_url.replace(f":{postgres.port}/", f":{port}/")


def find_program(name: str) -> str:
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed.")
    return path


def is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _run_server(program: str, arguments: Sequence[Any], files: dict[str, str]) -> Iterator[int]:
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory_name:
        (directory := Path(directory_name)).chmod(0o755)
        for name, text in files.items():
            (directory / name).write_text(text.replace("PROXY", str(port)))
        env = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], directory_name)
        with ProcessGroup([find_program(program), *arguments], directory, env) as server:
            wait_until(lambda: server.popen.poll() is not None or is_listening(port))
            assert server.popen.poll() is None, server.log_path.read_text()
            yield port
