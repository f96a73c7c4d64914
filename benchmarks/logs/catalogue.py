"""The log families of the benchmark. The learner's settings were chosen on the tuning families alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.logs import biased_families as biased
from benchmarks.logs import families, reference_mdps, structured_families
from benchmarks.logs.reference_mdps import ReferenceMdp
from benchmarks.logs.scenarios import Scenario


class Family(NamedTuple):
    sample_scenario: Callable[[int], Scenario]
    row_counts: tuple[int, ...]
    kind: str
    """`plain`, `biased` or `rare loss`."""


def _make_plain(sample_mdp: Callable[[int], ReferenceMdp], *row_counts: int, kind: str = "plain") -> Family:
    return Family(lambda seed: Scenario((sample_mdp(seed),)), row_counts or (500, 2000, 20_000), kind)


def _make_biased(sample_scenario: Callable[..., Scenario], **settings: object) -> Family:
    return Family(partial(sample_scenario, **settings), (5000, 20_000), "biased")


TUNING = {
    "shops": _make_plain(families.sample_shop_mdp),
    "machines": _make_plain(families.sample_machine_mdp),
    "retries": _make_plain(families.sample_retry_mdp),
    "inventory": _make_plain(lambda _: reference_mdps.make_inventory_mdp()),
    "payments": _make_plain(lambda _: reference_mdps.make_payment_mdp()),
    "repair": _make_plain(lambda _: reference_mdps.make_repair_mdp()),
    "rare losses": _make_plain(lambda seed: families.sample_gamble_mdp(2 * seed), kind="rare loss"),
    "rare gains": _make_plain(lambda seed: families.sample_gamble_mdp(2 * seed + 1)),
    "routing": _make_plain(lambda _: reference_mdps.make_routing_mdp()),
    "random MDPs": _make_plain(lambda seed: reference_mdps.make_random_mdp(40, 4, seed)),
    "sparse goal": _make_plain(structured_families.sample_goal_mdp, 200, 500, 2000),
    "maze": _make_plain(structured_families.sample_maze_mdp, 200, 500, 2000),
    "patrol": _make_plain(structured_families.sample_patrol_mdp),
    "replacement": _make_plain(structured_families.sample_replacement_mdp),
    "mixed amounts": _make_plain(structured_families.sample_amounts_mdp),
    "binary covariate": _make_biased(biased.sample_confounded_offers, source="covariate"),
    "amount inside a bin": _make_biased(biased.sample_confounded_amounts),
    "base rate, step": _make_biased(biased.sample_base_rate_drift, is_gradual=False),
    "best action, step": _make_biased(biased.sample_best_action_drift, is_gradual=False),
}
HELD_OUT = {
    "river": _make_plain(structured_families.sample_river_mdp),
    "autoscaling": _make_plain(structured_families.sample_autoscaling_mdp),
    "markdown": _make_plain(structured_families.sample_markdown_mdp),
    "lake, under 50 episodes": _make_plain(structured_families.sample_lake_mdp, 150, 300),
    "admission": _make_plain(structured_families.sample_admission_mdp),
    "battery": _make_plain(structured_families.sample_battery_mdp),
    "escalation": _make_plain(structured_families.sample_escalation_mdp),
    "dosing": _make_plain(structured_families.sample_dosing_mdp),
    "credit": _make_plain(structured_families.sample_credit_mdp, kind="rare loss"),
    "continuous covariate": _make_biased(biased.sample_confounded_offers, source="covariate", levels=60),
    "propensities": _make_biased(biased.sample_confounded_offers, source="propensity", levels=60),
    "covariate, several steps": _make_biased(biased.sample_confounded_retries, source="covariate"),
    "base rate, gradual": _make_biased(biased.sample_base_rate_drift, is_gradual=True),
    "best action, gradual": _make_biased(biased.sample_best_action_drift, is_gradual=True),
    "price change": _make_biased(biased.sample_price_drift),
    "propensities, several steps": _make_biased(biased.sample_confounded_retries, source="propensity"),
    "inside a bin, several steps": _make_biased(biased.sample_confounded_retries, source="bin"),
    "one huge gain": Family(partial(biased.sample_outlier, sign=1), (2000, 20_000), "biased"),
    "one huge loss": Family(partial(biased.sample_outlier, sign=-1), (2000, 20_000), "biased"),
}
