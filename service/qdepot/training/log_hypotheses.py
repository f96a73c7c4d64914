"""What a log's unmapped columns may be, beside irrelevant: confounders, or the time of the decision.

Training is repeated under each hypothesis. If the policy changes the job fails, and otherwise the report's
intervals are widened to cover both results.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qdepot.data.column_names import split_column_name
from qdepot.errors import Confounded, format_value
from qdepot.policy.qtable import QTable
from qdepot.rl.offline.association import LEVELS, Covariate
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.confounding import screen_columns
from qdepot.rl.offline.dataset import Float32Array
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.preparation import PreparedLog
from qdepot.rl.offline.recency import detect_drift
from qdepot.training.log_columns import LogColumns

_MAX_HASH_LOAD = 0.15
"""With more of its hashes in use, adjusting for a column leaves over 8% of its confounding."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    columns: dict[str, Covariate]
    is_time: bool = False
    may_change_policy: bool = True
    """False for a drift that moves all actions alike."""

    @property
    def operation(self) -> str:
        return "Sorting by it" if self.is_time else "Adjusting"

    def apply_to_rows(self, rows: LoggedRows) -> LoggedRows:
        if not self.is_time:
            return replace(rows, covariates=rows.covariates | self.columns)
        (column,) = self.columns.values()
        return replace(rows, time=column.codes.astype(float))

    def describe_evidence(self) -> str:
        names = ", ".join(map(format_value, self.columns))
        if self.is_time:
            return f"The rows are not in the order of the column {names}, and the rewards drift"
        subject = f"column {names} predicts" if len(self.columns) == 1 else f"columns {names} predict"
        return f"The {subject} both the action and the reward"

    def describe_fix(self) -> str:
        names = ",".join(self.columns)
        if self.is_time:
            return (
                f"If it is the time of the decision, upload the rows with time={names}. If they are already "
                f"in time order, upload them with covariates={names} or ignore={names}."
            )
        return (
            f"For what was known before the decision, upload the rows with covariates={names}. For an "
            f"outcome of the decision, or the unit of a random assignment, upload them with ignore={names}."
        )

    def make_error(self, table: QTable, state: int, action: int, other_action: int) -> Confounded:
        before, after = map(format_value, table.actions.decode(np.array([action, other_action])))
        return Confounded(
            f"{self.describe_evidence()}. {self.operation} changes the policy: state "
            f"{format_value(table.states.decode(np.array([state]))[0])} gets {after} instead of {before}. "
            f"{self.describe_fix()}",
            columns=list(self.columns),
            **({"role": "time"} if self.is_time else {}),
        )


class ColumnCheck(NamedTuple):
    hypotheses: list[Hypothesis]
    controls: dict[str, Covariate]
    notes: list[str]
    design_effect: float = 1
    """That of the unit by which the actions were randomized."""


def check_unmapped_columns(log: PreparedLog, rows: LoggedRows, columns: LogColumns) -> ColumnCheck:
    """`log` was prepared from `rows`. Raise Confounded for a suspect that cannot be adjusted for."""
    dataset, unmapped = log.training, columns.unmapped
    if not unmapped or dataset.n_actions == 1:
        return ColumnCheck([], {}, [])
    residuals = dataset.compute_residuals(dataset.behaviour_values)
    suspects, outcomes, controls, identifiers, design_effects = screen_columns(
        log, rows, residuals, unmapped, split_column_name, OfflineConfig()
    )
    hypotheses = _list_time_hypotheses(log, residuals, columns, suspects)
    suspects = [name for name in suspects if not hypotheses or name not in columns.unordered_time_columns]
    if saturated := {
        name: unmapped[name] for name in suspects if name in identifiers and _has_collisions(unmapped[name])
    }:
        hypothesis = Hypothesis(saturated)
        raise Confounded(
            f"{hypothesis.describe_evidence()}, with too many labels to adjust for by their stored hashes. "
            f"{hypothesis.describe_fix()}",
            columns=list(saturated),
        )
    if suspects:
        hypotheses.append(Hypothesis({name: unmapped[name] for name in suspects}))
    notes = [
        f"The column {format_value(name)} differs between the actions, and was taken for an outcome. "
        f"If it was known before the decision, upload the rows with covariates={name}."
        for name in outcomes
    ]
    return ColumnCheck(
        hypotheses,
        {name: unmapped[name] for name in controls},
        notes,
        max(design_effects.values(), default=1),
    )


def _has_collisions(column: Covariate) -> bool:
    """Return whether many labels share a hash. Each stored code, the low byte, has LEVELS hashes."""
    hashes = np.unique(column.get_categories())
    return len(hashes) > _MAX_HASH_LOAD * LEVELS * len(np.unique(hashes % LEVELS))


def _list_time_hypotheses(
    log: PreparedLog, residuals: Float32Array, columns: LogColumns, suspects: list[str]
) -> list[Hypothesis]:
    """Return at most one, for a timestamp column in whose order, or in row order, the rewards drift."""
    hypotheses = []
    for name, column in columns.unordered_time_columns.items():
        drift = detect_drift(
            log.training.offsets, column.codes[log.row_index], residuals, OfflineConfig().detection_z
        )
        if drift.in_advantages or name in suspects or math.isfinite(log.half_life):
            return [Hypothesis({name: column}, is_time=True)]
        if drift.in_level or "time" in log.adjusted_for:
            hypotheses.append(Hypothesis({name: column}, is_time=True, may_change_policy=False))
    return hypotheses[:1]
