"""Families with sparse rewards, long trajectories, several features or mixed reward scales."""

from dataclasses import replace

import numpy as np
from scipy.stats import binom, poisson

from benchmarks.logs.reference_mdps import TERMINAL, ReferenceMdp

_MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


def _move_on_grid(state: int, move: tuple[int, int], side: int) -> int:
    row, column = np.clip(np.add(divmod(state, side), move), 0, side - 1)
    return int(row * side + column)


def _with_behaviour(mdp: ReferenceMdp, probabilities: np.ndarray) -> ReferenceMdp:
    return replace(mdp, action_probabilities=probabilities, baseline_policy=probabilities.argmax(axis=1))


def _with_perturbed_softmax(mdp: ReferenceMdp, temperature: float, rng: np.random.Generator) -> ReferenceMdp:
    """The behaviour policy is half a softmax of the optimal Q-values, and half random probabilities."""
    after = np.append(mdp.compute_values(mdp.optimal_policy), 0)[mdp.next_state]
    q = (mdp.probability * (mdp.reward + mdp.gamma * after)).sum(axis=2)
    q -= q.max(axis=1, keepdims=True)
    softmax = np.exp(q / np.abs(q).mean() / temperature)
    noise = rng.dirichlet([1.5] * mdp.shape[1], mdp.shape[0])
    return _with_behaviour(mdp, (softmax / softmax.sum(axis=1, keepdims=True) + noise) / 2)


def sample_goal_mdp(seed: int) -> ReferenceMdp:
    """A random graph of 50 states, in which only the goal gives a reward."""
    rng = np.random.default_rng([5, seed])

    def list_outcomes(state: int, action: int):
        targets = zip(rng.dirichlet([1] * 4), rng.choice(50, 4, replace=False), strict=True)
        return [(p, TERMINAL if target == 49 else target, float(target == 49)) for p, target in targets]

    return _with_perturbed_softmax(ReferenceMdp.from_outcomes(4, list_outcomes, [0] * 49, gamma=0.95), 1, rng)


def sample_maze_mdp(seed: int) -> ReferenceMdp:
    """A slippery 5 by 5 grid with a few walls and a goal in one corner."""
    rng = np.random.default_rng([6, seed])
    is_blocked = rng.random((25, 4)) < 0.1
    is_blocked[20:, 0] = is_blocked[:, 1] = False

    def list_outcomes(state: int, action: int):
        for turn, probability in enumerate([0.75, 0.1, 0.05, 0.1]):
            move = (action + turn) % 4
            target = state if is_blocked[state, move] else _move_on_grid(state, _MOVES[move], 5)
            yield probability, TERMINAL if target == 24 else target, float(target == 24)

    return _with_perturbed_softmax(ReferenceMdp.from_outcomes(4, list_outcomes, [0] * 24, gamma=0.95), 2, rng)


def sample_patrol_mdp(seed: int) -> ReferenceMdp:
    """A continuing task on a slippery grid with many self-transitions. Each pair has a fixed reward."""
    rng = np.random.default_rng([7, seed])
    rewards = rng.integers(5, size=(25, 5))

    def list_outcomes(state: int, action: int):
        for index, move in enumerate([(0, 0), *_MOVES]):
            yield 0.6 * (index == action) + 0.08, _move_on_grid(state, move, 5), rewards[state, action]

    baseline = rng.integers(5, size=25)
    return ReferenceMdp.from_outcomes(5, list_outcomes, baseline, gamma=0.95, epsilon=0.2, state_shape=(5, 5))


def sample_replacement_mdp(seed: int) -> ReferenceMdp:
    """Running costs grow with mileage. The behaviour policy replaces with a small, rising probability."""
    rng = np.random.default_rng([8, seed])
    wear_rate, cost, price = rng.uniform([0.4, 0.02, 6], [0.7, 0.05, 14])

    def list_outcomes(mileage: int, replaces: int):
        mileage, reward = (0, -price) if replaces else (mileage, -cost * mileage)
        return [(1 - wear_rate, mileage, reward), (wear_rate, min(39, mileage + 1), reward)]

    hazard = 0.6 / (1 + np.exp((rng.uniform(25, 40) - np.arange(40)) / 6))
    mdp = ReferenceMdp.from_outcomes(2, list_outcomes, [0] * 40, start_state=0)
    return _with_behaviour(mdp, np.column_stack([1 - hazard, hazard]))


