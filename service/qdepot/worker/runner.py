"""Runs one job attempt in the trainer process, from the stored request to the committed version."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from qdepot.catalogue.catalogue import Catalogue
from qdepot.data.codec import decode_transitions
from qdepot.data.transitions import Transitions
from qdepot.errors import Damaged, QdepotError, Unavailable
from qdepot.policy.comparison import GateResult, Incompatibility
from qdepot.policy.compatibility import find_dropped_constraint
from qdepot.policy.qtable import QTable
from qdepot.registry import promotion
from qdepot.schemas.jobs import is_evaluation_request
from qdepot.schemas.report import Report
from qdepot.schemas.training import TrainRequest
from qdepot.storage import aliases, datasets, loops, versions
from qdepot.storage.database import Database, Transaction
from qdepot.storage.job_claims import JobAttempt, JobSpec
from qdepot.training.environment import train_on_environment
from qdepot.training.evaluation import evaluate_on_transitions
from qdepot.training.exploration import prepare_for_exploration
from qdepot.training.gate import compare_with_live
from qdepot.training.refinement import refine_discretizers
from qdepot.training.transitions import train_on_transitions
from qdepot.training.types import TrainingInput, TrainingResult
from qdepot.worker.monitor import DatabaseMonitor

log = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass(frozen=True)
class JobRunner:
    database: Database
    catalogue: Catalogue
    attempt: JobAttempt
    should_stop: Callable[[], bool]

    def run_job(self) -> None:
        """Complete or fail the job. Nothing is written if it was cancelled or requeued meanwhile."""
        log_fields, cause = {"job": self.attempt.job_id}, None
        try:
            if spec := self._run_query(self.attempt.find_spec):
                if is_evaluation_request(spec.request):
                    report = self._evaluate_version(spec).model_dump(mode="json")
                    self._run_query(lambda tx: self.attempt.complete_job(tx, report=report), is_write=True)
                else:
                    result = self._train_policy(spec)
                    result = _retry_while_unavailable(lambda: self._adapt_to_loop(spec, result))
                    _retry_while_unavailable(lambda: self._commit_result(spec, result))
                log.info("A job succeeded.", extra=log_fields)
            return
        except QdepotError as error:
            reason, cause = error.detail, error
        except (Exception, SystemExit) as error:
            log.exception("A job raised an exception.", extra=log_fields)
            reason = f"{type(error).__name__}: {error}"[:2000]
        log.info("A job failed: %s", reason, extra=log_fields)
        self._run_query(lambda tx: self.attempt.fail_job(tx, reason, cause), is_write=True)

    def _train_policy(self, spec: JobSpec) -> TrainingResult:
        training_input = _retry_while_unavailable(lambda: self._load_input(spec))
        if (source := spec.source) is None:
            return train_on_environment(training_input, self.catalogue)
        # No local variable holds the transitions, so that training can free them once they are encoded.
        return train_on_transitions(_retry_while_unavailable(lambda: self._load_rows(source)), training_input)

    def _evaluate_version(self, spec: JobSpec) -> Report:
        source, fields = spec.source, dict(spec.request)
        assert source is not None
        version = fields.pop("version")
        table = _retry_while_unavailable(lambda: self._load_version(spec.policy, version))
        evaluation_input = self._load_input(
            spec.model_copy(update={"request": fields | {"horizon": table.horizon}})
        )
        transitions = _retry_while_unavailable(lambda: self._load_rows(source))
        trained_on = self._run_query(lambda tx: versions.get_version(tx, spec.policy, version)).trained_on
        fitted_row_count = trained_on.rows if trained_on and trained_on.generation == source.generation else 0
        return evaluate_on_transitions(transitions, table, evaluation_input, fitted_row_count)

    def _load_version(self, policy: str, version: int) -> QTable:
        ref = self._run_query(lambda tx: versions.get_version_ref(tx, policy, version))
        return versions.load_table(self.database, ref)

    def _adapt_to_loop(self, spec: JobSpec, result: TrainingResult) -> TrainingResult:
        with self.database.read() as tx:
            loop, live = loops.find_running_loop(tx, spec.policy), aliases.find_live_version(tx, spec.policy)
        if loop is None or result.report.log is None:
            return result
        live_table = None
        with suppress(Damaged):
            live_table = versions.load_table(self.database, live.ref) if live and spec.automatic else None
        return prepare_for_exploration(result, live_table)

    def _load_input(self, spec: JobSpec) -> TrainingInput:
        is_inline = spec.source is not None and spec.source.dataset is None
        request = TrainRequest.model_validate(spec.request | ({"transitions": []} if is_inline else {}))
        previous_table = (
            self._load_version(spec.policy, request.from_version) if request.from_version else None
        )
        monitor = DatabaseMonitor(self.database, self.attempt, spec.checkpoint, self.should_stop)
        return TrainingInput(request, spec.request["seed"], previous_table, monitor)

    def _load_rows(self, source: datasets.DatasetSnapshot) -> Transitions:
        return decode_transitions(source.layout, datasets.read_chunks(self.database, source), source.rows)

    def _commit_result(self, spec: JobSpec, result: TrainingResult) -> None:
        """Compare outside the write lock, and repeat if the live version changes before the commit."""
        with versions.stage_version(self.database, result.table) as staged:
            is_finished = False
            while not is_finished:
                with self.database.read() as tx:
                    live = aliases.find_live_version(tx, spec.policy)
                comparison = self._compare_with_version(spec, result, live) if live else None
                with self.database.write() as tx:
                    is_finished = promotion.register_trained_version(
                        tx, self.attempt, staged, result.report, result.curve, live, comparison
                    )

    def _compare_with_version(
        self, spec: JobSpec, result: TrainingResult, live: aliases.LiveVersion
    ) -> GateResult | None:
        try:
            baseline = versions.load_table(self.database, live.ref)
        except Damaged:
            return None
        if not promotion.needs_comparison(spec, live):
            dropped = find_dropped_constraint(baseline, result.table)
            return Incompatibility(f"It is less constrained: {dropped}.") if dropped else None
        if spec.source and refine_discretizers(result.table.states, baseline.states):  # It needs raw states.
            return compare_with_live(result, baseline, self._load_rows(spec.source))
        return compare_with_live(result, baseline)

    def _run_query(self, query: Callable[[Transaction], Result], *, is_write: bool = False) -> Result:
        def run_transaction() -> Result:
            with self.database.write() if is_write else self.database.read() as tx:
                return query(tx)

        return _retry_while_unavailable(run_transaction)


def _retry_while_unavailable(operation: Callable[[], Result]) -> Result:
    """Retry every second during a database outage or a full disk. The job's timeout still applies."""
    while True:
        try:
            return operation()
        except Damaged:
            raise
        except Unavailable as error:
            log.warning("%s", error.detail)
            time.sleep(1)
