"""Converts Gymnasium spaces to encoders: a flat tuple of features, with the continuous ones binned."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from qdepot import limits
from qdepot.catalogue.definition import Env, EnvDefinition
from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.policy.qtable import QTable
from qdepot.schemas.training import TrainRequest
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, Feature, IntegerFeature

GymSpace = spaces.Space[Any]
Edges = Sequence[float]


@dataclass(frozen=True)
class _Leaf:
    """One scalar component of an observation or an action."""

    name: str
    values: range | None
    """None if the component is continuous or unbounded."""
    in_box: bool = False
    is_named: bool = False


def create_empty_table(definition: EnvDefinition, env: Env, request: TrainRequest) -> QTable:
    """Return an untrained table for `env`. Raise Invalid for unsupported spaces, bins or fallback action."""
    states = _list_leaves(env.observation_space, "state")
    if state_names := definition.state_names or definition.default_bins:
        names = zip(states, state_names, strict=True)
        states = [replace(leaf, name=name, is_named=True) for leaf, name in names]
    actions = _list_leaves(env.action_space, "action")
    if any(leaf.values is None for leaf in actions):
        raise Invalid(f"{definition.id} has continuous actions. Wrap it with a discrete action space.")
    bins = {**definition.default_bins, **_resolve_bins(definition.id, states, request.bins)}
    if missing := [leaf.name for leaf in states if leaf.values is None and leaf.name not in bins]:
        raise Invalid(
            f"{definition.id} requires bins: a list of inner edges for each continuous state feature "
            f'({", ".join(missing)}), such as "bins": {[[-1, 0, 1]] * len(missing)}.'
        )
    table = QTable.create_empty(_build_encoder(states, bins), _build_encoder(actions, {}))
    labels = definition.action_names or env.metadata.get("action_names")
    if labels is not None and len(labels) == table.actions.size:
        table = replace(table, action_names=tuple(map(str, labels)))
    return table.with_fallback(request.fallback_action)


def _build_encoder(leaves: list[_Leaf], bins: Mapping[str, Edges]) -> Encoder:
    is_named = any(leaf.is_named for leaf in leaves)
    return Encoder(tuple(_build_feature(leaf, bins.get(leaf.name), is_named) for leaf in leaves))


def _build_feature(leaf: _Leaf, edges: Edges | None, is_named: bool) -> Feature:
    name = leaf.name if is_named else None
    if edges is not None:
        return BinnedFeature([float(edge) for edge in edges], name)
    assert leaf.values is not None
    return IntegerFeature(leaf.values.stop - leaf.values.start, leaf.values.start, name)


def _resolve_bins(
    env_id: str, leaves: list[_Leaf], bins: Sequence[Edges] | Mapping[str, Edges] | None
) -> Mapping[str, Edges]:
    if not bins:
        return {}
    box_names = [leaf.name for leaf in leaves if leaf.in_box]
    continuous_names = [leaf.name for leaf in leaves if leaf.values is None]
    if not box_names:
        raise Invalid(f"The state of {env_id} has no continuous features. Omit bins.")
    if isinstance(bins, Mapping):
        if unknown := next(([name] for name in bins if name not in box_names), None):
            raise Invalid(
                f"bins names {format_value(unknown[0])}, but the features of {env_id} that accept bins are "
                f"{', '.join(box_names)}.{format_suggestion(unknown[0], box_names)}"
            )
        return bins
    names = box_names if len(bins) == len(box_names) else continuous_names or box_names
    if len(bins) != len(names):
        raise Invalid(
            f"bins has {len(bins)} lists of edges, but {env_id} requires {len(names)}: {', '.join(names)}."
        )
    return dict(zip(names, bins, strict=True))


def _list_leaves(space: GymSpace, role: str) -> list[_Leaf]:
    leaves = list(islice(_iter_leaves(space, (), is_named=False), limits.STATE_FEATURES + 1))
    if not 0 < len(leaves) <= limits.STATE_FEATURES:
        raise Invalid(
            f"The environment's {role} must have from 1 to {limits.STATE_FEATURES} features. "
            "Wrap it to expose fewer features."
        )
    return leaves


def _iter_leaves(space: GymSpace, path: tuple[object, ...], is_named: bool) -> Iterator[_Leaf]:
    if isinstance(space, spaces.Dict):
        for key, subspace in space.spaces.items():
            yield from _iter_leaves(subspace, (*path, key), is_named=True)
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _iter_leaves(subspace, (*path, index), is_named)
    else:
        is_scalar = math.prod(space.shape or ()) == 1
        for index, values in enumerate(_iter_ranges(space)):
            name = ".".join(map(str, path if is_scalar and path else (*path, index)))
            yield _Leaf(name, values, isinstance(space, spaces.Box), is_named)


def _iter_ranges(space: GymSpace) -> Iterator[range | None]:
    if isinstance(space, spaces.Discrete):
        yield range(int(space.start), int(space.start) + int(space.n))
    elif isinstance(space, spaces.MultiDiscrete):
        for start, size in zip(space.start.flat, space.nvec.flat, strict=True):
            yield range(int(start), int(start) + int(size))
    elif isinstance(space, spaces.MultiBinary):
        yield from (range(2) for _ in range(math.prod(space.shape)))
    elif isinstance(space, spaces.Box):
        discrete = space.bounded_below & space.bounded_above & (space.low.dtype.kind in "iub")
        for low, high, is_integer in zip(space.low.flat, space.high.flat, np.ravel(discrete), strict=True):
            yield range(int(low), int(high) + 1) if is_integer else None
    else:
        raise Invalid(
            f"{type(space).__name__} spaces are not supported. Wrap the environment so that it uses "
            "Discrete, MultiDiscrete, MultiBinary, Box, Tuple or Dict."
        )
