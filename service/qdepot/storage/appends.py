"""Group commit for dataset appends: those that arrive during a write share the next transaction."""

import threading
from collections import defaultdict, deque
from concurrent.futures import Future
from typing import NamedTuple

from qdepot.errors import QdepotError
from qdepot.storage import datasets, triggers, uploads
from qdepot.storage.database import Database, Transaction
from qdepot.storage.idempotency import is_duplicate_request


class _Append(NamedTuple):
    dataset: str
    upload: datasets.StagedUpload
    may_create: bool
    skipped_policy: str | None
    row_count: Future[int]


_Results = list[tuple[_Append, int | Exception]]


class DatasetAppender:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: deque[_Append] = deque()
        self._write_lock = threading.Lock()

    def append_batch(
        self,
        dataset: str,
        upload: datasets.StagedUpload,
        *,
        may_create: bool,
        skipped_policy: str | None = None,
    ) -> int:
        """Block until `upload` is committed, and return the dataset's row count directly after it."""
        append = _Append(dataset, upload, may_create, skipped_policy, Future())
        self._pending.append(append)
        with self._write_lock:
            if not append.row_count.done():
                self._commit_appends([self._pending.popleft() for _ in range(len(self._pending))])
        return append.row_count.result()

    def _commit_appends(self, appends: list[_Append]) -> None:
        groups = defaultdict(list)
        for append in appends:
            groups[append.dataset].append(append)
        try:
            with self._database.write() as tx:
                results = [result for name in groups for result in _write_appends(tx, name, groups[name])]
        except Exception as error:
            results = [(append, error) for append in appends]
        for append, result in results:
            if isinstance(result, Exception):
                append.row_count.set_exception(result)
            else:
                append.row_count.set_result(result)


def _write_appends(tx: Transaction, name: str, appends: list[_Append]) -> _Results:
    """Return a row count or an error for each append. A rejected append does not affect the others."""
    results: _Results = []
    if (snapshot := datasets.find_snapshot(tx, name)) is None:
        if (creator := next((append for append in appends if append.may_create), None)) is None:
            return [(append, datasets.make_not_found_error(tx, name)) for append in appends]
        snapshot = datasets.replace_dataset(tx, name, creator.upload)
        results, appends = [(creator, snapshot.rows)], [append for append in appends if append is not creator]
    digests = uploads.get_digests(tx, snapshot.generation, [append.upload.idempotency for append in appends])
    accepted = []
    for append in appends:
        try:
            if not is_duplicate_request(record := append.upload.idempotency, digests):
                snapshot = snapshot.add_upload(append.upload)
                accepted.append(append.upload)
                digests[record["key"]] = record["digest"]
                if append.skipped_policy:
                    triggers.skip_existing_rows(tx, append.skipped_policy, snapshot)
            results.append((append, snapshot.rows))
        except QdepotError as error:
            results.append((append, error))
    if accepted:
        datasets.append_uploads(tx, snapshot, accepted)
    return results
