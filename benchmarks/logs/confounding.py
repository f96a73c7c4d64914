"""How often the check of unmapped columns rejects a log: without a confounder, and with each kind."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.logs import biased_families
from benchmarks.logs.catalogue import HELD_OUT
from benchmarks.logs.reference_mdps import train_policy
from benchmarks.logs.scenarios import Scenario
from benchmarks.logs.unmapped_columns import CONFOUNDED, SHUFFLED, START_TIME, Table, parse_table
from benchmarks.results import BenchmarkResult
from qdepot.errors import Confounded

_SEEDS = range(9300, 9312)
_SEEDS_PER_KIND, _ROW_COUNT = 5, 20_000


def make_extra_columns(
    state: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    next_state: np.ndarray,
    rng: np.random.Generator,
) -> Table:
    """Return 20 columns, none of which confounds: ids, noise, instruments, pure predictors and outcomes.

    Only `revenue` and `converted` have names that mark an outcome.
    """
    count, noise = len(reward), rng.standard_normal((6, len(reward))).round(3)
    unnamed = [
        np.arange(count),
        np.arange(count) // 50,
        action * 2.5,
        next_state < 0,
        next_state,
        reward > np.median(reward),
        reward > 0,
        state + noise[0],
        action + noise[1],
        *noise[2:5],
        START_TIME + rng.integers(10**7, size=count),
        rng.integers(count // 10, size=count),
        *(np.char.add("v", rng.integers(size, size=count).astype(str)) for size in (2, 7, 60, count // 5)),
    ]
    return {f"x{index}": column for index, column in enumerate(unnamed)} | {
        "revenue": reward + 0.3 * reward.std() * action,
        "converted": reward + reward.std() * noise[5] > reward.mean(),
    }


def is_rejected(scenario: Scenario, row_count: int, seed: list[int]) -> bool:
    rows = scenario.sample_rows(row_count, seed)
    columns = make_extra_columns(
        rows.state, rows.action, rows.reward, rows.next_state, np.random.default_rng([0, *seed])
    )
    extra = parse_table(
        {"state": rows.state, "action": rows.action, "reward": rows.reward} | columns, one_step=True
    )
    transitions = scenario.to_transitions(rows)
    transitions = replace(
        transitions,
        unmapped=transitions.unmapped | extra.unmapped,
        unordered_time_columns=extra.unordered_time_columns,
    )
    try:
        train_policy(transitions, **scenario.request)
    except Confounded:
        return True
    return False


def check_kind(
    sample_table: Callable[[np.random.Generator, int], Table], role: str, seed: int
) -> tuple[bool, bool]:
    """Return whether the error names the columns, and whether giving them `role` yields the best policy."""
    table = sample_table(rng := np.random.default_rng(seed), _ROW_COUNT)
    names = sorted({"first", "second", "created"} & table.keys())
    table |= make_extra_columns(table["state"], table["action"] == "B", table["reward"], -table["done"], rng)
    try:
        train_policy(parse_table(table))
    except Confounded as error:
        is_named = set(names) <= set(error.extensions["columns"])
    else:
        is_named = False
    try:
        return is_named, not train_policy(parse_table(table, **{role: ",".join(names)})).table.policy.any()
    except Confounded:
        return is_named, False


def measure(seeds: range = _SEEDS) -> Iterator[BenchmarkResult]:
    families = [family for family in HELD_OUT.values() if family.kind != "biased"]
    rejections = [
        is_rejected(family.sample_scenario(seed), row_count, [index, seed, row_count])
        for index, family in enumerate(families)
        for seed in seeds
        for row_count in (2000, _ROW_COUNT)
    ]
    figure, met = f"{sum(rejections)} of {len(rejections)} rejected", bool(np.mean(rejections) < 0.02)
    yield BenchmarkResult("No confounder", figure, target="under 2%", met=met)
    rejections = [
        is_rejected(
            biased_families.sample_confounded_offers(seed, "unmapped", levels), _ROW_COUNT, [seed, levels]
        )
        for seed in seeds
        for levels in (2, 60)
    ]
    yield BenchmarkResult("Confounder: one column", f"{sum(rejections)} of {len(rejections)} rejected")
    for label, kinds, role in (
        ("Confounder", CONFOUNDED, "covariates"),
        ("Shuffled, drift", SHUFFLED, "time"),
    ):
        for index, (name, sample_table) in enumerate(kinds.items()):
            results = [check_kind(sample_table, role, 100 * seed + index) for seed in seeds[:_SEEDS_PER_KIND]]
            named_count, right_count = np.sum(results, axis=0)
            figure = f"{named_count} of {len(results)} rejected by name; {right_count} right with `{role}=`"
            yield BenchmarkResult(f"{label}: {name}", figure)
