"""Simulators with short episodes, solved by backward induction."""

import numpy as np
from scipy.special import expit
from scipy.stats import poisson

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
    sample_rows,
    sample_zipf,
)


class PaymentRetry(Simulator):
    """Up to 4 retries of a heavy-tailed amount, with 200 issuers that each favour one delay. 10 columns."""

    name = "payment_retry"
    action_names = ("give_up", "retry_in_1h", "retry_in_1d", "retry_in_3d")
    max_steps = 4
    evaluation_episodes = 30_000
    _fee = 1.5
    _issuer_logits = np.random.default_rng(5).normal(0, 0.4, (200, 1)) + 0.9 * (
        np.random.default_rng(6).integers(3, size=(200, 1)) == np.arange(3)
    )
    _reasons = np.array(["insufficient_funds", "do_not_honour", "network_error", "card_expired"])
    _reason_logits = np.array([[-0.8, 0, 0.5], [-0.3, -0.2, -0.3], [0.9, 0.3, 0], [-3, -3, -3]])

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        issuers, reasons = sample_zipf(200, count, rng), rng.choice(4, count, p=[0.4, 0.3, 0.15, 0.15])
        return {
            "_issuer": issuers,
            "_reason": reasons,
            "issuer": format_labels("issuer", issuers),
            "reason": self._reasons[reasons],
            "amount": rng.lognormal(3.5, 1.2, count).round(2),
            "attempt": np.zeros(count),
            "is_prepaid": rng.random(count) < 0.2,
            **sample_irrelevant_columns(5, count, rng),
        }

    def _compute_success_probabilities(self, states: Columns, attempt: FloatArray) -> FloatArray:
        logits = self._issuer_logits[states["_issuer"]] + self._reason_logits[states["_reason"]]
        shift = -2 - 0.35 * attempt - 0.5 * states["is_prepaid"] - 0.15 * (np.log(states["amount"]) - 3.5)
        return np.column_stack([np.zeros(len(attempt)), expit(logits + shift[:, None])])

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        attempt, amount, fees = states["attempt"], states["amount"], self._fee * (actions > 0)
        probability = self._compute_success_probabilities(states, attempt)[np.arange(len(actions)), actions]
        is_paid = rng.random(len(actions)) < probability
        terminated = is_paid | (actions == 0) | (attempt == self.max_steps - 1)
        next_states = {**states, "attempt": attempt + 1}
        return Step(probability * amount - fees, is_paid * amount - fees, next_states, terminated)

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        values, actions = np.zeros(count_rows(states)), np.zeros(count_rows(states), dtype=np.int64)
        for attempt in reversed(range(self.max_steps)):
            probability = self._compute_success_probabilities(states, np.full(len(values), float(attempt)))
            q_values = probability * states["amount"][:, None] + (1 - probability) * values[:, None]
            q_values -= self._fee
            q_values[:, 0] = 0
            values = q_values.max(axis=1)
            actions = np.where(states["attempt"] == attempt, q_values.argmax(axis=1), actions)
        return actions

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        return np.tile([0.1, 0.2, 0.5, 0.2], (count_rows(states), 1))


