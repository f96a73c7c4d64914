"""Start-up and idle shutdown of the trainer process."""

import pytest

from qdepot.settings import Settings
from qdepot.worker.trainer_process import TrainerProcess
from tests.support.service import is_alive, run_temporary_service, wait_until


def test_trainer_inherits_the_module_search_path_of_its_worker(tmp_path, monkeypatch):
    """As under `python -m qdepot serve`, with the operator's module in the current directory."""
    (tmp_path / "local_envs.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    trainer = TrainerProcess(
        Settings(database_url=f"sqlite:///{tmp_path}/qdepot.db", env_modules=("local_envs",))
    )
    try:
        trainer.ensure_ready()
        assert trainer.is_ready
    finally:
        trainer.kill()


@pytest.mark.slow
def test_first_job_uses_one_trainer_which_exits_when_idle_and_restarts():
    with run_temporary_service(web_workers=1, job_workers=2, trainer_idle_seconds=1) as service:
        service.train_policy(env="ThreeStates-v0")
        (trainer,) = service.list_trainers()
        wait_until(lambda: not is_alive(trainer), 120)
        assert service.train_policy(env="ThreeStates-v0")["status"] == "succeeded"
