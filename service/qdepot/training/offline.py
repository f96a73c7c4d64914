"""Offline training on a log: from encoded rows to a Q-table, its report and its evaluator."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from qdepot.errors import Invalid
from qdepot.policy.constraints import Constraints
from qdepot.policy.qtable import QTable, check_table_size
from qdepot.rl.arrays import Policy
from qdepot.rl.evaluation.exact import evaluate_mrp
from qdepot.rl.monitor import LearningCurve
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.cross_fitting import estimate_selection_bias
from qdepot.rl.offline.evaluator import PolicyEvaluation, SelectionBias, evaluate_policy
from qdepot.rl.offline.finite_horizon import (
    StageEvaluation,
    estimate_stage_bias,
    evaluate_stages,
    plan_stages,
)
from qdepot.rl.offline.learner import OfflineFit, OfflineProblem, fit_policy
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.smoothing import build_smoothed_mrp
from qdepot.schemas.report import Curve, CurvePoint
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT
from qdepot.training.constraints import constrain_table
from qdepot.training.encoding import EncodedTransitions
from qdepot.training.known_model import train_on_model
from qdepot.training.log_columns import LogColumns, build_logged_rows, compute_state_positions
from qdepot.training.log_hypotheses import check_unmapped_columns
from qdepot.training.log_problem import LogProblem, prepare_problem
from qdepot.training.offline_comparison import OfflineEvaluator
from qdepot.training.offline_report import apply_column_check, build_log_report
from qdepot.training.termination import (
    check_termination_is_immaterial,
    find_terminal_states,
    infer_termination,
)
from qdepot.training.types import TrainingInput, TrainingResult

CONFIG = OfflineConfig()
_OPTIMISM_COUNTS = 25, 50
"""Between these row counts, a served pair's Q-value goes from the penalized to the plain estimate."""
_MATERIAL_ROW_FRACTION = 0.01
"""A policy has changed if its action differs in states with this fraction of the rows."""


def train_on_log(rows: EncodedTransitions, columns: LogColumns, job: TrainingInput) -> TrainingResult:
    request, on_iteration = job.request, partial(job.monitor.report_progress, 0, LearningCurve())
    table = constrain_table(rows.create_empty_table(request.fallback_action), request, is_log=True)
    check_table_size(table.states.size, table.actions.size, request.horizon or 1)
    termination = infer_termination(rows, request)
    table = replace(table, terminal=find_terminal_states(rows, termination))

    def fit_rows(logged: LoggedRows) -> tuple[LogProblem, OfflineFit]:
        """With a horizon, the fit is the stationary one under the surrogate discount."""
        log = prepare_problem(logged, table.permitted, request.horizon)
        return log, fit_policy(make_offline_problem(log, rows.states), on_iteration)

    build_rows = partial(build_logged_rows, rows, terminated=termination.terminated, request=request)
    log, fit = fit_rows(build_rows(columns))
    if termination.is_ambiguous:
        truncated_fit = None
        with suppress(Invalid):
            truncated_fit = fit_rows(build_rows(columns, terminated=np.zeros_like(termination.terminated)))[1]
        check_termination_is_immaterial(rows, termination.terminated, fit, truncated_fit)
    check = check_unmapped_columns(log, build_rows(columns), columns)
    if check.controls:
        columns = replace(columns, covariates=columns.covariates | check.controls)
        log, fit = fit_rows(build_rows(columns))
    other_logs = {}
    for hypothesis in check.hypotheses:
        other_logs[hypothesis], other_fit = fit_rows(hypothesis.apply_to_rows(build_rows(columns)))
        changed_counts = rows.state_counts * (fit.policy != other_fit.policy)
        if hypothesis.may_change_policy and changed_counts.sum() > _MATERIAL_ROW_FRACTION * len(rows.state):
            state = int(changed_counts.argmax())
            raise hypothesis.make_error(table, state, fit.policy[state], other_fit.policy[state])

    policy, learned = fit.policy, None
    if request.algorithm not in (None, "value_iteration") or request.learner_fields:
        policy, learned = _run_learner(fit, replace(table, constraints=Constraints()), job)
    table = replace(table, visits=log.training.counts)
    if log.horizon:
        table, policy, evaluation = _build_stage_table(table, log, fit, on_iteration)
        bias = estimate_bias(fit, log, evaluation, job.seed, on_iteration)
    else:
        bias = estimate_selection_bias(fit, job.seed, on_iteration)
        table, evaluation = _build_stationary_table(table, log, fit, policy)
    if log.allowed is not None and (table.policy == ABSENT).all():
        raise Invalid("The log has no row with an action that forbid and actions permit in its state.")
    report = build_log_report(log, evaluation, bias, table, columns, termination, job)
    apply_column_check(report, check, log, other_logs.__getitem__, policy, bias)
    if learned:
        report = report.model_copy(
            update=learned.report.model_dump(include={"algorithm", "steps", "episodes"})
        )
    curve = Curve(points=learned.curve.points if learned else [CurvePoint(steps=0)])
    curve.points[-1].value = report.value
    evaluator = OfflineEvaluator(
        log.training, bias, columns, termination.terminated, request, log.horizon, fit.penalty - log.penalty
    )
    posterior = None if log.horizon else fit.compute_action_posterior()
    return TrainingResult(table, report, curve, evaluator, posterior=posterior)


