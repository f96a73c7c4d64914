"""Pessimistic backward induction on a log, and off-policy evaluation of its time-dependent policy.

With k steps left, the log is a one-step problem whose rewards are the TD targets r + gamma * V_{k-1}(s').
The stationary learner gives its penalty, and the stationary evaluator its errors, as in pessimistic value
iteration (Jin, Yang and Wang, 2021). Both vary slowly with k, so they are computed once for each block of
stages, and the blocks grow geometrically.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qdepot.rl.arrays import TERMINAL, FloatArray, IntArray
from qdepot.rl.dp.backward_induction import run_backward_induction
from qdepot.rl.dp.value_iteration import IterationCallback
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.cross_fitting import estimate_selection_bias
from qdepot.rl.offline.dataset import ABSENT_COLUMN, TransitionDataset
from qdepot.rl.offline.evaluator import PolicyEvaluation, SelectionBias, evaluate_policy
from qdepot.rl.offline.learner import OfflineProblem, fit_policy


@dataclass(frozen=True, eq=False)
class FiniteHorizon:
    steps: int
    gamma: float
    """The dataset's own `gamma` is the surrogate from `compute_surrogate_gamma`."""
    exit_reward: FloatArray
    """By row, the continuation value that `close_model` added to its reward."""
    exit_penalty: FloatArray | float
    """By pair, the part of the problem's penalty that is for leaving the log's support."""

    def compute_exit_scale(self, dataset: TransitionDataset, stage: int) -> float:
        """Return the fraction of an unlimited continuation that fits into `stage` further steps."""
        return min(1, stage * (1 - dataset.gamma))


@dataclass(frozen=True, eq=False)
class StageEvaluation(PolicyEvaluation):
    """`policy` and `values` are those of the first decision; `occupancy` is summed over all."""

    stage_values: FloatArray
    """Shape (steps + 1, n_states), by steps left."""
    block_occupancies: list[FloatArray]


def compute_surrogate_gamma(gamma: float, steps: int) -> float:
    """Return a discount whose effective horizon is at most `steps`, so that stationary values are finite."""
    return min(gamma, 1 - 1 / (steps + 1))


def plan_stages(
    problem: OfflineProblem, horizon: FiniteHorizon, on_iteration: IterationCallback
) -> FloatArray:
    """Return the penalized Q-values by steps left, from 1, with shape (steps, n_states, n_actions)."""
    dataset, mask = problem.dataset, problem.action_mask
    mdp, values = dataset.build_mdp(mask, dataset.mean_reward), np.zeros(dataset.n_states)
    stage_q = np.empty((horizon.steps, *dataset.shape))
    exit_reward = _compute_mean_exit_reward(dataset, horizon)
    for stages in _iterate_blocks(horizon.steps):
        fit = fit_policy(_make_one_step_problem(problem, horizon, stages.start, values), on_iteration)
        advantage = fit.target_mean - np.take_along_axis(fit.target_mean, dataset.baseline_policy[:, None], 1)
        penalty = fit.penalty + (problem.loop_factor * np.fmax(advantage, 0) if stages.start else 0)
        rewards = dataset.mean_reward - penalty
        rewards -= exit_reward * (1 - horizon.compute_exit_scale(dataset, stages.start))
        mdp = replace(mdp, expected_reward=np.where(mask, rewards, 0).ravel())
        block_q = run_backward_induction(mdp, horizon.gamma, len(stages), mask, final_values=values)
        stage_q[stages.start : stages.stop], values = (
            block_q,
            np.nan_to_num(np.fmax.reduce(block_q[-1], axis=1)),
        )
    return stage_q


