import pytest

from qdepot.rl.monitor import Monitor
from qdepot.schemas.training import TrainRequest
from qdepot.training.environment import train_on_environment
from qdepot.training.types import TrainingInput
from tests.support.catalogue import CATALOGUE


@pytest.fixture
def catalogue():
    return CATALOGUE


@pytest.fixture
def short_evaluation(monkeypatch):
    """Reduce the evaluation budget, for tests that do not depend on the report's precision."""
    monkeypatch.setattr("qdepot.training.simulator._get_evaluation_budget", lambda _: 500)


@pytest.fixture
def train(catalogue):
    def train_env(env, seed=0, previous=None, monitor=None, **fields):
        request, _ = catalogue.resolve_request(TrainRequest(env=env, **fields))
        return train_on_environment(TrainingInput(request, seed, previous, monitor or Monitor()), catalogue)

    return train_env
