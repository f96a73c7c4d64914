"""Compiles every kernel, or loads it from the cache on disk, so that no job waits for compilation."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from qdepot.rl.dp.backward_induction import evaluate_stage_policies, run_backward_induction
from qdepot.rl.dp.value_iteration import solve_mdp
from qdepot.rl.evaluation.exact import compute_mean_return
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.offline.warm_up import compile_offline_kernels
from qdepot.rl.simulator.exploration import estimate_q_values
from qdepot.rl.td.agent import TdAgent
from qdepot.rl.td.model_learner import ModelLearner
from qdepot.rl.tree.warm_up import compile_tree_kernels
from qdepot.schemas.training import TrainRequest
from qdepot.training.td_config import build_model_training_config


def compile_kernels() -> Iterator[None]:
    """Compile the most used kernels first. At each yield, an idle process can poll for a job."""
    mdp = _make_two_state_mdp(can_terminate=True)
    yield
    solution = solve_mdp(mdp, 0.9)
    yield
    config = build_model_training_config(mdp, TrainRequest(env=""), "q_learning", solution, seed=0)
    ModelLearner(mdp, config.td, config.episodes, seed=0).run_steps(1)
    yield
    compute_mean_return(mdp, solution.policy)
    yield
    compile_offline_kernels()
    yield
    compile_tree_kernels()
    yield
    solve_mdp(mdp, 1)
    solve_mdp(_make_two_state_mdp(can_terminate=False), 0.9)
    yield
    TdAgent(1, 1, config.td, seed=0).start_episode(0)
    yield
    estimate_q_values(mdp, 0.9, solution.values, steps=1)
    yield
    run_backward_induction(mdp, 1, 1, mdp.action_mask)
    evaluate_stage_policies(mdp, solution.policy[None], 1)
    yield


def prepare_log_training() -> None:
    """Write to disk the kernels and the library bytecode that training on a log needs.

    After an installation this runs beside the first trainer, which begins with the kernels for environments.
    """
    solve_mdp(_make_two_state_mdp(can_terminate=True), 0.9)
    compile_offline_kernels()
    compile_tree_kernels()
    import_module("sklearn.ensemble")


def _make_two_state_mdp(*, can_terminate: bool) -> Mdp:
    return Mdp.from_transitions(
        2,
        1,
        state=[0, 0, 1, 1],
        action=0,
        next_state=[0, 1, 0, 1],
        probability=np.ones(4),
        reward=[0, 0, 1, 1],
        terminated=[False, False, False, can_terminate],
        start=[1, 0],
        step_limit=10,
    )
