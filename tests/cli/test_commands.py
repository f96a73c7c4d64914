import inspect
import json
from pathlib import Path

import pytest

from qdepot.cli import datasets, training
from qdepot.cli.flags import COLUMN_FLAGS, parse_bins
from qdepot.schemas.datasets import ColumnNames
from qdepot.schemas.training import TrainRequest
from tests.support.api import import_table
from tests.support.service import find_free_port, make_wsgi_service

ORDERS = "Level,Order,Profit,After\n0.5,more,1,7.5\n7.5,none,2,0.5\n"
COLUMNS = ("--state", "Level", "--action", "Order", "--reward", "Profit", "--next-state", "After")
LONG_RUNNING_ARGUMENTS = ("FrozenLake-v1", "--algorithm", "q_learning", "--steps", 10**12)


def test_train_prints_a_summary_and_act_queries_the_policy(qdepot, name):
    summary = qdepot("train", "Taxi-v4", "--policy", name).out
    assert f"Trained {name} version 1" in summary and "6.32746, optimal" in summary
    assert "It went live. It is the first version to be served." in summary
    assert qdepot("act", name, 328).out == "1\n"
    assert qdepot("act", name, 328, "--allowed", "0").out == "0\n"
    assert "9.62207" in qdepot("act", name, 328, "--explain").out
    assert json.loads(qdepot("act", name, 328, "--json").out)["value"] == pytest.approx(9.62207)
    second = qdepot("train", "Taxi-v4", "--policy", name, "--promote", "never").out
    assert "It did not go live." in second and f"qdepot promote {name} 2" in second
    assert len(qdepot("jobs", "--policy", name).out.splitlines()) == 3


def test_training_flags_reach_the_request(qdepot):
    schedule = {"schedule": "linear", "start": 1, "end": 0.5}
    flags = ["--env-arg", "is_slippery=False", "--env-arg", "map_name=4x4", "--alpha", 0.5, "--steps", 10]
    flags += ["--epsilon", json.dumps(schedule), "--initial-q", -1, "--gamma", 0, "--seed", 0]
    request = json.loads(qdepot("train", "FrozenLake-v1", *flags, "--json").out)["request"]
    assert request["env_args"].items() >= {"is_slippery": False, "map_name": "4x4"}.items()
    expected = {"alpha": 0.5, "steps": 10, "epsilon": schedule, "initial_q": -1, "gamma": 0, "seed": 0}
    assert {name: request[name] for name in expected} == expected


def test_a_file_is_uploaded_and_trained_in_one_step(qdepot, name):
    Path(f"{name} (1).csv").write_text(ORDERS)
    assert "--state=NAME" in qdepot("train", f"{name} (1).csv", code=2).err
    options = ("--bins", "Level=5", "--ends", "truncated", "--gamma", 0.5, "--policy", name)
    assert "for the behaviour policy" in qdepot("train", f"{name} (1).csv", *COLUMNS, *options).out
    assert [qdepot("act", name, level).out for level in (-1.5, 9)] == ["more\n", "none\n"]
    assert name not in qdepot("datasets", "--limit", 9999).out


def test_a_dataset_is_replaced_only_on_request(qdepot, name):
    Path("orders.csv").write_text(ORDERS)
    assert "2 rows" in qdepot("upload", name, "orders.csv", *COLUMNS).out
    assert "--replace" in qdepot("train", "orders.csv", "--dataset", name, *COLUMNS, code=2).err
    assert "4 rows" in qdepot("train", "orders.csv", "--dataset", name, "--append").out
    assert json.loads(qdepot("upload", name, "orders.csv", *COLUMNS, "--replace", "--json").out)["rows"] == 2
    assert "2 rows" in qdepot("train", "--dataset", name).out


def test_states_may_begin_with_a_dash(qdepot, service, name):
    import_table(service, name, "state,a,b\n-3,1,0\n-1.5e-3,0,1\n-high,1,0\n--x,0,1\n")
    for state, action in (("-3", "a"), ("-1.5e-3", "b"), ("-high", "a")):
        assert qdepot("act", name, state, "--version", 1).out == f"{action}\n"
    assert qdepot("act", name, "--", "--x").out == "b\n"
    assert "no option '--jsno'" in qdepot("act", name, "--jsno", code=2).err


