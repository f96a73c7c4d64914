"""Families in which a plain mean over the log is biased: confounders, drift and outliers."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.logs.families import sample_retry_mdp, sample_shop_mdp
from benchmarks.logs.reference_mdps import TERMINAL, ReferenceMdp
from benchmarks.logs.scenarios import Scenario
from benchmarks.logs.structured_families import sample_autoscaling_mdp


def _make_offer_mdp(rates: np.ndarray, share: float, amount: float = 1) -> ReferenceMdp:
    """One step. `rates` has shape (n_states, 2), and action 1 is logged with probability `share`."""

    def list_outcomes(state: int, action: int):
        return [(rates[state, action], TERMINAL, amount), (1 - rates[state, action], TERMINAL, 0)]

    behaviour = np.tile([1 - share, share], (len(rates), 1))
    return ReferenceMdp.from_outcomes(
        2, list_outcomes, behaviour.argmax(axis=1), action_probabilities=behaviour
    )


def _favour_action(mdp: ReferenceMdp, action: int, share: float) -> np.ndarray:
    return (1 - share) * mdp.behaviour + share * np.eye(mdp.shape[1])[action]


def sample_confounded_offers(seed: int, source: Any, levels: int = 2) -> Scenario:
    """The contexts with the higher rates mostly received the worse action."""
    rng = np.random.default_rng([20, seed])
    rates = rng.uniform(0.1, 0.2, (int(rng.choice([3, 8])), 1)) * [1, rng.uniform(0.65, 0.8)]
    shares = 0.08 + 0.84 / (1 + np.exp(-np.linspace(-4, 4, levels)))
    factors = np.linspace(1, rng.uniform(3, 4.5), levels)
    return Scenario(
        tuple(_make_offer_mdp(rates * f, s) for f, s in zip(factors, shares, strict=True)), source
    )


def sample_confounded_amounts(seed: int) -> Scenario:
    """Within each bin the reward grows with the amount, and large amounts received the worse action."""
    rng = np.random.default_rng([21, seed])
    rates, cut = np.tile([0.9, rng.uniform(0.65, 0.8)], (4, 1)), rng.uniform(0.5, 0.85)
    amounts = np.sort(rng.lognormal(3, 0.8, 50))
    contexts = (_make_offer_mdp(rates, 0.93 if i >= 50 * cut else 0.07, x) for i, x in enumerate(amounts))
    return Scenario(tuple(contexts), "bin")


def sample_confounded_retries(seed: int, source: Any) -> Scenario:
    """Several steps. Payments that are likely to succeed received the worst retry."""
    mdp = sample_retry_mdp(100 + seed)
    worst = 1 + int(mdp.probability[:, 1:, 0].mean(axis=0).argmin())

    def make_context(position: float) -> ReferenceMdp:
        probability = mdp.probability.copy()
        probability[:, 1:, 0] *= 0.2 + 1.4 * position
        probability[:, 1:, 1] = 1 - probability[:, 1:, 0]
        return replace(
            mdp, probability=probability, action_probabilities=_favour_action(mdp, worst, 0.7 * position**2)
        )

    return Scenario(tuple(map(make_context, np.linspace(0, 1, 20))), source)


def sample_base_rate_drift(seed: int, *, is_gradual: bool) -> Scenario:
    """Both rates rise while the worse action is rolled out."""
    rng = np.random.default_rng([22, seed])
    rates = rng.uniform(0.1, 0.2, (3, 1)) * [1, rng.uniform(0.65, 0.8)]
    progress = np.linspace(0, 1, 40) if is_gradual else np.arange(40) >= rng.integers(12, 28)
    return Scenario(tuple(_make_offer_mdp(rates * (1 + 2 * p), 0.1 + 0.75 * p) for p in progress))


def sample_best_action_drift(seed: int, *, is_gradual: bool) -> Scenario:
    """Action 1 starts as the better one, and ends as the worse."""
    rng = np.random.default_rng([23, seed])
    progress = np.linspace(0, 1, 40) ** 2 if is_gradual else np.arange(40) >= rng.integers(32, 39)
    rates = rng.uniform(0.65, 0.75, (3, 1))
    return Scenario(tuple(_make_offer_mdp(rates + [0, 0.2 - 0.6 * p], 0.7) for p in progress))  # noqa: RUF005


def sample_price_drift(seed: int) -> Scenario:
    """One long trajectory, in whose last part servers cost three times as much."""
    mdp = sample_autoscaling_mdp(100 + seed)
    later = replace(mdp, reward=mdp.reward - 0.04 * np.arange(1, 6)[:, None])
    return Scenario((mdp,) * 3 + (later,))


def sample_outlier(seed: int, sign: int) -> Scenario:
    return Scenario((sample_shop_mdp(100 + seed),), outlier=sign * 10 ** (2.5 + seed % 4))
