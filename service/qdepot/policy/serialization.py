"""The storage format of a table: an .npz file without pickles, whose `header` entry is JSON.

Format 2 is format 1 with any of OPTIONAL_PARTS. It is written only for a table that has one, so that a reader
of format 1 rejects the table instead of ignoring the part.
"""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import IO, Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot.errors import Invalid
from qdepot.json_slices import NO_LIMITS, parse_in_slices
from qdepot.policy.qtable import QTable, check_table_size
from qdepot.policy.tree_serialization import attach_tree, serialize_tree
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, CategoricalFeature, Feature, IntegerFeature

FORMAT_VERSION = 2
_BASE_FIELDS = {"format", "states", "actions", "action_names", "fallback_action", "grid"}

Arrays = Mapping[str, NDArray[Any]]


class SerializedTable(NamedTuple):
    file: IO[bytes]
    state_count: int
    action_count: int
    has_posterior: bool

    @classmethod
    def from_table(cls, table: QTable) -> Self:
        file = io.BytesIO(serialize_table(table))
        return cls(file, table.states.size, table.actions.size, table.posterior is not None)


class OptionalPart(NamedTuple):
    serialize: Callable[[QTable], Any]
    """Returns the JSON value of the part's header field, or None if the table does not have the part."""
    attach: Callable[[QTable, Any, Arrays], QTable]
    """Returns the table with the part, given that value and the file's arrays. Raises Invalid."""
    get_arrays: Callable[[QTable], Arrays] = lambda _: {}
    """Returns the part's arrays by name. It is called only for a table that has the part."""


def _get_stage_arrays(table: QTable) -> Arrays:
    """In a file, the first axis of every array is the state."""
    assert table.later_q is not None
    return {"later_q": np.ascontiguousarray(table.later_q.swapaxes(0, 1))}


def _attach_stages(table: QTable, horizon: int, arrays: Arrays) -> QTable:
    n_states, n_actions = table.q.shape
    check_table_size(n_states, n_actions, horizon)
    later_q = arrays.get("later_q", np.empty((n_states, 0, n_actions)))
    if later_q.shape != (shape := (n_states, horizon - 1, n_actions)):
        raise Invalid(f"later_q has the shape {later_q.shape}, but horizon {horizon:,} requires {shape}.")
    if np.isinf(later_q).any():
        raise Invalid("A Q-value in later_q is infinite. For an action that must not be chosen, give null.")
    later_q = np.ascontiguousarray(later_q.swapaxes(0, 1), np.float64)
    return replace(table, later_q=np.where(table.legal, later_q, np.nan))


def _get_posterior_arrays(table: QTable) -> Arrays:
    assert table.posterior is not None
    return {"posterior_mean": table.posterior[0], "posterior_std": table.posterior[1]}


def _attach_posterior(table: QTable, _: bool, arrays: Arrays) -> QTable:
    """Only an .npz file has the arrays. Without them a table explores as any imported one does."""
    if "posterior_mean" not in arrays:
        return table
    mean, std = arrays["posterior_mean"], arrays.get("posterior_std", np.empty(0))
    is_valid = mean.shape == std.shape == table.q.shape and mean.dtype.kind == std.dtype.kind == "f"
    if not (is_valid and (np.isnan(mean) | ((np.abs(mean) < 1e300) & (std >= 0) & (std < 1e300))).all()):
        raise Invalid("posterior_mean and posterior_std must be finite, with the shape of q and std >= 0.")
    return replace(table, posterior=np.stack([mean, std], dtype=np.float64))


OPTIONAL_PARTS = {
    "tree": OptionalPart(serialize_tree, lambda table, fields, _: attach_tree(table, fields)),
    "forbid": OptionalPart(
        lambda table: [rule.serialize() for rule in table.constraints.rules] or None,
        lambda table, rules, _: table.with_rules(rules),
    ),
    "declared_actions": OptionalPart(
        lambda table: table.constraints.actions,
        lambda table, actions, _: table.with_declared_actions(actions),
    ),
    "horizon": OptionalPart(lambda table: table.horizon, _attach_stages, _get_stage_arrays),
    "posterior": OptionalPart(
        lambda table: table.posterior is not None or None, _attach_posterior, _get_posterior_arrays
    ),
}
"""By header field, in the order in which they are attached. Each is also a field of `TableMetadata`."""


