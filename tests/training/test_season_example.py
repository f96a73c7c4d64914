import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from scipy.stats import binom

EXAMPLE = Path(__file__).parents[2] / "examples" / "season_pricing.py"
DEMAND = {price: binom.pmf(range(4), 3, 1 - price / 130).tolist() for price in (40, 60, 80, 100, 120)}


@cache
def solve_season(stock, days_left):
    """Return the optimal expected revenue and price, by recursion."""

    def compute_revenue(price):
        sales = [min(demand, stock) for demand in range(4)]
        returns = [price * sold + solve_season(stock - sold, days_left - 1)[0] for sold in sales]
        return sum(probability * value for probability, value in zip(DEMAND[price], returns, strict=True))

    return max((compute_revenue(price), price) for price in DEMAND) if stock and days_left else (0, None)


def test_the_example_serves_the_optimal_prices(service):
    environment = os.environ | {"QDEPOT_URL": service.url}
    output = subprocess.check_output([sys.executable, EXAMPLE], env=environment, text=True)
    assert float(re.search(r"revenue: (.*)", output)[1]) == pytest.approx(solve_season(20, 30)[0], abs=0.01)
    assert [list(map(int, prices.split())) for prices in re.findall(r"tickets: (.*)", output)] == [
        [solve_season(stock, days_left)[1] for stock in (20, 10, 2)] for days_left in (30, 10, 2)
    ]
    assert len(EXAMPLE.read_text().splitlines()) < 30
