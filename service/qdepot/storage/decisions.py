"""SQL for decision records. The index on (loop, stage, due_at) is the reward join's work queue.

Bulk writes are one statement with many VALUES rows. sqlite3's `executemany` releases the GIL for each row,
and would then wait for a busy event loop each time.
"""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import ARRAY, ColumnElement, any_, case, delete, exists, func, literal, select

from qdepot.storage.database import Transaction
from qdepot.storage.pagination import split_batches
from qdepot.storage.schema import decisions, online_loops

PENDING, OUTDATED, SETTLED = range(3)
"""The stages: never joined, to be joined again at `due_at`, and up to date (`due_at` is then its time)."""

_INSERT = (
    "INSERT INTO decisions (loop, id, episode, details, due_at, stage, reward_count) VALUES {} "
    "ON CONFLICT (loop, id) DO NOTHING"
)
# Both back ends name the columns of a VALUES list column1, column2, and so on.
_UPDATE_REWARDS = f"""
    UPDATE decisions SET
        reward = v.column3,
        terminated = COALESCE(CAST(v.column4 AS BOOLEAN), terminated),
        reward_count = reward_count + 1,
        due_at = CASE
            WHEN stage = {PENDING} AND NOT v.column5 THEN due_at
            WHEN episode IS NULL THEN v.column6
            ELSE v.column7
        END,
        stage = CASE WHEN stage = {PENDING} THEN {PENDING} ELSE {OUTDATED} END
    FROM (VALUES {{}}) AS v WHERE loop = v.column1 AND id = v.column2
"""
_UPDATE_JOINED = f"""
    UPDATE decisions SET
        joined = CAST(v.column5 AS {{binary_type}}),
        due_at = CASE WHEN reward_count = v.column2 THEN v.column4 ELSE v.column6 END,
        stage = CASE WHEN reward_count = v.column2 OR v.column3 = {PENDING} THEN v.column3 ELSE {OUTDATED} END
    FROM (VALUES {{{{}}}}) AS v WHERE number = v.column1
"""

NewDecision = tuple[int, str, str | None, bytes, float]
"""The columns loop, id, episode, details and due_at. A plain tuple is several times faster to create."""


class RewardUpdate(NamedTuple):
    loop: int
    decision_id: str
    reward: float
    terminated: bool | None
    joins_early: bool
    """Whether a pending decision becomes due before its timeout."""
    due_at: float
    episode_due_at: float
    """Replaces `due_at` for a decision of an episode."""


class JoinUpdate(NamedTuple):
    number: int
    reward_count: int
    """As it was read. If a reward has arrived since, the decision becomes due at `retry_at`."""
    stage: int
    due_at: float
    joined: bytes | None
    retry_at: float


class StoredDecision(NamedTuple):
    number: int
    id: str
    episode: str | None
    details: bytes
    reward: float | None
    terminated: bool | None
    reward_count: int
    joined: bytes | None
    previous_number: int | None
    """The neighbours in its episode."""
    next_number: int | None


def _select_neighbour(*, is_next: bool) -> ColumnElement[Any]:
    other = decisions.alias()
    statement = select(func.min(other.c.number) if is_next else func.max(other.c.number)).where(
        other.c.loop == decisions.c.loop,
        other.c.episode == decisions.c.episode,
        other.c.number > decisions.c.number if is_next else other.c.number < decisions.c.number,
    )
    return case((decisions.c.episode.is_not(None), statement.scalar_subquery()))


_SELECT = select(
    *(decisions.c[name] for name in StoredDecision._fields[:-2]),
    _select_neighbour(is_next=False),
    _select_neighbour(is_next=True),
)
_IS_UNSETTLED = decisions.c.stage.in_((PENDING, OUTDATED))


def insert_decisions(tx: Transaction, rows: Sequence[NewDecision]) -> int:
    """Insert the rows whose id is new, and return their count."""
    return _execute_with_values(tx, _INSERT, rows, f", {PENDING}, 0")


