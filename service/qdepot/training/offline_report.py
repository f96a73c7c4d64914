"""The report on a policy that was evaluated on a log."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.confidence import Z_95
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import Policy
from qdepot.rl.offline.censoring import WELL_SAMPLED_COUNT
from qdepot.rl.offline.dataset import ABSENT_COLUMN, CENSORED
from qdepot.rl.offline.evaluator import (
    Estimate,
    PolicyEvaluation,
    SelectionBias,
    estimate_difference,
    estimate_return,
    estimate_value,
)
from qdepot.rl.offline.positivity import FORCED_COVARIATE, FORCED_DESIGN_EFFECT
from qdepot.schemas.report import LogReport, Report
from qdepot.training.log_columns import LogColumns
from qdepot.training.log_hypotheses import ColumnCheck, Hypothesis
from qdepot.training.log_problem import LogProblem, evaluate_served_policy
from qdepot.training.termination import Termination
from qdepot.training.types import TrainingInput

_MIN_DESIGN_EFFECT = 1.2
_PROXY_RESIDUAL = 0.2
"""Adjusting for proxies of a confounder leaves a bias of up to this fraction of what it removes."""


def build_log_report(
    log: LogProblem,
    evaluation: PolicyEvaluation,
    bias: SelectionBias,
    table: QTable,
    columns: LogColumns,
    termination: Termination,
    job: TrainingInput,
) -> Report:
    """`evaluation` is that of the table's policy on `log.evaluation`."""
    dataset, step_limit = log.evaluation, job.request.max_episode_steps
    behaviour = _evaluate_behaviour(log)
    max_counts = dataset.counts.max(axis=1)
    value = estimate_value(evaluation, bias)
    mean_return = value if job.request.gamma == 1 else Estimate(math.nan, math.nan)
    if step_limit and log.horizon:
        mean_return = mean_return if step_limit >= log.horizon.steps else Estimate(math.nan, math.nan)
    elif step_limit:
        undiscounted = replace(evaluation, dataset=replace(dataset, discount=ABSENT_COLUMN))
        mean_return = estimate_return(undiscounted, bias, step_limit)

    def to_fields(name: str, estimate: Estimate) -> dict[str, float | None]:
        """Nothing is known about noise unless a pair was logged twice."""
        is_finite = math.isfinite(estimate.value)
        has_error = is_finite and max_counts.max() > 1 and math.isfinite(estimate.standard_error)
        return {
            name: estimate.value if is_finite else None,
            f"{name}_error": estimate.standard_error if has_error else None,
        }

    log_report = {
        "rows": len(dataset.reward),
        **summarize_coverage(dataset.counts, evaluation.policy),
        "unknown_rows": np.count_nonzero(dataset.next_state == CENSORED)
        + log.continuation.out_of_support_count,
        "ends": termination.ends,
        "ignored_columns": list(columns.ignored_names),
        "half_life": job.request.half_life
        or (round(log.half_life) if math.isfinite(log.half_life) else None),
        "adjusted_for": ["propensity"]
        * (columns.propensity is not None and job.request.adjustment != "regression")
        + log.adjusted_for,
        **to_fields("logged_value", estimate_value(behaviour, SelectionBias())),
        **to_fields("improvement", estimate_difference(evaluation, behaviour, bias)),
    }
    return Report.model_validate(
        {
            "algorithm": "backward_induction" if log.horizon else "value_iteration",
            "seed": job.seed,
            "discretizer": "tree" if table.states.is_tree else "none",
            "states": dataset.n_states,
            "trained_states": table.trained_states,
            "log": LogReport.model_validate(log_report),
            "notes": [*filter(None, [termination.note]), *_iterate_notes(log)],
            **to_fields("value", value),
            **to_fields("mean_return", mean_return),
        }
    )


def summarize_coverage(counts: NDArray[Any], policy: Policy) -> dict[str, float]:
    """Return the fields of `LogReport` that describe the row counts, of shape (n_states, n_actions)."""
    max_counts = counts.max(axis=1)
    return {
        "coverage": float(np.count_nonzero(counts) / (np.count_nonzero(max_counts) * counts.shape[1])),
        "thin_states": int(np.count_nonzero((max_counts > 0) & (max_counts < WELL_SAMPLED_COUNT))),
        "changed_states": int(np.count_nonzero(counts[np.arange(len(counts)), policy] < max_counts)),
    }


