"""Hard constraints on actions: a version's `forbid` rules and its list of `actions`, on raw states."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.spaces.encoder import Encoder, Value, list_feature_names
from qdepot.spaces.features import Feature
from qdepot.spaces.labels import Label, get_label_sort_key

_COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}

ActionKey = Label | tuple[Label, ...]
ActionParser = Callable[[object], Value]


@dataclass(frozen=True)
class Condition:
    feature_index: int
    feature_name: str
    bounds: Mapping[str, float]
    """By operator: gte, gt, lte or lt."""
    values: frozenset[Label] | None

    def matches(self, value: object) -> bool:
        """A null or text `value` satisfies every bound, because it cannot be shown to be on the safe side."""
        if self.values is not None and value not in self.values:
            return False
        if not isinstance(value, int | float):
            return True
        return all(_COMPARISONS[name](value, bound) for name, bound in self.bounds.items())

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The numbers that satisfy `bounds`, as an interval that is closed on the left only."""
        lower = max(self.bounds.get("gte", -math.inf), _increment_float(self.bounds.get("gt", -math.inf)))
        return lower, min(self.bounds.get("lt", math.inf), _increment_float(self.bounds.get("lte", math.inf)))

    def list_edges(self) -> list[float]:
        """Return the bin edges at which `matches` can change."""
        numbers = [float(value) for value in self.values or () if not isinstance(value, str)]
        return [*filter(math.isfinite, [*self.interval, *numbers, *map(_increment_float, numbers)])]

    def implies(self, other: "Condition") -> bool:
        if self.feature_index != other.feature_index:
            return False
        if self.values is not None:
            return all(map(other.matches, filter(self.matches, self.values)))
        (lower, upper), (other_lower, other_upper) = self.interval, other.interval
        return other.values is None and other_lower <= lower and upper <= other_upper

    def serialize(self) -> dict[str, Any]:
        values = {} if self.values is None else {"in": sorted(self.values, key=get_label_sort_key)}
        return {**self.bounds, **values}


@dataclass(frozen=True)
class ForbiddenAction:
    """Forbids `action` in the states that match all `conditions`."""

    action: Value
    conditions: tuple[Condition, ...]

    def matches(self, state: Value) -> bool:
        features = state if isinstance(state, list) else [state]
        return all(condition.matches(features[condition.feature_index]) for condition in self.conditions)

    def compute_state_mask(self, states: Encoder) -> NDArray[np.bool_]:
        """Return whether the rule matches each state. A bin is represented by its lower edge."""
        mask, feature_indices = np.ones(states.size, bool), states.unravel_indices(np.arange(states.size))
        for condition in self.conditions:
            feature = states.features[condition.feature_index]
            matches = np.fromiter(map(condition.matches, map(feature.decode, range(feature.size))), bool)
            mask &= matches[feature_indices[condition.feature_index]]
        return mask

    def is_covered_by(self, other: "ForbiddenAction") -> bool:
        return self.action == other.action and all(
            any(condition.implies(required) for condition in self.conditions) for required in other.conditions
        )

    def serialize(self) -> dict[str, Any]:
        return {"action": self.action, "when": {c.feature_name: c.serialize() for c in self.conditions}}


@dataclass(frozen=True)
class Constraints:
    """False if it constrains nothing. States and actions are in canonical form."""

    rules: tuple[ForbiddenAction, ...] = ()
    actions: tuple[Value, ...] | None = None
    """The only actions that may be served, or None for all."""

    def __bool__(self) -> bool:
        return bool(self.rules) or self.actions is not None

    def permits(self, state: Value, action: Value) -> bool:
        rules = self._rules_by_action.get(_make_action_key(action), ())
        return self.declares(action) and not any(rule.matches(state) for rule in rules)

    def declares(self, action: Value) -> bool:
        return self.actions is None or _make_action_key(action) in self._action_keys

    def restricts(self, action: Value) -> bool:
        """Return whether `permits` can be false for `action`."""
        return _make_action_key(action) in self._rules_by_action or not self.declares(action)

    def compute_mask(self, states: Encoder, actions: Sequence[Value]) -> NDArray[np.bool_]:
        """Return `permits` with shape (n_states, n_actions). It is exact if no rule splits a state's bin."""
        mask = np.tile(np.fromiter(map(self.declares, actions), bool), (states.size, 1))
        for column, action in enumerate(actions):
            for rule in self._rules_by_action.get(_make_action_key(action), ()):
                mask[:, column] &= ~rule.compute_state_mask(states)
        return mask

    def list_edges(self, feature_index: int) -> list[float]:
        """Return the sorted bin edges at which the permitted actions can change along one feature."""
        conditions = [c for rule in self.rules for c in rule.conditions if c.feature_index == feature_index]
        return sorted({edge for condition in conditions for edge in condition.list_edges()})

    @cached_property
    def _rules_by_action(self) -> dict[ActionKey, list[ForbiddenAction]]:
        rules: dict[ActionKey, list[ForbiddenAction]] = {}
        for rule in self.rules:
            rules.setdefault(_make_action_key(rule.action), []).append(rule)
        return rules

    @cached_property
    def _action_keys(self) -> set[ActionKey]:
        return set(map(_make_action_key, self.actions or ()))


def parse_rules(
    rules: Iterable[Mapping[str, Any]], features: Sequence[Feature], parse_action: ActionParser
) -> tuple[ForbiddenAction, ...]:
    """Bind `rules`, which have the fields of `schemas.constraints.ForbidRule`, to a state's `features`."""
    parsed = []
    for index, rule in enumerate(rules):
        when = rule.get("when") or {}
        try:
            conditions = tuple(_parse_condition(name, fields, features) for name, fields in when.items())
            parsed.append(ForbiddenAction(parse_action(rule["action"]), conditions))
        except ValueError as error:
            raise Invalid(f"forbid[{index}] is invalid: {error}") from None
    return tuple(parsed)


def _parse_condition(name: str, raw_condition: object, features: Sequence[Feature]) -> Condition:
    is_single = len(features) == 1
    names = list_feature_names(features)
    if name not in names and not (is_single and name == "state"):
        raise ValueError(
            f"it names {format_value(name)}, and the features of the state are "
            f"{', '.join(map(format_value, names))}.{format_suggestion(name, names)}"
        )
    index = 0 if is_single else names.index(name)
    fields: dict[str, Any] = raw_condition if isinstance(raw_condition, dict) else {"in": [raw_condition]}
    bounds = {key: float(fields[key]) for key in _COMPARISONS if fields.get(key) is not None}
    try:
        values = frozenset(map(features[index].parse_value, fields["in"])) if fields.get("in") else None
    except ValueError as error:
        raise ValueError(f"a value for {format_value(name)} is not valid: {error}.") from None
    condition = Condition(index, names[index], bounds, values)
    if condition.interval[0] >= condition.interval[1]:
        raise ValueError(f"no value of {format_value(name)} satisfies {format_value(bounds)}.")
    return condition


def _make_action_key(action: Value) -> ActionKey:
    return tuple(action) if isinstance(action, list) else action


def _increment_float(number: float) -> float:
    return math.nextafter(number, math.inf) if math.isfinite(number) else number
