"""A prior on next states for evaluation, so that a few rows cannot form a closed cycle."""

from dataclasses import replace

import numpy as np

from qdepot.rl.arrays import Policy
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.offline.dataset import TransitionDataset

_NEGLIGIBLE_WEIGHT = 0.01


def build_smoothed_mrp(dataset: TransitionDataset, policy: Policy) -> Mdp:
    """Return the Markov reward process of `policy` under a Dirichlet prior on next states.

    With weight q / (n + q), for dispersion q, a pair leads where the behaviour policy led from its state. The
    rewards are shaped with the behaviour policy's values, so that its advantages stay exact and only the
    occupancy in the performance difference lemma is smoothed.
    """
    cells, behaviour = (np.arange(dataset.n_states), policy), dataset.behaviour
    prior_weight = dataset.dispersion / np.maximum(dataset.effective_counts[cells] + dataset.dispersion, 1)
    prior_weight[(prior_weight < _NEGLIGIBLE_WEIGHT) | (dataset.counts[cells] == behaviour.counts[:, 0])] = 0
    if not prior_weight.any():
        return dataset.build_mrp(policy)
    share = np.empty(dataset.shape, np.float32)
    share[:] = (prior_weight / np.maximum(dataset.total_weights.sum(axis=1), 1e-30))[:, None]
    share[cells] += (1 - prior_weight) / np.maximum(dataset.total_weights[cells], 1e-30)
    weight = dataset.expand_to_rows(share)
    weight *= dataset.weight if len(dataset.weight) else 1
    continuation = (
        dataset.behaviour_advantages[cells] - dataset.mean_reward[cells] + behaviour.mean_reward[:, 0]
    )
    rewards = dataset.mean_reward[cells] + prior_weight * np.nan_to_num(continuation)
    return replace(behaviour, weight=weight).build_mrp(np.zeros(dataset.n_states, np.int64), rewards)
