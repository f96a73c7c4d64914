"""The promotion gate: checks a candidate for breaking changes, and compares it with the live version."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid, format_value
from qdepot.policy.comparison import ConstraintViolation, GateResult, Incompatibility
from qdepot.policy.compatibility import find_dropped_constraint, find_shorter_horizon
from qdepot.policy.qtable import QTable
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT, Indices
from qdepot.training.types import TrainingResult

MIN_SIGNIFICANT_VISITS = 10
"""A state or an action with this many visits is not missing from a candidate by sampling error."""
RARE_VISIT_FRACTION = 0.05
"""The fraction of all visits that may be lost with rare states."""
MAX_LOST_FRACTION = 0.25
"""The largest fraction of all visits whose loss is attributed to sampling error."""


def compare_with_live(
    result: TrainingResult, live: QTable, transitions: Transitions | None = None
) -> GateResult:
    candidate, from_log = result.table, result.report.log is not None
    if dropped := find_dropped_constraint(live, candidate):
        return Incompatibility(
            f"It is less constrained: {dropped}. Repeat the constraint, or promote it by hand."
        )
    breaking_change = (
        _find_space_change("state", live.states, candidate.states)
        or _find_space_change("action", live.actions, candidate.actions)
        or _find_metadata_change(live, candidate)
        or find_shorter_horizon(live, candidate)
        or _find_lost_actions(live, candidate, from_log)
        or _find_lost_states(live, result)
        or _find_lost_fallback(live, candidate)
    )
    if breaking_change:
        return Incompatibility(f"It would break callers: {breaking_change}.")
    if violation := _find_constraint_violation(live, candidate):
        return violation
    if from_log and (unsupported := _find_unlogged_live_actions(live, candidate)):
        return Incompatibility(f"It cannot be compared with the live version: {unsupported}.")
    try:
        return result.compare(live, transitions)
    except Invalid as error:
        return Incompatibility(f"It cannot be compared with the live version. {error.detail}")


def _find_space_change(kind: str, live: Encoder, candidate: Encoder) -> str | None:
    if candidate.is_compatible_with(live, same_range=True):
        return None
    return (
        f"it has another {kind} space, ({_describe_space(candidate)}) "
        f"where the live version has ({_describe_space(live)})"
    )


def _describe_space(space: Encoder) -> str:
    return ", ".join(
        (f"{format_value(f.name)}: " if f.name else "") + f.describe_domain() for f in space.features
    )


def _find_metadata_change(live: QTable, candidate: QTable) -> str | None:
    """Two environments can have equal index ranges, with different action names or grid widths."""
    if live.action_names and candidate.action_names and live.action_names != candidate.action_names:
        return (
            f"it has another action space, ({', '.join(candidate.action_names)}) "
            f"where the live version has ({', '.join(live.action_names)})"
        )
    if live.grid and candidate.grid and (width := len(candidate.grid[0])) != len(live.grid[0]):
        return f"it has another state space, a map {width} cells wide and not {len(live.grid[0])}"
    return None


def _find_constraint_violation(live: QTable, candidate: QTable) -> ConstraintViolation | None:
    if not candidate.constraints or candidate.constraints == live.constraints:
        return None
    served = [live.action_labels[column] for column in np.unique(live.policy) if column != ABSENT]
    if undeclared := [action for action in served if not candidate.constraints.declares(action)]:
        return ConstraintViolation(
            f"The live version serves {format_value(undeclared[0])}, which is not in actions."
        )
    # One state does not represent a leaf, so with a tree the constraints are applied to the live states.
    has_tree = live.states.is_tree or candidate.states.is_tree
    target = replace(live, constraints=candidate.constraints) if has_tree else candidate
    policies = (live if has_tree else live.align_to(target)).compute_stage_policies(live.horizon or 1)
    is_violation = (policies != ABSENT) & ~target.permitted[np.arange(target.states.size), policies]
    if not len(states := np.flatnonzero(is_violation.any(axis=0) & ~target.terminal)):
        return None
    examples = _format_examples(target.states, states)
    return ConstraintViolation(f"The live version serves an action that is now forbidden, in {examples}.")


def _find_lost_actions(live: QTable, candidate: QTable, from_log: bool) -> str | None:
    lost = live.actions.map_indices_to(candidate.actions) == ABSENT
    lost &= np.fromiter(map(candidate.constraints.declares, live.action_labels), bool)
    if from_log and not lost.all():
        # A rare action that was never served may drop out of a log's time window.
        served = np.isin(np.arange(len(lost)), live.policy)
        lost &= served | (live.visits.sum(axis=0) >= MIN_SIGNIFICANT_VISITS)
    if not lost.any():
        return None
    return f"it has another action space, without {_format_examples(live.actions, np.flatnonzero(lost))}"


def _find_lost_states(live: QTable, result: TrainingResult) -> str | None:
    candidate, log = result.table, result.report.log
    if candidate.states.is_tree:  # `TreeEvaluator` checks this on raw rows.
        return None
    if live.states.is_tree:
        if candidate.states.discretizers:  # One state does not represent a bin.
            return None
        leaves = candidate.states.map_indices_to(live.states)[candidate.policy != ABSENT]
        return find_lost_regions(live, leaves, log.rows if log else math.inf)
    has_action = live.policy != ABSENT
    lost = has_action & ~_find_covered_states(live, result.table)
    if result.table.constraints and lost.any():
        # An error is better than an action that is now forbidden.
        indices, permits = np.flatnonzero(lost), result.table.constraints.permits
        lost[indices] = list(
            map(permits, live.states.decode(indices), live.action_array[live.policy[indices]])
        )
    visits = live.visits.sum(axis=1, dtype=np.float64) * has_action
    # Without visit counts, as for a solved model or an import, every lost state is a breaking change.
    if total := float(visits.sum()):
        # Good-Turing: the fraction of visits to singleton states estimates what another sample would miss.
        missing_mass = 2 * np.count_nonzero(visits == 1) / total
        if visits[lost].sum() <= min(RARE_VISIT_FRACTION + missing_mass, MAX_LOST_FRACTION) * total:
            # A log of the new length should show the state five times. A learner's visits depend on its
            # policy, so only the states on its main trajectories are certain to recur.
            threshold = (
                MIN_SIGNIFICANT_VISITS / 2 * total / log.rows if log else RARE_VISIT_FRACTION / 5 * total
            )
            lost &= visits >= max(MIN_SIGNIFICANT_VISITS, threshold)
    return _describe_lost_states(live, lost, visits) if lost.any() else None


def find_lost_regions(live: QTable, logged_states: Indices, row_count: float) -> str | None:
    """Describe the well-visited states of `live` that a log of `row_count` rows lacks, unless they are rare.

    This is the check where either version is a tree, which generalizes to rare states.
    """
    visits = live.visits.sum(axis=1, dtype=np.float64) * (live.policy != ABSENT)
    lost = visits >= MIN_SIGNIFICANT_VISITS * max(1, visits.sum() / row_count / 2)
    lost[logged_states[logged_states != ABSENT]] = False
    is_material = visits[lost].sum() > RARE_VISIT_FRACTION * visits.sum()
    return _describe_lost_states(live, lost, visits) if is_material else None


def _describe_lost_states(live: QTable, lost: NDArray[np.bool_], visits: NDArray[np.float64]) -> str:
    has_action, total = live.policy != ABSENT, visits.sum()
    indices = np.flatnonzero(lost)[np.argsort(-visits[lost], kind="stable")]
    return (
        f"it has lost {len(indices):,} of the {np.count_nonzero(has_action):,} states that the live version "
        f"serves{f', with {visits[lost].sum():,.0f} visits' if total else ''}: "
        f"{_format_examples(live.states, indices)}"
    )


def _find_lost_fallback(live: QTable, candidate: QTable) -> str | None:
    covers_all_states = not candidate.states.is_open and candidate.trained_states == candidate.states.size
    if live.fallback_action is None or candidate.fallback_action is not None or covers_all_states:
        return None
    return (
        f"it has no fallback_action, so the unknown states that now get {format_value(live.fallback_action)} "
        "would get an error"
    )


def _find_unlogged_live_actions(live: QTable, candidate: QTable) -> str | None:
    """A log without support for the live policy's actions cannot show that replacing them is safe."""
    if candidate.states.is_tree:  # `TreeEvaluator` checks this on raw rows.
        return None
    states = np.flatnonzero(live.policy != ABSENT)
    actions = live.policy[states]
    rows = live.states.map_indices_to(candidate.states)[states]
    columns = live.actions.map_indices_to(candidate.actions)[actions]
    unlogged = (rows != ABSENT) & (candidate.policy[rows] != ABSENT) & (candidate.visits[rows, columns] == 0)
    unlogged &= live.visits[states, actions] >= MIN_SIGNIFICANT_VISITS
    if candidate.visits[rows[unlogged]].sum() <= MAX_LOST_FRACTION * candidate.visits.sum():
        return None
    return (
        f"the log never shows the live action in the states {_format_examples(live.states, states[unlogged])}"
    )


def _find_covered_states(live: QTable, candidate: QTable) -> NDArray[np.bool_]:
    """Return the mask of the live states that have an action, or are terminal, in `candidate`."""
    indices, has_action = live.states.map_indices_to(candidate.states), candidate.policy != ABSENT
    covered, terminal = (np.append(mask, False)[indices] for mask in (has_action, candidate.terminal))
    # A partial upload of a model makes the missing states look terminal. They count as terminal only in an
    # environment, or where the live table's Q-values are all zero.
    if candidate.states.is_open:
        terminal &= ~np.nan_to_num(live.q).any(axis=1)
    if candidate.states.discretizers:
        # A cell that was split is covered if any of its subcells is.
        parents = candidate.states.map_indices_to(live.states)[has_action]
        covered[parents[parents != ABSENT]] = True
    return np.asarray(covered | terminal)


def _format_examples(space: Encoder, indices: Indices) -> str:
    examples = ", ".join(format_value(value, 40) for value in space.decode(indices[:3]))
    return examples if len(indices) <= 3 else f"{examples} and {len(indices) - 3:,} more"
