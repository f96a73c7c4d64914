import pytest

from qdepot.schemas.training import TrainRequest
from tests.support.catalogue import CATALOGUE


@pytest.fixture
def catalogue():
    return CATALOGUE


@pytest.fixture
def resolve_request(catalogue):
    return lambda env, **fields: catalogue.resolve_request(TrainRequest(env=env, **fields))
