"""qdepot train, and qdepot envs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qdepot.cli import flags
from qdepot.cli.context import CommandContext
from qdepot.cli.datasets import is_file, reject_file_options, upload_rows, upload_temporary_dataset
from qdepot.cli.jobs import wait_for_job
from qdepot.cli.output import format_count, format_table, print_stderr
from qdepot.cli.summary import format_job_summary
from qdepot.errors import Conflict, Invalid, format_suggestion, format_value

if TYPE_CHECKING:
    from qdepot.schemas.jobs import Job

_ENV_ID = re.compile(r".*-v\d+|[^./\\]+")


@flags.add_column_options
def train_policy(
    context: CommandContext,
    problem: Annotated[
        str | None, Argument(help="An environment's id, or a file of rows; - for standard input.")
    ] = None,
    policy: Annotated[str | None, Option(help="The policy to add a version to.")] = None,
    dataset: Annotated[str | None, Option(help="Train on this dataset. A file is stored in it.")] = None,
    append: flags.AppendOption = False,
    replace: flags.ReplaceOption = False,
    wait: Annotated[bool, Option(help="Wait for the job. Ctrl-C then cancels it.")] = True,
    promote: Annotated[str | None, Option(metavar="auto|always|never", help="When to go live.")] = None,
    gamma: Annotated[float | None, Option(help="The discount factor.")] = None,
    horizon: Annotated[int | None, Option(help="Plan for exactly this many decisions.")] = None,
    forbid: Annotated[
        list[str] | None, Option(metavar="RULE", help="As 'run:wear>=0.6,line=a', or JSON. May be repeated.")
    ] = None,
    actions: Annotated[str | None, Option(help="The only actions to serve, as a,b or JSON.")] = None,
    algorithm: Annotated[
        str | None, Option(help="q_learning, double_q, sarsa, expected_sarsa or value_iteration.")
    ] = None,
    alpha: Annotated[str | None, Option(help="The learning rate: a number, or a schedule in JSON.")] = None,
    epsilon: Annotated[str | None, Option(help="The exploration rate, in the same form.")] = None,
    episodes: Annotated[float | None, Option(metavar="COUNT", help="Run this many episodes.")] = None,
    steps: Annotated[float | None, Option(metavar="COUNT", help="Run this many steps, such as 1e6.")] = None,
    initial_q: Annotated[str | None, Option(help="zeros, random or a number.")] = None,
    from_version: Annotated[int | None, Option(help="Warm-start from this version.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same table.")] = None,
    env_arg: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An argument of the environment. May be repeated."),
    ] = None,
    max_episode_steps: Annotated[int | None, Option(help="The step limit of an episode.")] = None,
    discretizer: Annotated[
        str | None, Option(metavar="auto|tree|none", help="Whether to learn a log's states as a tree.")
    ] = None,
    max_leaves: Annotated[int | None, Option(help="Learn a tree with at most this many leaves.")] = None,
    adjustment: Annotated[
        str | None, Option(metavar="doubly_robust|regression", help="How a log is adjusted for confounding.")
    ] = None,
    half_life: flags.HalfLifeOption = None,
    bins: Annotated[
        list[str] | None, Option(metavar="NAME=EDGES", help="As price=5,10,20, for each continuous feature.")
    ] = None,
    ends: flags.EndsOption = None,
    start_state: flags.StartStateOption = None,
    fallback_action: Annotated[str | None, Option(help="The action for an untrained state.")] = None,
    retrain_after: Annotated[int | None, Option(help="Retrain after this many new rows.")] = None,
    retrain_growth: Annotated[float | None, Option(help="Also wait for growth by this fraction.")] = None,
    keep_versions: Annotated[int | None, Option(help="Keep this many automatic versions.")] = None,
    timeout: flags.TimeoutOption = None,
    **columns: str | None,
) -> None:
    """Train a policy on an environment, a file of rows or a dataset.

    For example: qdepot train Taxi-v4 --policy taxi
    """
    options: dict[str, Any] = locals() | columns
    from qdepot.client.options import TrainingOptions

    fields = {name: options[name] for name in TrainingOptions.__annotations__ if name in options}
    del fields["columns"]  # They apply to the upload.
    fields |= {
        name: flags.parse_value(options[name]) for name in ("alpha", "epsilon", "initial_q", "half_life")
    }
    fields.update(
        env_args=flags.parse_env_args(env_arg), bins=flags.parse_bins(bins), start_states=start_state or None
    )
    fields.update(forbid=flags.parse_forbid_rules(forbid), actions=flags.parse_action_list(actions))
    with _prepare_source(context, problem, dataset, options) as source:
        job = context.client.train(wait=False, **fields | source)
    if wait:
        job = _wait_or_cancel(context, job)
    context.print_result(job, format_job_summary(job))
    if job.report and job.report.discretizer == "tree" and not context.as_json:
        context.print_result(
            job, ["", *context.client.rules(job.policy, job.version, format="text").splitlines()]
        )


def show_envs(
    context: CommandContext, env: Annotated[str | None, Argument(help="Show its arguments.")] = None
) -> None:
    """List the available environments."""
    envs = {info.id: info for info in context.client.envs()}
    if env is None:
        rows = ((info.id, info.description) for info in envs.values())
        return context.print_result([*envs.values()], format_table(("ENVIRONMENT", "DESCRIPTION"), rows))
    if env not in envs:
        raise Invalid(f"There is no environment {format_value(env)}.{format_suggestion(env, envs)}")
    arguments = [
        (name, schema.get("default"), schema.get("description", ""))
        for name, schema in envs[env].arguments.get("properties", {}).items()
    ]
    lines = ["", *format_table(("ARGUMENT", "DEFAULT", "DESCRIPTION"), arguments)] if arguments else []
    return context.print_result(envs[env], [envs[env].description, *lines])


@contextmanager
def _prepare_source(
    context: CommandContext, problem: str | None, dataset: str | None, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Upload `problem` if it is a file, and yield the request's `env` and `dataset` fields."""
    if problem is None and dataset is None:
        raise Invalid("Name an environment or a file, or give --dataset. `qdepot envs` lists the former.")
    if problem is None or (problem != "-" and _ENV_ID.fullmatch(problem) and not is_file(problem)):
        reject_file_options(problem, options)
        yield {"env": problem, "dataset": dataset}
    elif dataset:
        size = upload_rows(context, dataset, problem, options)
        # Printed before training, so that a rejected request does not lead the user to append twice.
        if not context.as_json:
            print_stderr(f"Uploaded. Dataset {dataset} now has {format_count(size.rows, 'row')}.")
        yield {"dataset": dataset}
    elif options["retrain_after"] or options["append"] or options["replace"]:
        raise Invalid("--retrain-after, --append and --replace need --dataset NAME, to store the rows.")
    else:
        with upload_temporary_dataset(context, problem, options) as name:
            yield {"dataset": name}


def _wait_or_cancel(context: CommandContext, job: "Job") -> "Job":
    try:
        return wait_for_job(context, job)
    except KeyboardInterrupt:
        # Otherwise the job could still promote a version after the user interrupted it.
        try:
            context.client.cancel(job)
            print_stderr(f"Cancelled job {job.id}.")
        except Conflict:
            print_stderr(f"Too late to cancel: the job has finished. See `qdepot jobs {job.id}`.")
        raise
