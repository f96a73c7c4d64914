import json
import subprocess
import sys
from pathlib import Path

import pytest

GENERATOR = Path(__file__).parents[2] / "examples" / "make_offer_log.py"
COLUMN_FLAGS = ("--state", "*", "--action", "offer", "--reward", "profit", "--one-step")


def write_offer_log(row_count):
    Path("offers.csv").write_bytes(subprocess.check_output([sys.executable, GENERATOR, str(row_count)]))


def test_one_command_prints_the_rules_of_a_raw_csv(qdepot, name):
    write_offer_log(900)
    output = qdepot("train", "offers.csv", "--policy", name, *COLUMN_FLAGS, "--max-leaves", 2).out
    assert "a tree with 2 leaves" in output and "free_shipping" in output
    assert output.endswith(qdepot("rules", name).out)
    assert qdepot("rules", name, "--format", "sql").out.startswith("CASE\n  WHEN ")
    assert len(json.loads(qdepot("rules", name, "--json").out)["rules"]) == 2
    assert "extrapolated" in qdepot("act", name, "29,ios,1e9,,false,city-1,20,4").err


@pytest.mark.slow
def test_readme_shows_the_true_rules_of_its_example(qdepot, name):
    write_offer_log(12_000)
    qdepot("train", "offers.csv", "--policy", name, *COLUMN_FLAGS, "--seed", 1)
    rules = json.loads(qdepot("rules", name, "--json").out)["rules"]
    readme = (GENERATOR.parents[1] / "README.md").read_text()
    assert len(rules) == 5 and all(f"  {rule['when']}\n" in readme for rule in rules)
