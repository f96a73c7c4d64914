"""SQL for online loops. A stopped loop keeps its row, so that its decisions are still joined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, insert, select, update

from qdepot.errors import NotFound
from qdepot.schemas.online import OnlineLoop
from qdepot.storage import policies
from qdepot.storage.database import Transaction
from qdepot.storage.schema import online_loops, reward_statistics


class Loop(NamedTuple):
    """The fields are the columns of `schema.online_loops`."""

    id: int
    policy: str
    config: OnlineLoop
    action_names: dict[str, Any]
    """An environment's action labels by name. Versions trained on the loop's rows have only the labels."""
    running: bool
    newest_version: int | None
    join_count: int
    join_error: str | None


def list_loops(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Loop]:
    statement = select(online_loops).where(online_loops.c.policy.is_not(None), *conditions)
    rows = tx.execute(statement.order_by(online_loops.c.id)).mappings()
    return [Loop(**{**row, "config": OnlineLoop.model_validate(row["config"])}) for row in rows]


def find_loop(tx: Transaction, policy: str) -> Loop | None:
    return next(iter(list_loops(tx, online_loops.c.policy == policy)), None)


def find_running_loop(tx: Transaction, policy: str) -> Loop | None:
    loop = find_loop(tx, policy)
    return loop if loop and loop.running else None


def get_loop(tx: Transaction, policy: str, *, running_only: bool) -> Loop:
    if loop := (find_running_loop if running_only else find_loop)(tx, policy):
        return loop
    policies.get_policy_row(tx, policy)
    raise NotFound(f"{policy!r} has no running online loop. Start one with PUT /policy/{policy}/online.")


def write_loop(tx: Transaction, policy: str, config: OnlineLoop, action_names: dict[str, Any]) -> None:
    """Start the loop or change its configuration. A join that is in progress is fenced out."""
    columns = {"config": config.model_dump(mode="json"), "action_names": action_names, "running": True}
    if find_loop(tx, policy):
        update_loop(tx, policy, join_count=online_loops.c.join_count + 1, **columns)
    else:
        policies.create_policy_if_missing(tx, policy)
        tx.execute(insert(online_loops), columns | {"policy": policy, "join_count": 0})
        policies.update_policy(tx, policy)


def update_loop(tx: Transaction, policy: str, **columns: object) -> None:
    """Change columns that web workers cache."""
    tx.execute(update(online_loops).filter_by(policy=policy).values(**columns))
    policies.update_policy(tx, policy)


def claim_join(tx: Transaction, loop: Loop) -> bool:
    """Increment `join_count`. Return False if the loop was joined, changed or deleted since it was read."""
    statement = update(online_loops).filter_by(id=loop.id, policy=loop.policy, join_count=loop.join_count)
    return bool(tx.execute(statement.values(join_count=loop.join_count + 1, join_error=None)).rowcount)


def record_join_error(tx: Transaction, loop: Loop, error: str) -> None:
    tx.execute(update(online_loops).filter_by(id=loop.id).values(join_error=error))


def list_orphaned_loop_ids(tx: Transaction) -> Sequence[int]:
    """Return the loops whose policy was deleted."""
    return tx.execute(select(online_loops.c.id).where(online_loops.c.policy.is_(None))).scalars().all()


def delete_loop(tx: Transaction, loop_id: int) -> None:
    tx.execute(delete(reward_statistics).filter_by(loop=loop_id))
    tx.execute(delete(online_loops).filter_by(id=loop_id))
