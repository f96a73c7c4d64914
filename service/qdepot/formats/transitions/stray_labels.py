"""Finds a lone text value, such as 3o, in a numeric state feature. It would silently become a state."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from qdepot.data.transitions import MISSING, CategoricalColumn
from qdepot.errors import InvalidRows, format_value
from qdepot.formats.number_parser import parse_number_candidates
from qdepot.formats.readers.raw_batch import RawBatch
from qdepot.formats.readers.row_errors import RowErrors
from qdepot.formats.transitions.feature_parser import ParsedFeatures

_MIN_NUMBER_COUNT = 200
_NUMBERS_PER_STRAY_LABEL = 1000
_MAX_TEXT_LABELS = 100


@dataclass
class _LabelCounts:
    number_count: int = 0
    text_counts: Counter[str] = field(default_factory=Counter)
    errors: dict[str, InvalidRows] = field(default_factory=dict)
    """For the first row of each text."""

    def add_column(self, batch: RawBatch, column: CategoricalColumn, column_name: str) -> None:
        if len(self.text_counts) > _MAX_TEXT_LABELS:
            return
        self.number_count += int(np.count_nonzero(column.codes != MISSING))
        for code, label in enumerate(column.labels.tolist() if column.labels.dtype == object else ()):
            # A formatted number, such as $1,100, is a number once its column has bins.
            if not isinstance(label, str) or parse_number_candidates(label):
                continue
            if len(self.text_counts) > _MAX_TEXT_LABELS:
                return
            if count := int(np.count_nonzero(mask := column.codes == code)):
                self.text_counts[label] += count
                self.number_count -= count
                if label not in self.errors:
                    reason = (
                        f"{format_value(label)} is text in a column of numbers. Correct it, or remove the row"
                    )
                    self.errors[label] = batch.make_error(int(mask.argmax()), column_name, reason)


class StrayLabelCheck:
    """`numeric_features` are the keys of the features that earlier uploads showed to be numeric."""

    def __init__(self, numeric_features: list[str]) -> None:
        self._numeric_features = numeric_features
        self._states: dict[str, _LabelCounts] = defaultdict(_LabelCounts)
        self._next_states: dict[str, _LabelCounts] = defaultdict(_LabelCounts)

    def count_labels(
        self,
        batch: RawBatch,
        names: Sequence[str | None],
        state: ParsedFeatures,
        next_state: ParsedFeatures | None,
    ) -> None:
        for counts, features in ((self._states, state), (self._next_states, next_state)):
            for index, column in enumerate(features.columns if features else ()):
                assert features is not None
                counts[names[index] or str(index)].add_column(batch, column, features.column_names[index])

    def report_stray_labels(self, errors: RowErrors, *, is_model: bool) -> None:
        """A word may be a legitimate next state, such as "done", or the only row of a model's start state."""
        for key, states in self._states.items():
            max_count = max(states.number_count // _NUMBERS_PER_STRAY_LABEL, 1)
            if not self._has_many_numbers(key) or states.text_counts.total() > max_count:
                continue
            for label, count in states.text_counts.items():
                if count == 1 and (not is_model or _has_digit(label)):
                    errors.add_error(states.errors[label])
            next_states = self._next_states[key]
            for label, count in next_states.text_counts.items():
                is_unique = count == 1 and label not in states.text_counts
                if is_unique and _has_digit(label) and len(next_states.text_counts) <= max_count + 1:
                    errors.add_error(next_states.errors[label])

    def list_numeric_features(self) -> list[str]:
        return [
            k for k, states in self._states.items() if self._has_many_numbers(k) and not states.text_counts
        ]

    def _has_many_numbers(self, key: str) -> bool:
        return key in self._numeric_features or self._states[key].number_count >= _MIN_NUMBER_COUNT


def _has_digit(label: str) -> bool:
    return any(map(str.isdigit, label))
