"""Peer learners: Vowpal Wabbit for one step, and fitted Q-iteration with LightGBM."""

import json
import sys
from typing import Any

import lightgbm
import numpy as np
import vowpalwabbit

from benchmarks.wide.cases import SIMULATORS, measure_gap_closed
from benchmarks.wide.encoding import ColumnEncoder
from benchmarks.wide.simulator import Columns, FloatArray, IntArray, Policy, Simulator, WideLog

MAX_Q_ITERATIONS = 20
LIGHTGBM_SETTINGS: dict[str, dict[str, Any]] = {
    "lightgbm_default": {},
    "lightgbm_regularised": {"num_leaves": 6, "min_data_in_leaf": 100},
}
VOWPAL_WABBIT_SETTINGS = {"vw_default": "", "vw_low_rate": "--learning_rate 0.05"}


def train_lightgbm(simulator: Simulator, log: WideLog, parameters: dict[str, Any]) -> Policy:
    """Run fitted Q-iteration with one model of 100 trees for each action.

    The policy is given the true support of the behaviour policy, which the tree learner has to estimate.
    """
    encoder = ColumnEncoder(log.states)
    features = encoder.encode_columns(log.states)
    next_features = encoder.encode_columns(log.next_states)[~log.terminated]
    masks = [log.actions == action for action in range(len(simulator.action_names))]
    parameters = {"objective": "regression", "verbose": -1, "num_threads": 1, **parameters}
    categorical = np.flatnonzero(encoder.is_categorical).tolist()
    models: list[Any] = []

    def predict_q(matrix: FloatArray) -> FloatArray:
        return np.column_stack([model.predict(matrix, num_threads=1) for model in models])

    for _ in range(min(simulator.max_steps, MAX_Q_ITERATIONS)):
        targets = log.rewards.copy()
        if models:
            targets[~log.terminated] += simulator.gamma * predict_q(next_features).max(axis=1)
        datasets = [
            lightgbm.Dataset(features[mask], targets[mask], categorical_feature=categorical) for mask in masks
        ]
        models[:] = [lightgbm.train(parameters, dataset) for dataset in datasets]

    def select_actions(states: Columns) -> IntArray:
        is_supported = simulator.compute_behaviour_probabilities(states) > 0
        q_values = np.where(is_supported, predict_q(encoder.encode_columns(states)), -np.inf)
        return np.asarray(q_values.argmax(axis=1))

    return select_actions


def train_vowpal_wabbit(simulator: Simulator, log: WideLog, options: str) -> Policy:
    """Train `--cb` for one pass, with numbers both standardised and as decile indicators."""
    numbers = {name: values for name, values in log.states.items() if values.dtype.kind == "f"}
    deciles = {name: np.nanquantile(values, np.arange(1, 10) / 10) for name, values in numbers.items()}

    def format_examples(states: Columns) -> list[str]:
        tokens = []
        for name, values in states.items():
            if name in numbers:
                scores = np.nan_to_num((values - np.nanmean(numbers[name])) / np.nanstd(numbers[name]))
                tokens.append([f"{name}:{score:.3f}" for score in scores.tolist()])
                values = np.where(np.isnan(values), -1, np.searchsorted(deciles[name], values))
            tokens.append([f"{name}={value}" for value in values.tolist()])
        return ["| " + " ".join(row) for row in zip(*tokens, strict=True)]

    workspace = vowpalwabbit.Workspace(f"--cb {len(simulator.action_names)} --quiet {options}")
    costs = (log.rewards.mean() - log.rewards) / log.rewards.std()
    for action, cost, propensity, example in zip(
        log.actions, costs, log.propensities, format_examples(log.states), strict=True
    ):
        workspace.learn(f"{action + 1}:{cost}:{propensity} {example}")

    def select_actions(states: Columns) -> IntArray:
        return np.array([workspace.predict(example) - 1 for example in format_examples(states)])

    return select_actions


def measure_peers(name: str, row_count: int, seed: int) -> dict[str, float]:
    """Return the gap that each library closes, with the better of its settings."""
    simulator = SIMULATORS[name]
    log, libraries = (
        simulator.generate_log(row_count, seed),
        {"LightGBM": (train_lightgbm, LIGHTGBM_SETTINGS)},
    )
    if simulator.max_steps == 1:
        libraries["Vowpal Wabbit"] = train_vowpal_wabbit, VOWPAL_WABBIT_SETTINGS
    return {
        library: max(measure_gap_closed(name, train(simulator, log, value)) for value in settings.values())
        for library, (train, settings) in libraries.items()
    }


if __name__ == "__main__":
    print(json.dumps(measure_peers(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
