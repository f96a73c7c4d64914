"""Gridworld-v0: navigation on a user-defined map."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, Tuple
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import format_value

LETTERS = "SGX#."
DEFAULT_MAP = ("S...", "....", "....", "...G")
ACTION_NAMES = ("up", "down", "left", "right")
_ROW_SHIFT = np.array([-1, 1, 0, 0], np.int32)
_COLUMN_SHIFT = np.array([0, 0, -1, 1], np.int32)
# For each action: the intended move, then the two perpendicular moves.
_MOVES = np.array([[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]])

Cell = tuple[int, int]
Array = NDArray[Any]


class Gridworld(gymnasium.Env[Cell, int]):
    """Navigate from S to G, avoiding walls (#) and pits (X). The state is (row, column)."""

    def __init__(
        self,
        map: Sequence[str] = DEFAULT_MAP,
        step_reward: float = -1,
        goal_reward: float = 0,
        pit_reward: float = -100,
        slip: float = 0,
        step_limit: int | None = None,
    ) -> None:
        self.map = tuple(validate_map(LETTERS, limits.GRIDWORLD_CELLS, map))
        if not 0 <= slip <= 1:
            raise ValueError(f"slip must be a probability from 0 to 1, not {slip!r}")
        self.height, self.width = len(map), len(map[0])
        self.observation_space = Tuple((Discrete(self.height), Discrete(self.width)))  # type: ignore[assignment]
        self.action_space = Discrete(4)  # type: ignore[assignment]
        cells = np.frombuffer("".join(map).encode(), "S1")
        self.step_limit = step_limit or max(100, 4 * len(cells))
        self.initial_state_distrib = (cells == b"S") / np.count_nonzero(cells == b"S")
        self._starts = np.flatnonzero(cells == b"S")
        self._wall = cells == b"#"
        is_goal, is_pit = cells == b"G", cells == b"X"
        self._terminal = self._wall | is_goal | is_pit
        self._arrival_reward = np.select([is_goal, is_pit], [goal_reward, pit_reward], float(step_reward))
        self._probabilities = np.array([1 - slip, slip / 2, slip / 2] if slip else [1.0])
        self._cell = self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Cell, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._steps = int(self.np_random.choice(self._starts)), 0
        return divmod(self._cell, self.width), {}

    def step(self, action: int) -> tuple[Cell, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not a valid action. Use 0 up, 1 down, 2 left or 3 right.")
        move = _MOVES[action, self.np_random.choice(len(self._probabilities), p=self._probabilities)]
        cell, reward, terminated = self._compute_transition(np.asarray(self._cell), move)
        self._cell = int(cell)
        self._steps += 1
        truncated = self._steps >= self.step_limit
        return divmod(self._cell, self.width), float(reward), bool(terminated), truncated, {}

    def enumerate_transitions(self) -> dict[str, Array]:
        """Return all transitions as columns. State indices are the cells in row-major order."""
        shape = (self.height * self.width, 4, len(self._probabilities))
        cell = np.arange(shape[0], dtype=np.int32)[:, None, None]
        next_cell, reward, terminated = self._compute_transition(cell, _MOVES[:, : shape[2]])
        columns: dict[str, Array] = {
            "state": cell,
            "action": np.arange(4, dtype=np.int32)[:, None],
            "next_state": next_cell,
            "probability": self._probabilities,
            "reward": reward,
            "terminated": terminated,
        }
        return {name: np.broadcast_to(column, shape).flatten() for name, column in columns.items()}

    def _compute_transition(self, cell: Array, move: Array) -> tuple[Array, Array, Array]:
        """Return (next_cell, reward, terminated), broadcast over `cell` and `move`."""
        row = np.clip(cell // self.width + _ROW_SHIFT[move], 0, self.height - 1)
        column = np.clip(cell % self.width + _COLUMN_SHIFT[move], 0, self.width - 1)
        target = row * self.width + column
        next_cell = np.where(self._wall[target] | self._terminal[cell], cell, target)
        reward = np.where(self._terminal[cell], 0.0, self._arrival_reward[next_cell])
        return next_cell, reward, self._terminal[next_cell]


def validate_map(letters: str, max_cells: int, rows: Sequence[str]) -> Sequence[str]:
    """Raise ValueError unless `rows` is a rectangle of at most `max_cells` `letters` with a start cell."""
    if isinstance(rows, str) or not rows or not rows[0]:
        raise ValueError("the map must be a non-empty list of strings, one per row.")
    if len(rows) * len(rows[0]) > max_cells:
        raise ValueError(f"{len(rows):,} × {len(rows[0]):,} cells exceed the limit of {max_cells:,}.")
    deletion_table = dict.fromkeys(map(ord, letters))
    for row_index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"row {row_index} has {len(row)} cells, and row 0 has {len(rows[0])}.")
        if invalid := row.translate(deletion_table):
            raise ValueError(f"row {row_index} has {format_value(invalid[0])}. Use only {' '.join(letters)}")
    if not any("S" in row for row in rows):
        raise ValueError("the map has no start cell. Mark one with S.")
    return rows
