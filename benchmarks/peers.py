"""Virtual environments for peer libraries, which isolate their dependencies from qdepot's."""

import subprocess
import sys
from pathlib import Path

ENVIRONMENTS_DIRECTORY = Path(__file__).parent / ".peers"


def create_peer_environment(name: str, *requirements: str) -> Path:
    """Install `requirements` into the environment `name`, and return its interpreter."""
    python = ENVIRONMENTS_DIRECTORY / name / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, ENVIRONMENTS_DIRECTORY / name], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *requirements], check=True)
    return python