def apply_column_check(
    report: Report,
    check: ColumnCheck,
    log: LogProblem,
    prepare_log: Callable[[Hypothesis], LogProblem],
    policy: Policy,
    bias: SelectionBias,
) -> None:
    """Add the check's notes, and widen the intervals for correlated rows and for each hypothesis."""
    report.notes += check.notes
    if (design_effect := max(check.design_effect, log.design_effect)) > _MIN_DESIGN_EFFECT:
        cause = "Rows that are consecutive or share an id are not independent, as if they were duplicates."
        _widen_for_design_effect(report, design_effect, cause)
    if FORCED_COVARIATE in log.adjusted_for:
        cause = "Rows with propensity 1 may differ from the randomized ones, which alone compare the actions."
        _widen_for_design_effect(report, FORCED_DESIGN_EFFECT, cause)
    if log.has_proxies:
        _widen_for_proxies(report, log, policy)
    for hypothesis in check.hypotheses:
        _widen_for_hypothesis(report, hypothesis, prepare_log(hypothesis), policy, bias)


def _widen_for_proxies(report: Report, log: LogProblem, policy: Policy) -> None:
    adjusted, unadjusted = (
        evaluate_served_policy(d, policy, log.horizon).value for d in (log.evaluation, log.observed)
    )
    error = _PROXY_RESIDUAL * float(np.nan_to_num(abs(adjusted - unadjusted))) / Z_95
    for section, name in ((report, "value_error"), (report.log, "improvement_error")):
        if getattr(section, name) is not None:
            setattr(section, name, getattr(section, name) + error)
    report.notes.append(
        "The action and the reward vary together over short runs of rows. That was adjusted for "
        "approximately, and the errors are widened. Upload the cause, such as the hour, with covariates=."
    )


def _widen_for_design_effect(report: Report, design_effect: float, cause: str) -> None:
    for section, name in (
        (report, "value_error"),
        (report, "mean_return_error"),
        (report.log, "logged_value_error"),
        (report.log, "improvement_error"),
    ):
        if error := getattr(section, name):
            setattr(section, name, error * math.sqrt(design_effect))
    report.notes.append(
        f"{cause} The errors are therefore those of a log with {1 / design_effect:.0%} of the rows."
    )


def _widen_for_hypothesis(
    report: Report, hypothesis: Hypothesis, log: LogProblem, policy: Policy, bias: SelectionBias
) -> None:
    """Widen the intervals to cover those on `log`, which was prepared under `hypothesis`."""
    evaluation, behaviour = (
        evaluate_served_policy(log.evaluation, policy, log.horizon),
        _evaluate_behaviour(log),
    )
    value = estimate_value(evaluation, bias)
    for section, name, other in (
        (report, "value", value),
        (report.log, "logged_value", estimate_value(behaviour, SelectionBias())),
        (report.log, "improvement", estimate_difference(evaluation, behaviour, bias)),
    ):
        if (error := getattr(section, f"{name}_error")) is not None:
            covering = abs(other.value - getattr(section, name)) / Z_95 + other.standard_error
            setattr(section, f"{name}_error", float(np.fmax(error, covering)))
            if name == "value" and error and report.mean_return_error is not None:
                report.mean_return_error *= float(np.fmax(1, covering / error))
    report.notes.append(
        f"{hypothesis.describe_evidence()}. {hypothesis.operation} gives this policy a value of "
        f"{value.value:.6g}, so the errors cover both. {hypothesis.describe_fix()}"
    )


def _evaluate_behaviour(log: LogProblem) -> PolicyEvaluation:
    return evaluate_served_policy(
        log.observed.behaviour, np.zeros(log.observed.n_states, np.int64), log.horizon
    )


def _iterate_notes(log: LogProblem) -> Iterator[str]:
    counts, continuation = log.training.counts, log.continuation
    if counts.max() <= 1:
        yield (
            "No action was logged twice in one state, so each row is treated as deterministic. If rewards or "
            "next states are random, the whole improvement may be noise."
        )
    if not (np.count_nonzero(counts, axis=1) > 1).any():
        yield (
            "The log shows one action in each state, so the policy can only repeat it. To explore, "
            "request actions with `epsilon` and `allowed`, and append the resulting transitions."
        )
    if continuation.out_of_support_count:
        count, value = continuation.out_of_support_count, continuation.out_of_support_value
        yield (
            f"After {count:,} of the rows the episode continued in a state that the log does not cover. "
            f"Such a state gets the lowest known value, {value:.6g}."
        )
    if log.dead_ends is not None and log.dead_ends.any():
        yield (
            f"In {np.count_nonzero(log.dead_ends):,} of the states, the log shows no action that forbid and "
            "actions permit. The policy avoids them where it can, and they count with the lowest mean reward."
        )
    for row, reward, replacement, is_termination in log.outliers:
        subject = f"The reward {reward:.6g} in row {row + 1:,} is far from all others"
        effect = f"It was read as the median, {replacement:.6g}"
        if is_termination:
            subject, effect = (
                f"Row {row + 1:,} terminates a log that otherwise continues",
                "It was read as truncated",
            )
        if reward < replacement:
            effect = "It counts against its action, and not in the comparison with the live version"
        yield f"{subject}. {effect}."
