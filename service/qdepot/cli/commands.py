"""Registers the commands, in the order in which --help lists them."""

from collections.abc import Callable
from typing import Annotated

import typer

from qdepot.cli import actions, datasets, evaluation, jobs, online, policies, rules, service, tables, training
from qdepot.cli.context import add_client_options

SERVICE_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": service.run_service,
    "worker": service.run_worker,
    "migrate": service.run_migrations,
    "backup": service.back_up_database,
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help starts faster, and user input is never interpreted as markup.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
# With no short options, a state such as -3 or -high is parsed as an argument.
_ALLOW_DASH_ARGUMENTS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}

app.command("train")(add_client_options(training.train_policy))
app.command("evaluate")(add_client_options(evaluation.evaluate_version))
app.command("act", context_settings=_ALLOW_DASH_ARGUMENTS)(add_client_options(actions.query_action))
app.command("rules")(add_client_options(rules.show_rules))
app.command("online")(add_client_options(online.configure_loop))
app.command("decide", context_settings=_ALLOW_DASH_ARGUMENTS)(add_client_options(online.make_decision))
app.command("reward", context_settings=_ALLOW_DASH_ARGUMENTS)(add_client_options(online.send_reward))
app.command("decision")(add_client_options(online.show_decision))
app.command("results")(add_client_options(online.show_results))
app.command("jobs")(add_client_options(jobs.show_jobs))
app.command("cancel")(add_client_options(jobs.cancel_job))
app.command("policies")(add_client_options(policies.show_policies))
app.command("promote")(add_client_options(policies.promote_version))
app.command("rollback")(add_client_options(policies.rollback_alias))
app.command("history")(add_client_options(policies.show_history))
app.command("stop-retraining")(add_client_options(policies.stop_retraining))
app.command("export")(add_client_options(tables.export_table))
app.command("import")(add_client_options(tables.import_table))
app.command("upload")(add_client_options(datasets.upload_dataset))
app.command("datasets")(add_client_options(datasets.list_datasets))
app.command("declare-actions")(add_client_options(datasets.declare_actions))
app.command("rows")(add_client_options(datasets.export_rows))
app.command("delete-rows")(add_client_options(datasets.delete_rows))
app.command("envs")(add_client_options(training.show_envs))
for name, command in SERVICE_COMMANDS.items():
    app.command(name)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"qdepot {version('qdepot')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train tabular policies, store them as versions, and query them for actions.

    Start the service with `qdepot serve`. The other commands connect to QDEPOT_URL, with QDEPOT_KEY.
    """
