"""A least-recently-used cache of tables, limited by their estimated size in bytes."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass

from qdepot.errors import Damaged, Unavailable
from qdepot.policy.qtable import MAX_ENCODED_ITEMS, QTable
from qdepot.serving.outage_store import OutageStore
from qdepot.spaces.encoder import MAX_DICT_MEMBERS
from qdepot.spaces.features import CategoricalFeature
from qdepot.storage import versions
from qdepot.storage.database import Database
from qdepot.storage.versions import VersionRef

# The memory overhead of Python objects, in addition to the serialized size.
_BYTES_PER_TABLE = 7000
_BYTES_PER_STAGE = 1000
_BYTES_PER_STATE = 24
_BYTES_PER_ENCODED_ITEM = 25
_BYTES_PER_LABEL = 160
# The minimum interval between reads of a corrupted blob, so that queries cannot overload the database.
_RECHECK_SECONDS = 5
# Loading takes several times a table's size, so larger ones are loaded one at a time.
_LARGE_TABLE_BYTES = 16 * 2**20


@dataclass(slots=True)
class CacheEntry:
    ref: VersionRef
    table: QTable
    size_bytes: int
    last_used_at: float


class TableCache:
    def __init__(self, database: Database, capacity_bytes: int, outage_store: OutageStore) -> None:
        self.capacity_bytes = capacity_bytes
        self.size_bytes = 0
        self._database = database
        self._outage_store = outage_store
        self._entries: dict[str, CacheEntry] = {}
        self._corrupted: dict[str, tuple[float, str]] = {}
        self._load_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._large_load_lock = threading.Lock()
        self._lock = threading.Lock()

    def get_cached(self, ref: VersionRef) -> QTable | None:
        """Return the cached table or None, without blocking."""
        if entry := self._entries.get(ref.blob):
            entry.last_used_at = time.monotonic()
            return entry.table
        return None

    def load_table(self, ref: VersionRef) -> QTable:
        """Load the table on a cache miss. Concurrent misses share one load, and block no small table."""
        if table := self.get_cached(ref):
            return table
        with self._lock:
            load_lock = self._load_locks[ref.blob]
        try:
            with load_lock, self._large_load_lock if ref.bytes > _LARGE_TABLE_BYTES else nullcontext():
                return self.get_cached(ref) or self._load_from_database(ref)
        finally:
            with self._lock:
                self._load_locks.pop(ref.blob, None)

    def evict_except(self, blobs: Collection[str]) -> None:
        with self._lock:
            for blob in self._entries.keys() - blobs:
                self.size_bytes -= self._entries.pop(blob).size_bytes

    def list_policies(self) -> set[str]:
        with self._lock:
            return {entry.ref.policy for entry in self._entries.values()}

    def _load_from_database(self, ref: VersionRef) -> QTable:
        retry_at, detail = self._corrupted.pop(ref.blob, (0, ""))
        if time.monotonic() < retry_at:
            self._corrupted[ref.blob] = retry_at, detail
            raise Damaged(detail)
        try:
            table = versions.load_table(self._database, ref)
        except Damaged as error:
            self._corrupted[ref.blob] = time.monotonic() + _RECHECK_SECONDS, error.detail
            raise
        except Unavailable:
            if not (data := self._outage_store.read_table_blob(ref)):
                raise
            table = versions.decode_table(ref, data)
        table.prepare()
        self._add_entry(CacheEntry(ref, table, _estimate_size_bytes(ref, table), time.monotonic()))
        return table

    def _add_entry(self, new_entry: CacheEntry) -> None:
        with self._lock:
            if new_entry.ref.blob in self._entries:
                return
            while self._entries and self.size_bytes + new_entry.size_bytes > self.capacity_bytes:
                least_recent = min(self._entries.values(), key=lambda entry: entry.last_used_at)
                self.size_bytes -= self._entries.pop(least_recent.ref.blob).size_bytes
            self._entries[new_entry.ref.blob] = new_entry
            self.size_bytes += new_entry.size_bytes


def _estimate_size_bytes(ref: VersionRef, table: QTable) -> int:
    states = table.states
    label_count = table.actions.size + (0 if states.members is None else min(states.size, MAX_DICT_MEMBERS))
    label_count += sum(feature.size for feature in states.features if isinstance(feature, CategoricalFeature))
    stage_bytes = (_BYTES_PER_STAGE + _BYTES_PER_STATE * states.size) * (table.horizon or 1)
    if (item_count := sum(table.q.shape)) <= MAX_ENCODED_ITEMS:
        stage_bytes += _BYTES_PER_ENCODED_ITEM * item_count * (table.horizon or 1)
    return ref.bytes + _BYTES_PER_TABLE + stage_bytes + _BYTES_PER_LABEL * label_count
