import csv
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.logs import reference_mdps

EXAMPLES = Path(__file__).parents[2] / "examples" / "inventory"
SHOP = reference_mdps.make_inventory_mdp()


def run_script(script, service):
    environment = os.environ | {"QDEPOT_URL": service.url}
    return subprocess.check_output([sys.executable, EXAMPLES / script], env=environment, text=True)


def compute_gap_closed(orders):
    """Return the fraction of the gap from the baseline to the optimum, on the true model."""
    old, best = SHOP.compute_mean_value(SHOP.baseline_policy), SHOP.compute_mean_value(SHOP.optimal_policy)
    return (SHOP.compute_mean_value(np.array(orders.split(), int)) - old) / (best - old)


def test_orders_file_matches_the_generator():
    with (EXAMPLES / "orders.csv").open() as file:
        saved = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    assert saved == list(runpy.run_path(EXAMPLES / "shop.py")["generate_log"]())


def test_offline_policy_beats_the_baseline(service):
    output = run_script("from_log.py", service)
    old, new = map(float, re.findall(r"Profit a day.*: +(.*)", output))
    assert new > 1.3 * old
    assert compute_gap_closed(re.search(r"and so on: (.*)", output)[1]) > 0.75


@pytest.mark.slow
def test_live_loop_finds_actions_that_the_baseline_never_took(service):
    first, *_, last = re.findall(r"Version (\d+) .* orders (.*)", run_script("live_loop.py", service))
    assert (first[0], compute_gap_closed(first[1])) == ("1", 0)
    assert max(map(int, last[1].split())) > SHOP.baseline_policy.max()
    assert compute_gap_closed(last[1]) > 0.5