def test_control_characters_and_markup_in_labels_are_printed_literally(qdepot, service, name):
    label = "[/bold]\x1b]0;title\x07\x9b2J\nfake line"
    import_table(service, name, json.dumps({"states": [0], "actions": [label], "q": [[1]]}))
    assert qdepot("act", name, 0).out == "[/bold]\\x1b]0;title\\x07\\x9b2J\\nfake line\n"
    output = qdepot("act", name, 0, "--explain").out + qdepot("act", name, label, code=6).err
    as_json = qdepot("act", name, 0, "--json").out
    assert (output + as_json).replace("\n", "").isprintable() and json.loads(as_json)["action"] == label


def test_tables_are_exported_imported_promoted_and_rolled_back(qdepot, name):
    Path("table.csv").write_text("state,A1,A2\nS1,0.5,0.2\nS3,-0.2,0.0\n")
    assert "It went live" in qdepot("import", name, "table.csv").out
    assert json.loads(qdepot("export", name).out)["states"] == ["S1", "S3"]
    assert json.loads(qdepot("export", name, "table.npz", "--json").out)["format"] == "npz"
    assert json.loads(qdepot("import", name, "table.npz", "--json").out)["version"] == 2
    assert "live is version 1, with 10% on 2" in qdepot("promote", name, 2, "--canary", 0.1).out
    assert "live is version 2." in qdepot("promote", name).out
    assert qdepot("act", name, "S3").out == "A2\n"
    assert json.loads(qdepot("rollback", name, "--json").out)["aliases"]["live"]["version"] == 1
    assert qdepot("policies", name).out.count("imported") == 2
    assert name in [policy["id"] for policy in json.loads(qdepot("policies", "--json", "--limit", 9999).out)]
    qdepot("export", name, "table.csv", "--version", 3, code=3)
    assert Path("table.csv").read_text().startswith("state,A1,A2")


def test_a_job_submitted_without_waiting_can_be_cancelled(qdepot):
    job = json.loads(qdepot("train", *LONG_RUNNING_ARGUMENTS, "--no-wait", "--json").out)["id"]
    assert f"qdepot jobs {job} --wait" in qdepot("jobs", job).out
    qdepot("cancel", job)
    assert "cancelled" in qdepot("jobs", job, "--wait", code=1).err


def test_environments_are_listed_with_their_arguments(qdepot):
    assert "Taxi-v4" in qdepot("envs").out and "is_rainy" in qdepot("envs", "Taxi-v4").out
    assert "Taxi-v4" in [env["id"] for env in json.loads(qdepot("envs", "--json").out)]


@pytest.mark.parametrize(
    ("arguments", "code", "expected_message"),
    [
        ("train", 2, "Name an environment"),
        ("train absent.csv", 2, "No such file"),
        ("train ./", 2, "Is a directory"),
        ("train orders --state s", 2, "no file 'orders'"),
        ("train taxi-v4x", 2, "Taxi-v4"),
        ("train Taxi-v4 --gamma 2", 2, "gamma"),
        ("train Taxi-v4 --gamma nan", 2, "gamma"),
        ("train Taxi-v4 --seed 99999999999999999999999", 2, "64-bit"),
        ("train Taxi-v4 --env-arg rainy", 2, "NAME=VALUE"),
        ("train Taxi-v4 --epsilon {x", 2, "not valid JSON"),
        ("train CartPole-v1 --bins x=low", 2, "edges"),
        ("train a.csv --retrain-after 5", 2, "--dataset"),
        ("act absent 1", 3, "no policy"),
        ("act a/b 1", 2, "not a valid name"),
        ("act p \udcff", 2, "Unicode"),
        ("cancel absent", 3, "no job"),
        ("export p table.xlsx", 2, "--format"),
        ("jobs --url ftp://x", 2, "not a valid service URL"),
        ("jobs --key \udcff", 2, "key"),
        ("envs Taxi", 2, "Did you mean"),
    ],
)
def test_an_error_prints_one_line_and_sets_the_exit_code(qdepot, arguments, code, expected_message):
    result = qdepot(*arguments.split(), code=code)
    assert expected_message in result.err and result.err.count("\n") == 1 and not result.out
    assert expected_message in json.loads(qdepot(*arguments.split(), "--json", code=code).err)["detail"]


def test_a_write_error_names_the_file(qdepot, service, name):
    import_table(service, name, "state,a\n0,1\n")
    assert "absent/t.csv: No such file" in qdepot("export", name, "absent/t.csv", code=2).err


