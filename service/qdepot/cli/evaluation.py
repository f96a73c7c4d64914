"""qdepot evaluate"""

from typing import Annotated, Any

from typer import Argument, Option

from qdepot.cli import flags
from qdepot.cli.context import CommandContext
from qdepot.cli.datasets import is_file, reject_file_options, upload_temporary_dataset
from qdepot.cli.jobs import wait_for_job
from qdepot.cli.summary import format_job_summary
from qdepot.errors import Invalid


@flags.add_column_options
def evaluate_version(
    context: CommandContext,
    policy: flags.PolicyArgument,
    rows: Annotated[
        str | None, Argument(help="A dataset's name or a file of rows; - for standard input.")
    ] = None,
    dataset: Annotated[str | None, Option(help="A dataset's name, even if a file has it too.")] = None,
    version: Annotated[str | None, Option(help="A number or an alias.", show_default="live")] = None,
    wait: Annotated[bool, Option(help="Wait for the job.")] = True,
    gamma: Annotated[float | None, Option(help="The discount factor.", show_default="the version's")] = None,
    ends: flags.EndsOption = None,
    start_state: flags.StartStateOption = None,
    half_life: flags.HalfLifeOption = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same report.")] = None,
    timeout: flags.TimeoutOption = None,
    **columns: str | None,
) -> None:
    """Estimate a version's value on a log, or compute it on a model. No version is stored.

    For example: qdepot evaluate stock last-month.csv --version 2
    """
    if (source := rows or dataset) is None or (rows and dataset):
        raise Invalid("Name either a dataset or a file: qdepot evaluate POLICY DATASET.")
    fields: dict[str, Any] = {"version": version, "gamma": gamma, "ends": ends, "seed": seed}
    fields.update(start_states=start_state or None, timeout=timeout, wait=False)
    fields["half_life"] = flags.parse_value(half_life)
    if rows and (rows == "-" or is_file(rows)):
        with upload_temporary_dataset(context, rows, columns) as name:
            job = context.client.evaluate(policy, name, **fields)
    else:
        reject_file_options(rows, columns)
        job = context.client.evaluate(policy, source, **fields)
    job = wait_for_job(context, job) if wait else job
    context.print_result(job, format_job_summary(job))
