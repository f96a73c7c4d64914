"""Runs release 0.1.0 from the git history, as the baseline of side-by-side measurements."""

import compileall
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import ENVIRONMENTS_DIRECTORY
from tests.support.service import Service, run_temporary_service

RELEASE_NAME, RELEASE_COMMIT = "0.1.0", "eb92fc1"
ROOT = Path(__file__).parents[1]


@contextmanager
def run_current_and_release() -> Iterator[tuple[Service, Service]]:
    """Yield a service of this checkout and one of the release, both idle and with their kernels compiled."""
    source_directory = _export_release() / "service"
    for directory in (ROOT / "service", source_directory):
        compileall.compile_dir(directory, quiet=1)
    settings = {"web_workers": 1, "job_workers": 1}
    with (
        run_temporary_service(trainer_idle_seconds=3600, **settings) as current,
        run_temporary_service(env={"PYTHONPATH": str(source_directory)}, **settings) as release,
    ):
        for service in (current, release):
            service.train_policy(env="Taxi-v4")
            service.wait_until_idle()
        yield current, release


def _export_release() -> Path:
    """The directory is kept, so that a later run finds the release's kernels compiled."""
    directory = ENVIRONMENTS_DIRECTORY / f"qdepot-{RELEASE_NAME}"
    if not (directory / "service").exists():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile() as archive:
            git_archive = [
                "git",
                "archive",
                "--output",
                archive.name,
                RELEASE_COMMIT,
                "service",
                "migrations",
            ]
            subprocess.run(git_archive, cwd=ROOT, check=True)
            subprocess.run(["tar", "--extract", "--file", archive.name], cwd=directory, check=True)
    return directory
