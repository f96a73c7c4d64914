"""The input and the result of training, for every kind of problem."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import FloatArray
from qdepot.rl.monitor import Monitor
from qdepot.schemas.report import Curve, Report
from qdepot.schemas.training import TrainRequest


@dataclass(frozen=True)
class TrainingInput:
    request: TrainRequest
    seed: int
    previous_table: QTable | None = None
    """The table of `request.from_version`."""
    monitor: Monitor = field(default_factory=Monitor)

    def align_previous_table(self, empty_table: QTable) -> QTable | None:
        """Return `previous_table` in the rows and columns of `empty_table`."""
        if self.previous_table is None:
            return None
        action_names = {self.previous_table.action_names, empty_table.action_names} - {None}
        if len(action_names) > 1 or not self.previous_table.is_compatible_with(empty_table):
            raise Invalid(
                f"Version {self.request.from_version} has states or actions of another kind than this "
                "problem. Omit from_version to train from scratch."
            )
        # The previous version's constraints and stages are not inherited.
        previous = replace(self.previous_table, constraints=empty_table.constraints, later_q=None)
        return previous.align_to(empty_table)


class Evaluator(Protocol):
    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        """Evaluate two compatible tables. `transitions` is required if their bins have a refinement."""


@dataclass(frozen=True)
class TrainingResult:
    table: QTable
    report: Report
    curve: Curve
    evaluator: Evaluator
    """The model, simulator or log that `table` was trained on."""
    posterior: tuple[FloatArray, FloatArray] | None = None
    """For a log, the mean and the standard deviation of each Q-value, shaped like `table.q`."""

    def compare(self, baseline: QTable, transitions: Transitions | None = None) -> Comparison:
        return self.evaluator.compare_tables(self.table, baseline, transitions)