def test_connection_and_authorization_errors_have_distinct_exit_codes(qdepot, start, tmp_path):
    assert "qdepot serve" in qdepot("jobs", "--url", f"127.0.0.1:{find_free_port()}", code=5).err
    url = start(make_wsgi_service(tmp_path, workers=1, admin_keys="admin", read_keys="reader")).url
    assert "QDEPOT_KEY" in qdepot("jobs", "--url", url, "--key", "wrong", code=4).err
    assert qdepot("jobs", "--url", url, "--key", "reader", "--json").out == "[]\n"
    Path("large.csv").write_text(ORDERS * 400_000)
    assert "A read key cannot" in qdepot("train", "large.csv", "--url", url, "--key", "reader", code=4).err


def test_bins_are_given_by_name_in_order_or_as_json():
    assert (
        parse_bins(["x=-1,0", "y=2"]) == parse_bins(['{"x": [-1, 0], "y": [2]}']) == {"x": [-1, 0], "y": [2]}
    )
    assert parse_bins(["-1,0", "[2]"]) == parse_bins(["[[-1, 0], [2]]"]) == [[-1, 0], [2]]


def test_every_column_has_a_flag():
    assert set(COLUMN_FLAGS) == set(ColumnNames.model_fields)
    for command in (training.train_policy, datasets.upload_dataset):
        assert set(COLUMN_FLAGS) <= set(inspect.signature(command).parameters)


def test_every_training_field_has_a_flag():
    fields = set(TrainRequest.model_fields) - {"env", "transitions", "columns"}
    flag_names = {name.removesuffix("s") for name in inspect.signature(training.train_policy).parameters}
    assert {name.removesuffix("s") for name in fields} <= flag_names


def test_the_boolean_flag_that_an_error_suggests_is_accepted(qdepot):
    Path("log.csv").write_text("state,action,reward\na,x,1\na,y,2\n")
    assert " --one-step if " in qdepot("train", "log.csv", code=2).err
    job = json.loads(qdepot("train", "log.csv", "--one-step", "--half-life", 100, "--json").out)
    assert job["request"]["half_life"] == 100


def test_ambiguous_episode_ends_suggest_the_ends_flag(qdepot):
    Path("log.csv").write_text("state,action,reward,next_state\na,work,-1,a\na,quit,-5,gone\n")
    assert "--ends truncated" in qdepot("train", "log.csv", code=1).err


def test_train_with_a_horizon_and_constraints(qdepot, name):
    rules = ["--forbid", "0:state>=4,state<8", "--forbid", '{"action":2,"when":{"state":0}}']
    arguments = ["FrozenLake-v1", "--policy", name, "--horizon", 20, "--actions", "0,1,2", *rules, "--json"]
    request = json.loads(qdepot("train", *arguments).out)["request"]

    assert request["forbid"][0] == {"action": "0", "when": {"state": {"gte": 4, "lt": 8}}}
    decision = json.loads(qdepot("act", name, 14, "--steps-left", 1, "--json").out)
    assert decision["value"] == pytest.approx(1 / 3)


def test_evaluate_on_a_file_or_a_dataset(qdepot, name, tmp_path):
    (tmp_path / "model.csv").write_text("s,action,probability,reward,next_state\nhere,a,1,3,here\n")
    qdepot("train", "model.csv", "--policy", name, "--dataset", name, "--state", "s", "--gamma", 0.5)

    output = qdepot("evaluate", name, "model.csv", "--state", "s").out
    assert f"Evaluated {name} version 1" in output and "live" not in output
    report = json.loads(qdepot("evaluate", name, name, "--gamma", 0.9, "--json").out)["report"]
    job = json.loads(qdepot("evaluate", name, name, "--half-life", 100, "--json").out)
    assert job["request"]["half_life"] == 100
    assert report["value"] == pytest.approx(30)


def test_import_takes_layout_flags_and_prints_the_layout(qdepot, name, tmp_path):
    (tmp_path / "q.csv").write_text("low,0.1,0.9,note\nhigh,0.7,0.2,note\n")
    output = qdepot("import", name, "q.csv", "--no-header", "--state", 1).out
    assert "Read as a wide table with no header (state: 1; actions: 2, 3; ignored: 4)." in output
    assert qdepot("act", name, "low").out == "1\n"
