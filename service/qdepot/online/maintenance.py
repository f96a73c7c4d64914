"""The job worker's part of the online loop: the reward join, automatic canaries, and bounded growth."""

import logging
import time

from qdepot.errors import Damaged, NotFound, QdepotError, Unavailable
from qdepot.logs import escape_invalid_characters
from qdepot.online.canary import apply_canary_verdict
from qdepot.online.join import join_due_decisions
from qdepot.online.sums import PERIOD_SECONDS, PERIODS_PER_LEVEL, assign_period, sum_by_key
from qdepot.registry import retraining
from qdepot.storage import decisions, loops, statistics
from qdepot.storage.database import Database
from qdepot.storage.loops import Loop

log = logging.getLogger(__name__)

_JOIN_INTERVAL_SECONDS = 0.25
_IDLE_INTERVAL_SECONDS = 1
_RETRY_SECONDS = 5
_CLEANUP_INTERVAL_SECONDS = 30
_DELETE_BATCH = 5000


def run_online_maintenance(database: Database) -> None:
    """Loop until the database is unavailable. Any number of workers may run it."""
    retry_at: dict[int, float] = {}
    cleanup_at = active_until = 0.0
    while True:
        now = time.time()
        with database.read() as tx:
            due = loops.list_loops(tx, decisions.has_due_decisions(now))
        due = [loop for loop in due if retry_at.get(loop.id, 0) < now]
        is_behind = False
        for loop in due:
            if (has_due := join_loop(database, loop, now)) is None:
                retry_at[loop.id] = now + _RETRY_SECONDS
            is_behind |= bool(has_due)
            active_until = now + 60
        if now >= cleanup_at:
            is_behind |= (has_more := clean_up_loops(database, now))
            cleanup_at = now if has_more else now + _CLEANUP_INTERVAL_SECONDS
        if not is_behind:
            time.sleep(_JOIN_INTERVAL_SECONDS if now < active_until else _IDLE_INTERVAL_SECONDS)


def join_loop(database: Database, loop: Loop, now: float) -> bool | None:
    """Return whether more decisions are due, or None after an error, which becomes the loop's alert."""
    try:
        is_behind = join_due_decisions(database, loop, now)
        apply_canary_verdict(database, loop)
        return is_behind
    except NotFound:  # The policy was deleted.
        return False
    except Exception as error:
        if isinstance(error, Unavailable) and not isinstance(error, Damaged):
            raise
        detail = error.detail if isinstance(error, QdepotError) else f"{type(error).__name__}: {error}"
        detail = escape_invalid_characters(detail[:2000])
        if detail != loop.join_error:
            log.exception("The reward join failed.", extra={"policy": loop.policy})
            with database.write() as tx:
                loops.record_join_error(tx, loop, detail)
        return None


def clean_up_loops(database: Database, now: float) -> bool:
    """Delete expired records, merge old periods, and retrain by age. Return whether more records expired."""
    with database.read() as tx:
        all_loops, orphaned_ids = loops.list_loops(tx), loops.list_orphaned_loop_ids(tx)
    has_more = False
    for loop in all_loops:
        with database.write() as tx:
            expired_before = now - loop.config.reward_timeout - loop.config.retention
            has_more |= (
                decisions.delete_decisions(tx, loop.id, expired_before, _DELETE_BATCH) == _DELETE_BATCH
            )
            old = statistics.pop_sums(tx, loop.id, PERIOD_SECONDS[-1], PERIODS_PER_LEVEL, now)
            statistics.add_sums(
                tx, loop.id, sum_by_key((assign_period(key, now), sums) for key, sums in old.items())
            )
            if loop.running and loop.config.retrain_after is None:
                retraining.retrain_if_outdated(tx, loop.policy, now)
    for loop_id in orphaned_ids:
        with database.write() as tx:
            if decisions.delete_decisions(tx, loop_id, None, _DELETE_BATCH):
                has_more = True
            else:
                loops.delete_loop(tx, loop_id)
    return has_more
