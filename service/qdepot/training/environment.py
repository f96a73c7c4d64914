"""Training on a Gymnasium environment: on its exact model if it has one, and otherwise as a simulator."""

from contextlib import closing
from dataclasses import replace

from qdepot.catalogue.catalogue import Catalogue, make_no_model_error
from qdepot.catalogue.spaces import create_empty_table
from qdepot.policy.qtable import QTable
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder
from qdepot.training.constraints import constrain_table, fill_split_bins, iterate_constraint_notes, split_bins
from qdepot.training.env_factory import EnvFactory
from qdepot.training.gym_model import extract_grid, extract_mdp
from qdepot.training.gym_simulator import get_step_limit
from qdepot.training.known_model import train_on_model
from qdepot.training.simulator import train_on_simulator
from qdepot.training.types import TrainingInput, TrainingResult


def train_on_environment(inputs: TrainingInput, catalogue: Catalogue) -> TrainingResult:
    request = inputs.request
    assert request.env is not None
    definition = catalogue.get_definition(request.env)
    env_factory = EnvFactory(definition, request, inputs.seed)
    with closing(env_factory.make_env()) as env:
        table = replace(create_empty_table(definition, env, request), grid=extract_grid(env))
        discretizers = table.states.discretizers
        table = constrain_table(_split_table_bins(table, request), request)
        if mdp := extract_mdp(env, table, get_step_limit(env)):
            result = train_on_model(mdp, replace(table, legal=mdp.action_mask), inputs, default="q_learning")
        elif request.algorithm == "value_iteration" or request.horizon:
            raise make_no_model_error(definition.id, request)
        else:
            with env_factory.open_simulator(env, table) as simulator:
                result = train_on_simulator(simulator, table, inputs, env_factory)
            result.report.notes += simulator.notes
    result.report.notes += iterate_constraint_notes(table)
    table = fill_split_bins(result.table, discretizers, ~table.terminal)
    result.report.trained_states = table.trained_states
    return replace(result, table=table)


def _split_table_bins(table: QTable, request: TrainRequest) -> QTable:
    states = Encoder(split_bins(table.states.features, request))
    fields = {name: getattr(table, name) for name in ("action_names", "fallback_action", "grid")}
    return QTable.create_empty(states, table.actions, **fields)
