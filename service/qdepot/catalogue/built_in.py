"""The definitions of the built-in environments."""

from dataclasses import replace

import numpy as np

from qdepot.catalogue import arguments, gridworld
from qdepot.catalogue.definition import EnvDefinition


def _make_edges(low: float, high: float, count: int) -> list[float]:
    return [round(edge, 6) + 0.0 for edge in np.linspace(low, high, count).tolist()]


_LAKE = EnvDefinition(
    "FrozenLake-v1",
    "Cross a slippery 4×4 lake, or one of your own, without falling into a hole.",
    arguments.LakeArguments,
    ("left", "down", "right", "up"),
)
_CLIFF = EnvDefinition(
    "CliffWalking-v1",
    "Walk to the far corner along the edge of a cliff.",
    arguments.CliffArguments,
    ("up", "right", "down", "left"),
)
_CART_POLE = EnvDefinition(
    "CartPole-v1",
    "Balance a pole on a cart for 500 steps.",
    arguments.CartPoleArguments,
    ("left", "right"),
    default_bins={
        "position": _make_edges(-1.6, 1.6, 5),
        "velocity": _make_edges(-1.2, 1.2, 5),
        "angle": _make_edges(-0.15, 0.15, 11),
        "angular_velocity": _make_edges(-1.2, 1.2, 11),
    },
)

DEFINITIONS = (
    EnvDefinition(
        "ThreeStates-v0",
        "The smallest example: the action is the next state, and state 2 is the goal.",
    ),
    EnvDefinition(
        "Gridworld-v0",
        "Walk from start to goal on a map of your own, with walls, pits and slips.",
        arguments.GridworldArguments,
        gridworld.ACTION_NAMES,
        ("row", "column"),
    ),
    EnvDefinition(
        "Taxi-v4",
        "Pick a passenger up and drop them off in a 5×5 town.",
        arguments.TaxiArguments,
        ("south", "north", "east", "west", "pickup", "dropoff"),
        is_simulated=lambda env_args: bool(env_args.get("fickle_passenger")),
    ),
    _LAKE,
    replace(
        _LAKE,
        id="FrozenLake8x8-v1",
        description="Cross a slippery 8×8 lake without falling into a hole.",
        arguments=arguments.LargeLakeArguments,
    ),
    _CLIFF,
    replace(
        _CLIFF,
        id="CliffWalkingSlippery-v1",
        description="Walk to the far corner along a cliff, where two moves in three go sideways.",
        arguments=arguments.SlipperyCliffArguments,
    ),
    EnvDefinition(
        "Blackjack-v1",
        "Hit or stick against the dealer.",
        arguments.BlackjackArguments,
        ("stick", "hit"),
        ("player_sum", "dealer_card", "usable_ace"),
        is_simulated=lambda _: True,
    ),
    replace(_CART_POLE, id="CartPole-v0", description="Balance a pole on a cart for 200 steps."),
    _CART_POLE,
    EnvDefinition(
        "MountainCar-v0",
        "Rock a weak car up a hill.",
        arguments.MountainCarArguments,
        ("left", "coast", "right"),
        default_bins={"position": _make_edges(-1.15, 0.45, 33), "velocity": _make_edges(-0.06, 0.06, 31)},
    ),
    EnvDefinition(
        "Acrobot-v1",
        "Swing the tip of a two-link chain above a line.",
        action_names=("negative", "none", "positive"),
        default_bins={
            "cos_1": [0.5],
            "sin_1": [0.0],
            "cos_2": [0.0],
            "sin_2": [0.0],
            "velocity_1": [-3.0, -1.0, 0.0, 1.0, 3.0],
            "velocity_2": [-5.0, -2.0, 0.0, 2.0, 5.0],
        },
    ),
)
