"""The distribution over actions from which one arm of a loop draws, given a state."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from qdepot.errors import NoAllowedAction, UnknownState, format_value
from qdepot.online.spaces import LoopSpaces
from qdepot.policy.exploration import FloatArray, compute_thompson_probabilities, mix_with_uniform
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import Action, list_permitted_actions
from qdepot.schemas.online import EpsilonExploration, OnlineLoop
from qdepot.spaces.encoder import Value
from qdepot.spaces.features import ABSENT

FLOOR_EPSILON = 0.03
"""Thompson sampling spreads this probability over all permitted actions, so that a change is noticed."""
NO_POSTERIOR_EPSILON = 0.1
"""The epsilon of a version that has no posterior, such as an imported table."""
PRIOR_ROWS_PER_ACTION = 30
"""A live version that was not trained on the loop's dataset counts as this many rows in each state."""
_MAX_CACHED_PROBABILITIES = 100_000

ActionIndices = tuple[int, ...]


class ActionDistribution(NamedTuple):
    indices: ActionIndices
    """The permitted actions, as indices into `LoopSpaces.actions`."""
    probabilities: list[float]
    thresholds: list[float]
    """The cumulative probabilities, without the last."""
    is_unknown_state: bool
    uses_newest: bool


class ArmSelector:
    """Caches the distributions of one arm. It holds no table, so that the table cache can evict them.

    `base` is the version that the alias gives the arm, and is None before the first version. `newest` is
    the loop's latest version if the gate held it back: Thompson sampling follows it, and not `base`.
    """

    def __init__(
        self,
        spaces: LoopSpaces,
        config: OnlineLoop,
        base: QTable | None,
        newest: QTable | None,
        supersedes: bool,
    ) -> None:
        """`supersedes` is whether `newest` was trained on the dataset of `base`, and so knows all it does."""
        self._spaces, self._exploration, self._supersedes = spaces, config.exploration, supersedes
        self._base_columns, self._newest_columns = self._map_columns(base), self._map_columns(newest)
        self._depends_on_raw_state = bool(spaces.constraints.rules or (base and base.constraints.rules))
        self._needs_base_row = not (newest and supersedes and base and base.legal.all())
        self._default_indices = [
            spaces.find_action_index(base.fallback_action) if base else None,
            None if config.baseline_action is None else spaces.find_action_index(config.baseline_action),
        ]
        self._cache: dict[tuple[int, int, ActionIndices | None, int | None], ActionDistribution] = {}

    def get_distribution(
        self,
        raw_state: object,
        allowed: ActionIndices | None,
        steps_left: int | None,
        base: QTable | None,
        newest: QTable | None,
    ) -> tuple[Value, ActionDistribution]:
        """Return the canonical state and its distribution."""
        row = newest_row = ABSENT
        if self._needs_base_row:
            state, row = self._spaces.encode_state(raw_state, base)
            newest_row = _find_row(newest, state) if newest else ABSENT
        else:
            state, newest_row = self._spaces.encode_state(raw_state, newest)
        if self._depends_on_raw_state:
            allowed = self._list_permitted(state, row, allowed, base)
        if (distribution := self._cache.get(key := (row, newest_row, allowed, steps_left))) is None:
            base = base and base.select_stage(steps_left)
            indices = self._list_permitted(state, row, allowed, base)
            distribution = self._build_distribution(state, indices, base, row, newest, newest_row)
            if len(self._cache) * len(self._spaces.actions) > _MAX_CACHED_PROBABILITIES:
                self._cache.clear()
            self._cache[key] = distribution
        table, table_row = (newest, newest_row) if distribution.uses_newest else (base, row)
        if table and table.states.is_tree and table.states.is_extrapolated(state, table_row):
            return state, distribution._replace(is_unknown_state=True)
        return state, distribution

    def _map_columns(self, table: QTable | None) -> list[int]:
        columns = {repr(label): column for column, label in enumerate(table.action_labels if table else ())}
        return [columns.get(repr(label), ABSENT) for label in self._spaces.actions]

    def _list_permitted(
        self, state: Value, row: int, allowed: ActionIndices | None, base: QTable | None
    ) -> ActionIndices:
        labels, permits = self._spaces.actions, self._spaces.constraints.permits
        indices = [index for index in allowed or range(len(labels)) if permits(state, labels[index])]
        if base:
            actions = [Action(self._base_columns[index], labels[index]) for index in indices]
            permitted = set(map(id, list_permitted_actions(base, state, row, actions)))
            indices = [
                index for index, action in zip(indices, actions, strict=True) if id(action) in permitted
            ]
        if not indices:
            raise NoAllowedAction(
                f"No action is allowed, legal and not forbidden in state {format_value(state)}."
            )
        return tuple(indices)

    def _build_distribution(
        self,
        state: Value,
        indices: ActionIndices,
        base: QTable | None,
        row: int,
        newest: QTable | None,
        newest_row: int,
    ) -> ActionDistribution:
        columns = np.take(self._base_columns, indices)
        is_known, uses_newest = _is_trained(base, row), _is_trained(newest, newest_row)
        if isinstance(self._exploration, EpsilonExploration):
            greedy = self._compute_greedy(indices, base, row, columns)
            probabilities = _make_epsilon_greedy(greedy, len(indices), self._exploration.epsilon)
        elif self._exploration == "none":
            if (greedy := self._compute_greedy(indices, base, row, columns)) is None and base:
                raise _make_no_greedy_action_error(state, is_known)
            probabilities = _make_epsilon_greedy(greedy, len(indices), 0)
        elif base and is_known and base.posterior is not None:
            probabilities = _compute_floored_thompson(base, row, columns)
        else:
            greedy = self._compute_greedy(indices, base, row, columns)
            probabilities = _make_epsilon_greedy(greedy, len(indices), NO_POSTERIOR_EPSILON)
        if newest and uses_newest:
            row_count = int(newest.visits[newest_row].sum())
            prior_count = PRIOR_ROWS_PER_ACTION * len(indices) * (is_known and not self._supersedes)
            weight = row_count / (row_count + prior_count) if prior_count else 1
            thompson = _compute_floored_thompson(newest, newest_row, np.take(self._newest_columns, indices))
            probabilities = weight * thompson + (1 - weight) * probabilities
        values = np.minimum(probabilities, 1).tolist()
        is_unknown = base is not None and not (is_known or uses_newest)
        return ActionDistribution(indices, values, [*accumulate(values[:-1])], is_unknown, uses_newest)

    def _compute_greedy(
        self, indices: ActionIndices, base: QTable | None, row: int, columns: np.ndarray
    ) -> int | None:
        """Return the position in `indices` of the greedy action, or else of the fallback action.

        Without exploration, the baseline action is a further fallback.
        """
        if base and row != ABSENT:
            q_values = np.append(base.q[row], np.nan)[columns]
            if not np.isnan(q_values).all():
                best = np.flatnonzero(q_values == np.nanmax(q_values))
                return int(best[columns[best].argmin()])
        defaults = self._default_indices[: 2 if base and self._exploration == "none" else 1]
        return next((indices.index(index) for index in defaults if index in indices), None)


def _find_row(table: QTable, state: Value) -> int:
    try:
        return table.states.encode(state)[1]
    except ValueError:
        return ABSENT


def _is_trained(table: QTable | None, row: int) -> bool:
    return table is not None and row != ABSENT and table.policy.item(row) != ABSENT


def _make_epsilon_greedy(greedy: int | None, action_count: int, epsilon: float) -> FloatArray:
    """Without a `greedy` position, the distribution is uniform."""
    return mix_with_uniform((np.arange(action_count) == greedy) * 1.0, 1 if greedy is None else epsilon)


def _compute_floored_thompson(table: QTable, row: int, columns: np.ndarray) -> FloatArray:
    assert table.posterior is not None
    mean, std = (np.append(values[row], np.nan)[columns] for values in table.posterior)
    return mix_with_uniform(compute_thompson_probabilities(mean, std), FLOOR_EPSILON)


def _make_no_greedy_action_error(state: Value, is_known: bool) -> Exception:
    if is_known:
        return NoAllowedAction(f"No allowed action has a Q-value in state {format_value(state)}.")
    return UnknownState(
        f'The policy was never trained on state {format_value(state)}, and exploration is "none". '
        "Explore, or set baseline_action or train.fallback_action."
    )
