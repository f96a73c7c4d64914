"""Lists of jobs and versions show each request without its large fields, from a column of its own."""

from collections.abc import Iterable
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Select, Table, Text, cast, func, select

from qdepot import limits
from qdepot.storage.database import Transaction


def summarize_request(request: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return `request` with a placeholder for each large field, or None if it has no such field."""
    sizes = {name: len(orjson.dumps(value)) for name, value in (request or {}).items()}
    placeholders = {
        name: f"({size:,} bytes, not listed)"
        for name, size in sizes.items()
        if size > limits.LISTED_FIELD_BYTES
    }
    return request | placeholders if request and placeholders else None


def select_with_request_summary(columns: Iterable[Any]) -> Select[Any]:
    def replace_request(column: Any) -> ColumnElement[Any]:
        summary = func.coalesce(column.table.c.request_summary, column, type_=column.type)
        return summary.label("request")

    return select(*(replace_request(column) if column.name == "request" else column for column in columns))


def measure_request_bytes(tx: Transaction, table: Table, **filters: object) -> int:
    """Return the size of one row's `request` without loading it, or 0 if it has no large field."""
    statement = select(func.length(cast(table.c.request, Text))).select_from(table).filter_by(**filters)
    return tx.execute(statement.where(table.c.request_summary.is_not(None))).scalar() or 0
