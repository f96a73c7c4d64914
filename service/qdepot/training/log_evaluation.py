"""Off-policy evaluation of a stored table on a log."""

from functools import partial

import numpy as np

from qdepot.confidence import Z_95
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import BoolArray, Policy
from qdepot.rl.monitor import LearningCurve
from qdepot.rl.offline.dataset import TransitionDataset
from qdepot.rl.offline.evaluator import PolicyEvaluation, SelectionBias
from qdepot.rl.offline.learner import fit_policy
from qdepot.schemas.report import Report
from qdepot.training.encoding import EncodedTransitions
from qdepot.training.log_columns import LogColumns, build_logged_rows
from qdepot.training.log_hypotheses import Hypothesis, check_unmapped_columns
from qdepot.training.log_problem import LogProblem, evaluate_served_policy, get_served_policy, prepare_problem
from qdepot.training.offline import estimate_bias, make_offline_problem
from qdepot.training.offline_comparison import restrict_to_logged_actions
from qdepot.training.offline_report import apply_column_check, build_log_report
from qdepot.training.termination import infer_termination
from qdepot.training.types import TrainingInput

AMBIGUITY_NOTE = "No column marks where episodes end. The values assume that they terminate; set `ends`."


def evaluate_on_log(
    rows: EncodedTransitions, columns: LogColumns, table: QTable, job: TrainingInput, fitted_row_count: int
) -> Report:
    """`table` has the indices of `rows`, and was fitted to `fitted_row_count` of them."""
    request, termination = job.request, infer_termination(rows, job.request)
    termination = termination._replace(note=AMBIGUITY_NOTE) if termination.is_ambiguous else termination
    logged = build_logged_rows(rows, columns, termination.terminated, request)
    log = prepare_problem(logged, table.permitted, request.horizon)
    served = get_served_policy(table, log.horizon)
    policy = restrict_to_logged_actions(log.evaluation, served)
    is_unsupported = find_unsupported_states(log.evaluation, policy, served)
    evaluation, bias = evaluate_served_policy(log.evaluation, policy, log.horizon), SelectionBias()
    # The same file under another name has the same counts.
    fitted_fraction = (
        1 if np.array_equal(table.visits, log.training.counts) else fitted_row_count / len(rows.state)
    )
    if fitted_fraction:
        on_iteration = partial(job.monitor.report_progress, 0, LearningCurve())
        fit = fit_policy(make_offline_problem(log, rows.states), on_iteration)
        overlap = float(np.sqrt(min(fitted_fraction, 1)))
        bias = SelectionBias(
            *(overlap * x for x in estimate_bias(fit, log, evaluation, job.seed, on_iteration))
        )
    report = build_log_report(log, evaluation, bias, table, columns, termination, job)

    def prepare_under(hypothesis: Hypothesis) -> LogProblem:
        return prepare_problem(hypothesis.apply_to_rows(logged), table.permitted, request.horizon)

    apply_column_check(report, check_unmapped_columns(log, logged, columns), log, prepare_under, policy, bias)
    widen_for_unsupported_states(report, evaluation, is_unsupported)
    report.algorithm = "policy_evaluation"
    return report


def find_unsupported_states(dataset: TransitionDataset, policy: Policy, served: Policy) -> BoolArray:
    """Return the mask of the logged states in which the evaluated `policy` is not the `served` one."""
    is_logged = dataset.counts.any(axis=1)
    is_unsupported = np.asarray(np.atleast_2d(policy != served).any(axis=0) & is_logged)
    if is_unsupported[is_logged].all():
        raise Invalid("The log never shows the action that the version serves, so it cannot evaluate it.")
    return is_unsupported


def widen_for_unsupported_states(report: Report, evaluation: PolicyEvaluation, mask: BoolArray) -> None:
    """Widen the intervals by the range of the mean rewards, for each expected visit to a state in `mask`."""
    if not (visit_count := float(evaluation.occupancy[mask].sum())):
        return
    rewards = evaluation.dataset.mean_reward[evaluation.dataset.counts > 0]
    error = visit_count * float(np.ptp(np.append(rewards, 0))) / Z_95
    assert report.log is not None
    report.value_error = (report.value_error or 0) + error
    report.log.improvement_error = (report.log.improvement_error or 0) + error
    if report.mean_return_error is not None:
        report.mean_return_error += error
    fraction = visit_count / evaluation.occupancy.sum()
    report.notes.append(
        f"In {np.count_nonzero(mask):,} of the states, with {fraction:.1%} of the decisions, the version has "
        "no action or the log never shows it. The most frequently logged action was evaluated there, and "
        "the errors are widened by the range of the rewards."
    )
