"""Contextual bandit simulators."""

from abc import abstractmethod

import numpy as np
from scipy.special import expit

from benchmarks.wide.simulator import (
    Columns,
    FloatArray,
    IntArray,
    Simulator,
    Step,
    count_rows,
    format_labels,
    mix_with_uniform,
    sample_irrelevant_columns,
    sample_zipf,
)


class OneStepSimulator(Simulator):
    @abstractmethod
    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        """Return E[reward], with shape (n_rows, n_actions)."""

    def sample_rewards(
        self, states: Columns, actions: IntArray, means: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw rewards with the given `means`. The default adds standard normal noise."""
        return means + rng.normal(size=len(means))

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        means = self.compute_expected_rewards(states)[np.arange(len(actions)), actions]
        rewards = self.sample_rewards(states, actions, means, rng)
        return Step(means, rewards, states, np.ones(len(actions), dtype=bool))

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        return np.asarray(self.compute_expected_rewards(states).argmax(axis=1))


class Offers(OneStepSimulator):
    """10 columns, 5 actions and a conversion rate of about 6%, with steps, slopes and interactions."""

    name = "offers"
    action_names = ("none", "coupon", "free_shipping", "bundle", "loyalty_points")

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        return {
            "age": rng.integers(18, 80, count).astype(float),
            "device": rng.choice(["ios", "android", "desktop"], count),
            "basket": rng.lognormal(3.6, 0.9, count).round(2),
            "is_member": rng.random(count) < 0.35,
            "days_since_order": np.where(rng.random(count) < 0.25, np.nan, rng.exponential(40, count) // 1),
            **sample_irrelevant_columns(5, count, rng),
        }

    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        age, is_member, days = states["age"], states["is_member"], states["days_since_order"]
        log_basket = np.log(states["basket"]) - 3.6
        baseline = -3.1 + 0.4 * is_member + 0.15 * log_basket - 0.004 * np.nan_to_num(days)
        effects = [
            np.zeros(len(age)),
            -0.2 + 0.9 * ((age < 33) & (states["device"] != "desktop")) + 0.4 * np.isnan(days),
            0.1 - 0.45 * log_basket,
            -0.2 + 0.35 * log_basket + 0.6 * (states["device"] == "desktop"),
            -0.3 + is_member * (0.6 + 0.015 * (age - 45)),
        ]
        return np.asarray(expit(baseline[:, None] + np.column_stack(effects)))

    def sample_rewards(
        self, states: Columns, actions: IntArray, means: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        return (rng.random(len(means)) < means).astype(float)


class PureNoise(OneStepSimulator):
    """15 columns. One shifts the reward of all actions equally; no policy is better than another."""

    name = "pure_noise"
    action_names = ("a", "b", "c", "d")

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        return sample_irrelevant_columns(15, count, rng)

    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        return np.repeat(states["extra_0"][:, None] / 20, len(self.action_names), axis=1)


class Pricing(OneStepSimulator):
    """30 columns. The reward is a margin on a heavy-tailed amount, and price sensitivity is smooth."""

    name = "pricing"
    action_names = ("margin_10", "margin_18", "margin_26", "margin_34")
    _margins = np.array([0.10, 0.18, 0.26, 0.34])
    _product_sensitivities = np.random.default_rng(11).normal(0, 0.35, 40)

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        products = sample_zipf(40, count, rng)
        return {
            "_product": products,
            "product": format_labels("product", products),
            "cost": rng.lognormal(4, 1, count).round(2),
            "competitor_count": rng.poisson(3, count).astype(float),
            "lead_days": np.where(rng.random(count) < 0.1, np.nan, rng.uniform(0, 60, count).round()),
            "is_business": rng.random(count) < 0.3,
            **sample_irrelevant_columns(25, count, rng),
        }

    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        urgency = np.exp(-np.nan_to_num(states["lead_days"], nan=60) / 15)
        sensitivity = 9 * np.exp(
            self._product_sensitivities[states["_product"]]
            + 0.12 * (states["competitor_count"] - 3)
            - urgency * (0.4 + 0.9 * states["is_business"])
            + 0.2
        )
        purchase_probability = expit(1 - sensitivity[:, None] * self._margins)
        return np.asarray(purchase_probability * self._margins * states["cost"][:, None])

    def sample_rewards(
        self, states: Columns, actions: IntArray, means: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        profit = self._margins[actions] * states["cost"]
        return np.asarray(profit * (rng.random(len(means)) < means / profit))


class TicketRouting(OneStepSimulator):
    """12 columns, three-way interactions, and a rule-based log that never automates urgent tickets."""

    name = "ticket_routing"
    action_names = ("generalist", "specialist", "automated", "callback")

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        return {
            "topic": rng.choice(["billing", "outage", "login", "returns", "legal", ""], count),
            "severity": rng.uniform(0, 10, count).round(1),
            "word_count": rng.lognormal(4, 0.8, count).round(),
            "is_repeat": rng.random(count) < 0.4,
            **sample_irrelevant_columns(8, count, rng),
        }

    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        severity, is_long, is_repeat = states["severity"], states["word_count"] > 70, states["is_repeat"]
        is_simple = np.isin(states["topic"], ["login", "returns"])
        effects = [
            np.zeros(count_rows(states)),
            -0.3 + 0.8 * (~is_simple & is_long & (severity > 3.5)),
            np.where(severity > 7, -3, -0.2 + 0.7 * (is_simple & ~is_repeat) + 0.04 * severity),
            -0.25 + 0.55 * (is_repeat & (is_long == is_simple)),
        ]
        return np.asarray((np.sin(severity) - 0.3 * severity)[:, None] + np.column_stack(effects))

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        probabilities = mix_with_uniform((states["severity"] > 5).astype(np.int64), 4, 0.5)
        probabilities[states["severity"] > 7, 2] = 0
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))
