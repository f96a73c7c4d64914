"""Lays out states as a faceted heatmap. A long axis is downsampled to one state for each block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from qdepot.dashboard.labels import describe_states
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.spaces.features import ABSENT, Indices

_MAX_AXIS_CELLS = 50
_ZOOM_CELLS = 21


@dataclass(frozen=True, eq=False)
class Axis:
    name: str | None
    positions: Indices
    """Each state's position on this axis."""
    format_tick: Callable[[int], str]
    is_categorical: bool = False
    """Whether every tick must be drawn, since a reader cannot interpolate between its labels."""

    @classmethod
    def create_singleton(cls, states: Indices) -> Self:
        return cls(None, np.zeros_like(states), lambda _: "")

    @cached_property
    def size(self) -> int:
        return int(self.positions.max()) + 1

    def get_blocks(self, centre: int | None) -> range:
        """Return the start position of each block. With `centre`, zoom in on the state at that index."""
        if centre is None:
            return range(0, self.size, -(-self.size // _MAX_AXIS_CELLS))
        first = max(0, min(int(self.positions[centre]) - _ZOOM_CELLS // 2, self.size - _ZOOM_CELLS))
        return range(first, min(first + _ZOOM_CELLS, self.size))


def build_heatmap(
    table: QTable,
    states: Indices,
    axes: tuple[Axis, Axis, Axis],
    around: int | None,
    priority: Indices | None = None,
) -> dict[str, Any]:
    """`states` must be sorted. Each block shows one of its states with the highest `priority`."""
    centre = None if around is None else _find_state_position(states, around)
    blocks = [axis.get_blocks(centre) for axis in axes]
    inside = np.ones(len(states), bool)
    cell_indices = np.zeros_like(states)
    for axis, block in zip(axes, blocks, strict=True):
        if axis.size > 1:
            inside &= (axis.positions >= block.start) & (axis.positions < block.stop)
            cell_indices *= len(block)
            cell_indices += ((np.arange(axis.size) - block.start) // block.step)[axis.positions]
    cell_states = np.full([len(block) for block in blocks], ABSENT)
    masks = [inside] if priority is None else [inside & (priority == r) for r in range(priority.max() + 1)]
    for mask in masks:
        cell_states.ravel()[cell_indices[mask]] = states[mask]
    shown_states = cell_states[cell_states != ABSENT]
    coordinates = np.argwhere(cell_states != ABSENT).tolist()
    cells = zip(describe_states(table, shown_states), shown_states.tolist(), coordinates, strict=True)
    return {
        "axes": [
            {
                "name": axis.name,
                "ticks": list(map(axis.format_tick, block)),
                "step": block.step,
                "is_categorical": axis.is_categorical,
            }
            for axis, block in zip(axes, blocks, strict=True)
        ],
        "cells": [cell | {"index": index, "at": at} for cell, index, at in cells],
    }


def _find_state_position(states: Indices, state: int) -> int:
    if state > int(states[-1]):
        raise Invalid(f"around must be the index of a state in the heatmap, at most {states[-1]}.")
    return int(states.searchsorted(state))
