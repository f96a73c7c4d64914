"""Alerts on a loop: change detection on its statistics, and failures of retraining and of the join."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from qdepot.online.sums import (
    DECISIONS,
    PROCESSED,
    REWARDED,
    REWARDS,
    SQUARED_REWARDS,
    UNKNOWN_STATES,
    sum_by_key,
)
from qdepot.schemas.results import Alert
from qdepot.storage import jobs, policies
from qdepot.storage.database import Transaction
from qdepot.storage.loops import Loop
from qdepot.storage.statistics import StatisticsKey, Sums

HISTORY_SECONDS = 7 * 24 * 3600
DETECTION_Z = 5
MIN_WINDOW = 30
REFERENCE_RATIO = 4
"""A recent window is compared with up to this many times as many decisions before it."""
_MAX_WITHOUT_REWARD = 1000

FloatArray = NDArray[np.float64]


def list_alerts(tx: Transaction, loop: Loop, sums: Mapping[StatisticsKey, Sums], now: float) -> list[Alert]:
    alerts = list(detect_changes(sums, now)) if loop.running else []
    job = jobs.find_last_automatic_job(tx, loop.policy)
    if job and job.status == "failed" and policies.get_policy(tx, loop.policy).retraining:
        alerts.append(
            Alert(code="retraining_failing", detail=f"Retraining failed in job {job.id}: {job.error}")
        )
    if loop.join_error:
        detail = f"Decisions cannot be appended to the dataset {loop.config.dataset!r}: {loop.join_error}"
        alerts.append(Alert(code="join_failing", detail=detail))
    return alerts


def detect_changes(sums: Mapping[StatisticsKey, Sums], now: float) -> Iterator[Alert]:
    by_start = sum_by_key(
        (key.start, value) for key, value in sums.items() if key.start > now - HISTORY_SECONDS
    )
    if not by_start:
        return
    periods = np.array([by_start[start] for start in sorted(by_start, reverse=True)])
    processed, rewarded, unknown = periods[:, [PROCESSED, REWARDED, UNKNOWN_STATES]].T
    counts, rewards = periods[:, DECISIONS].sum(axis=1), periods[:, REWARDS].sum(axis=1)

    if fall := _find_fall(
        counts, rewards, periods[:, SQUARED_REWARDS], lambda old, new: old - new > abs(old) / 5
    ):
        detail = "The mean reward fell from {:.4g} to {:.4g} in the last {:,.0f} decisions."
        yield Alert(code="reward_falling", detail=detail.format(*fall))
    if fall := _find_fall(processed, rewarded, rewarded, lambda old, new: new < old / 10):
        detail = "The share of decisions with a reward fell from {:.1%} to {:.1%} in the last {:,.0f}."
        yield Alert(code="rewards_stopped", detail=detail.format(*fall))
    elif processed.sum() >= _MAX_WITHOUT_REWARD and not rewarded.any():
        detail = f"None of the last {processed.sum():,.0f} decisions got a reward within its timeout."
        yield Alert(code="rewards_stopped", detail=detail)
    if fall := _find_fall(
        processed, -unknown, unknown, lambda old, new: new < np.minimum(2 * old, old - 0.05)
    ):
        detail = "The share of unknown states rose from {:.1%} to {:.1%} in the last {:,.0f} decisions."
        yield Alert(code="unknown_states_rising", detail=detail.format(*map(abs, fall)))


def _find_fall(
    counts: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
    is_material: Callable[[FloatArray, FloatArray], NDArray[np.bool_]],
) -> tuple[float, float, float] | None:
    """Scan for a change point with a two-sample z-test. The arrays are by period, newest first.

    Return the old mean, the new mean and the new count at the most significant fall that is material, and
    that the newest quarter of its window still shows.
    """
    n, total, total_squares = (values[counts > 0].cumsum() for values in (counts, sums, squares))
    window = np.flatnonzero((n >= MIN_WINDOW) & (n <= n.max(initial=0) - MIN_WINDOW))
    end = np.minimum(n.searchsorted(n[window] * (1 + REFERENCE_RATIO)), len(n) - 1)
    newest = n.searchsorted(n[window] / 4)
    new, old = total[window] / n[window], (total[end] - total[window]) / (n[end] - n[window])
    variance = np.maximum(total_squares[end] / n[end] - (total[end] / n[end]) ** 2, 1e-300)
    z_scores = (old - new) / np.sqrt(variance * (1 / n[window] + 1 / (n[end] - n[window])))
    z_scores[~is_material(old, new) | (total[newest] / n[newest] > (old + new) / 2)] = 0
    if z_scores.max(initial=0) < DETECTION_Z:
        return None
    best = z_scores.argmax()
    return old[best], new[best], n[window[best]]