def make_offline_problem(log: LogProblem, states: Encoder) -> OfflineProblem:
    return OfflineProblem(log.training, compute_state_positions(states), log.penalty, log.allowed, CONFIG)


def estimate_bias(
    fit: OfflineFit,
    log: LogProblem,
    evaluation: PolicyEvaluation,
    seed: int,
    on_iteration: Callable[[], None],
) -> SelectionBias:
    if log.horizon and isinstance(evaluation, StageEvaluation):
        return estimate_stage_bias(fit.problem, log.horizon, evaluation, seed, on_iteration)
    return estimate_selection_bias(fit, seed, on_iteration)


def _build_stationary_table(
    table: QTable, log: LogProblem, fit: OfflineFit, policy: Policy
) -> tuple[QTable, PolicyEvaluation]:
    """A served pair with few rows is lowered by its optimism, and each other pair by its penalty."""
    evaluation, optimism = evaluate_policy(log.evaluation, policy, CONFIG), fit.compute_optimism(policy)
    counts, values = log.training.effective_counts[np.arange(len(policy)), policy], evaluation.values
    optimism *= np.interp(counts, _OPTIMISM_COUNTS, (1, 0))
    if optimism.any():
        process = replace(build_smoothed_mrp(log.evaluation, policy), expected_reward=optimism)
        values = values - np.nan_to_num(evaluate_mrp(process, log.evaluation.gamma, tolerance=1e-4), posinf=0)
        del process
    is_served = policy[:, None] == np.arange(table.actions.size)
    q = log.evaluation.compute_target_statistics(values).mean
    q -= np.where(is_served, optimism[:, None], fit.penalty)
    if log.dead_ends is not None:
        q[~table.permitted], policy = np.nan, np.where(log.dead_ends, ABSENT, policy)
    return table.with_q_values(q, policy=policy), evaluation


def _build_stage_table(
    table: QTable, log: LogProblem, fit: OfflineFit, on_iteration: Callable[[], None]
) -> tuple[QTable, Policy, PolicyEvaluation]:
    """The served action has its estimated value, and each other is lower by its penalized disadvantage."""
    assert log.horizon is not None
    stage_q = plan_stages(fit.problem, log.horizon, on_iteration)
    policies = np.where(np.isnan(stage_q), -np.inf, stage_q).argmax(axis=2)
    evaluation = evaluate_stages(log.evaluation, policies, log.horizon, CONFIG)
    values, is_served = (
        evaluation.stage_values[1:, :, None],
        policies[..., None] == np.arange(table.actions.size),
    )
    stage_q = values + (stage_q - np.take_along_axis(stage_q, policies[..., None], axis=2))
    stage_q = np.where(is_served, stage_q, np.minimum(stage_q, np.nextafter(values, -np.inf)))
    return table.with_stages(np.where(table.permitted, stage_q, np.nan)), policies, evaluation


def _run_learner(fit: OfflineFit, empty_table: QTable, job: TrainingInput) -> tuple[Policy, TrainingResult]:
    """Run a TD learner on the penalized MDP. The states that it never visits keep their baseline action."""
    mdp = replace(fit.build_penalized_mdp(), step_limit=job.request.max_episode_steps)
    job = replace(job, request=job.request.model_copy(update={"gamma": fit.problem.dataset.gamma}))
    learned = train_on_model(mdp, replace(empty_table, legal=mdp.action_mask), job, default="value_iteration")
    baseline = np.where(mdp.terminal, ABSENT, (fit.problem.dataset.counts * mdp.action_mask).argmax(axis=1))
    return np.where(learned.table.policy == ABSENT, baseline, learned.table.policy), learned