def sample_amounts_mdp(seed: int) -> ReferenceMdp:
    """One step, with success rates near 25% on amounts from 1 to 100."""
    rng = np.random.default_rng([9, seed])
    amounts = 10 ** rng.uniform(0, 2, 20)
    rates = rng.uniform(0.1, 0.4, (20, 1)) + rng.normal(0, 0.05, 4) + rng.normal(0, 0.07, (20, 4))

    def list_outcomes(state: int, action: int):
        rate = np.clip(rates[state, action], 0.01, 0.9)
        return [(rate, TERMINAL, amounts[state]), (1 - rate, TERMINAL, 0)]

    return ReferenceMdp.from_outcomes(4, list_outcomes, [0] * 20, epsilon=0.6)


def sample_river_mdp(seed: int) -> ReferenceMdp:
    """One long trajectory in a chain. Swimming upstream often fails, and is rewarded only at the far end."""
    rng = np.random.default_rng([10, seed])
    length, success = int(rng.choice([6, 8])), rng.uniform(0.4, 0.6)

    def list_outcomes(state: int, swims: int):
        if not swims:
            return [(1, max(state - 1, 0), 5.0 * (state == 0))]
        ahead = (success, min(state + 1, length - 1), 1000.0 * (state == length - 1))
        return [ahead, (0.9 - success, state, 0), (0.1, max(state - 1, 0), 0)]

    mdp = ReferenceMdp.from_outcomes(2, list_outcomes, [0] * length, gamma=0.95)
    swims = rng.uniform(0.65, 0.9, length)
    return _with_behaviour(mdp, np.column_stack([1 - swims, swims]))


def sample_autoscaling_mdp(seed: int) -> ReferenceMdp:
    """One long trajectory. The state is a queue length and a load level, and the action a server count."""
    rng = np.random.default_rng([11, seed])
    server_cost, waiting_cost, rate = rng.uniform([0.01, 0.003, 0.7], [0.03, 0.01, 1.2])

    def list_outcomes(state: int, action: int):
        queue, load = divmod(state, 3)
        for arrivals, probability in enumerate(poisson.pmf(range(9), rate * (load + 1))):
            backlog = max(queue + arrivals - action - 1, 0)
            reward = -server_cost * (action + 1) - waiting_cost * (backlog + 5 * max(backlog - 7, 0))
            for level in range(3):
                yield probability * (0.8 if level == load else 0.1), min(backlog, 7) * 3 + level, reward

    baseline = [int(rng.integers(1, 4))] * 24
    return ReferenceMdp.from_outcomes(5, list_outcomes, baseline, gamma=0.95, state_shape=(8, 3))


def sample_markdown_mdp(seed: int) -> ReferenceMdp:
    """A selling season. The state is the week and the stock, and the action one of five prices."""
    rng = np.random.default_rng([12, seed])
    demand, elasticity, unit = rng.uniform([1, 0.3, 100], [3, 0.6, 5000])

    def list_outcomes(state: int, price: int):
        week, stock = divmod(state, 6)
        for units, probability in enumerate(poisson.pmf(range(10), demand * np.exp(-elasticity * price))):
            remaining = stock - units
            target = TERMINAL if week == 4 or remaining < 0 else (week + 1) * 6 + remaining
            yield probability, target, min(units, stock + 1) * unit * (1 + 0.5 * price)

    baseline = [int(rng.integers(5))] * 30
    return ReferenceMdp.from_outcomes(5, list_outcomes, baseline, gamma=1, epsilon=0.4, state_shape=(5, 6))


def sample_lake_mdp(seed: int) -> ReferenceMdp:
    """A slippery 4 by 4 grid from a fixed start, with two holes and a reward at the goal."""
    rng = np.random.default_rng([13, seed])
    holes = set(rng.choice([3, 5, 6, 9, 12], 2, replace=False))

    def list_outcomes(state: int, action: int):
        for turn, probability in ((0, 0.8), (1, 0.1), (3, 0.1)):
            target = _move_on_grid(state, _MOVES[(action + turn) % 4], 4)
            yield probability, TERMINAL if target == 15 or target in holes else target, float(target == 15)

    mdp = ReferenceMdp.from_outcomes(4, list_outcomes, [0] * 15, gamma=0.95, start_state=0)
    return _with_perturbed_softmax(mdp, 0.5, rng)


