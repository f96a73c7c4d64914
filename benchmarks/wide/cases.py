"""The simulators by name, with the size of each one's log."""

from functools import cache

from benchmarks.wide.continuing import MachineWear, StoreInventory
from benchmarks.wide.episodic import Clearance, PaymentRetry, TrialConversion
from benchmarks.wide.one_step import Offers, Pricing, PureNoise, TicketRouting
from benchmarks.wide.simulator import Policy, Simulator

TUNED_ROWS = {
    "offers": 100_000,
    "payment_retry": 200_000,
    "machine_wear": 40_000,
    "trial_conversion": 60_000,
    "pricing": 50_000,
}
HELD_OUT_ROWS = {"ticket_routing": 30_000, "clearance": 60_000, "store_inventory": 40_000}
_CLASSES = (
    Offers,
    PaymentRetry,
    MachineWear,
    TrialConversion,
    Pricing,
    TicketRouting,
    Clearance,
    StoreInventory,
    PureNoise,
)
SIMULATORS: dict[str, Simulator] = {cls.name: cls() for cls in _CLASSES}


@cache
def evaluate_references(name: str) -> tuple[float, float]:
    """Return the values of the behaviour policy and of the optimum."""
    return SIMULATORS[name].evaluate_behaviour(), SIMULATORS[name].evaluate_optimum()


def measure_gap_closed(name: str, policy: Policy) -> float:
    behaviour, optimum = evaluate_references(name)
    return (SIMULATORS[name].evaluate_policy(policy) - behaviour) / (optimum - behaviour)
