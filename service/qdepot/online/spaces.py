"""A loop's states, actions and constraints. They exist before its first version, and outlast each version."""

from collections.abc import Mapping
from typing import Any, cast

from qdepot.errors import Invalid, InvalidState, format_suggestion, format_value
from qdepot.policy.constraints import Constraints, parse_rules
from qdepot.policy.qtable import QTable
from qdepot.schemas.feature_names import list_feature_keys
from qdepot.schemas.online import OnlineLoop
from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import BinnedFeature, CategoricalFeature


def parse_action_label(raw_action: object, actions: Encoder | None, example: object) -> Value:
    """Return the canonical form of an action, which has the features of `actions`, or else of `example`."""
    feature_count = len(example) if isinstance(example, list) and example else 1
    names = [feature.name for feature in actions.features] if actions else [None] * feature_count
    try:
        label, _ = Encoder(tuple(CategoricalFeature((), name) for name in names)).encode(raw_action)
    except ValueError as error:
        raise Invalid(f"{format_value(raw_action)} is not an action: {error}.") from None
    if label == "":
        raise Invalid("An action must not be empty.")
    return label


class LoopSpaces:
    """Actions are identified by their index in `actions`."""

    def __init__(self, config: OnlineLoop, action_names: Mapping[str, Any], live: QTable | None) -> None:
        self.actions = cast(list[Value], config.actions)
        self._indices = {repr(label): index for index, label in enumerate(self.actions)}
        self._aliases = {
            repr(name): self._indices[repr(label)]
            for name, label in action_names.items()
            if label in self.actions
        }
        self._live_actions = live.actions if live else None
        self._names = config.features
        self._states = _build_state_encoder(config)
        declared = config.train.get("actions")
        self.constraints = Constraints(
            parse_rules(config.train.get("forbid", ()), self._states.features, self.parse_label),
            declared and tuple(map(self.parse_label, declared)),
        )

    def encode_state(self, raw_state: object, table: QTable | None) -> tuple[Value, int]:
        """Return the canonical state, and its row in `table` or ABSENT."""
        states = table.states if table else self._states
        try:
            if isinstance(raw_state, dict) and states.features[0].name is None:
                raw_state, _ = self._states.encode(raw_state)
            state, row = states.encode(raw_state)
        except ValueError as error:
            raise InvalidState(f"{format_value(raw_state)} is not a state of this policy: {error}.") from None
        if (len(state) if isinstance(state, list) else 1) != len(self._names):
            raise InvalidState(
                f"The live version has other features than the online loop, which has {len(self._names)}. "
                "Roll back to a version with the loop's features."
            )
        return state, row

    def find_action_index(self, label: object) -> int | None:
        return self._indices.get(repr(label))

    def parse_action(self, raw_action: object, field: str) -> int:
        """Return the index of an action given by label or by name. `field` is for the error message."""
        key = repr(raw_action)
        if (index := self._aliases.get(key, self._indices.get(key))) is not None:
            return index
        try:
            return self._indices[repr(parse_action_label(raw_action, self._live_actions, self.actions[0]))]
        except (Invalid, KeyError):
            hint = format_suggestion(str(raw_action), map(str, self.actions))
            raise Invalid(
                f"In {field}, {format_value(raw_action)} is not one of the policy's actions, "
                f"{format_value(self.actions, 200)}.{hint}"
            ) from None

    def parse_label(self, raw_action: object) -> Value:
        return self.actions[self.parse_action(raw_action, "train")]


def _build_state_encoder(config: OnlineLoop) -> Encoder:
    """A binned feature accepts only numbers, since one text value in the dataset would fail every job."""
    bins = config.train.get("bins") or {}
    keys = list_feature_keys(config.features)
    edges = bins if isinstance(bins, list) else [bins.get(key) for key in keys]
    if len(edges) != len(keys):
        raise Invalid(f"train.bins has {len(edges)} lists of edges, and there are {len(keys)} features.")
    if unknown := [name for name in bins if name not in keys] if isinstance(bins, dict) else []:
        raise Invalid(f"train.bins names {format_value(unknown[0])}; the features are {format_value(keys)}.")
    return Encoder(
        tuple(
            BinnedFeature(tuple(feature_edges), name) if feature_edges else CategoricalFeature((), name)
            for name, feature_edges in zip(config.features, edges, strict=True)
        )
    )
