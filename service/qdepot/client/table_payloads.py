"""Serializes a Q-table or a policy that is a Python object. No data frame library is imported."""

import io
import json
from collections.abc import Mapping
from typing import Any

from qdepot.client.payloads import to_records
from qdepot.client.serialization import encode_json, to_builtin, to_json_value
from qdepot.errors import Invalid
from qdepot.schemas.table_options import TableOptions


def serialize_table(table: Any) -> Any:
    """Return the content of a file. A path, bytes or an open file is returned unchanged."""
    if isinstance(table, Mapping):
        return _dump_json({_format_key(key): _serialize_row(value) for key, value in table.items()})
    if _is_pandas_object(table):
        return _dump_json(_split_frame(table))
    table = to_records(table)
    if isinstance(table, list) and table and isinstance(table[0], Mapping):
        return _dump_json(list(map(_serialize_row, table)))
    if isinstance(table, list) or hasattr(table, "__array__"):
        import numpy as np

        file = io.BytesIO()
        try:
            np.save(file, array if (array := np.asarray(table)).dtype.kind in "iu" else array.astype(float))
        except (TypeError, ValueError):
            raise Invalid("table must be numeric, with one row of equal length for each state.") from None
        return file.getvalue()
    return table


def infer_state_columns(table: Any, options: TableOptions) -> list[str] | None:
    """Return the names of a pandas index, unless the columns or `options` may give them another role."""
    if not _is_pandas_object(table) or None in table.index.names or not table.index.is_unique:
        return None
    if any(options.get(name) for name in ("action", "ignore", "transpose")):
        return None
    names, columns = list(map(str, table.index.names)), map(str, getattr(table, "columns", ()))
    has_other_role = any(name.lower() == "a" or "action" in name.lower() for name in names)
    return None if has_other_role or any("state" in name.lower() for name in columns) else names


def _is_pandas_object(table: Any) -> bool:
    return hasattr(table, "iloc")


def _split_frame(table: Any) -> dict[str, Any]:
    """Return a DataFrame's or a Series' `columns` and `data`, with the index first and each column's type."""
    if table.ndim == 1:
        table = table.to_frame(table.name or ("value" if table.dtype.kind == "f" else "action"))
    index = table.index
    if None in index.names:
        titles, levels = [""], [index]
    else:
        titles, levels = list(index.names), list(map(index.get_level_values, range(index.nlevels)))
    columns = [*levels, *(column for _, column in table.items())]
    cells = [
        [None if is_null else cell for cell, is_null in zip(c.tolist(), _list_nulls(c), strict=True)]
        for c in columns
    ]
    return {"columns": [*titles, *map(_format_key, table.columns)], "data": list(zip(*cells, strict=True))}


def _list_nulls(column: Any) -> list[bool]:
    """A MultiIndex has no `isna`, and its tuples are never null."""
    return [False] * len(column) if getattr(column, "nlevels", 1) > 1 else list(column.isna().tolist())


def _dump_json(value: object) -> bytes:
    """Not with orjson, which writes null for the -inf of an illegal action."""
    try:
        return json.dumps(value, default=to_json_value, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise Invalid(f"The table cannot be serialized as JSON: {error}.") from None


def _serialize_row(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {_format_key(key): value for key, value in row.items()}
    return to_builtin(row)


def _format_key(key: Any) -> str:
    """Return a state or an action as a JSON object's key. The service splits a tuple's JSON into features."""
    return key if isinstance(key, str) else encode_json(key).decode()
