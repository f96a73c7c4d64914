"""qdepot jobs, and qdepot cancel."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli.context import CommandContext
from qdepot.cli.flags import LimitOption
from qdepot.cli.output import format_table
from qdepot.cli.summary import format_job_summary
from qdepot.errors import Invalid, Unavailable

if TYPE_CHECKING:
    from qdepot.schemas.jobs import Job

# A job that finishes within this delay gets no progress bar.
_PROGRESS_DELAY_SECONDS = 0.3


def show_jobs(
    context: CommandContext,
    job: Annotated[str | None, Argument(help="Show only this job.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for it to end. Ctrl-C leaves it running.")] = False,
    status: Annotated[str | None, Option(help="queued, running, succeeded, failed or cancelled.")] = None,
    policy: Annotated[str | None, Option(help="Only this policy's jobs.")] = None,
    dataset: Annotated[str | None, Option(help="Only the jobs on this dataset.")] = None,
    automatic: Annotated[
        bool | None, Option("--automatic/--manual", help="Only jobs of this origin.")
    ] = None,
    search: Annotated[str | None, Option(help="Text in the id, policy, dataset, env or error.")] = None,
    limit: LimitOption = 20,
) -> None:
    """List the jobs, newest first, or show one."""
    if job is not None:
        result = context.client.job(job)
        result = wait_for_job(context, result) if wait else result
        return context.print_result(result, format_job_summary(result))
    if wait:
        raise Invalid("--wait needs a job: qdepot jobs ID --wait.")
    filters: dict[str, Any] = {"status": status, "policy": policy, "dataset": dataset}
    jobs = list(islice(context.client.jobs(automatic=automatic, search=search, **filters), limit))
    header = ("JOB", "STATUS", "POLICY", "VERSION", "WENT LIVE", "VALUE", "CREATED", "ORIGIN")
    return context.print_result(jobs, format_table(header, map(_format_row, jobs)))


def cancel_job(context: CommandContext, job: Annotated[str, Argument(help="The job's id.")]) -> None:
    """Cancel a job that has not finished."""
    cancelled = context.client.cancel(job)
    context.print_result(cancelled, [f"Cancelled job {cancelled.id}."])


def wait_for_job(context: CommandContext, job: "Job") -> "Job":
    try:
        if not sys.stderr.isatty():
            return context.client.wait(job)
        job = context.client.wait(job, _PROGRESS_DELAY_SECONDS)
        return job if job.finished else _wait_with_progress_bar(context, job)
    except Unavailable as error:
        raise Unavailable(f"{error.detail} The job is stored: see `qdepot jobs {job.id} --wait`.") from None


def _wait_with_progress_bar(context: CommandContext, job: "Job") -> "Job":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("")

        def update_progress(job: "Job") -> None:
            activity = f"{'Evaluating' if job.is_evaluation else 'Training'} {job.policy}"
            description = "Waiting for a job worker" if job.status == "queued" else activity
            bar.update(task, description=job.error or description, completed=100 * job.progress)

        update_progress(job)
        return context.client.wait(job, on_progress=update_progress)


def _format_row(job: "Job") -> tuple[object, ...]:
    status = f"running {job.progress:.0%}" if job.status == "running" else job.status
    promoted = {True: "yes", False: "no", None: None}[job.promoted]
    value, origin = job.report and job.report.value, "automatic" if job.automatic else "manual"
    return job.id, status, job.policy, job.version, promoted, value, job.created_at, origin
