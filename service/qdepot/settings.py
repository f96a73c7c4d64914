"""Settings, read from QDEPOT_* variables."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from qdepot import resources
from qdepot.limits import MIB

# Under a memory limit: the fractions for all jobs and for all table caches, and the least for one worker.
_JOBS_MEMORY_FRACTION = 0.6
_CACHES_MEMORY_FRACTION = 0.15
_MEMORY_MB_PER_WORKER = 1024


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _ignore_service_link(value: object) -> object:
    """Kubernetes sets QDEPOT_PORT=tcp://ADDRESS:PORT in every pod once a Service is named qdepot."""
    if isinstance(value, str) and re.match("(tcp|udp|sctp)://", value):
        raise PydanticUseDefault
    return value


def _choose_worker_count(min_count: int) -> int:
    worker_count = max(min_count, min(resources.count_usable_cpus(), 4))
    if memory_bytes := resources.find_memory_limit_bytes():
        return max(1, min(worker_count, memory_bytes // MIB // _MEMORY_MB_PER_WORKER))
    return worker_count


def _choose_memory_mb(max_mb: int, fraction: float, worker_count: int) -> int:
    """Return one worker's part of `fraction` of the memory limit, up to `max_mb`."""
    if memory_bytes := resources.find_memory_limit_bytes():
        return max(1, min(max_mb, int(fraction * memory_bytes / MIB / max(worker_count, 1))))
    return max_mb


def _choose_job_memory_mb(fields: dict[str, Any]) -> int:
    return _choose_memory_mb(4096, _JOBS_MEMORY_FRACTION, fields["job_workers"])


def _choose_cache_mb(fields: dict[str, Any]) -> int:
    return _choose_memory_mb(1024, _CACHES_MEMORY_FRACTION, fields["web_workers"])


CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="QDEPOT_", env_ignore_empty=True, hide_input_in_errors=True)

    database_url: str = Field("sqlite:///qdepot.db", repr=False)
    host: str = "127.0.0.1"
    port: Annotated[int, BeforeValidator(_ignore_service_link)] = Field(8000, ge=1, le=65535)
    admin_keys: CommaSeparated = Field((), repr=False)
    read_keys: CommaSeparated = Field((), repr=False)
    feedback_keys: CommaSeparated = Field((), repr=False)
    env_modules: CommaSeparated = ()
    lease_seconds: float = Field(30, gt=0)
    web_workers: int = Field(default_factory=lambda: _choose_worker_count(1), ge=1)
    # At least two, so that one long job does not block the short ones.
    job_workers: int = Field(default_factory=lambda: _choose_worker_count(2), ge=0)
    job_memory_mb: int = Field(default_factory=_choose_job_memory_mb, gt=0)
    trainer_idle_seconds: float = Field(30, gt=0, le=10**9)
    cache_mb: int = Field(default_factory=_choose_cache_mb, gt=0)
    stall_seconds: float = Field(20, gt=0)
    # With the time to exit, below the 30 s after which Kubernetes sends SIGKILL.
    shutdown_seconds: int = Field(25, ge=1)
