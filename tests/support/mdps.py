"""Known models for the benchmarks and the tests."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from qdepot.catalogue.gridworld import Gridworld
from qdepot.rl.mdp.model import Mdp

_COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")
# Environment id, arguments, optimal start value at gamma 0.99, and the mean return of that policy.
TOY_TEXT_VALUES = [
    ("Taxi-v4", {}, 6.327464, 7.93),
    ("Taxi-v4", {"is_rainy": True}, 2.247629, 3.9546),
    ("FrozenLake-v1", {}, 0.542026, 0.7402),
    ("FrozenLake8x8-v1", {}, 0.414640, 0.8630),
    ("FrozenLake-v1", {"map_name": "8x8"}, 0.414640, 0.6317),
    ("CliffWalking-v1", {}, -12.247898, -13),
    ("CliffWalkingSlippery-v1", {}, -46.352672, -64.7092),
]


def make_mdp_from_rows(rows, start=None, step_limit=None) -> Mdp:
    """Each row is (state, action, next_state, probability, reward, terminated)."""
    columns = dict(zip(_COLUMNS, np.array(rows, float).T, strict=True))
    n_states = int(max(columns["state"].max(), columns["next_state"].max())) + 1
    start = np.arange(n_states) == 0 if start is None else start
    n_actions = int(columns["action"].max()) + 1
    return Mdp.from_transitions(n_states, n_actions, **columns, start=start, step_limit=step_limit)


def make_toy_text_mdp(name: str, **arguments) -> Mdp:
    env = gymnasium.make(name, **arguments)
    rows = [
        (state, action, next_state, probability, reward, terminated)
        for state, by_action in env.unwrapped.P.items()
        for action, transitions in by_action.items()
        for probability, next_state, reward, terminated in transitions
    ]
    return make_mdp_from_rows(rows, env.unwrapped.initial_state_distrib, env.spec.max_episode_steps)


def make_lake_mdp(size: int, frozen: float = 0.9, seed: int = 0, **arguments) -> Mdp:
    return make_toy_text_mdp("FrozenLake-v1", desc=generate_random_map(size, frozen, seed), **arguments)


def make_gridworld_mdp(rows: list[str], **arguments) -> Mdp:
    env = Gridworld(rows, **arguments)
    start, limit = env.initial_state_distrib, env.step_limit
    return Mdp.from_transitions(len(start), 4, **env.enumerate_transitions(), start=start, step_limit=limit)


def make_open_map(size: int) -> list[str]:
    return ["S" + "." * (size - 1), *["." * size] * (size - 2), "." * (size - 1) + "G"]


def make_winding_map(width: int, corridors: int) -> list[str]:
    """The only path has `corridors * (width + 1) - 2` steps."""
    walls = ("#" * (width - 1) + ".", "." + "#" * (width - 1))
    rows = [row for n in range(corridors) for row in ("." * width, walls[n % 2])][:-1]
    rows[0] = "S" + rows[0][1:]
    rows[-1] = rows[-1][:-1] + "G" if corridors % 2 else "G" + rows[-1][1:]
    return rows


def make_random_mdp(
    n_states: int, n_actions: int, branching: int, seed: int = 0, termination: float = 0
) -> Mdp:
    rng, rows = np.random.default_rng(seed), np.arange(n_states * n_actions * branching)
    return Mdp.from_transitions(
        n_states,
        n_actions,
        state=rows // (n_actions * branching),
        action=rows // branching % n_actions,
        next_state=rng.integers(n_states, size=len(rows)),
        probability=rng.random(len(rows)),
        reward=rng.random(n_states * n_actions).repeat(branching),
        terminated=rng.random(len(rows)) < termination,
        start=np.ones(n_states),
    )


def save_mdp(mdp: Mdp, path: Path) -> Path:
    """Write the arrays for a peer benchmark. The next_state `n_states` is the terminal index."""
    names = ("n_states", "n_actions", "offsets", "next_state", "probability", "reward", "expected_reward")
    arrays = {name: getattr(mdp, name) for name in names}
    np.savez(path, **arrays, start=mdp.start_distribution, step_limit=mdp.step_limit or 2**31 - 1)
    return path


def make_gambler_mdp(heads: float = 0.4, goal: int = 100) -> Mdp:
    """Sutton and Barto's example 4.3, with the stake of 0 that ties with the best."""
    rows = [
        (capital, stake, next_state, probability, next_state == goal, next_state in (0, goal))
        for capital in range(1, goal)
        for stake in range(min(capital, goal - capital) + 1)
        for next_state, probability in ((capital + stake, heads), (capital - stake, 1 - heads))
    ]
    return make_mdp_from_rows(rows, start=np.ones(goal + 1))


def make_irregular_mdp(seed: int, zero_reward_cycles: bool = True) -> Mdp:
    """A small model with illegal actions, ties, cycles, and duplicate or zero-probability transitions."""
    rng = np.random.default_rng(seed)
    n_states, n_actions, termination = rng.integers(2, 6), rng.integers(1, 4), rng.choice([0, 0.1, 0.4])
    rewards = [-2, -1, -1, 0, 0, 0, 1] if zero_reward_cycles else [-2, -1, -0.5]
    rows = [
        (state, action, rng.integers(n_states), probability, rng.choice(rewards), rng.random() < termination)
        for state, action in np.ndindex(n_states, n_actions)
        if state + action == 0 or rng.random() < 0.85
        for probability in [[1], [1, 0], [0.5, 0.5], [0.7, 0.2, 0.1]][rng.integers(4)]
    ]
    return make_mdp_from_rows(rows)