def evaluate_stages(
    dataset: TransitionDataset, policies: IntArray, horizon: FiniteHorizon, config: OfflineConfig
) -> StageEvaluation:
    """`policies[k - 1]` is for k steps left, and has a logged action in every state with rows."""
    mdp, states = dataset.build_mdp(dataset.counts > 0, dataset.mean_reward), np.arange(dataset.n_states)
    exit_reward, blocks = _compute_mean_exit_reward(dataset, horizon), list(_iterate_blocks(horizon.steps))
    values = np.zeros((horizon.steps + 1, dataset.n_states))
    for stages in blocks:
        excess = exit_reward * (1 - horizon.compute_exit_scale(dataset, stages.start))
        for stage in stages:
            q = mdp.compute_q_values(values[stage], horizon.gamma) - excess
            values[stage + 1] = np.nan_to_num(q[states, policies[stage]])
    occupancies = _compute_block_occupancies(mdp, policies, horizon.gamma, blocks)
    influence, unobserved_std = np.zeros(len(dataset.reward), np.float32), np.zeros(dataset.n_states)
    for stages, occupancy in zip(blocks, occupancies, strict=True):
        middle = stages[len(stages) // 2]
        one_step = _make_one_step_dataset(dataset, horizon, stages.start, values[middle])
        block = evaluate_policy(replace(one_step, start_distribution=occupancy), policies[middle], config)
        influence += block.influence * np.float32(one_step.reward_scale / dataset.reward_scale)
        unobserved_std += occupancy * np.sqrt(block.unobserved_variance)
    total = np.sum(occupancies, axis=0)
    variance = (unobserved_std / np.where(total > 0, total, 1)) ** 2
    value = float(dataset.start_distribution @ values[-1])
    return StageEvaluation(
        dataset, policies[-1], values[-1], total, value, influence, variance, values, occupancies
    )


def estimate_stage_bias(
    problem: OfflineProblem,
    horizon: FiniteHorizon,
    evaluation: StageEvaluation,
    seed: int,
    on_iteration: IterationCallback,
) -> SelectionBias:
    """Return the sum over the blocks of the one-step selection bias, under the policy's occupancy."""
    biases = []
    for stages, occupancy in zip(_iterate_blocks(horizon.steps), evaluation.block_occupancies, strict=True):
        one_step = _make_one_step_problem(
            problem, horizon, stages.start, evaluation.stage_values[stages.start]
        )
        one_step = replace(one_step, dataset=replace(one_step.dataset, start_distribution=occupancy))
        biases.append(estimate_selection_bias(fit_policy(one_step, on_iteration), seed, on_iteration))
    return SelectionBias(*np.sum(biases, axis=0).tolist())


def _iterate_blocks(steps: int) -> Iterator[range]:
    """Yield consecutive ranges of stages, of lengths 1, 1, 1, 1, 2, 3, 4, 6 and so on."""
    start = 0
    while start < steps:
        yield range(start, stop := min(start + max(start // 2, 1), steps))
        start = stop


def _compute_mean_exit_reward(dataset: TransitionDataset, horizon: FiniteHorizon) -> FloatArray:
    return np.nan_to_num(replace(dataset, reward=horizon.exit_reward).mean_reward)


def _make_one_step_dataset(
    dataset: TransitionDataset, horizon: FiniteHorizon, stage: int, next_values: FloatArray
) -> TransitionDataset:
    reward = dataset.reward - horizon.exit_reward * (1 - horizon.compute_exit_scale(dataset, stage))
    staged = replace(dataset, reward=reward, gamma=horizon.gamma)
    residuals = np.zeros(len(reward), np.float32)
    means = staged.compute_target_statistics(next_values, residuals).mean
    one_step = replace(
        dataset,
        reward=dataset.expand_to_rows(means) + residuals.astype(float) * staged.reward_scale,
        next_state=np.full_like(dataset.next_state, TERMINAL),
        discount=ABSENT_COLUMN,
    )
    rescaled = dataset.control_variate * np.float32(dataset.reward_scale / one_step.reward_scale)
    return replace(one_step, control_variate=rescaled)


def _make_one_step_problem(
    problem: OfflineProblem, horizon: FiniteHorizon, stage: int, next_values: FloatArray
) -> OfflineProblem:
    dataset = _make_one_step_dataset(problem.dataset, horizon, stage, next_values)
    excess = horizon.exit_penalty * (1 - horizon.compute_exit_scale(problem.dataset, stage))
    return replace(problem, dataset=dataset, penalty=problem.penalty - excess)


def _compute_block_occupancies(
    mdp: Mdp, policies: IntArray, gamma: float, blocks: list[range]
) -> list[FloatArray]:
    """Return the discounted expected visits to each state within each block of stages."""
    lengths, first_pairs = np.diff(mdp.offsets), np.arange(mdp.n_states) * mdp.n_actions
    distribution, occupancies = mdp.start_distribution, [np.zeros(mdp.n_states) for _ in blocks]
    for stages, occupancy in zip(blocks[::-1], occupancies[::-1], strict=True):
        for stage in reversed(stages):
            occupancy += distribution
            pair_mass = np.zeros(len(lengths))
            pair_mass[first_pairs + policies[stage]] = gamma * distribution
            flow = np.repeat(pair_mass, lengths) * mdp.probability
            distribution = np.bincount(mdp.next_state, flow, mdp.n_states + 1)[:-1].astype(float)
    return occupancies