def serialize_parts(table: QTable) -> dict[str, Any]:
    """Return the header field of each optional part that `table` has."""
    fields = {name: part.serialize(table) for name, part in OPTIONAL_PARTS.items()}
    return {name: value for name, value in fields.items() if value is not None}


def attach_parts(table: QTable, fields: Mapping[str, Any], arrays: Arrays) -> QTable:
    for name, part in OPTIONAL_PARTS.items():
        if fields.get(name) is not None:
            table = part.attach(table, fields[name], arrays)
    return table


def serialize_table(table: QTable) -> bytes:
    """Deterministic: equal tables give equal bytes."""
    parts = serialize_parts(table)
    has_empty_bin = any(isinstance(f, BinnedFeature) and f.has_empty_bin for f in table.states.features)
    header = {
        "format": FORMAT_VERSION if parts or has_empty_bin else 1,
        "states": [serialize_feature(feature) for feature in table.states.row_encoder.features],
        "actions": [serialize_feature(feature) for feature in table.actions.features],
        "action_names": table.action_names,
        "fallback_action": table.fallback_action,
        "grid": table.grid,
        **parts,
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(orjson.dumps(header), np.uint8),
        "q": table.q,
        "visits": table.visits.astype(np.min_scalar_type(table.visits.max(initial=0))),
        "legal": table.legal,
        "terminal": table.terminal,
    }
    for name, encoder in (("states", table.states), ("actions", table.actions)):
        if encoder.members is not None:
            arrays[name] = encoder.members.astype(np.int32)
    for name in parts:
        arrays |= OPTIONAL_PARTS[name].get_arrays(table)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def deserialize_table(blob: bytes) -> QTable:
    """Invert `serialize_table`. An uploaded file also needs the validation in `formats.tables`."""
    with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        header = parse_in_slices(arrays["header"].tobytes(), NO_LIMITS)
        if header["format"] > FORMAT_VERSION:
            raise Invalid(f"Table format {header['format']} requires a newer qdepot. Upgrade this one.")
        if unknown := header.keys() - _BASE_FIELDS - OPTIONAL_PARTS.keys():
            raise Invalid(f"The table's {min(unknown)} requires a newer qdepot. Upgrade this one.")
        states, actions = (
            Encoder(tuple(map(deserialize_feature, header[name])), arrays.get(name))
            for name in ("states", "actions")
        )
        table = QTable(
            states,
            actions,
            arrays["q"],
            arrays["visits"],
            arrays["legal"],
            arrays["terminal"],
            action_names=header["action_names"] and tuple(header["action_names"]),
            fallback_action=header["fallback_action"],
            grid=header["grid"] and tuple(header["grid"]),
        )
        return attach_parts(table, header, arrays)


def serialize_feature(feature: Feature) -> dict[str, Any]:
    if isinstance(feature, IntegerFeature):
        return {"kind": "range", "size": feature.size, "start": feature.start, "name": feature.name}
    if isinstance(feature, CategoricalFeature):
        return {"kind": "labels", "labels": feature.labels, "name": feature.name}
    optional = {"has_empty_bin": True} if feature.has_empty_bin else {}
    return {"kind": "bins", "edges": feature.edges, "name": feature.name, **optional}


def deserialize_feature(fields: dict[str, Any]) -> Feature:
    kind, name = fields["kind"], fields.get("name")
    if kind == "range":
        return IntegerFeature(fields["size"], fields.get("start", 0), name)
    if kind == "labels":
        return CategoricalFeature(fields["labels"], name)
    return BinnedFeature(fields["edges"], name, fields.get("has_empty_bin", False))