def update_rewards(tx: Transaction, loop_id: int, updates: Sequence[RewardUpdate]) -> int:
    """Return how many of `updates`, whose ids must be distinct, have a decision."""
    _lock_rows(tx, decisions.c.id, [update.decision_id for update in updates], decisions.c.loop == loop_id)
    return _execute_with_values(tx, _UPDATE_REWARDS, updates)


def update_joined(tx: Transaction, updates: Sequence[JoinUpdate]) -> None:
    _lock_rows(tx, decisions.c.number, [update.number for update in updates])
    binary_type = decisions.c.joined.type.compile(tx.connection.dialect)
    _execute_with_values(tx, _UPDATE_JOINED.format(binary_type=binary_type), updates)


def find_decisions(tx: Transaction, loop_id: int, ids: Collection[str]) -> list[StoredDecision]:
    statement = _SELECT.where(decisions.c.loop == loop_id)
    batches = (statement.where(decisions.c.id.in_(batch)) for batch in split_batches(list(ids)))
    return [StoredDecision(*row) for batch in batches for row in tx.execute(batch)]


def find_by_number(tx: Transaction, numbers: Collection[int]) -> list[StoredDecision]:
    batches = (_SELECT.where(decisions.c.number.in_(batch)) for batch in split_batches(list(numbers)))
    return [StoredDecision(*row) for batch in batches for row in tx.execute(batch)]


def has_due_decisions(now: float) -> ColumnElement[bool]:
    """Return a condition on `online_loops`."""
    return exists().where(decisions.c.loop == online_loops.c.id, _IS_UNSETTLED, decisions.c.due_at <= now)


def list_in_stage(
    tx: Transaction, loop_id: int, stage: int, start: float, stop: float, limit: int
) -> list[StoredDecision]:
    """Return the first `limit` decisions with `start <= due_at < stop`."""
    statement = _SELECT.where(decisions.c.loop == loop_id, decisions.c.stage == stage)
    statement = statement.where(decisions.c.due_at >= start, decisions.c.due_at < stop)
    return [StoredDecision(*row) for row in tx.execute(statement.order_by(decisions.c.due_at).limit(limit))]


def has_decisions(tx: Transaction, loop_id: int) -> bool:
    return tx.execute(select(decisions.c.loop).filter_by(loop=loop_id).limit(1)).first() is not None


def count_pending(tx: Transaction, loop_id: int) -> int:
    statement = select(func.count()).where(decisions.c.loop == loop_id, decisions.c.stage == PENDING)
    return int(tx.execute(statement).scalar_one())


def delete_decisions(tx: Transaction, loop_id: int, settled_before: float | None, limit: int) -> int:
    """Delete up to `limit` settled decisions older than `settled_before`, or any if it is None."""
    conditions = [decisions.c.loop == loop_id]
    if settled_before is not None:
        conditions += [decisions.c.stage == SETTLED, decisions.c.due_at < settled_before]
    numbers = select(decisions.c.number).where(*conditions).limit(limit).with_for_update(skip_locked=True)
    return tx.execute(delete(decisions).where(decisions.c.number.in_(numbers))).rowcount


def _lock_rows(
    tx: Transaction, column: ColumnElement[Any], values: Sequence[object], *conditions: ColumnElement[bool]
) -> None:
    """On PostgreSQL, take row locks in the order of `number`, so that bulk updates do not deadlock."""
    if not tx.database.is_sqlite:
        is_selected = column == any_(literal(values, ARRAY(column.type)))
        statement = select(decisions.c.number).where(is_selected, *conditions).order_by(decisions.c.number)
        tx.execute(select(func.count()).select_from(statement.with_for_update().subquery()))


def _execute_with_values(tx: Transaction, template: str, rows: Sequence[Any], constants: str = "") -> int:
    """Execute `template` with `rows` as its VALUES list, and return the number of rows changed."""
    changed_count, placeholder = 0, "?" if tx.database.is_sqlite else "%s"
    for batch in split_batches(rows):
        row_sql = f"({', '.join([placeholder] * len(batch[0]))}{constants})"
        sql = template.format(", ".join([row_sql] * len(batch)))
        changed_count += tx.connection.exec_driver_sql(sql, tuple(chain.from_iterable(batch))).rowcount
    return changed_count
