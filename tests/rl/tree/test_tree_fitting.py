"""The tree learner, on seeded logs with known policies and values."""

from dataclasses import replace

import numpy as np
import pytest

from qdepot.rl.tree.binning import encode_features, find_shortest_decimal
from qdepot.rl.tree.config import TreeConfig
from qdepot.rl.tree.feature_types import is_order_meaningless
from qdepot.rl.tree.fitting import fit_tree
from qdepot.rl.tree.nodes import RawSplit, assign_leaves
from qdepot.rl.tree.transitions import RawTransitions


def build_rows(features, actions, rewards, **fields):
    return RawTransitions(features, np.zeros(features.shape[1], dtype=bool), actions, rewards, 2, **fields)


def build_threshold_rows(row_count, seed=0):
    """Action 1 gains 1 above x0 = 0.6 and loses 1 below it. x1 shifts both actions equally."""
    rng = np.random.default_rng(seed)
    features, actions = rng.random((row_count, 3)), rng.integers(2, size=row_count)
    rewards = actions * np.sign(features[:, 0] - 0.6) + 3 * features[:, 1] + rng.normal(0, 0.3, row_count)
    return build_rows(features, actions, rewards)


def select_actions(fit, features):
    codes = encode_features(fit.bins, np.asarray(features, dtype=float))
    return fit.policy.leaf_actions[assign_leaves(fit.policy.root, codes)].tolist()


@pytest.mark.parametrize("reward_scale", [1e-9, 1e9])
def test_one_threshold_is_recovered_with_its_advantages(reward_scale):
    rows, progress = build_threshold_rows(4000), []
    fit = fit_tree(replace(rows, rewards=rows.rewards * reward_scale), on_progress=progress.append)
    assert fit.export_splits() == [RawSplit(0, 0.6, [], True), None, None]
    assert fit.policy.feature_importance.tolist() == [1, 0, 0]
    differences = np.diff(fit.policy.advantages).ravel() * fit.reward_scale / reward_scale
    assert differences == pytest.approx([-1, 1], abs=0.07)
    assert progress == sorted(progress) and progress[-1] == 1


def test_categories_and_null_are_grouped_by_their_best_action():
    rng = np.random.default_rng(0)
    labels, actions = rng.integers(31, size=900).astype(float), rng.integers(2, size=900)
    rewards = actions * np.where(labels % 3 == 0, 1.0, -1.0) + rng.normal(0, 0.3, 900)
    labels[labels == 30] = np.nan
    fit = fit_tree(RawTransitions(labels[:, None], np.array([True]), actions, rewards, 2))
    assert fit.export_splits()[0] == RawSplit(0, None, list(range(0, 30, 3)), True)
    assert select_actions(fit, [[np.nan], [1000]]) == [1, 0]


def test_an_action_is_not_chosen_where_it_was_never_logged():
    rng = np.random.default_rng(0)
    features = rng.integers(10, size=(900, 2)).astype(float)
    actions = rng.integers(2, size=900) * (features[:, 0] < 7)
    fit = fit_tree(build_rows(features, actions, actions + rng.normal(size=900)))
    assert select_actions(fit, [[6, 0], [7, 0]]) == [1, 0]


@pytest.mark.parametrize("gamma", [0.9, 0.9995])
def test_continuing_values_match_the_closed_form(gamma):
    """Action 1 costs 1 and leads to state 1, which pays 3. So V(1) = 2 / (1 - gamma) and V(0) = V(1) - 3."""
    states, actions = np.random.default_rng(0).integers(2, size=(2, 900))
    rows = build_rows(
        1.0 * states[:, None], actions, 3.0 * states - actions, next_features=1.0 * actions[:, None]
    )
    fit = fit_tree(rows, gamma=gamma)
    assert fit.policy.leaf_actions.tolist() == [1]
    values = fit.predict_values(np.array([[0.0], [1.0]]))
    assert values == pytest.approx(2 / (1 - gamma) - np.array([3, 0]), rel=0.01)


def test_row_weights_select_the_policy_and_survive_subsampling():
    rows, is_old = build_threshold_rows(4000), np.arange(4000) < 3000
    rewards, weights = np.where(is_old, -rows.rewards, rows.rewards), np.where(is_old, 1e-4, 1)
    fit = fit_tree(replace(rows, rewards=rewards, weights=weights), config=TreeConfig(max_model_rows=1500))
    assert select_actions(fit, [[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]) == [0, 1]


@pytest.mark.parametrize(
    ("lower", "upper", "expected"), [(0.5912, 0.6104, 0.6), (32, 33, 32), (-0.3, 4, 0), (1234, 1391, 1300)]
)
def test_thresholds_have_few_digits(lower, upper, expected):
    assert find_shortest_decimal(lower, upper) == expected


def test_identifiers_are_told_from_quantities():
    rng = np.random.default_rng(0)
    levels, actions, noise = (
        rng.integers(60, size=20_000),
        rng.integers(2, size=20_000),
        rng.normal(size=20_000),
    )
    effects = {
        "random": rng.normal(0, 0.5, 60),
        "none": np.zeros(60),
        "step": 5.0 * (np.arange(60) > 20),
        "curve": np.arange(60) ** 2.0,
    }
    results = {
        name: is_order_meaningless(levels, actions, effect[levels] * actions + noise)
        for name, effect in effects.items()
    }
    assert results == {"random": True, "none": False, "step": False, "curve": False}
