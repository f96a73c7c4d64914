import numpy as np
import pytest
from gymnasium.spaces import Box

from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT, BinnedFeature, IntegerFeature
from qdepot.training.gym_values import make_fast_key_function

EDGES = [[-1, 0.1, 0.5], [], [0.0], list(np.linspace(-2, 2, 41))]
ENCODER = Encoder(tuple(BinnedFeature(edges) for edges in EDGES))
make_key = make_fast_key_function(Box(-np.inf, np.inf, (4,)), ENCODER)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_cache_keys_and_batches_agree_with_single_queries(dtype, order):
    rows = np.random.default_rng(0).normal(size=(500, 4)).round(1).astype(dtype, order)
    expected = [ENCODER.encode(row.tolist())[1] for row in rows]
    assert [np.ravel_multi_index(make_key(row), ENCODER.shape) for row in rows] == expected
    assert ENCODER.encode_columns(rows.T).tolist() == expected


def test_invalid_rows_of_a_batch_are_absent():
    encoder = Encoder((IntegerFeature(3, start=-1), BinnedFeature([0.0, 1.0])))
    rows = [[-1, -5], [1, 1], [0, 0], [2, 0], [0.5, 0], [np.nan, 0], [0, np.inf], [-2, 0], [np.inf, 0]]
    assert encoder.encode_columns(np.array(rows).T).tolist() == [0, 8, 4, *[ABSENT] * 6]


@pytest.mark.parametrize(
    "observation", [np.zeros(3), np.zeros(5), np.full(4, np.nan), np.full(4, -np.inf), np.zeros((4, 1))]
)
def test_invalid_observation_has_no_cache_key(observation):
    with pytest.raises((TypeError, ValueError)):
        make_key(observation)


@pytest.mark.parametrize("observation", [[0.0] * 4, None])
def test_observation_that_is_not_an_array_has_no_cache_key(observation):
    with pytest.raises(AttributeError):
        make_key(observation)
