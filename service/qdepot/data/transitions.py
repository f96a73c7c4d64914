"""The validated transitions of a model or a log, in columnar form."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING = -1


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A dictionary-encoded column: row i is `labels[codes[i]]`, or null where the code is MISSING."""

    labels: NDArray[Any]
    """Distinct and sorted by `get_label_sort_key`. int64 or float64 if all are numbers, else objects."""
    codes: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class UnmappedColumn:
    """The quantized values of a column that has no role, for the confounding check."""

    codes: NDArray[np.uint8]
    """From 1 to 255, or 0 where the row has no value."""
    is_ordered: bool
    """Whether the codes increase with the values. Otherwise they are hashes."""
    quantizer_id: str = ""
    hashes: NDArray[np.uint8] | None = None
    """For a column that may be an id: a second byte, which separates the values that share a code."""

    def take_rows(self, index: Any) -> "UnmappedColumn":
        return replace(
            self, codes=self.codes[index], hashes=None if self.hashes is None else self.hashes[index]
        )


@dataclass(frozen=True, eq=False)
class Transitions:
    """Rows in upload order. `state` and `next_state` have a column per feature. An absent column is None."""

    state_names: tuple[str | None, ...]
    state: tuple[CategoricalColumn, ...]
    """MISSING where a feature is empty, which is a value of its own."""
    action: CategoricalColumn
    """The labels are tuples if the action has several features."""
    reward: NDArray[np.float64]
    next_state: tuple[CategoricalColumn, ...] | None
    """See `has_next_state`. After decoding, it shares the `state` labels."""
    terminated: NDArray[np.bool_] | None = None
    truncated: NDArray[np.bool_] | None = None
    probability: NDArray[np.float64] | None = None
    episode: NDArray[np.int32] | None = None
    """A code that is equal for the rows of one episode."""
    step: NDArray[np.float64] | None = None
    ignored_columns: tuple[str, ...] = ()
    terminated_missing: NDArray[np.bool_] | None = None
    """If only some uploads had a `terminated` column, the mask of the other rows, which are False in it."""
    episode_labels: NDArray[Any] | None = None
    """The ids that `episode` indexes. Required by `encode_chunks`; dropped by `decode_transitions`."""
    propensity: NDArray[np.float64] | None = None
    """The behaviour policy's probability of the logged action, or NaN where the row has none."""
    time: NDArray[np.float64] | None = None
    """A number, or a timestamp as seconds since the epoch, or NaN where the row has none."""
    duration: NDArray[np.float64] | None = None
    """The exponent of the row's discount factor; 1 where the row has none."""
    covariates: dict[str, CategoricalColumn] = field(default_factory=dict)
    unmapped: dict[str, UnmappedColumn] = field(default_factory=dict)
    action_names: tuple[str | None, ...] = (None,)
    """The name of each feature of the action."""
    one_step: bool = False
    """Whether the dataset was uploaded as one-step episodes. Such rows are also `terminated`."""
    is_next_state_empty: NDArray[np.bool_] | None = None
    """The mask of the rows that have a next state in which every feature is empty."""
    is_upload_start: NDArray[np.bool_] | None = None
    """The mask of each upload's first row, which separates reused episode ids. None means row 0 only."""
    is_newest_first: bool = False
    """Whether, without `time`, the rows are in descending order of time."""
    unordered_time_columns: tuple[str, ...] = ()
    """The unmapped timestamp columns, if there is no `time` and the rows are in the order of none."""
    notes: tuple[str, ...] = ()
    """For the report: the stored rows and columns that `decode_transitions` omitted."""

    def __len__(self) -> int:
        return len(self.reward)

    @cached_property
    def has_next_state(self) -> NDArray[np.bool_]:
        """The mask of the rows with a value in `next_state`. In these, MISSING is an empty feature."""
        mask = np.zeros(len(self), bool)
        for column in self.next_state or ():
            mask |= column.codes != MISSING
        return mask if self.is_next_state_empty is None else mask | self.is_next_state_empty
