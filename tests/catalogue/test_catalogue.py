import subprocess
import sys

import pytest

from qdepot.catalogue.catalogue import Catalogue
from qdepot.errors import Invalid

EDGES = [float(edge) for edge in range(100)]


@pytest.mark.parametrize(
    ("env", "fields", "message"),
    [
        ("taxi", {}, "Did you mean 'Taxi-v4'"),
        ("Taxi-v9", {}, "is not available"),
        ("Pendulum-v1", {}, "is not available"),
        ("Taxi-v4", {"env_args": {"is_rany": True}}, "Did you mean 'is_rainy'"),
        ("Taxi-v4", {"env_args": {"render_mode": "human"}}, "no argument 'render_mode'"),
        ("Taxi-v4", {"env_args": {"xml_file": "a.xml"}}, "no argument 'xml_file'"),
        ("Taxi-v4", {"env_args": {"max_episode_steps": -1}}, "no argument 'max_episode_steps'"),
        ("FrozenLake-v1", {"env_args": {"success_rate": 1.5}}, "success_rate.*less than or equal to 1"),
        ("FrozenLake-v1", {"env_args": {"success_rate": float("nan")}}, "finite"),
        ("FrozenLake-v1", {"env_args": {"is_slippery": "false"}}, "is_slippery.*boolean"),
        ("FrozenLake-v1", {"env_args": {"desc": ["FF", "FG"]}}, "no start"),
        ("FrozenLake-v1", {"env_args": {"desc": ["SF", "FQ"]}}, "row 1 has 'Q'"),
        ("FrozenLake-v1", {"env_args": {"map_name": None}}, "random map each time"),
        ("FrozenLake-v1", {"env_args": {"reward_schedule": [1, 0]}}, "reward_schedule"),
        ("Gridworld-v0", {"env_args": {"map": ["S..", ".G"]}}, "row 1 has 2 cells"),
        ("Gridworld-v0", {"env_args": {"map": []}}, "non-empty"),
        ("Gridworld-v0", {"env_args": {"map": "S.G"}}, "map.*array"),
        ("Gridworld-v0", {"env_args": {"map": ["S" * 2000] * 2000}}, "exceed the limit"),
        ("Gridworld-v0", {"env_args": {"step_reward": 10**400}}, "step_reward"),
        ("Gridworld-v0", {"fallback_action": 4}, "fallback_action 4 is not an action"),
        ("Taxi-v4", {"bins": [[1.0]]}, "no continuous features"),
        ("CartPole-v1", {"bins": [[0.0]]}, "requires 4: position, velocity"),
        ("CartPole-v1", {"bins": {"angel": [0.0]}}, "Did you mean 'angle'"),
        (
            "CartPole-v1",
            {"bins": {"angle": EDGES, "position": EDGES, "velocity": EDGES}},
            "exceeds the limit",
        ),
        ("Blackjack-v1", {"algorithm": "value_iteration"}, "requires a known model"),
        ("Taxi-v4", {"algorithm": "value_iteration", "env_args": {"fickle_passenger": True}}, "known model"),
        ("Faulty-v0", {}, "The field env_args.fault is required"),
        ("Configurable-v0", {"env_args": {"size": 10**10}}, "size.*less than"),
        ("Configurable-v0", {"env_args": {"size": "3"}}, "size.*integer"),
        ("Configurable-v0", {"env_args": {"rate": 2}}, "rate.*less than or equal to 1"),
        ("Configurable-v0", {"env_args": {"prices": [1] * 20_000}}, "prices.*at most"),
        ("Configurable-v0", {"env_args": {"mood": "os"}}, "'calm' or 'wild'"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(resolve_request, env, fields, message):
    with pytest.raises(Invalid, match=message):
        resolve_request(env, **fields)


@pytest.mark.parametrize("name", ["data_file", "directory", "plugins", "untyped", "render_mode", "kwargs"])
def test_arguments_that_could_name_a_file_or_module_are_rejected(resolve_request, name):
    with pytest.raises(Invalid, match=r"It takes size, rate, prices, copy, mood\."):
        resolve_request("Configurable-v0", env_args={name: "text"})


def test_env_id_with_module_prefix_imports_nothing(resolve_request, tmp_path, monkeypatch):
    (tmp_path / "unlisted_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Invalid, match="is not available"):
        resolve_request("unlisted_module:Taxi-v4")
    assert "unlisted_module" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Taxi-v3", "Taxi-v4"),
        ("FrozenLake-v0", "FrozenLake-v1"),
        ("CliffWalking-v0", "CliffWalking-v1"),
        ("Blackjack-v0", "Blackjack-v1"),
    ],
)
def test_deprecated_id_resolves_to_newer_version_with_a_note(resolve_request, old, new):
    request, [note] = resolve_request(old)
    assert request.env == new and old in note and new in note


def test_plugin_is_described_and_validated_without_instantiation(catalogue, resolve_request):
    arguments = {"size": 4, "rate": 1, "prices": [1, 2.5], "copy": None, "mood": "wild"}
    assert resolve_request("Configurable-v0", env_args=arguments)[1] == []
    validated = catalogue.get_definition("Configurable-v0").validate_arguments(arguments)
    assert validated["prices"] == (1, 2.5) and validated["mood"].name == "WILD"
    [info] = [info for info in catalogue.describe_envs() if info.id == "Configurable-v0"]
    assert info.description == "Takes every kind of argument."
    assert info.arguments["properties"]["rate"]["maximum"] == 1


def test_plugin_is_available_only_if_its_module_is_configured(catalogue):
    assert (
        catalogue.get_definition("Pond-v0").id
        == Catalogue(["tests.support.simulators"]).get_definition("Pond-v0").id
    )
    with pytest.raises(Invalid, match="is not available"):
        Catalogue().get_definition("Pond-v0")


@pytest.mark.parametrize(("source", "message"), [(None, "No module named"), ("1 / 0", "ZeroDivisionError")])
def test_import_error_names_the_module(tmp_path, monkeypatch, source, message):
    if source:
        (tmp_path / "broken_envs.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Invalid, match=f"QDEPOT_ENV_MODULES names 'broken_envs'.*{message}"):
        Catalogue(["broken_envs"])


def test_making_a_built_in_environment_does_not_import_the_learners():
    script = (
        "import gymnasium, sys; gymnasium.make('qdepot.catalogue:Gridworld-v0').reset();"
        "assert not {'numba', 'scipy', 'flask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
