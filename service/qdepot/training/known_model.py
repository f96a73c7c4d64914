"""Training on a known model, by value iteration or TD learning, with exact evaluation of the result."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import NO_ACTION
from qdepot.rl.dp.backward_induction import evaluate_stage_policies
from qdepot.rl.dp.value_iteration import Solution, solve_mdp
from qdepot.rl.evaluation import exact
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.reachability import find_closed_set
from qdepot.rl.mdp.transforms import DiscountedMdp, restrict_actions
from qdepot.rl.monitor import LearningCurve, LearningCurvePoint
from qdepot.rl.td.config import WarmStart
from qdepot.rl.td.training_loop import ModelTrainingLoop
from qdepot.schemas.report import Curve, CurvePoint, Report
from qdepot.schemas.training import Algorithm, TrainRequest
from qdepot.training.constraints import make_dead_end_error
from qdepot.training.finite_horizon import list_dead_end_notes, plan_for_horizon
from qdepot.training.td_config import build_model_training_config
from qdepot.training.types import TrainingInput, TrainingResult

_TOLERANCE = 1e-7


def train_on_model(
    mdp: Mdp,
    empty: QTable,
    task: TrainingInput,
    *,
    default: Algorithm,
    discounted: DiscountedMdp | None = None,
) -> TrainingResult:
    """`default` is the algorithm to use if the request names none and sets no TD hyperparameter.

    If transitions have durations, `discounted` is the reduction of `mdp` on which values are computed.
    """
    start_time, request = time.perf_counter(), task.request
    discounted = discounted or DiscountedMdp(mdp, request.gamma)
    evaluator = ModelEvaluator(mdp, discounted)
    if request.horizon:
        table, report = plan_for_horizon(mdp, discounted, empty, task, request.horizon)
        points = [CurvePoint(steps=0, value=report.value)]
        return TrainingResult(table, report, Curve(points=points, optimal_value=report.value), evaluator)
    needs_learner = default == "value_iteration" and request.learner_fields
    algorithm = request.algorithm or ("q_learning" if needs_learner else default)
    constrained = _apply_constraints(discounted.mdp, empty)
    solution = _solve_model(constrained, discounted.gamma, task)
    if algorithm == "value_iteration":
        table, converged = empty.with_q_values(solution.q, policy=solution.policy), True
        curve = LearningCurve([LearningCurvePoint(steps=0)], mdp.compute_start_value(solution.values))
    else:
        td_task = replace(task, request=request.model_copy(update={"gamma": discounted.gamma}))
        table, curve, converged = _run_td_learning(constrained, empty, td_task, algorithm, solution)

    last_point = curve.points[-1]
    value = last_point.value = evaluator.compute_value(table)
    if value is not None and curve.optimal_value is not None:
        # Policy evaluation has a tighter tolerance than the solver, and bounds the optimum from below.
        curve.optimal_value = max(value, curve.optimal_value)
    report = Report(
        algorithm=algorithm,
        seed=task.seed,
        steps=last_point.steps,
        episodes=last_point.episodes,
        converged=converged,
        value=value,
        optimal_value=curve.optimal_value,
        mean_return=exact.compute_mean_return(mdp, table.policy_with_fallback),
        states=mdp.n_states,
        trained_states=table.trained_states,
        notes=list_dead_end_notes(int(np.count_nonzero(constrained.terminal & ~mdp.terminal)))
        + _build_coverage_notes(constrained, table, solution)
        + ([] if converged else [_explain_stop(request)]),
        seconds=time.perf_counter() - start_time,
    )
    return TrainingResult(table, report, Curve.model_validate(curve), evaluator)


def _apply_constraints(mdp: Mdp, empty: QTable) -> Mdp:
    """Remove the forbidden pairs, and those that can lead to a state in which every action is forbidden."""
    if not empty.constraints:
        return mdp
    closed = find_closed_set(mdp, mdp.action_mask & empty.permitted)
    if (starts := (mdp.start_distribution > 0) & ~mdp.terminal & ~closed.any(axis=1)).any():
        raise make_dead_end_error(empty, mdp.action_mask, starts)
    return restrict_actions(mdp, closed)


def _solve_model(mdp: Mdp, gamma: float, task: TrainingInput) -> Solution:
    try:
        return solve_mdp(mdp, gamma, partial(task.monitor.report_progress, 0.0, LearningCurve()))
    except Invalid:
        if task.request.gamma < gamma == 1:
            raise Invalid(
                "This problem has no finite value: a cycle of transitions with duration 0 is never "
                "discounted. Give them a positive duration."
            ) from None
        raise


def _run_td_learning(
    mdp: Mdp, empty: QTable, task: TrainingInput, algorithm: Algorithm, solution: Solution
) -> tuple[QTable, LearningCurve, bool]:
    """Return the table, the learning curve, and whether the table converged."""
    config = build_model_training_config(mdp, task.request, algorithm, solution, task.seed)
    previous = task.align_previous_table(empty)
    initial = None if previous is None else WarmStart(previous.q, previous.visits)
    loop = ModelTrainingLoop(mdp, config, solution, task.seed, initial)
    result = loop.run_training(task.monitor)
    visits = loop.learner.table.visits.astype(np.int64)
    return empty.with_q_values(loop.get_learned_q(), visits, result.policy), loop.curve, result.error < 1


def _build_coverage_notes(mdp: Mdp, table: QTable, solution: Solution) -> list[str]:
    notes = []
    unsolved = (solution.policy == NO_ACTION) & ~mdp.terminal
    if count := np.count_nonzero(unsolved):
        notes.append(f"With gamma 1, {count:,} of the states have no finite value, and so no action.")
    if count := np.count_nonzero((table.policy == NO_ACTION) & ~mdp.terminal & ~unsolved):
        notes.append(
            f"Training never reached {count:,} of the states. If the policy enters one and has no "
            "fallback_action, the report counts the minimum reward for every later step."
        )
    return notes


def _explain_stop(request: TrainRequest) -> str:
    if request.episodes or request.steps:
        budget = "episodes" if request.episodes else "steps"
        return f"The budget was exhausted before the table converged. Omit {budget} to train to convergence."
    hint = "Omit alpha and epsilon, or use" if {"alpha", "epsilon"} & {*request.learner_fields} else "Use"
    return f"Training reached its step cap before the table converged. {hint} value_iteration or more steps."


@dataclass(frozen=True, eq=False)
class ModelEvaluator:
    mdp: Mdp
    discounted: DiscountedMdp

    def compute_value(self, table: QTable, horizon: int | None = None) -> float | None:
        """Return the value of `table`, which has the model's indices, for `horizon` or unlimited steps."""
        mdp, gamma = self.discounted
        if horizon:
            values = evaluate_stage_policies(mdp, table.compute_stage_policies(horizon), gamma)
        else:
            values = exact.evaluate_policy(mdp, table.policy_with_fallback, gamma)
        return mdp.compute_start_value(values)

    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        tables = candidate, baseline.align_to(candidate)
        mrps = (exact.induce_mrp(self.mdp, table.policy_with_fallback) for table in tables)
        new, old = (self.compute_value(table, candidate.horizon) for table in tables)
        if new is None or old is None:
            return _compare_termination(*mrps)
        by_value = Comparison(new, old, _TOLERANCE * max(abs(new), abs(old)), "exactly, on the model")
        if abs(new - old) > by_value.margin or new >= 0 or candidate.horizon:
            return by_value
        # On a long path of negative rewards, discounting hides whether a policy ever terminates.
        tiebreak = _compare_termination(*mrps)
        return tiebreak if abs(tiebreak.candidate - tiebreak.baseline) > tiebreak.margin else by_value


def _compare_termination(candidate_mrp: Mdp, baseline_mrp: Mdp) -> Comparison:
    new, old = map(exact.compute_termination_probability, (candidate_mrp, baseline_mrp))
    return Comparison(new, old, _TOLERANCE, "by termination probability, on the model")
