"""Confidence intervals for an arm's mean reward, and a confidence sequence for the difference of two arms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdepot.confidence import Z_95
from qdepot.online.sums import DECISIONS, EPISODES, OPEN_EPISODES, REWARDS, TERMINATED_EPISODES
from qdepot.schemas.results import Verdict
from qdepot.storage.statistics import Sums

ALPHA = 0.025
"""The error probability of one confidence sequence. A policy has two comparisons, so together it is 5%."""
MIXTURE_VARIANCE = 0.01
"""rho^2, which makes the sequence tightest at an effective sample size of about 1,000."""
MIN_CLUSTERS = 10
MAX_OPEN_FRACTION = 0.1
"""An unfinished episode has paid its early costs and not earned its late rewards, which biases its return."""
CONTINUING_EPISODE_LENGTH = 50
_RELATIVE_TOLERANCE = 1e-9

Interval = tuple[float, float]


class Difference(NamedTuple):
    estimate: float | None
    interval: Interval | None = None
    verdict: Verdict = "inconclusive"
    note: str | None = None


def summarize_rewards(sums: Sums, prior_variance: float) -> dict[str, Any]:
    """Return the fields of `RewardSummary`, with a cluster-robust 95% interval.

    As in the Agresti-Coull interval, four pseudo-observations with `prior_variance` keep a short run of equal
    rewards from having an interval of zero width.
    """
    count = sums[DECISIONS].sum()
    mean, interval = float(sums[REWARDS].sum() / count) if count else None, None
    if mean is not None and (cluster_count := int(np.count_nonzero(sums[DECISIONS]))) >= MIN_CLUSTERS:
        residuals = sums[REWARDS] - mean * sums[DECISIONS]
        squares = residuals @ residuals * cluster_count / (cluster_count - 1) + 4 * prior_variance
        radius = _correct_for_degrees_of_freedom(Z_95, cluster_count - 1) * math.sqrt(squares) / float(count)
        interval = mean - radius, mean + radius
    return {"decisions": round(count), "mean_reward": mean, "interval": interval}


def compare_arms(strata: Sequence[tuple[Sums, Sums]]) -> Difference:
    """Compare the return per episode of a treatment and a control, given both arms' sums in each stratum.

    The estimate is sum_s w_s (mean_ts - mean_cs), with the Cochran-Mantel-Haenszel weights
    w_s ~ n_ts n_cs / (n_ts + n_cs). Its variance is the larger of the cluster-robust one and the one with the
    arms' variances pooled, since a small arm may not have shown a rare reward yet. A continuing task, whose
    episodes are long and never terminate, is compared per decision.
    """
    pairs = np.array(strata).reshape(-1, 2, EPISODES.stop)
    totals = pairs.sum(axis=(0, 1))
    episode_count = totals[EPISODES].sum()
    is_unfinished = totals[OPEN_EPISODES] > MAX_OPEN_FRACTION * episode_count
    is_long = totals[DECISIONS].sum() >= CONTINUING_EPISODE_LENGTH * episode_count
    is_continuing = not episode_count or (is_unfinished and is_long and not totals[TERMINATED_EPISODES])
    denominator = DECISIONS if is_continuing else EPISODES
    pairs = pairs[pairs[..., denominator].sum(axis=2).all(axis=1)]
    if not len(pairs):
        return Difference(None, note="The arms have no concurrent rewards yet.")

    # Shapes: (n_strata, 2, n_clusters), and (n_strata, 2) after summing over the clusters.
    rewards, sizes = pairs[..., REWARDS], pairs[..., denominator]
    counts = sizes.sum(axis=2)
    means, effective_counts = rewards.sum(axis=2) / counts, 1 / (1 / counts).sum(axis=1)
    weights = effective_counts / effective_counts.sum()
    estimate = float(weights @ (means[:, 0] - means[:, 1]))
    cluster_count = int(np.count_nonzero(sizes.sum(axis=0), axis=1).min())
    if cluster_count < MIN_CLUSTERS:
        return Difference(estimate, note=f"An arm has fewer than {MIN_CLUSTERS} keys, episodes or decisions.")

    residuals = rewards - means[..., None] * sizes
    influence = weights @ (residuals[:, 0] / counts[:, :1] - residuals[:, 1] / counts[:, 1:])
    pooled_variance = (residuals**2).sum() / counts.sum() / effective_counts.sum()
    variance = max(influence @ influence, pooled_variance) * cluster_count / (cluster_count - 1)
    z_score = _correct_for_degrees_of_freedom(_compute_boundary(effective_counts.sum()), cluster_count - 1)
    radius = float(z_score * math.sqrt(variance) + _RELATIVE_TOLERANCE * np.abs(means).max())
    interval = estimate - radius, estimate + radius
    if is_unfinished and not is_continuing:
        return Difference(
            estimate, interval, note=f"More than {MAX_OPEN_FRACTION:.0%} of the episodes are running."
        )
    return Difference(
        estimate, interval, "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "inconclusive"
    )


def _compute_boundary(sample_size: float) -> float:
    """Return the radius, in standard errors, of the asymptotic confidence sequence of a normal mixture.

    z = sqrt((1 + 1 / x) log((1 + x) / alpha^2)), with x = n rho^2 (Robbins; Waudby-Smith et al.).
    """
    x = sample_size * MIXTURE_VARIANCE
    return math.sqrt((1 + 1 / x) * math.log((1 + x) / ALPHA**2))


def _correct_for_degrees_of_freedom(z_score: float, degrees_of_freedom: int) -> float:
    """Return the first-order Cornish-Fisher approximation of the matching quantile of Student's t."""
    return z_score * (1 + (z_score**2 + 1) / (4 * degrees_of_freedom))