def sample_dosing_mdp(seed: int) -> ReferenceMdp:
    """One step. The best of six doses changes smoothly with two features."""
    rng = np.random.default_rng([14, seed])
    slopes, offset = rng.uniform(-0.5, 0.5, 2), rng.uniform(1.5, 3.5)

    def list_outcomes(state: int, dose: int):
        best = offset + slopes @ np.subtract(divmod(state, 6), 2.5)
        return [(1, TERMINAL, -0.2 * (dose - best) ** 2)]

    return ReferenceMdp.from_outcomes(6, list_outcomes, [2] * 36, noise=1, epsilon=0.5, state_shape=(6, 6))


def sample_credit_mdp(seed: int) -> ReferenceMdp:
    """One step. Skipping a check saves a fee and risks a rare loss, which costs more on average."""
    rng = np.random.default_rng([15, seed])
    states, rate, unit = int(rng.choice([3, 12])), rng.uniform(0.04, 0.08), 10 ** rng.uniform(0, 3)

    def list_outcomes(state: int, skips: int):
        loss = [(rate, TERMINAL, -1.6 * unit / rate)] if skips else []
        return [*loss, (1 - rate * skips, TERMINAL, unit * (1 + skips))]

    return ReferenceMdp.from_outcomes(2, list_outcomes, [0] * states, noise=unit / 2, epsilon=0.4)


def sample_admission_mdp(seed: int) -> ReferenceMdp:
    """One long trajectory. A request of one of four priorities is admitted to six servers, or rejected."""
    rng = np.random.default_rng([16, seed])
    prices, release_rate = np.sort(rng.uniform(1, 10, 4)) ** 1.5, rng.uniform(0.05, 0.12)

    def list_outcomes(state: int, admits: int):
        free, priority = divmod(state, 4)
        admits = admits and free > 0
        busy = 6 - free + admits
        for released, probability in enumerate(binom.pmf(range(busy + 1), busy, release_rate)):
            for next_priority in range(4):
                yield probability / 4, (6 - busy + released) * 4 + next_priority, admits * prices[priority]

    return ReferenceMdp.from_outcomes(2, list_outcomes, [1] * 28, epsilon=0.5, state_shape=(7, 4))


def sample_battery_mdp(seed: int) -> ReferenceMdp:
    """One long trajectory. The state is a charge and a price level; the actions sell, hold and buy."""
    rng = np.random.default_rng([17, seed])
    prices, persistence = np.sort(rng.uniform(20, 120, 5)), rng.uniform(0.2, 0.6)

    def list_outcomes(state: int, action: int):
        charge, level = divmod(state, 5)
        next_charge = int(np.clip(charge + action - 1, 0, 5))
        reward = (charge - next_charge) * prices[level] - 2 * (action != 1)
        for next_level in range(5):
            yield (
                (1 - persistence) / 5 + persistence * (next_level == level),
                next_charge * 5 + next_level,
                reward,
            )

    return ReferenceMdp.from_outcomes(3, list_outcomes, [1] * 30, epsilon=0.5, noise=5, state_shape=(6, 5))


def sample_escalation_mdp(seed: int) -> ReferenceMdp:
    """A ticket's severity moves up or down until it is solved, for +1, or lost, for -1."""
    rng = np.random.default_rng([18, seed])
    improvement = rng.uniform(0.25, 0.7, (3, 4))

    def list_outcomes(state: int, action: int):
        kind, severity = divmod(state, 6)
        rate = improvement[kind, action]
        better = (rate, state - 1, 0) if severity else (rate, TERMINAL, 1)
        return [better, (1 - rate, state + 1, 0) if severity < 5 else (1 - rate, TERMINAL, -1)]

    return ReferenceMdp.from_outcomes(4, list_outcomes, [0] * 18, gamma=1, epsilon=0.6, state_shape=(3, 6))
