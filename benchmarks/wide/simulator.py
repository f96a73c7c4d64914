"""The simulator interface, log generation and Monte Carlo policy evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
"""Raw columns by name. Null is NaN in a float column and "" in a string column."""
Policy = Callable[[Columns], IntArray]

LATENT_PREFIX = "_"
"""Columns with this prefix are internal to the simulator: neither logs nor policies receive them."""
EVALUATION_SEED = 987_654_321


@dataclass(frozen=True)
class Step:
    expected_rewards: FloatArray
    rewards: FloatArray
    next_states: Columns
    terminated: BoolArray


@dataclass(frozen=True)
class WideLog:
    """Transitions ordered by episode, then by step."""

    states: Columns
    actions: IntArray
    propensities: FloatArray
    rewards: FloatArray
    next_states: Columns
    terminated: BoolArray
    episode_ids: IntArray


class Simulator(ABC):
    """A vectorised MDP. `step` draws the same random numbers whatever the actions are."""

    name: str
    action_names: tuple[str, ...]
    gamma = 1.0
    max_steps = 1
    evaluation_episodes = 50_000

    @abstractmethod
    def sample_states(self, count: int, rng: np.random.Generator) -> Columns: ...

    @abstractmethod
    def step(self, states: Columns, actions: IntArray, rng: np.random.Generator) -> Step: ...

    @abstractmethod
    def compute_optimal_actions(self, states: Columns) -> IntArray: ...

    def compute_behaviour_probabilities(self, states: Columns) -> FloatArray:
        """Return the logging policy, with shape (n_rows, n_actions). The default is uniform."""
        return np.full((count_rows(states), len(self.action_names)), 1 / len(self.action_names))

    def generate_log(self, row_count: int, seed: int) -> WideLog:
        """Return the first `row_count` transitions of independent episodes of the behaviour policy."""
        rng = np.random.default_rng(seed)
        episode_count = row_count if self.max_steps < 10 else 2 * row_count // self.max_steps + 1
        states = self.sample_states(episode_count, rng)
        is_running = np.ones(episode_count, dtype=bool)
        records = []
        for _ in range(self.max_steps):
            probabilities = self.compute_behaviour_probabilities(states)
            actions = sample_rows(probabilities, rng)
            step = self.step(states, actions, rng)
            records.append(
                (is_running, states, actions, probabilities[np.arange(episode_count), actions], step)
            )
            states, is_running = step.next_states, is_running & ~step.terminated
        masks, all_states, all_actions, propensities, steps = zip(*records, strict=True)
        episode_ids, step_indices = (index[:row_count] for index in np.nonzero(np.array(masks).T))

        def gather_rows(arrays: Any) -> NDArray[Any]:
            return np.asarray(np.array(list(arrays))[step_indices, episode_ids])

        names = list(drop_latent_columns(states))
        return WideLog(
            states={name: gather_rows(columns[name] for columns in all_states) for name in names},
            actions=gather_rows(all_actions),
            propensities=gather_rows(propensities),
            rewards=gather_rows(step.rewards for step in steps),
            next_states={name: gather_rows(step.next_states[name] for step in steps) for name in names},
            terminated=gather_rows(step.terminated for step in steps),
            episode_ids=episode_ids,
        )

    def evaluate_policy(self, policy: Policy) -> float:
        """Return the mean discounted return, with common random numbers across calls."""
        return self._run_episodes(lambda states: policy(drop_latent_columns(states)))

    def evaluate_optimum(self) -> float:
        return self._run_episodes(self.compute_optimal_actions)

    def evaluate_behaviour(self) -> float:
        rng = np.random.default_rng(EVALUATION_SEED + 1)
        return self._run_episodes(
            lambda states: sample_rows(self.compute_behaviour_probabilities(states), rng)
        )

    def _run_episodes(self, policy: Policy) -> float:
        rng = np.random.default_rng(EVALUATION_SEED)
        states = self.sample_states(self.evaluation_episodes, rng)
        discounts = np.ones(self.evaluation_episodes)
        total = 0.0
        for _ in range(self.max_steps):
            step = self.step(states, policy(states), rng)
            total += float(np.mean(discounts * step.expected_rewards))
            states, discounts = step.next_states, discounts * self.gamma * ~step.terminated
        return total


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def drop_latent_columns(columns: Columns) -> Columns:
    return {name: values for name, values in columns.items() if not name.startswith(LATENT_PREFIX)}


def sample_rows(probabilities: FloatArray, rng: np.random.Generator) -> IntArray:
    """Draw one column index from each row of `probabilities`, by inverting its distribution function."""
    draws = rng.random((len(probabilities), 1))
    return np.asarray((probabilities.cumsum(axis=1)[:, :-1] <= draws).sum(axis=1))


def sample_zipf(category_count: int, count: int, rng: np.random.Generator) -> IntArray:
    frequencies = 1 / np.arange(3, category_count + 3)
    return rng.choice(category_count, count, p=frequencies / frequencies.sum())


def format_labels(prefix: str, codes: IntArray) -> NDArray[np.str_]:
    return np.array([f"{prefix}_{code}" for code in range(codes.max() + 1)])[codes]


def sample_irrelevant_columns(column_count: int, count: int, rng: np.random.Generator) -> Columns:
    """Return columns that cycle through numbers, labels, booleans, amounts with nulls and many labels."""
    samplers: list[Callable[[], NDArray[Any]]] = [
        lambda: rng.normal(50, 10, count).round(1),
        lambda: rng.choice(["north", "south", "east", "west", ""], count),
        lambda: rng.random(count) < 0.3,
        lambda: np.where(rng.random(count) < 0.2, np.nan, rng.lognormal(3, 1.5, count).round(2)),
        lambda: format_labels("code", sample_zipf(60, count, rng)),
    ]
    return {f"extra_{index}": samplers[index % len(samplers)]() for index in range(column_count)}


def mix_with_uniform(actions: IntArray, action_count: int, epsilon: float) -> FloatArray:
    return np.asarray((1 - epsilon) * np.eye(action_count)[actions] + epsilon / action_count)
