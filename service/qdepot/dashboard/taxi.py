"""Lays out the states of Gymnasium's Taxi on its streets."""

import math
from typing import Any

import numpy as np

from qdepot.dashboard.labels import describe_states
from qdepot.policy.qtable import QTable
from qdepot.spaces.features import IntegerFeature

_ACTION_NAMES = ("south", "north", "east", "west", "pickup", "dropoff")
_STOPS = {(0, 0): "red", (0, 4): "green", (4, 0): "yellow", (4, 3): "blue"}
_EAST_WALLS = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}
_PASSENGERS = [*(f"at {stop}" for stop in _STOPS.values()), "in the taxi"]
_SIDE = 5
_SHAPE = (_SIDE, _SIDE, len(_PASSENGERS), len(_STOPS))
"""A state is the row-major index of the taxi's row and column, the passenger and the destination."""


def is_taxi(table: QTable) -> bool:
    is_indexed = isinstance(table.states.features[0], IntegerFeature)
    return table.action_names == _ACTION_NAMES and is_indexed and table.states.shape == (math.prod(_SHAPE),)


def build_taxi_map(table: QTable) -> dict[str, Any]:
    destinations = list(_STOPS.values())
    cells = describe_states(table, np.arange(table.states.size))
    for cell, (row, column, passenger, destination) in zip(cells, np.ndindex(_SHAPE), strict=False):
        cell |= {
            "label": f"state {cell['label']}: row {row}, column {column}",
            "at": [0, row, column],
            "passenger": passenger,
            "destination": destination,
            "stop": _STOPS.get((row, column)),
            "has_east_wall": (row, column) in _EAST_WALLS,
        }
    ticks = list(map(str, range(_SIDE)))
    axes = [{"ticks": [""]}, {"name": "row", "ticks": ticks}, {"name": "column", "ticks": ticks}]
    return {"axes": axes, "cells": cells, "passengers": _PASSENGERS, "destinations": destinations}
