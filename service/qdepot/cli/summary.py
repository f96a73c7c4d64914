"""Formats a job for the terminal: its status, its report and the promotion decision."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from qdepot.cli.output import format_cell, format_count
from qdepot.confidence import Z_95

if TYPE_CHECKING:
    from qdepot.schemas.jobs import Job
    from qdepot.schemas.report import Report


def format_job_summary(job: "Job") -> Iterator[str]:
    if job.status == "succeeded" and job.report:
        verb, version = (
            ("Evaluated", job.request["version"]) if job.is_evaluation else ("Trained", job.version)
        )
        yield f"{verb} {job.policy} version {version} in {job.report.seconds:.2f} s."
        yield from (f"  {label:<9}{text}" for label, text in _format_report_fields(job.report))
        yield from (f"Note: {note}" for note in dict.fromkeys(job.notes + job.report.notes))
        if job.is_evaluation:
            return
        yield f"{'It went live' if job.promoted else 'It did not go live'}. {job.reason or ''}".rstrip()
        if not job.promoted:
            yield f"To serve it: qdepot promote {job.policy} {job.version}"
    elif job.status == "failed":
        yield f"Job {job.id} for {job.policy} failed: {job.error}"
    elif job.status == "cancelled":
        yield f"Job {job.id} for {job.policy} was cancelled."
    else:
        yield f"Job {job.id} for {job.policy} is {job.status}, {job.progress:.0%} done."
        yield from filter(None, [job.error])
        yield f"To wait for it: qdepot jobs {job.id} --wait"


def _format_report_fields(report: "Report") -> Iterator[tuple[str, str]]:
    if report.value is not None:
        yield "Value", _format_estimate(report.value, report.value_error) + _format_baseline(report)
    if report.mean_return is not None:
        mean_return = _format_estimate(report.mean_return, report.mean_return_error)
        yield "Return", f"{mean_return} per episode, undiscounted"
    if importance := report.feature_importance:
        yield "States", f"a tree with {report.states:,} {'leaf' if report.states == 1 else 'leaves'}"
        if report.states > 1:
            yield "Features", ", ".join(f"{name} {share:.0%}" for name, share in importance.items() if share)
    else:
        yield "States", f"{report.trained_states:,} of {report.states:,} have an action"
    if log := report.log:
        yield "Log", f"{format_count(log.rows, 'row')}, with {log.coverage:.0%} of state-action pairs"
        if log.improvement is not None:
            yield (
                "Gain",
                f"{_format_estimate(log.improvement, log.improvement_error)} over the behaviour policy",
            )
        if log.adjusted_for:
            yield "Adjusted", ", ".join(log.adjusted_for)
        if log.half_life:
            unit = "" if isinstance(log.half_life, str) else " rows"
            yield "Recency", f"half-life of {format_cell(log.half_life)}{unit}"
        if log.ignored_columns:
            yield "Ignored", ", ".join(log.ignored_columns)
    method = [report.algorithm]
    if report.steps:
        method += [format_count(report.steps, "step"), f"seed {report.seed}"]
    if report.converged is not None:
        method.append("converged" if report.converged else "not converged")
    yield "Method", ", ".join(method)


def _format_baseline(report: "Report") -> str:
    if report.log and report.log.logged_value is not None:
        behaviour_value = _format_estimate(report.log.logged_value, report.log.logged_value_error)
        return f", against {behaviour_value} for the behaviour policy"
    if report.optimal_value is None:
        return ""
    if format_cell(report.value) == format_cell(report.optimal_value):
        return ", optimal"
    return f", where the optimum is {format_cell(report.optimal_value)}"


def _format_estimate(value: float, error: float | None) -> str:
    """± is a 95% interval, and `error` a standard error."""
    return f"{format_cell(value)} ± {float(f'{Z_95 * error:.2g}'):g}" if error else format_cell(value)
