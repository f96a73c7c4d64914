"""A family of contextual bandits. Seeds from 100 are for tuning, and the benchmark uses lower ones."""

import numpy as np
from scipy.special import expit

from benchmarks.wide.one_step import Offers
from benchmarks.wide.simulator import Columns, FloatArray, count_rows


class RandomOffers(Offers):
    """The 10 mixed-type columns and 5 actions of `Offers`, with effects that are drawn from `seed`.

    Each action but the first has an offset, a gain in a segment of one or two conditions, and a slope.
    """

    def __init__(self, seed: int) -> None:
        self.name, self._seed = f"random_offers_{seed}", seed

    def compute_expected_rewards(self, states: Columns) -> FloatArray:
        rng = np.random.default_rng(self._seed)
        days = np.nan_to_num(states["days_since_order"], nan=40)
        numbers = [(states["age"] - 49) / 18, (np.log(states["basket"]) - 3.6) / 0.9, np.log1p(days) - 3.2]

        def draw_condition() -> np.ndarray:
            conditions = [number > rng.uniform(-0.6, 0.6) for number in numbers]
            conditions += [states["device"] == rng.choice(["ios", "android", "desktop"]), states["is_member"]]
            conditions.append(np.isnan(states["days_since_order"]))
            return conditions[rng.integers(len(conditions))] ^ (rng.random() < 0.5)

        effects = [np.zeros(count_rows(states))]
        for _ in self.action_names[1:]:
            segment = np.all([draw_condition() for _ in range(rng.integers(1, 3))], axis=0)
            slope = rng.normal(0, 0.2) * numbers[rng.integers(len(numbers))]
            effects.append(rng.uniform(-0.5, -0.1) + rng.uniform(0.6, 1.2) * segment + slope)
        baseline = -3.1 + 0.4 * states["is_member"] + 0.15 * numbers[1]
        return np.asarray(expit(baseline[:, None] + np.column_stack(effects)))
