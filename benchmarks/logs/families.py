"""Families of MDPs whose sizes, rewards and behaviour policies are sampled from a seed."""

import numpy as np
from scipy.stats import poisson

from benchmarks.logs.reference_mdps import TERMINAL, ReferenceMdp


def sample_shop_mdp(seed: int) -> ReferenceMdp:
    """The baseline orders up to capacity, up to mean demand, a constant amount, or only at zero stock."""
    rng = np.random.default_rng([1, seed])
    capacity = int(rng.choice([10, 15, 20, 30]))
    max_order, demand = int(rng.choice([5, capacity // 2, capacity])), rng.uniform(0.12, 0.3) * capacity
    cost, delivery, holding, shortage = rng.uniform([0.2, 0, 0.01, 0], [0.6, 2, 0.08, 0.5])
    has_lead_time = rng.random() < 0.3

    def list_outcomes(stock: int, order: int):
        available = min(capacity, stock + order)
        for units, probability in enumerate(poisson.pmf(range(int(4 * demand) + 3), demand)):
            sold = min(stock if has_lead_time else available, units)
            spent = cost * order + delivery * (order > 0) + holding * (available - sold)
            yield probability, available - sold, sold - spent - shortage * (units - sold)

    stock = np.arange(capacity + 1)
    orders = [
        capacity - stock,
        demand - stock,
        np.full(capacity + 1, 0.6 * demand),
        max_order * (stock == 0),
    ][seed % 4]
    baseline_policy = orders.round().clip(0, max_order).astype(int)
    return ReferenceMdp.from_outcomes(
        max_order + 1, list_outcomes, baseline_policy, gamma=rng.choice([0.95, 0.99])
    )


def sample_machine_mdp(seed: int) -> ReferenceMdp:
    """The actions are run, service and replace. The baseline replaces never, at maximum or at any wear."""
    rng = np.random.default_rng([2, seed])
    max_wear = int(rng.choice([4, 7, 11]))
    failure_rate, wear_rate, loss, price, service = rng.uniform(
        [0.1, 0.15, 50, 15, 0.2], [0.5, 0.5, 300, 50, 0.5]
    )

    def list_outcomes(wear: int, action: int):
        if action == 0:
            p_failure, earned = failure_rate * (wear / max_wear) ** 2, 10 - 8 * wear / max_wear
            kept = [(1 - wear_rate, wear), (wear_rate, min(max_wear, wear + 1))]
            return [
                (p_failure, 0, -loss),
                *(((1 - p_failure) * probability, next_wear, earned) for probability, next_wear in kept),
            ]
        if action == 1:
            return [(0.8, max(0, wear - max_wear // 3), -service * price), (0.2, wear, -service * price)]
        return [(1, 0, -price)]

    baseline_policy = [[0] * (max_wear + 1), [0] * max_wear + [2], [0] + [2] * max_wear][seed % 3]
    return ReferenceMdp.from_outcomes(3, list_outcomes, baseline_policy, gamma=0.95)


def sample_retry_mdp(seed: int) -> ReferenceMdp:
    """A state is a kind of failure and an attempt. The actions give up, or retry in one of three ways."""
    rng = np.random.default_rng([3, seed])
    attempts, kinds = int(rng.choice([3, 5])), int(rng.choice([2, 3, 4]))
    success_rates, fees = rng.uniform(0.02, 0.6, (kinds, 3)), rng.uniform(0.02, 0.15, 3)

    def list_outcomes(state: int, action: int):
        if action == 0:
            return [(1, TERMINAL, 0)]
        kind, attempt = divmod(state, attempts)
        p_success, fee = success_rates[kind, action - 1] * 0.75**attempt, fees[action - 1]
        return [
            (p_success, TERMINAL, 1 - fee),
            (1 - p_success, TERMINAL if attempt == attempts - 1 else state + 1, -fee),
        ]

    return ReferenceMdp.from_outcomes(4, list_outcomes, [1] * (kinds * attempts))


def sample_gamble_mdp(seed: int) -> ReferenceMdp:
    """The baseline is optimal. The other actions have a lower mean, with a rare gain or a rare loss."""
    rng = np.random.default_rng([4, seed])
    states, actions, rare = int(rng.choice([5, 20])), int(rng.choice([2, 4])), rng.choice([0.03, 0.1])
    jump = (1.5 if seed % 2 else -1.5) / rare

    def list_outcomes(state: int, action: int):
        if action == 0:
            return [(0.5, TERMINAL, 0), (0.5, TERMINAL, 2)]
        common_reward = 0.5 - rare * jump
        return [
            (rare, TERMINAL, common_reward + jump),
            *(((1 - rare) / 2, TERMINAL, common_reward + noise) for noise in (-1, 1)),
        ]

    return ReferenceMdp.from_outcomes(actions, list_outcomes, [0] * states)
