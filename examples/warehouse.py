"""A plugin environment: how much stock to order each day.

PYTHONPATH=examples QDEPOT_ENV_MODULES=warehouse qdepot serve
curl -d '{"env": "Warehouse-v0", "policy": "stock"}' '127.0.0.1:8000/train?wait=60'
curl '127.0.0.1:8000/policy/stock/action?state=2,0'
"""

from typing import Annotated

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete
from pydantic import Field

MAX_ORDER = 8


class Warehouse(gymnasium.Env):
    """Order stock each morning, and sell twice as much at weekends."""

    # A request may set these arguments, within their types and bounds.
    def __init__(
        self,
        shelves: Annotated[int, Field(ge=1, le=100)] = 12,
        demand: Annotated[float, Field(ge=0, le=50, description="Mean sales on a weekday.")] = 2.0,
        price: float = 5.0,
        unit_cost: float = 2.0,
        delivery_cost: float = 4.0,
        holding_cost: float = 0.2,
    ):
        self.shelves, self.demand, self.price = shelves, demand, price
        self.unit_cost, self.delivery_cost, self.holding_cost = unit_cost, delivery_cost, holding_cost
        self.observation_space = Dict([("stock", Discrete(shelves + 1)), ("weekday", Discrete(7))])
        self.action_space = Discrete(MAX_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.weekday = 0, 0
        return self._get_observation(), self._get_info()

    def step(self, order):
        self.stock += order
        demand = self.np_random.poisson(self.demand * (2 if self.weekday >= 5 else 1))
        sold = min(int(demand), self.stock)
        self.stock -= sold
        self.weekday = (self.weekday + 1) % 7
        costs = self.unit_cost * order + self.delivery_cost * (order > 0) + self.holding_cost * self.stock
        return self._get_observation(), self.price * sold - costs, False, False, self._get_info()

    def _get_observation(self):
        return {"stock": self.stock, "weekday": self.weekday}

    def _get_info(self):
        """The mask excludes orders that exceed the free capacity, in training and in serving."""
        return {"action_mask": np.arange(MAX_ORDER + 1) <= self.shelves - self.stock}


gymnasium.register("Warehouse-v0", Warehouse, max_episode_steps=364)
