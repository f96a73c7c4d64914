"""Reads the states of a dataset's newest rows, on which tree versions are compared."""

from qdepot.data.codec import decode_rows
from qdepot.data.columns import decode_labels
from qdepot.spaces.encoder import Encoder, Value
from qdepot.storage import datasets, uploads
from qdepot.storage.database import Database

_MAX_ROWS = 20_000


def read_newest_states(database: Database, dataset: str, encoder: Encoder) -> list[Value]:
    """Return no states if `dataset` is gone, or no longer has the features of `encoder`."""
    with database.read() as tx:
        snapshot = datasets.find_snapshot(tx, dataset)
    names = [feature.name for feature in encoder.features]
    if snapshot is None or not snapshot.rows or snapshot.layout.state_names != names:
        return []
    start = max(0, snapshot.rows - _MAX_ROWS)
    chunks = uploads.read_row_range(database, snapshot.generation, snapshot.layout, start, snapshot.rows)
    columns = [decode_labels(column) for column in decode_rows(snapshot.layout, chunks).state]
    return [list(values) if len(values) > 1 else values[0] for values in zip(*columns, strict=True)]
