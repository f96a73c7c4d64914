from pathlib import Path

import pytest

from tests.support.api import assert_status, request_action
from tests.support.service import Service

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
def test_plugin_environment_is_listed_trained_and_served(tmp_path):
    settings = {"env_modules": "warehouse", "web_workers": 1, "job_workers": 1}
    with Service(tmp_path, env={"PYTHONPATH": str(EXAMPLES)}, **settings) as service:
        assert "Warehouse-v0" in service.http.get("/envs").text
        job = service.train_policy(
            env="Warehouse-v0", env_args={"demand": 3}, policy="stock", steps=30_000, seed=1
        )
        assert job["report"]["algorithm"] == "model_based" and job["report"]["mean_return"] > 2000
        assert assert_status(request_action(service, "stock", '{"stock": 0, "weekday": 5}'))["action"] >= 6
        full = assert_status(request_action(service, "stock", "10,2", explain="true"))
        assert full["action"] == 0
