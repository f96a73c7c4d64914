"""The columns of a log that offline learning adjusts for, and the rows in the form that it reads."""

from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions, UnmappedColumn
from qdepot.errors import Invalid
from qdepot.formats.number_parser import NumberFormatError, parse_number_column
from qdepot.rl.arrays import TERMINAL, BoolArray, FloatArray
from qdepot.rl.mdp.transforms import factor_discounts
from qdepot.rl.offline.association import Covariate
from qdepot.rl.offline.covariates import MIN_ADJUSTED_ROWS
from qdepot.rl.offline.dataset import CENSORED
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder
from qdepot.training.encoding import EncodedTransitions

_END_ROWS, _MAX_BLOCK_FRACTION = 20_000, 0.9
_MIN_UNITS = 5
"""With fewer episodes, each is a long trajectory in time and no separate unit."""


@dataclass(frozen=True, eq=False)
class LogColumns:
    """Each array has shape (n_rows,)."""

    propensity: FloatArray | None
    time: FloatArray | None
    covariates: dict[str, Covariate]
    raw_features: dict[str, Covariate]
    """The values of the features that a discretizer coarsens."""
    unmapped: dict[str, Covariate]
    ignored_names: tuple[str, ...]
    duration: FloatArray | None = None
    is_newest_first: bool = False
    unordered_time_columns: dict[str, Covariate] = field(default_factory=dict)
    """Unmapped timestamps that contradict the order of the rows, without nulls."""


def extract_log_columns(rows: Transitions, discretized: Container[int]) -> LogColumns:
    features = enumerate(zip(rows.state_names, rows.state, strict=True))
    return LogColumns(
        rows.propensity,
        None if rows.time is None else _fill_missing_times(rows.time),
        {name: _encode_covariate(column, may_be_id=True) for name, column in rows.covariates.items()},
        {name or "state": _encode_covariate(column) for i, (name, column) in features if i in discretized},
        {name: _encode_unmapped(column) for name, column in rows.unmapped.items()},
        rows.ignored_columns,
        rows.duration,
        rows.is_newest_first,
        {name: _encode_time(rows.unmapped[name]) for name in rows.unordered_time_columns},
    )


def build_logged_rows(
    rows: EncodedTransitions, columns: LogColumns, terminated: BoolArray, request: TrainRequest
) -> LoggedRows:
    if isinstance(request.half_life, str) and columns.time is None:
        raise Invalid(
            f"half_life {request.half_life!r} is a span of time, and the rows have no time column. "
            "Upload them with time=COLUMN, or give half_life as a number of rows."
        )
    next_state = rows.next_state.copy()
    next_state[next_state == MISSING] = CENSORED
    next_state[terminated] = TERMINAL
    episode_count = 0 if rows.is_episode_end is None else int(np.count_nonzero(rows.is_episode_end))
    gamma, discount = request.gamma, None
    if columns.duration is not None and gamma < 1:
        gamma, discount = factor_discounts(columns.duration, terminated, gamma)
    return LoggedRows(
        rows.actions.size,
        rows.state,
        rows.action,
        next_state,
        rows.reward,
        rows.compute_start_distribution(request.start_states),
        gamma,
        discount=discount,
        propensity=columns.propensity,
        time=_infer_time(rows.state, columns),
        covariates=columns.covariates,
        candidate_covariates=columns.raw_features,
        is_regression_only=request.adjustment == "regression",
        half_life=request.half_life_value,
        half_life_is_span=isinstance(request.half_life, str),
        episode_length=len(next_state) / episode_count
        if episode_count >= _MIN_UNITS and columns.time is None
        else 1,
    )


def compute_state_positions(states: Encoder) -> FloatArray:
    """Return each feature's position in its order, in (0, 1), with shape (n_features, n_states)."""
    indices = np.array(states.unravel_indices(np.arange(states.size)))
    positions: FloatArray = (indices + 0.5) / np.array(states.shape)[:, None]
    return positions


def _infer_time(state: NDArray[np.int32], columns: LogColumns) -> FloatArray | None:
    """Return the `time` column, or what replaces the order of the rows. None stands for that order.

    If the log is sorted by state or by one of its features, so that it falls into blocks that share no
    state, each block is taken to span the whole period.
    """
    if columns.time is not None or columns.is_newest_first:
        return -np.arange(len(state), dtype=float) if columns.is_newest_first else columns.time
    end_count = min(len(state) // 10, _END_ROWS)
    if len(state) < MIN_ADJUSTED_ROWS or np.isin(state[:end_count], state[-end_count:]).any():
        return None
    index, last_rows = np.arange(len(state)), np.zeros(state.max() + 1, np.int64)
    np.maximum.at(last_rows, state, index)
    stops = np.flatnonzero(np.maximum.accumulate(last_rows[state]) == index) + 1
    sizes = np.diff(stops, prepend=0)
    if sizes.max() > _MAX_BLOCK_FRACTION * len(state):
        return None
    return np.asarray((index + 0.5 - np.repeat(stops, sizes)) / np.repeat(sizes, sizes))


def _fill_missing_times(time: FloatArray) -> FloatArray | None:
    """A row without a time counts as coming right after the previous row that has one."""
    previous = np.maximum.accumulate(np.where(np.isnan(time), -1, np.arange(len(time))))
    return None if previous[-1] < 0 else np.where(previous < 0, np.nanmin(time), time[previous])


def _encode_time(column: UnmappedColumn) -> Covariate:
    """The rows that were appended without the column count as the newest."""
    codes = column.codes
    if not codes.all():
        time = np.where(codes, codes, np.nan)
        time[np.flatnonzero(codes).max(initial=-1) + 1 :] = codes.max()
        codes = np.asarray(_fill_missing_times(time), np.uint8)
    return Covariate.from_levels(codes, is_ordered=True)


def _encode_unmapped(column: UnmappedColumn) -> Covariate:
    if column.hashes is None:
        return Covariate.from_levels(column.codes, column.is_ordered)
    labels = column.hashes.astype(np.uint16) << 8 | column.codes
    if column.is_ordered:
        return Covariate.from_levels(column.codes, is_ordered=True).with_identifiers(labels)
    return Covariate.from_levels(labels, is_ordered=False)


def _encode_covariate(column: CategoricalColumn, *, may_be_id: bool = False) -> Covariate:
    """A column is ordered if all of its labels are numbers, in any notation."""
    levels = column.codes
    if column.labels.dtype == object:
        try:
            levels = np.append(np.argsort(np.argsort(parse_number_column(column.labels))), MISSING)[levels]
        except NumberFormatError:
            return Covariate.from_levels(levels, is_ordered=False)
    covariate = Covariate.from_levels(levels, is_ordered=True)
    return covariate.with_identifiers(levels) if may_be_id else covariate
