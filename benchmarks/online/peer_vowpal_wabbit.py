"""Runs in the peer's environment: prints the regret of each Vowpal Wabbit setting on the problem in a file.

The peer learns after every decision, and gets each number both standardized and as a decile.
"""

import json
import sys

import numpy as np
import vowpalwabbit

SETTINGS = (
    "--epsilon 0.05",
    "--epsilon 0.1 --learning_rate 0.05",
    "--squarecb",
    "--squarecb --gamma_scale 1000 --learning_rate 0.05",
)


def measure_regret(setting: str, contexts: list[str], means: np.ndarray, rewards: np.ndarray) -> float:
    workspace = vowpalwabbit.Workspace(f"--cb_explore_adf -q sa --quiet {setting}")
    actions, regret = [f"|a action{index}" for index in range(means.shape[1])], 0.0
    for row, (context, draw) in enumerate(
        zip(contexts, np.random.default_rng(0).random(len(means)), strict=True)
    ):
        examples = workspace.parse([f"shared |s {context}", *actions])
        probabilities = np.array(workspace.predict(examples))
        action = int((probabilities.cumsum()[:-1] <= draw).sum())
        examples[action + 1].set_label_string(f"0:{-rewards[row, action]}:{probabilities[action]}")
        workspace.learn(examples)
        workspace.finish_example(examples)
        regret += means[row].max() - means[row, action]
    return float(regret)


if __name__ == "__main__":
    with np.load(sys.argv[1]) as problem:
        arguments = problem["contexts"].tolist(), problem["means"], problem["rewards"]
    print(json.dumps({setting: measure_regret(setting, *arguments) for setting in SETTINGS}))
