"""Enumerates a model from a transition function, in the caller's process."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, format_value

Step = Callable[[Any, Any], Iterable[tuple[Any, ...]]]
Row = dict[str, Any]

DEFAULT_MAX_ROWS = 5_000_000
"""About 1 GB of dicts."""
_SUM_TOLERANCE = 1e-6
_ROWS_PER_PROGRESS_UPDATE = 5000


def build_model(
    step: Step,
    start_states: Iterable[Any],
    actions: Iterable[Any] | Callable[[Any], Iterable[Any]],
    *,
    max_rows: int = DEFAULT_MAX_ROWS,
    progress: bool = True,
) -> list[Row]:
    """Return the transitions reachable from `start_states`, breadth first, as rows for `Client.upload`.

    `step(state, action)` returns or yields `(probability, next_state, reward, terminated)` for each outcome,
    and nothing (or None) if the action is illegal. `actions` is a list, or a function from a state to its
    legal actions. A state is a number, a label, or a tuple, list, array or dict of them. A state in which
    no action is legal is terminal.

    Raises TooLarge as soon as the model exceeds `max_rows` or the service's limit on states × actions.
    With `progress`, a bar is shown if standard error is a terminal.
    """
    if isinstance(start_states, str | Mapping) or not isinstance(start_states, Iterable):
        raise Invalid(f"start_states must be a list of states, such as [{format_value(start_states)}].")
    action_list = [] if callable(actions) else list(actions)
    search = _BreadthFirstSearch(step, actions if callable(actions) else lambda _: action_list, max_rows)
    for state in start_states:
        search.add_state(state)
    with _show_progress(progress) as update_progress:
        next_update = 0
        while search.queue:
            search.expand_state(*search.queue.popleft())
            if len(search.rows) >= next_update:
                update_progress(len(search.seen) - len(search.queue), len(search.seen), len(search.rows))
                next_update = len(search.rows) + _ROWS_PER_PROGRESS_UPDATE
    if not search.rows:
        raise Invalid("The model has no transitions. Give a state in start_states that has a legal action.")
    if search.terminal_keys:
        for row in search.rows:
            row["terminated"] = row["terminated"] or _make_key(row["next_state"]) in search.terminal_keys
    return search.rows


class _BreadthFirstSearch:
    def __init__(self, step: Step, get_actions: Callable[[Any], Iterable[Any]], max_rows: int) -> None:
        self._step, self._get_actions, self._max_rows = step, get_actions, max_rows
        self._action_keys: set[Any] = set()
        self.rows: list[Row] = []
        self.queue: deque[tuple[Any, Any]] = deque()
        """The key and the value of each state that is not yet expanded."""
        self.seen: dict[Any, Any] = {}
        """By key, a copy of each state that its rows share."""
        self.terminal_keys: set[Any] = set()

    def add_state(self, state: Any) -> Any:
        if (key := _make_key(state)) not in self.seen:
            self.seen[key] = _copy_value(state)
            self.queue.append((key, self.seen[key]))
        return self.seen[key]

    def expand_state(self, key: Any, state: Any) -> None:
        row_count, action_keys = len(self.rows), set()
        for action in self._get_actions(_copy_value(state)):
            if (action_key := _make_key(action)) in action_keys:
                raise Invalid(f"actions lists {format_value(action)} twice for state {format_value(state)}.")
            action_keys.add(action_key)
            try:
                self._add_outcomes(state, action, action_key)
            except Exception as error:
                error.add_note(f"In step({format_value(state)}, {format_value(action)}).")
                raise
        if len(self.rows) == row_count:
            self.terminal_keys.add(key)

    def _add_outcomes(self, state: Any, action: Any, action_key: Any) -> None:
        outcomes = self._step(_copy_value(state), action)
        probabilities = []
        for outcome in () if outcomes is None else outcomes:
            probability, next_state, reward, terminated = _parse_outcome(state, action, outcome)
            probabilities.append(probability)
            if probability:
                self._action_keys.add(action_key)
                self.rows.append({
                    "state": state,
                    "action": action,
                    "probability": probability,
                    "next_state": _copy_value(next_state) if terminated else self.add_state(next_state),
                    "reward": reward,
                    "terminated": terminated,
                })  # fmt: skip
                self._check_size(state)
        if probabilities and abs((total := math.fsum(probabilities)) - 1) > _SUM_TOLERANCE:
            raise Invalid(f"The probabilities of {_format_call(state, action)} sum to {total:.9g}, not 1.")

    def _check_size(self, state: Any) -> None:
        if len(self.rows) > self._max_rows:
            limit = f"max_rows={self._max_rows:,}"
        elif len(self.seen) * len(self._action_keys) > limits.TABLE_CELLS:
            limit = f"the limit of {limits.TABLE_CELLS:,} cells (states × actions)"
        else:
            return
        raise TooLarge(
            f"The model exceeds {limit} after {len(self.seen):,} states, such as {format_value(state)}. "
            "Bound or round each state feature, or use fewer actions or outcomes."
        )


def _parse_outcome(state: Any, action: Any, outcome: Any) -> tuple[float, Any, float, bool]:
    try:
        probability, next_state, reward, terminated = outcome
        probability, reward = float(probability), float(reward)
        if terminated not in (True, False):
            raise ValueError
    except (TypeError, ValueError):
        problem = "is not (probability, next_state, reward, terminated). Return a list of those"
    else:
        if not 0 <= probability <= 1 + _SUM_TOLERANCE:
            problem = "has a probability outside the range 0 to 1"
        elif probability and not math.isfinite(reward):
            problem = "has a reward that is not finite. For an illegal action, return no outcomes"
        elif next_state is None and not terminated:
            problem = "has no next_state, but is not terminated"
        else:
            return min(probability, 1.0), next_state, reward, bool(terminated)
    raise Invalid(f"The outcome {format_value(outcome)} of {_format_call(state, action)} {problem}.")


def _format_call(state: Any, action: Any) -> str:
    return f"step({format_value(state)}, {format_value(action)})"


def _make_key(value: Any) -> Any:
    """Return a hashable form, which is equal for (1, 2) and [1, 2], as they are for the service."""
    if type(value) in (tuple, int, str, float):
        return value
    if isinstance(value, Mapping):
        return frozenset(value.items())
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_make_key, value)) if isinstance(value, list) else value


def _copy_value(value: Any) -> Any:
    """`step` may modify a list, a dict or an array in place."""
    return value.copy() if hasattr(value, "copy") else value


@contextmanager
def _show_progress(is_enabled: bool) -> Iterator[Callable[[int, int, int], None]]:
    """Yield a function of the expanded states, the states found so far, and the rows."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    is_visible = is_enabled and (console.is_terminal or console.is_jupyter)
    counts = "{task.completed:,} of {task.total:,} states found so far, {task.fields[row_count]:,} rows"
    columns = ("Building the model", BarColumn(), counts, TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not is_visible
    ) as bar:
        task = bar.add_task("", total=1, row_count=0)
        yield lambda completed, total, rows: bar.update(
            task, completed=completed, total=total, row_count=rows
        )
