"""Simulators of continuing tasks, solved by value iteration. Episodes are truncated, never terminated."""

from functools import cached_property

import numpy as np
from scipy.stats import expon, poisson

from benchmarks.wide.simulator import (
    Columns,
    FloatArray,
    IntArray,
    Simulator,
    Step,
    format_labels,
    mix_with_uniform,
    sample_irrelevant_columns,
    sample_rows,
)

VALUE_ITERATION_SWEEPS = 300


class MachineWear(Simulator):
    """Continuous wear that grows with the load and the model, and causes costly failures. 7 columns."""

    name = "machine_wear"
    action_names = ("run", "service", "replace")
    gamma = 0.95
    max_steps = 100
    evaluation_episodes = 1_000
    _models = np.array(["light", "standard", "heavy"])
    _wear_rates = np.array([0.09, 0.06, 0.035])
    _action_costs = np.array([0, 5.0, 11.0])
    _wear_retention = np.array([1, 0.55, 0])
    _failure_cost = 40.0

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        models = rng.integers(3, size=count)
        return {
            "_model": models,
            "model": self._models[models],
            "wear": rng.uniform(0, 0.6, count),
            "load": rng.uniform(0.5, 1.5, count),
            **sample_irrelevant_columns(4, count, rng),
        }

    def _compute_outcomes(
        self, wear: FloatArray, load: FloatArray, actions: IntArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the wear after maintenance, the profit without a failure and the failure probability."""
        wear = wear * self._wear_retention[actions]
        profit = 8 * load * (1 - 0.6 * wear) * np.where(actions == 0, 1, 0.6) - self._action_costs[actions]
        return wear, profit, 0.35 * load * wear**3

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        count = len(actions)
        wear, profit, probability = self._compute_outcomes(states["wear"], states["load"], actions)
        has_failed = rng.random(count) < probability
        growth = self._wear_rates[states["_model"]] * states["load"] * rng.exponential(size=count)
        next_states = {
            **states,
            "wear": np.where(has_failed, 0, np.minimum(wear + growth, 1)),
            "load": rng.uniform(0.5, 1.5, count),
            **sample_irrelevant_columns(2, count, rng),
        }
        rewards = profit - self._failure_cost * has_failed + rng.normal(size=count)
        return Step(profit - self._failure_cost * probability, rewards, next_states, np.zeros(count, bool))

    @cached_property
    def _optimal_policy(self) -> IntArray:
        """Actions on a grid, with shape (3 models, 201 wear values, 21 loads)."""
        grid, loads = np.linspace(0, 1, 201), np.linspace(0.5, 1.5, 21)
        wear, profit, probability = self._compute_outcomes(grid[:, None, None], loads[:, None], np.arange(3))
        growth = loads[:, None, None] * expon.ppf((np.arange(16) + 0.5) / 16)
        policies = []
        for rate in self._wear_rates:
            next_indices = np.rint(200 * np.minimum(wear[..., None] + rate * growth, 1)).astype(int)
            values = np.zeros(len(grid))
            for _ in range(VALUE_ITERATION_SWEEPS):
                next_values = (1 - probability) * values[next_indices].mean(axis=-1) + probability * values[0]
                q_values = profit - self._failure_cost * probability + self.gamma * next_values
                values = q_values.max(axis=-1).mean(axis=-1)
            policies.append(q_values.argmax(axis=-1))
        return np.array(policies)

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        wear, load = np.rint([200 * states["wear"], 20 * (states["load"] - 0.5)]).astype(int)
        return np.asarray(self._optimal_policy[states["_model"], wear, load])

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        return mix_with_uniform(2 * (states["wear"] > 0.8).astype(np.int64), 3, 0.25)


class StoreInventory(Simulator):
    """Orders arrive a day later. Demand depends on one of 30 stores and a persistent season. 9 columns."""

    name = "store_inventory"
    action_names = ("order_0", "order_5", "order_10", "order_15")
    gamma = 0.95
    max_steps = 100
    evaluation_episodes = 1_000
    _capacity = 30
    _orders = np.array([0, 5, 10, 15])
    _seasons = np.array(["low", "normal", "high"])
    _season_transitions = 0.85 * np.eye(3) + 0.05
    _demand_means = np.random.default_rng(3).uniform(2, 6, (30, 1)) * np.array([0.5, 1, 1.7])
    _demand_probabilities = poisson.pmf(np.arange(40), _demand_means[..., None])

    def sample_states(self, count: int, rng: np.random.Generator) -> Columns:
        stores, seasons = rng.integers(30, size=count), rng.integers(3, size=count)
        return {
            "_store": stores,
            "_season": seasons,
            "store": format_labels("store", stores),
            "season": self._seasons[seasons],
            "stock": rng.integers(0, 15, count).astype(float),
            **sample_irrelevant_columns(6, count, rng),
        }

    def _compute_outcomes(
        self, stock: IntArray, orders: IntArray, demand: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the profit and the next stock."""
        sales = np.minimum(stock, demand)
        profit = 5.0 * sales - 2 * orders - 5 * (orders > 0) - 0.3 * (stock - sales)
        return profit, np.minimum(stock - sales + orders, self._capacity)

    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step:
        demand = sample_rows(self._demand_probabilities[states["_store"], states["_season"]], rng)
        profit, stock = self._compute_outcomes(states["stock"].astype(int), self._orders[actions], demand)
        seasons = sample_rows(self._season_transitions[states["_season"]], rng)
        next_states = {
            **states,
            "_season": seasons,
            "season": self._seasons[seasons],
            "stock": stock.astype(float),
            **sample_irrelevant_columns(3, len(actions), rng),
        }
        return Step(profit, profit, next_states, np.zeros(len(actions), dtype=bool))

    @cached_property
    def _optimal_policy(self) -> IntArray:
        """Actions with shape (n_stores, n_seasons, n_stock_levels)."""
        stock = np.arange(self._capacity + 1)
        profit, next_stock = self._compute_outcomes(
            stock[:, None, None], self._orders[:, None], np.arange(40)
        )
        values = np.zeros((30, 3, len(stock)))
        for _ in range(VALUE_ITERATION_SWEEPS):
            targets = profit + self.gamma * (self._season_transitions @ values)[:, :, next_stock]
            q_values = np.einsum("ijsad,ijd->ijsa", targets, self._demand_probabilities)
            values = q_values.max(axis=-1)
        return np.asarray(q_values.argmax(axis=-1))

    def compute_optimal_actions(self, states: Columns) -> IntArray:
        stock = states["stock"].astype(int)
        return np.asarray(self._optimal_policy[states["_store"], states["_season"], stock])

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        return mix_with_uniform(2 * (states["stock"] < 6).astype(np.int64), 4, 0.4)
