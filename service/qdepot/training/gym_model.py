"""Extracts a Gymnasium environment's transition model, only where it is known to match `step()`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from numpy.typing import NDArray

from qdepot.catalogue.definition import Env
from qdepot.catalogue.gridworld import Gridworld
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.rl.mdp.model import Mdp

_TRANSPARENT_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_CLIFF = ("." * 12,) * 3 + ("S" + "X" * 10 + "G",)
_TRANSITION_FIELDS = [
    ("state", np.int64),
    ("action", np.int64),
    ("probability", np.float64),
    ("next_state", np.int64),
    ("reward", np.float64),
    ("terminated", np.bool_),
]


def extract_mdp(env: Env, empty_table: QTable, step_limit: int | None) -> Mdp | None:
    base_env: Any = env.unwrapped
    if strip_transparent_wrappers(env) is not base_env:
        return None
    if type(base_env) is Gridworld:
        columns, step_limit = base_env.enumerate_transitions(), step_limit or base_env.step_limit
    elif _has_exact_model(base_env):
        columns = _read_transition_columns(base_env)
    else:
        return None
    start = np.asarray(base_env.initial_state_distrib, np.float64)
    n_states, n_actions = empty_table.states.size, empty_table.actions.size
    return Mdp.from_transitions(n_states, n_actions, **columns, start=start, step_limit=step_limit)


def extract_grid(env: Env) -> tuple[str, ...] | None:
    """Return the map in Gridworld's characters if the states are grid cells, or else None."""
    base_env = env.unwrapped
    if env.observation_space is not base_env.observation_space:
        return None
    if isinstance(base_env, Gridworld):
        return base_env.map
    if type(base_env) is FrozenLakeEnv:
        rows = (row.tobytes().decode() for row in np.asarray(base_env.desc))
        return tuple(row.replace("F", ".").replace("H", "X") for row in rows)
    return _CLIFF if type(base_env) is CliffWalkingEnv else None


def strip_transparent_wrappers(env: Env) -> Env:
    while isinstance(env, gymnasium.Wrapper) and type(env) in _TRANSPARENT_WRAPPERS:
        env = env.env
    return env


def _has_exact_model(base_env: Env) -> bool:
    """Tests the exact class, since a subclass inherits `P` even if it overrides `step()`."""
    if type(base_env) is TaxiEnv:
        return not base_env.fickle_passenger
    env_class = type(base_env)
    return env_class in (FrozenLakeEnv, CliffWalkingEnv) or vars(env_class).get("P_is_exact") is True


def _read_transition_columns(base_env: Any) -> dict[str, NDArray[Any]]:
    states, actions = base_env.observation_space, base_env.action_space
    if not all(isinstance(space, gymnasium.spaces.Discrete) for space in (states, actions)):
        raise Invalid("P_is_exact needs Discrete states and actions. Remove it to train on the simulator.")
    rows = np.fromiter(
        (
            (state, action, *transition)
            for state, by_action in base_env.P.items()
            for action, transitions in by_action.items()
            for transition in transitions
        ),
        _TRANSITION_FIELDS,
    )
    for name, space in (("state", states), ("next_state", states), ("action", actions)):
        rows[name] -= space.start
        if ((rows[name] < 0) | (rows[name] >= space.n)).any():
            raise Invalid(f"The environment's P has a {name} outside {space}.")
    if hasattr(base_env, "action_mask"):
        masks = np.array([base_env.action_mask(int(states.start) + index) for index in range(states.n)], bool)
        rows = rows[masks[rows["state"], rows["action"]]]
    _validate_model(rows, int(actions.n), np.asarray(base_env.initial_state_distrib), int(states.n))
    return {name: rows[name].copy() for name, _ in _TRANSITION_FIELDS}


def _validate_model(rows: NDArray[Any], n_actions: int, start: NDArray[Any], n_states: int) -> None:
    if not np.isfinite(rows["reward"]).all():
        raise Invalid("The environment's P has a reward that is not a finite number.")
    pairs = rows["state"] * n_actions + rows["action"]
    totals = np.bincount(pairs, rows["probability"])[pairs]
    if (rows["probability"] < 0).any() or not np.allclose(totals, 1, rtol=0, atol=1e-6):
        raise Invalid("In the environment's P, each action's probabilities must be at least 0 and sum to 1.")
    if start.shape != (n_states,) or (start < 0).any() or not np.isclose(start.sum(), 1):
        raise Invalid("initial_state_distrib must hold a probability for each state, and sum to 1.")
