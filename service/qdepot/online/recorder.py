"""Group commit for decisions and rewards: one thread commits all that arrived during its previous commit."""

import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future

from qdepot.errors import Unavailable
from qdepot.storage import decisions
from qdepot.storage.database import Database, Transaction
from qdepot.storage.decisions import NewDecision, RewardUpdate

log = logging.getLogger(__name__)

COMMIT_TIMEOUT_SECONDS = 5
"""A request waits this long for its commit, plus `_SECONDS_PER_ROW` for each of its rows."""
_SECONDS_PER_ROW = 0.0005


class PendingWrite:
    """One request's decisions or rewards. The recorder sets `stored_details` and `unknown_ids`."""

    __slots__ = ("decisions", "loop_id", "rewards", "stored_details", "unknown_ids")

    def __init__(
        self, loop_id: int, new_decisions: Sequence[NewDecision], rewards: Sequence[RewardUpdate] = ()
    ) -> None:
        self.loop_id, self.decisions, self.rewards = loop_id, new_decisions, rewards
        self.stored_details: dict[str, bytes] | None = None
        """If some id was a repeat, the stored `details` by id."""
        self.unknown_ids: set[str] | None = None


class Recorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: queue.SimpleQueue[tuple[Sequence[PendingWrite], Future[bool]]] = queue.SimpleQueue()
        self._reject_after = float("inf")
        self._is_failing = False

    def start(self) -> None:
        threading.Thread(target=self._commit_forever, name="decision-recorder", daemon=True).start()

    def submit_writes(self, writes: Sequence[PendingWrite]) -> Future[bool]:
        """Return a future of whether `writes` were committed. Cancelling it withdraws queued writes.

        During an outage one commit at a time probes the database, and other writes fail without waiting.
        """
        future: Future[bool] = Future()
        if time.monotonic() > self._reject_after:
            future.set_result(False)
        else:
            self._queue.put((writes, future))
        return future

    def commit_write(self, write: PendingWrite) -> bool:
        """Block until `write` is committed, and return False if that fails or times out."""
        future = self.submit_writes([write])
        try:
            return future.result(compute_timeout([write]))
        except TimeoutError:
            future.cancel()
            return False

    def _commit_forever(self) -> None:
        while True:
            items = [self._queue.get()]
            items += [self._queue.get() for _ in range(self._queue.qsize())]
            items = [item for item in items if item[1].set_running_or_notify_cancel()]
            if writes := [write for item_writes, _ in items for write in item_writes]:
                self._reject_after = time.monotonic() + (0 if self._is_failing else compute_timeout(writes))
                self._is_failing = not self._try_commit(writes)
                self._reject_after = float("inf")
            for _, future in items:
                future.set_result(not self._is_failing)

    def _try_commit(self, writes: list[PendingWrite]) -> bool:
        """Both kinds of write are idempotent, so a deadlock or a lost connection is retried once."""
        for is_retry in (False, True):
            try:
                with self._database.write(exclusive=False) as tx:
                    _insert_decisions(tx, writes)
                    _update_rewards(tx, writes)
                return True
            except Unavailable as error:
                if is_retry and not self._is_failing:
                    log.warning("Decisions and rewards are not being recorded. %s", error.detail)
            except Exception:
                log.exception("Failed to record decisions and rewards.")
        return False


def compute_timeout(writes: Sequence[PendingWrite]) -> float:
    row_count = sum(len(write.decisions) + len(write.rewards) for write in writes)
    return COMMIT_TIMEOUT_SECONDS + row_count * _SECONDS_PER_ROW


def _insert_decisions(tx: Transaction, writes: list[PendingWrite]) -> None:
    rows = [row for write in writes for row in write.decisions]
    if decisions.insert_decisions(tx, rows) == len(rows):
        return
    ids_by_loop = defaultdict(set)
    for loop_id, decision_id, *_ in rows:
        ids_by_loop[loop_id].add(decision_id)
    stored = {
        loop_id: {row.id: row.details for row in decisions.find_decisions(tx, loop_id, ids)}
        for loop_id, ids in ids_by_loop.items()
    }
    for write in writes:
        write.stored_details = stored.get(write.loop_id)


def _update_rewards(tx: Transaction, writes: list[PendingWrite]) -> None:
    """The last reward for a decision wins, and keeps an earlier `terminated` unless it has its own."""
    latest: defaultdict[int, dict[str, RewardUpdate]] = defaultdict(dict)
    for write in writes:
        for update in write.rewards:
            earlier = latest[update.loop].get(update.decision_id)
            inherits = earlier and update.terminated is None
            merged = update._replace(terminated=earlier.terminated) if earlier and inherits else update
            latest[update.loop][update.decision_id] = merged
    unknown_ids = {}
    for loop_id, updates in sorted(latest.items()):
        if decisions.update_rewards(tx, loop_id, list(updates.values())) < len(updates):
            known_ids = {row.id for row in decisions.find_decisions(tx, loop_id, updates) if row.reward_count}
            unknown_ids[loop_id] = updates.keys() - known_ids
    for write in writes if latest else ():
        write.unknown_ids = unknown_ids.get(write.loop_id)