class TrialConversion(Simulator):
    """6 weeks of a free trial. Contact costs now and raises engagement, which pays at the end. 8 columns."""

    name = "trial_conversion"
    action_names = ("wait", "email", "call")
    max_steps = 6
    evaluation_episodes = 20_000
    _costs = np.array([0, 1.0, 6.0])
    _plans = np.array(["basic", "team", "enterprise"])
    _plan_values = np.array([30.0, 90.0, 220.0])
    _max_level = 8
    _decay_probability = 0.25
    _rise_probabilities = np.array([[0.1, 0.15, 0.6], [0.1, 0.45, 0.55]])
    """By opt-in and action."""

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        plans = rng.choice(3, count, p=[0.5, 0.3, 0.2])
        return {
            "_plan": plans,
            "plan": self._plans[plans],
            "week": np.zeros(count),
            "engagement": rng.integers(0, 7, count).astype(float),
            "has_opted_in": rng.random(count) < 0.5,
            **sample_irrelevant_columns(4, count, rng),
        }

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        draws = rng.random((2, len(actions)))
        rises = draws[0] < self._rise_probabilities[states["has_opted_in"].astype(int), actions]
        decays = draws[0] > 1 - self._decay_probability
        level = np.clip(states["engagement"] + rises - decays, 0, self._max_level)
        is_last = states["week"] == self.max_steps - 1
        probability, value = is_last * expit(level - 5), self._plan_values[states["_plan"]]
        next_states = {**states, "week": states["week"] + 1, "engagement": level}
        costs = self._costs[actions]
        return Step(
            probability * value - costs, (draws[1] < probability) * value - costs, next_states, is_last
        )

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        levels = np.arange(self._max_level + 1)
        values = np.repeat(self._plan_values[:, None, None] * expit(levels - 5), 2, axis=1)
        rise = self._rise_probabilities[None, :, None, :]
        policies: list[IntArray] = []
        for _ in range(self.max_steps):
            rise_gain = values[..., np.minimum(levels + 1, self._max_level)] - values
            decay_gain = values[..., np.maximum(levels - 1, 0)] - values
            q_values = (values + self._decay_probability * decay_gain)[..., None] - self._costs
            q_values = q_values + rise * rise_gain[..., None]
            values = q_values.max(axis=-1)
            policies.insert(0, q_values.argmax(axis=-1))
        index = tuple(states[name].astype(int) for name in ("week", "_plan", "has_opted_in", "engagement"))
        return np.asarray(np.array(policies)[index])

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        return mix_with_uniform((states["engagement"] < 3).astype(np.int64), 3, 0.6)


class Clearance(Simulator):
    """5 weeks to sell a stock with a heavy-tailed price, for 25 brands. Leftovers are lost. 12 columns."""

    name = "clearance"
    action_names = ("full_price", "discount_20", "discount_40")
    max_steps = 5
    evaluation_episodes = 20_000
    _max_stock = 20
    _price_factors = np.array([1, 0.8, 0.6])
    _demand_means = np.random.default_rng(8).uniform(0.6, 2.5, (25, 1, 1)) * _price_factors ** -np.array(
        [[1.3], [2.8]]
    )
    """By brand, online channel and action."""
    _demand_probabilities = poisson.pmf(np.arange(35), _demand_means[..., None])

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        brands = rng.integers(25, size=count)
        return {
            "_brand": brands,
            "brand": format_labels("brand", brands),
            "is_online": rng.random(count) < 0.5,
            "price": rng.lognormal(3.5, 0.8, count).round(2),
            "stock": rng.integers(3, self._max_stock + 1, count).astype(float),
            "week": np.zeros(count),
            **sample_irrelevant_columns(7, count, rng),
        }

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        probabilities = self._demand_probabilities[states["_brand"], states["is_online"].astype(int), actions]
        sales = np.minimum(sample_rows(probabilities, rng), states["stock"])
        revenue = sales * states["price"] * self._price_factors[actions]
        next_states = {**states, "stock": states["stock"] - sales, "week": states["week"] + 1}
        terminated = (next_states["stock"] == 0) | (next_states["week"] == self.max_steps)
        return Step(revenue, revenue, next_states, terminated)

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        stock = np.arange(self._max_stock + 1)[:, None, None]
        sales = np.minimum(stock, np.arange(35))
        values = np.zeros((25, 2, len(stock)))
        policies: list[IntArray] = []
        for _ in range(self.max_steps):
            targets = sales * self._price_factors[:, None] + values[:, :, stock - sales]
            q_values = np.einsum("bcsad,bcad->bcsa", targets, self._demand_probabilities)
            values = q_values.max(axis=-1)
            policies.insert(0, q_values.argmax(axis=-1))
        index = tuple(states[name].astype(int) for name in ("week", "_brand", "is_online", "stock"))
        return np.asarray(np.array(policies)[index])
