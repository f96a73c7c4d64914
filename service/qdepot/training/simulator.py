"""Training on a simulator: selects and configures the learner, and evaluates its policy by Monte Carlo."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from qdepot.data.transitions import Transitions
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.simulator.model_based import ModelBasedLearner
from qdepot.rl.simulator.model_free import ModelFreeLearner
from qdepot.rl.simulator.monte_carlo import (
    MonteCarloEvaluator,
    Rollouts,
    align_episodes,
    compute_margin,
    compute_standard_error,
)
from qdepot.rl.simulator.protocol import Simulator, complete_action_mask, draw_seed
from qdepot.rl.simulator.rollouts import SparseQPolicy
from qdepot.rl.simulator.run import LearnerResult, RngStream, SimulatorConfig, SimulatorRun
from qdepot.rl.td.config import TdConfig, WarmStart, make_initial_q
from qdepot.rl.td.update_rules import ON_POLICY, RULES
from qdepot.schemas.report import Curve, Report
from qdepot.schemas.schedules import TimedSchedule, VisitSchedule
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT
from qdepot.training.env_factory import EnvFactory
from qdepot.training.td_config import build_td_config
from qdepot.training.types import TrainingInput, TrainingResult

_DEFAULT_ALPHA = VisitSchedule(schedule="visits", start=1, power=0.8, scale=10)
_MIN_EVALUATION_EPISODES = 5


def train_on_simulator(
    simulator: Simulator, empty_table: QTable, inputs: TrainingInput, env_factory: EnvFactory
) -> TrainingResult:
    start_time, request, seed = time.perf_counter(), inputs.request, inputs.seed
    previous = inputs.align_previous_table(empty_table)
    config = _build_simulator_config(request, seed, empty_table.q.size)
    run = SimulatorRun(simulator, config, inputs.monitor)
    if _is_model_free(request):
        td_config, shape = _build_model_free_config(request, config), empty_table.q.shape
        warm_start = None if previous is None else WarmStart(previous.q, previous.visits)
        initial = warm_start or make_initial_q(request.initial_q or 0, shape, seed)
        result = ModelFreeLearner(run, td_config, initial).learn_policy()
    else:
        result = ModelBasedLearner(run).learn_policy()
        result = result if previous is None else _merge_with_previous(result, previous, run)
    table = _build_table(empty_table, result, simulator)
    rng, budget = run.make_rng(RngStream.REPORT), _get_evaluation_budget(run)
    rollouts = run.evaluator.evaluate_policy(_get_served_policy(table), rng, budget, _MIN_EVALUATION_EPISODES)
    run.curve.points[-1].value = rollouts.value
    report = Report(
        algorithm=result.algorithm,
        seed=seed,
        steps=run.steps,
        episodes=run.episodes,
        value=rollouts.value,
        value_error=compute_standard_error(rollouts.pseudo_values),
        mean_return=None if rollouts.capped_episodes else float(rollouts.returns.mean()),
        mean_return_error=None if rollouts.capped_episodes else compute_standard_error(rollouts.returns),
        states=empty_table.states.size,
        trained_states=table.trained_states,
        notes=result.notes + _build_notes(request, table, rollouts),
        seconds=time.perf_counter() - start_time,
    )
    return TrainingResult(
        table, report, Curve.model_validate(run.curve), SimulatorEvaluator(env_factory, run)
    )


def _is_model_free(request: TrainRequest) -> bool:
    """alpha, epsilon and initial_q apply only to TD learners, so any of them selects one."""
    return bool(request.algorithm or set(request.learner_fields) - {"steps", "episodes"})


def _build_simulator_config(request: TrainRequest, seed: int, n_pairs: int) -> SimulatorConfig:
    """A model-free learner cannot detect convergence, so it always gets a budget."""
    needs_budget = _is_model_free(request) and not (request.steps or request.episodes)
    steps = min(50_000 + 200 * n_pairs, 1_000_000) if needs_budget else request.steps
    return SimulatorConfig(request.gamma, seed, steps, request.episodes)


def _build_model_free_config(request: TrainRequest, config: SimulatorConfig) -> TdConfig:
    rule, budget = RULES[request.algorithm or "q_learning"], config.episode_budget or config.step_budget
    assert budget
    # An on-policy rule converges to the optimal values only if epsilon decays to 0.
    end = 0 if rule in ON_POLICY else 0.1
    epsilon = TimedSchedule(schedule="linear", start=1, end=end, over=max(budget * 3 // 5, 1))
    return build_td_config(request, rule, _DEFAULT_ALPHA, epsilon, budget)


def _get_evaluation_budget(run: SimulatorRun) -> int:
    """An explicit training budget suggests that steps are expensive, so evaluation then adds fewer."""
    return min(max(run.cost // (50 if run.has_budget else 20), 10_000), 80_000)


def _build_table(empty_table: QTable, result: LearnerResult, simulator: Simulator) -> QTable:
    # `observed_mask` excludes the forbidden actions, which the table's constraints already cover.
    policy = result.policy
    action_mask = complete_action_mask(simulator.observed_mask) | ~empty_table.permitted
    q, actions = np.full(empty_table.q.shape, np.nan), np.full(empty_table.states.size, ABSENT)
    q[policy.states] = np.where(np.isneginf(policy.q), np.nan, policy.q)
    actions[policy.states] = policy.actions
    q[~empty_table.permitted] = np.nan
    actions[~(action_mask & empty_table.permitted)[np.arange(len(actions)), actions]] = ABSENT
    return replace(empty_table, legal=action_mask).with_q_values(q, result.visits, actions)


def _merge_with_previous(result: LearnerResult, previous: QTable, run: SimulatorRun) -> LearnerResult:
    """A table stores no transition counts, so keep the better policy and fill its gaps from the other."""
    old = SparseQPolicy.from_q(previous.q)
    policies = [result.policy.fill_from(old), old.fill_from(result.policy)]
    rng, budget = run.make_rng(RngStream.WARM_START), _get_evaluation_budget(run)
    candidate, baseline = run.evaluator.evaluate_paired(policies, rng, budget)
    margin = compute_margin(candidate, baseline)
    # Within the margin, prefer the policy that was trained on more steps.
    has_more_steps = not run.has_budget or run.steps >= previous.visits.sum()
    result = replace(result, visits=result.visits + previous.visits.astype(np.int64))
    if candidate.value - baseline.value > (-margin if has_more_steps else margin):
        return replace(result, policy=policies[0])
    note = "The new policy did not outperform that of from_version, whose actions are kept."
    return replace(result, policy=policies[1], notes=[note])


def _build_notes(request: TrainRequest, table: QTable, rollouts: Rollouts) -> list[str]:
    notes = []
    if not request.algorithm and _is_model_free(request):
        notes.append(
            "alpha, epsilon and initial_q apply to model-free learners, so q_learning ran. "
            "Omit them to use the more sample-efficient model_based learner."
        )
    if rollouts.capped_episodes:
        notes.append(
            f"{rollouts.capped_episodes:,} of {rollouts.episodes:,} evaluation episodes had not ended after "
            f"{rollouts.length_cap:,} steps, so there is no mean_return. Set max_episode_steps to get one."
        )
    if fallback_steps := np.isnan(table.q[rollouts.steps["state"], rollouts.steps["action"]]).sum():
        substitute = "a random action" if request.fallback_action is None else "the fallback_action"
        notes.append(
            f"In {fallback_steps:,} of {len(rollouts.steps):,} evaluation steps the policy had no "
            f"action, and {substitute} was taken."
        )
    return notes


def _get_served_policy(table: QTable) -> SparseQPolicy:
    return replace(SparseQPolicy.from_q(table.q), fallback=table.fallback_policy)


@dataclass(frozen=True, eq=False)
class SimulatorEvaluator:
    env_factory: EnvFactory
    run: SimulatorRun

    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        """Compare on common random numbers. `baseline` keeps its own bins, as it does when it is served."""
        features = enumerate(zip(candidate.states.features, baseline.states.features, strict=True))
        states = Encoder(tuple(pair[index in baseline.states.discretizers] for index, pair in features))
        baseline = baseline.align_to(QTable.create_empty(states, candidate.actions))
        seed, budget = draw_seed(self.run.make_rng(RngStream.COMPARISON)), _get_evaluation_budget(self.run)
        with self._open_evaluator(candidate) as evaluator:
            new = evaluator.evaluate_reference(_get_served_policy(candidate), seed, budget)
        with self._open_evaluator(baseline) as evaluator:
            old = evaluator.evaluate_against(_get_served_policy(baseline), seed, new)
        new, old = align_episodes(new, old)
        basis = f"on the same {new.episodes:,} evaluation episodes"
        return Comparison(new.value, old.value, compute_margin(new, old), basis)

    @contextmanager
    def _open_evaluator(self, table: QTable) -> Iterator[MonteCarloEvaluator]:
        factory = self.env_factory
        with closing(factory.make_env()) as env, factory.open_simulator(env, table) as simulator:
            yield replace(self.run.evaluator, simulator=simulator)
