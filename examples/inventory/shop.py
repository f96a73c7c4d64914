"""A simulated shop, as a placeholder for your own process. Run it to regenerate orders.csv."""

import csv
import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path

CAPACITY = 20
ORDERS = range(11)
DEMANDS = range(16)
DEMAND_WEIGHTS = [4**demand / math.factorial(demand) for demand in DEMANDS]  # Poisson, 4 a day.

Policy = Callable[[int], int]


def get_baseline_order(stock: int) -> int:
    """Order up to one day's mean demand, which incurs the delivery cost nearly every day."""
    return max(0, 4 - stock)


def add_exploration(policy: Policy, epsilon: float, seed: int) -> Policy:
    """Return `policy` with a random order on a fraction `epsilon` of the days."""
    rng = random.Random(seed)
    return lambda stock: rng.choice(ORDERS) if rng.random() < epsilon else policy(stock)


def simulate_days(policy: Policy, days: int, seed: int) -> Iterator[dict[str, float]]:
    """Yield a row a day. An item sells for 5 and costs 2, a delivery costs 4, and holding an item 0.2."""
    rng, stock = random.Random(seed), 0
    for _ in range(days):
        order = policy(stock)
        available = min(CAPACITY, stock + order)
        sold = min(available, rng.choices(DEMANDS, DEMAND_WEIGHTS)[0])
        profit = 5 * sold - 2 * order - 4 * (order > 0) - 0.2 * (available - sold)
        yield {"state": stock, "action": order, "reward": round(profit, 2), "next_state": available - sold}
        stock = available - sold


def estimate_daily_profit(policy: Policy, days: int = 20_000) -> float:
    return sum(row["reward"] for row in simulate_days(policy, days, seed=-1)) / days


def generate_log() -> Iterator[dict[str, float]]:
    """Return the shop's log: the baseline policy, with a random order on 30% of the days."""
    return simulate_days(add_exploration(get_baseline_order, 0.3, seed=1), 5000, seed=2)


if __name__ == "__main__":
    with Path(__file__).with_name("orders.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["state", "action", "reward", "next_state"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(generate_log())
