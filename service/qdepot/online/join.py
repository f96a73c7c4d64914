"""The reward join: turns each due decision into one row and its statistics, or corrects both.

A decision's row is a function of its record and of its episode's next decision. The record stores what was
last derived from it, so a late or replaced reward is applied as a difference. A batch is computed outside the
write lock, and committed in one transaction if no other join of the loop has committed meanwhile.
"""

from contextlib import ExitStack
from typing import NamedTuple

from qdepot.online import rows
from qdepot.online.records import DecisionDetails, JoinedState
from qdepot.online.sums import SumsBuilder
from qdepot.storage import blobs, datasets, decisions, loops, statistics
from qdepot.storage.database import Database, Transaction
from qdepot.storage.decisions import OUTDATED, PENDING, SETTLED, JoinUpdate, StoredDecision
from qdepot.storage.loops import Loop

# On SQLite, new decisions wait for the commit of a batch.
BATCH_DECISIONS = 2500


class _Decision(NamedTuple):
    record: StoredDecision
    details: DecisionDetails
    old: JoinedState | None
    new: JoinedState | None
    """None if it must wait for its timeout."""
    next_state: object

    @property
    def has_row(self) -> bool:
        return self.old is not None and self.old.reward is not None

    def build_row(self) -> rows.DecisionRow:
        assert self.new is not None and self.new.reward is not None
        return rows.DecisionRow(
            self.record, self.details, self.new.reward, self.new.terminated, self.next_state
        )


def join_due_decisions(database: Database, loop: Loop, now: float) -> bool:
    """Join one batch of the decisions that are due at `now`, and return whether more may be due."""
    with database.read() as tx:
        batch, predecessors = _read_batch(tx, loop, now)
        snapshot = datasets.find_snapshot(tx, loop.config.dataset)
    corrections = {
        d.record.number: (d.old.row_index, d.build_row())
        for d in batch
        if d.old and d.new and d.old.row_index is not None and d.old.row_values != d.new.row_values
    }
    rewrite = rows.prepare_rewrite(database, snapshot, loop, corrections)
    batch = [decision for decision in batch if decision.record.number not in rewrite.postponed]
    appended = [d for d in batch if d.new and d.new.reward is not None and not d.has_row]
    appended.sort(key=lambda decision: decision.record.number)
    builder = SumsBuilder(now)
    for record, details, old, new, _ in batch:
        if old:
            builder.add_decision(record, details, old, sign=-1)
        if new:
            builder.add_decision(record, details, new)

    with ExitStack() as stack:
        upload = None
        if new_rows := [decision.build_row() for decision in appended]:
            schema, chunks = rows.encode_rows(snapshot.layout if snapshot else None, loop, new_rows)
            blob = stack.enter_context(blobs.stage_blob(database, chunks))
            upload = datasets.StagedUpload(blob, schema, len(new_rows))
        with database.write() as tx:
            if not (rewrite.is_current(tx) and loops.claim_join(tx, loop)):
                return False
            rewrite.write_chunks(tx)
            row_indices = dict(rewrite.row_indices)
            if upload:
                first_row = datasets.append_upload(tx, loop.config.dataset, upload).rows - upload.row_count
                row_indices |= {decision.record.number: first_row + i for i, decision in enumerate(appended)}
            updates = [_make_update(decision, row_indices, now) for decision in batch]
            updates += [
                JoinUpdate(r.number, r.reward_count, OUTDATED, now, r.joined, now) for r in predecessors
            ]
            decisions.update_joined(tx, updates)
            statistics.add_sums(tx, loop.id, builder.build_sums())
    return len(batch) >= BATCH_DECISIONS or bool(rewrite.postponed or predecessors)


def _read_batch(tx: Transaction, loop: Loop, now: float) -> tuple[list[_Decision], list[StoredDecision]]:
    """Return the due decisions, and their predecessors that were joined before they had a next state."""
    due = {
        record.number: record
        for stage in (PENDING, OUTDATED)
        for record in decisions.list_in_stage(tx, loop.id, stage, 0, now, BATCH_DECISIONS)
    }
    numbers = {n for record in due.values() for n in (record.previous_number, record.next_number) if n}
    records = due | {record.number: record for record in decisions.find_by_number(tx, numbers - due.keys())}
    details = {number: DecisionDetails.deserialize(record.details) for number, record in records.items()}
    batch, predecessors = [], []
    for number, record in due.items():
        previous = records.get(record.previous_number or 0)
        previous = None if previous and previous.terminated else previous
        continues = previous is not None and details[previous.number].allocation == details[number].allocation
        batch.append(
            _derive_decision(record, details[number], continues, details.get(record.next_number or 0), now)
        )
        is_joined = previous and previous.joined and previous.number not in due
        if previous and is_joined and not JoinedState.deserialize(previous.joined or b"").has_next_state:
            predecessors.append(previous)
    return batch, predecessors


def _derive_decision(
    record: StoredDecision,
    details: DecisionDetails,
    continues: bool,
    following: DecisionDetails | None,
    now: float,
) -> _Decision:
    """With a `default_reward` a decision waits for its timeout, since early rewards are not a fair sample."""
    old = JoinedState.deserialize(record.joined) if record.joined else None
    is_rewarded, has_timed_out = record.reward is not None, now > details.time + details.reward_timeout
    if not (old or has_timed_out or (is_rewarded and details.default_reward is None)):
        return _Decision(record, details, None, None, None)
    terminated = record.episode is None or bool(record.terminated)
    following = None if terminated else following
    new = JoinedState(
        reward=record.reward if is_rewarded else details.default_reward,
        terminated=terminated,
        has_next_state=following is not None,
        is_rewarded=is_rewarded,
        starts_episode=old.starts_episode if old else not continues,
        ends_episode=following.allocation != details.allocation if following else terminated or has_timed_out,
        row_index=old.row_index if old else None,
    )
    return _Decision(record, details, old, new, following and following.state)


def _make_update(decision: _Decision, row_indices: dict[int, int | None], now: float) -> JoinUpdate:
    record, details, _, new, _ = decision
    deadline = details.time + details.reward_timeout
    if new is None:
        return JoinUpdate(record.number, record.reward_count, PENDING, deadline, None, deadline)
    joined = JoinedState(*new[:-1], row_indices.get(record.number, new.row_index)).serialize()
    stage, due_at = (
        (SETTLED, details.time) if new.ends_episode or new.has_next_state else (OUTDATED, deadline)
    )
    return JoinUpdate(record.number, record.reward_count, stage, due_at, joined, now)
