import pytest

from qdepot.policy.qtable import QTable
from qdepot.rl.monitor import Monitor
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import IntegerFeature
from qdepot.training.known_model import train_on_model
from qdepot.training.types import TrainingInput


def train_on_mdp(mdp, *, seed=1, previous=None, monitor=None, default="q_learning", fallback=None, **request):
    encoders = (Encoder((IntegerFeature(size),)) for size in mdp.action_mask.shape)
    empty_table = QTable.create_empty(
        *encoders, legal=mdp.action_mask, terminal=mdp.terminal, fallback_action=fallback
    )
    task = TrainingInput(TrainRequest(env="any", **request), seed, previous, monitor or Monitor())
    return train_on_model(mdp, empty_table, task, default=default)


@pytest.fixture(scope="session")
def train():
    return train_on_mdp


@pytest.fixture(params=["q_learning", "double_q", "sarsa", "expected_sarsa"])
def algorithm(request):
    return request.param
