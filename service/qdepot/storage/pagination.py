"""Keyset pagination, whose cost does not depend on the offset, and batches of statement parameters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import orjson
from sqlalchemy import Column, Integer, Select

from qdepot import limits
from qdepot.errors import Invalid
from qdepot.schemas.base import Page, PageQuery
from qdepot.storage.database import Transaction

Item = TypeVar("Item")
_ITEMS_PER_STATEMENT = 500
_FIRST_STATEMENT_ROWS, _MAX_STATEMENT_ROWS = 8, 100


def fetch_page(
    tx: Transaction, statement: Select[Any], key: Column[Any], query: PageQuery, factory: Callable[..., Item]
) -> Page[Item]:
    """Return `factory(**row)` for each row. An integer `key` sorts descending, and a string ascending.

    A page ends before `query.limit` items once its rows have PAGE_BYTES.
    """
    is_integer = isinstance(key.type, Integer)
    last_key = parse_cursor(query.cursor) if is_integer and query.cursor is not None else query.cursor
    statement = statement.order_by(key.desc() if is_integer else key)
    items, size_bytes, row_count = list[Item](), 0, _FIRST_STATEMENT_ROWS
    while True:
        batch = statement.limit(row_count := min(row_count, query.limit + 1 - len(items)))
        if last_key is not None:
            batch = batch.where(key < last_key if is_integer else key > last_key)
        for row in (rows := tx.execute(batch).mappings().all()):
            if len(items) == query.limit or size_bytes >= limits.PAGE_BYTES:
                return Page(items=items, next=str(last_key))
            items.append(factory(**row))
            size_bytes += sum(len(orjson.dumps(value)) for value in row.values())
            last_key = row[key]
        if len(rows) < row_count:
            return Page(items=items, next=None)
        # A row can have megabytes, so a statement reads only as many as are likely to fit.
        free_bytes = max(limits.PAGE_BYTES - size_bytes, 0)
        row_count = 1 + min(free_bytes * len(items) // size_bytes, _MAX_STATEMENT_ROWS)


def parse_cursor(cursor: str) -> int:
    if not cursor.isdigit() or int(cursor) >= 2**31:
        raise Invalid(f"cursor {cursor!r} is not the `next` value of a previous page.")
    return int(cursor)


def split_batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Yield slices that stay below the databases' limits on the parameters of one statement."""
    return (items[i : i + _ITEMS_PER_STATEMENT] for i in range(0, len(items), _ITEMS_PER_STATEMENT))
