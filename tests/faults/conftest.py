from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fault_settings():
    """Settings that register Faulty-v0, with a short lease."""
    env = {"PYTHONPATH": str(Path(__file__).parent)}
    return {"env": env, "env_modules": "faulty_envs", "lease_seconds": 1.5, "web_workers": 1}
