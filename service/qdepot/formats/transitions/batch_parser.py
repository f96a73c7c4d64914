"""Parses and validates a RawBatch into Transitions, for uploads of every format and size."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from qdepot import limits
from qdepot.data.actions import combine_action_features, list_actions
from qdepot.data.column_names import normalize_column_name
from qdepot.data.columns import encode_numbers, make_null_column, remap_codes
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.data.validation import PROBABILITY_TOLERANCE
from qdepot.errors import InvalidRows
from qdepot.formats.number_parser import NumberFormatError, parse_number_column
from qdepot.formats.transitions.feature_parser import ParsedFeatures, infer_feature_names, parse_features
from qdepot.formats.transitions.role_reader import EMPTY_CELL, Floats, Mask, RoleReader
from qdepot.formats.transitions.stray_labels import StrayLabelCheck
from qdepot.schemas.datasets import ColumnNames, DatasetSchema

_NUMERIC_ROLES = ("probability", "reward", "cost", "propensity", "duration")
_END_ROLES = ("terminated", "done", "truncated")
_NEXT_STATE_HINT = (
    ". A log without one needs, from its first upload, an episode column, ?ordered=true if each row follows "
    "the previous one, or ?one_step=true if each row is a whole episode"
)


class BatchParser:
    """`schema` is that of the preceding rows, if any. Invalid rows are reported to the batch."""

    def __init__(self, reader: RoleReader, options: ColumnNames, schema: DatasetSchema | None) -> None:
        self._reader, self._schema, self._row_count = reader, schema, len(reader.batch)
        numeric_columns = (column for role in _NUMERIC_ROLES for column, _ in reader.get_columns(role))
        reader.cell_parser.detect_decimal_separator(numeric_columns)
        self._is_model = reader.has_role("probability")
        self._one_step = bool(schema and schema.one_step) if options.one_step is None else options.one_step
        self._ordered = schema.ordered if schema else bool(options.ordered) and not reader.has_role("episode")
        self._order = self._infer_order()
        self._state_names = infer_feature_names(reader, "state", schema.state_names if schema else [])
        self._action_names = infer_feature_names(reader, "action", schema.action_names if schema else [])

    def parse_transitions(self, stray_labels: StrayLabelCheck) -> Transitions:
        reader = self._reader
        state = self._parse_state()
        action, reward = self._parse_action_and_reward()
        terminated, truncated = self._parse_termination()
        probability = self._parse_probability() if self._is_model else None
        next_state = is_next_state_empty = None
        if self._order == "next_state" and not self._one_step:
            next_state, is_next_state_empty = self._parse_next_state(state, terminated, truncated)
        stray_labels.count_labels(reader.batch, self._state_names, state, next_state)
        episode, step = self._parse_episode_and_step()
        return Transitions(
            state_names=tuple(self._state_names),
            state=state.columns,
            action=action,
            action_names=tuple(self._action_names),
            reward=reward,
            next_state=next_state.columns if next_state else None,
            is_next_state_empty=is_next_state_empty,
            terminated=terminated,
            truncated=truncated,
            probability=probability,
            episode=episode.codes if episode else None,
            episode_labels=episode.labels if episode else None,
            step=step,
            propensity=self._parse_propensity(),
            time=self._parse_optional_numbers("time", reader.cell_parser.parse_step),
            duration=self._parse_duration(),
            covariates=self._parse_covariates(),
            one_step=self._one_step,
            is_upload_start=np.zeros(self._row_count, bool) if reader.batch.row_offset else None,
        )

    def make_schema(self, transitions: Transitions, requested_mapping: dict[str, str]) -> DatasetSchema:
        optional = {
            name: getattr(transitions, name) for name in ("next_state", "episode", "step", "propensity")
        }
        unused_roles = [role for role, column in optional.items() if column is None]
        unused_roles += _END_ROLES if self._one_step else ()
        return DatasetSchema(
            kind="model" if self._is_model else "log",
            state_names=self._state_names,
            ignored_columns=self._reader.mapping.list_ignored_columns(unused_roles),
            order=self._order,
            mapping=requested_mapping,
            columns={
                role: [name.strip() for _, name in self._reader.get_columns(role)]
                for role in self._reader.mapping.indices
                if role not in (*unused_roles, "ignore", "covariates")
            },
            one_step=self._one_step,
            ordered=self._ordered and self._order == "episode",
            action_names=self._sort_action_names(),
            covariates=list(transitions.covariates),
            actions=list_actions(transitions.action, limits.ACTIONS_LISTED),
            lists_all_actions=len(transitions.action.labels) <= limits.ACTIONS_LISTED,
        )

    def _infer_order(self) -> Literal["next_state", "episode", "step"]:
        has_role, schema = self._reader.has_role, self._schema
        uses_next_state = schema.order == "next_state" if schema else has_role("next_state")
        if uses_next_state or self._is_model or self._one_step:
            return "next_state"
        if self._ordered:
            return "episode"
        return "next_state" if not has_role("episode") else "step" if has_role("step") else "episode"

    def _sort_action_names(self) -> list[str | None]:
        """Return the action's feature names in the dataset's order, if they are the dataset's."""
        known_names, names = self._schema.action_names if self._schema else [], self._action_names
        return known_names if None not in names and set(known_names) == set(names) else names

    def _parse_state(self) -> ParsedFeatures:
        """A feature may be empty, but a row must have a state."""
        state = parse_features(self._reader, "state", self._state_names)
        if state.has_container is not None:
            self._reader.reject_rows(~state.has_container, "state", EMPTY_CELL)
        if self._state_names == [None]:
            self._reader.reject_rows(state.columns[0].codes == MISSING, "state", EMPTY_CELL)
        return state

    def _parse_action_and_reward(self) -> tuple[CategoricalColumn, Floats]:
        """Where the next row gives the next state, a row with neither is an episode's final observation."""
        action, (reward, role) = (
            parse_features(self._reader, "action", self._action_names),
            self._parse_reward(),
        )
        is_state_only = np.zeros(self._row_count, bool)
        if self._order != "next_state":
            is_state_only = _find_empty_rows(action.columns) & (np.nan_to_num(reward) == 0)
            reward[is_state_only] = np.nan
        for column, name in zip(action.columns, action.column_names, strict=True):
            self._reader.batch.reject_rows((column.codes == MISSING) & ~is_state_only, name, EMPTY_CELL)
        self._reader.reject_rows(np.isnan(reward) & ~is_state_only, role, EMPTY_CELL)
        columns = action.columns
        if (names := self._sort_action_names()) != self._action_names:
            columns = tuple(columns[self._action_names.index(name)] for name in names)
        return combine_action_features(columns), reward

    def _parse_reward(self) -> tuple[Floats, str]:
        """Return the rewards, with NaN for a blank cell, and the role that has them."""
        reader, rewards = self._reader, {}
        limit = limits.MODEL_REWARD_MAGNITUDE if self._is_model else limits.LOG_REWARD_MAGNITUDE
        for role, sign in (("reward", 1), ("cost", -1)):
            if reader.has_role(role):
                parser = reader.cell_parser
                values = reader.parse_numbers(role, parser.parse_extended_number if self._is_model else None)
                rewards[role] = sign * values
                # In a model, the reward -inf marks an illegal action.
                is_too_large = (np.abs(values) > limit) & (rewards[role] != -np.inf)
                hint = f"; {-sign * np.inf} marks an illegal action" if self._is_model else ""
                predicate = f"exceeds the limit of {limit:g} in magnitude. Correct it{hint}"
                reader.reject_numbers(values, is_too_large, role, predicate)
        role, reward = next(iter(rewards.items()))
        if len(rewards) == 2:
            reason = "the row also has a cost. Choose one with ?reward=NAME or ?cost=NAME"
            reader.reject_rows(~np.isnan(reward) & ~np.isnan(rewards["cost"]), role, reason)
            reward = np.fmax(reward, rewards["cost"])
        return reward + 0.0, role  # Adding zero turns -0.0 into 0.0.

    def _parse_termination(self) -> tuple[Mask | None, Mask | None]:
        """Return `terminated` and `truncated`. A blank `terminated` is `done and not truncated`."""
        if self._one_step:
            return np.ones(self._row_count, bool), None
        terminated, done, truncated = map(self._reader.parse_booleans, _END_ROLES)
        if done is not None:
            done[False if truncated is None else truncated == 1] = 0
            terminated = done if terminated is None else np.where(np.isnan(terminated), done, terminated)
        return None if terminated is None else terminated == 1, None if truncated is None else truncated == 1

    def _parse_probability(self) -> Floats:
        probability = self._reader.parse_numbers("probability", self._reader.cell_parser.parse_fraction)
        self._reader.reject_rows(np.isnan(probability), "probability", EMPTY_CELL)
        is_invalid = (probability < 0) | (probability > 1 + PROBABILITY_TOLERANCE)
        self._reader.reject_numbers(probability, is_invalid, "probability", "is outside the range 0 to 1")
        return probability

    def _parse_next_state(
        self, state: ParsedFeatures, terminated: Mask | None, truncated: Mask | None
    ) -> tuple[ParsedFeatures, Mask | None]:
        """Return the next states, and the mask of those that exist although every feature is empty."""
        continues = np.ones(self._row_count, bool)
        for mask in (terminated, truncated):
            if mask is not None:
                continues &= ~mask
        if not self._reader.has_role("next_state"):
            # An invalid boolean, which is reported by row, makes its row continue too.
            if continues.any() and not self._reader.batch.errors:
                raise self._reader.mapping.make_missing_column_error("next_state", _NEXT_STATE_HINT)
            nulls = (make_null_column(self._row_count),) * len(state.columns)
            return state._replace(columns=nulls), None
        next_state = parse_features(self._reader, "next_state", self._state_names)
        if all(column.codes.min() != MISSING for column in next_state.columns):
            return next_state, None
        is_empty = _find_empty_rows(next_state.columns) & continues
        if self._state_names != [None] and next_state.has_container is not None:
            is_absent = is_empty & ~next_state.has_container
        else:
            # Empty columns are a state only in a file that has such states.
            is_absent = is_empty & (self._state_names == [None] or not _find_empty_rows(state.columns).any())
        reason = "it is empty, and the row is not terminated or truncated"
        self._reader.reject_rows(is_absent, "next_state", reason)
        if terminated is not None and len(state.columns) > 1:
            is_partial = terminated & np.logical_or.reduce([c.codes == MISSING for c in next_state.columns])
            for column in next_state.columns:
                column.codes[is_partial] = MISSING
        return next_state, is_empty if is_empty.any() else None

    def _parse_episode_and_step(self) -> tuple[CategoricalColumn | None, Floats | None]:
        reader, episode, step = self._reader, None, None
        if not reader.has_role("episode"):
            if self._order == "episode":
                episode = CategoricalColumn(np.zeros(1, np.int64), np.zeros(self._row_count, np.int32))
            return episode, None
        if self._order == "next_state":
            # Here episode and step only aid policy evaluation, so invalid ones are ignored.
            reader = RoleReader(replace(reader.batch, errors=None), reader.mapping, reader.cell_parser)
        with suppress(InvalidRows):
            episode = reader.parse_labels("episode")
            if reader.has_role("step") and self._order != "episode":
                steps = reader.parse_numbers("step", reader.cell_parser.parse_step)
                reader.reject_rows(np.isnan(steps), "step", EMPTY_CELL)
                step = steps
        return episode, step

    def _parse_propensity(self) -> Floats | None:
        if self._is_model:
            return None
        propensity = self._parse_optional_numbers("propensity", self._reader.cell_parser.parse_fraction)
        if propensity is None:
            return None
        is_invalid = (propensity <= 0) | (propensity > 1 + PROBABILITY_TOLERANCE)
        predicate = (
            "is outside (0, 1]. If it is not the logged action's probability, send an empty ?propensity="
        )
        self._reader.reject_numbers(propensity, is_invalid, "propensity", predicate)
        return np.minimum(propensity, 1)

    def _parse_duration(self) -> Floats | None:
        duration = self._parse_optional_numbers("duration", self._reader.cell_parser.parse_number)
        if duration is not None:
            self._reader.reject_numbers(duration, duration < 0, "duration", "is negative")
        return duration

    def _parse_optional_numbers(self, role: str, parse: Any) -> Floats | None:
        """Return NaN for a blank cell or a null marker."""
        if not self._reader.has_role(role):
            return None
        is_null = self._reader.cell_parser.is_null_number
        return self._reader.parse_numbers(role, lambda value: None if is_null(value) else parse(value))

    def _parse_covariates(self) -> dict[str, CategoricalColumn]:
        reader, known_names = self._reader, self._schema.covariates if self._schema else []
        spellings = {normalize_column_name(name): name for name in known_names}
        covariates = {}
        for raw, name in reader.get_columns("covariates"):
            column = reader.cell_parser.parse_labels(reader.batch, raw, name)
            if column.labels.dtype == object:
                with suppress(NumberFormatError):  # Formatted numbers, such as $1,200.50, are not categories.
                    numbers = encode_numbers(parse_number_column(column.labels))
                    column = CategoricalColumn(numbers.labels, remap_codes(column.codes, numbers.codes))
            covariates[spellings.get(normalize_column_name(name), name.strip()[:200])] = column
        return covariates


def _find_empty_rows(columns: tuple[CategoricalColumn, ...]) -> Mask:
    return np.asarray(np.logical_and.reduce([column.codes == MISSING for column in columns]))
