"""The pessimism penalty: what planning subtracts from each pair's reward."""

import numpy as np

from qdepot.rl.arrays import BoolArray, FloatArray
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.dataset import TransitionDataset
from qdepot.rl.offline.posterior import AdvantagePosterior
from qdepot.rl.offline.variance import MeanVariance


def compute_pessimism_penalty(
    dataset: TransitionDataset,
    mean: FloatArray,
    noise: MeanVariance,
    posterior: AdvantagePosterior,
    allowed: BoolArray,
    config: OfflineConfig,
) -> FloatArray:
    """Return the sample advantage minus its lower confidence bound, posterior mean - z * std * sqrt(rarity).

    Shrinkage is limited to a few standard errors (limited translation), so that a well-sampled pair that is
    unlike all others keeps its own estimate. A rarely visited state also costs a fraction of its baseline
    action's standard error, or its sampling error would attract the policy. The penalty is never negative,
    since a bonus could make a loop profitable: the best action's bonus is charged to the others instead.
    """
    counts, baseline = dataset.effective_counts, dataset.baseline_policy[:, None]
    baseline_counts, baseline_variance = (
        np.take_along_axis(a, baseline, 1) for a in (counts, noise.variance)
    )
    tail = config.tail_pessimism * np.log(noise.tail_ratio)
    limit = (config.max_shrinkage + 2 * tail) * np.sqrt(noise.variance + baseline_variance)
    limit *= counts / np.maximum(counts - 1, 0.01)
    rarity = np.maximum(1 - counts / np.maximum(baseline_counts, 1), 0)
    penalty = (config.pessimism_z / np.sqrt(np.maximum(counts, 1)) + tail) * posterior.std * np.sqrt(rarity)
    penalty -= np.clip(posterior.shrinkage, -limit, limit)
    best = np.where(allowed, mean - penalty, -np.inf).argmax(axis=1)[:, None]
    penalty -= np.minimum(np.take_along_axis(penalty, best, axis=1), 0)
    typical_count = (baseline_counts**2).sum() / baseline_counts.sum()
    state_z = config.pessimism_z / 4
    state_rarity = np.maximum(1 - baseline_counts / typical_count, 0)
    return np.asarray(np.maximum(penalty, 0) + state_z * np.sqrt(baseline_variance * state_rarity))


def compute_support_penalty(dataset: TransitionDataset, config: OfflineConfig) -> FloatArray:
    """Cancel the extra reward of an action that the whole log hardly shows: its variance is unknown."""
    counts, baseline = dataset.effective_counts, dataset.baseline_policy[:, None]
    alternative_counts = (counts * (baseline != np.arange(dataset.n_actions))).sum(axis=0)
    is_rare = 5 * counts < np.take_along_axis(counts, baseline, axis=1)
    extra = np.fmax(dataset.mean_reward - np.take_along_axis(dataset.mean_reward, baseline, axis=1), 0)
    penalty: FloatArray = (is_rare & (alternative_counts < config.min_support_count)) * extra * (1 + 1e-6)
    return penalty


def compute_loop_factor(dataset: TransitionDataset) -> FloatArray | float:
    """Return the fraction of a pair's advantage that only an exact self-transition probability p supports.

    Repeating the pair multiplies its advantage by 1 / (1 - gamma p). A prior on next states lowers p to
    p (1 - e), where e = q (1 - q)^(n - 1) is the probability of an unseen exit and q the log's dispersion.
    """
    if not (dispersion := dataset.dispersion):
        return 0
    state = dataset.behaviour.expand_to_rows(np.arange(dataset.n_states, dtype=np.int32))
    staying = dataset.gamma * dataset.count_rows(dataset.next_state == state) / np.maximum(dataset.counts, 1)
    exiting = staying * dispersion * (1 - dispersion) ** np.maximum(dataset.effective_counts - 1, 0)
    factor: FloatArray = exiting / np.maximum(1 - staying + exiting, 1e-12)
    return factor
