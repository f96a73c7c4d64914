"""Properties of every built-in environment."""

import inspect

import gymnasium
import numpy as np
import pytest

from qdepot.catalogue.built_in import DEFINITIONS
from qdepot.catalogue.spaces import create_empty_table
from qdepot.policy.serialization import serialize_table
from qdepot.schemas.training import TrainRequest
from qdepot.training.gym_model import extract_mdp
from qdepot.training.gym_simulator import GymSimulator

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")

VARIANTS = [
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.5}),
    ("Taxi-v4", {"fickle_passenger": True}),
    ("FrozenLake-v1", {"desc": ["SFH", "SFG"], "success_rate": 1, "reward_schedule": [5, -3, -1]}),
    ("Gridworld-v0", {"map": ["S.#.", ".X.S", "...G"], "slip": 0.4, "goal_reward": 3}),
]


@pytest.mark.parametrize(
    ("env_id", "arguments"), [(definition.id, {}) for definition in DEFINITIONS] + VARIANTS
)
def test_sampled_steps_match_the_definition_encoder_and_model(catalogue, env_id, arguments):
    definition = catalogue.get_definition(env_id)
    env = definition.make_env(arguments)
    table = create_empty_table(definition, env, TrainRequest(env=env_id))
    mdp, simulator = extract_mdp(env, table, None), GymSimulator(env, table)
    assert (mdp is not None) == definition.has_model(arguments)
    assert table.action_names == definition.action_names
    assert simulator.is_binned == definition.describe_env().continuous

    rng, residual, variance = np.random.default_rng(0), 0, 0
    state, legal = simulator.reset(seed=0)
    for _ in range(2000 if mdp else 100):
        action = legal[rng.integers(len(legal))]
        next_state, reward, truncated, legal = simulator.step(action)
        assert -1 <= next_state < table.states.size
        if mdp:
            rows = slice(*mdp.offsets[state * mdp.n_actions + action :][:2])
            next_states, rewards = mdp.next_state[rows], mdp.reward[rows]
            matches = (next_states == next_state % (mdp.n_states + 1)) & (rewards == reward)
            assert matches.any()
            probability = mdp.probability[rows][
                (next_states == next_states[0]) & (rewards == rewards[0])
            ].sum()
            residual, variance = (
                residual + matches[0] - probability,
                variance + probability * (1 - probability),
            )
        state = next_state
        if truncated or next_state == -1:
            state, legal = simulator.reset()
            assert mdp is None or mdp.start_distribution[state] > 0
    assert residual**2 <= 16 * variance + 1e-9


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda definition: definition.id)
def test_published_defaults_match_the_constructor(definition):
    env = definition.make_env().unwrapped
    defaults = {name: p.default for name, p in inspect.signature(type(env)).parameters.items()}
    defaults |= gymnasium.spec(definition.id).kwargs
    for name, field in definition.arguments.model_fields.items():
        assert np.array_equal(field.default, defaults[name]), name


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda definition: definition.id)
def test_same_request_and_seed_give_the_same_table(train, short_evaluation, definition):
    first, repeated, other = (
        train(definition.id, seed, episodes=10, max_episode_steps=15) for seed in (1, 1, 2)
    )
    assert serialize_table(first.table) == serialize_table(repeated.table) != serialize_table(other.table)
    assert first.report.value == repeated.report.value
    assert first.report.episodes == 10
