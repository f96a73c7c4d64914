"""The actions that a dataset has or that an admin declared, which are the ones a feedback key may append."""

from collections.abc import Iterable, Iterator
from typing import Any

from qdepot import limits
from qdepot.data.chunks import decode_columns
from qdepot.data.columns import list_labels
from qdepot.errors import Invalid, format_value
from qdepot.schemas.datasets import DatasetSchema
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature


def find_unknown_action(
    schema: DatasetSchema, appended_chunks: Iterable[bytes], existing_chunks: Iterable[bytes]
) -> Any:
    """Return an appended action that is unknown, or None. Reads `existing_chunks` only if `schema` must."""
    known = {tuple(x) if isinstance(x, list) else x for x in schema.actions + schema.declared_actions}
    unknown: set[Any] = set()
    for actions in _iter_actions(schema, appended_chunks):
        unknown |= actions - known
        if unknown and (schema.lists_all_actions or len(unknown) > limits.TABLE_CELLS):
            break
    if unknown and not schema.lists_all_actions:
        for actions in _iter_actions(schema, existing_chunks):
            if not (unknown := unknown - actions):
                break
    action = min(unknown, key=repr, default=None)
    return list(action) if isinstance(action, tuple) else action


def canonicalize_actions(schema: DatasetSchema, actions: Iterable[object]) -> list[Any]:
    """Return the distinct `actions` as the rows store them. Raise Invalid if one has other features."""
    encoder = Encoder(tuple(CategoricalFeature((), name) for name in schema.action_names))
    canonical = {}
    for action in actions:
        try:
            value, _ = encoder.encode(action)
        except ValueError as error:
            raise Invalid(
                f"In actions, {format_value(action)} is not an action of the dataset: {error}."
            ) from None
        canonical[repr(value)] = value
    return list(canonical.values())


def _iter_actions(schema: DatasetSchema, chunks: Iterable[bytes]) -> Iterator[set[Any]]:
    return (set(list_labels(c["action"].labels)) for c in decode_columns(chunks, schema.state_names))
