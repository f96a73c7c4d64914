"""The paired comparison of a tree with another version, on the raw rows of the tree's log."""

from dataclasses import dataclass

import numpy as np

from qdepot.data.transitions import Transitions
from qdepot.errors import Invalid
from qdepot.policy.comparison import Comparison
from qdepot.policy.qtable import QTable
from qdepot.rl.arrays import FloatArray, IntArray
from qdepot.rl.offline.evaluator import SelectionBias
from qdepot.spaces.features import ABSENT
from qdepot.training.data_checks import MIN_RECORDED_ROWS
from qdepot.training.gate import MAX_LOST_FRACTION, MIN_SIGNIFICANT_VISITS, find_lost_regions
from qdepot.training.offline_comparison import compare_policies, estimate_bias_overlap
from qdepot.training.tree.cells import build_cells, prepare_cells
from qdepot.training.tree.wide_log import WideLog


@dataclass(frozen=True, eq=False)
class TreeEvaluator:
    log: WideLog
    potential: FloatArray
    """The candidate's, by raw state."""
    start_weights: FloatArray
    bias: SelectionBias

    def compare_tables(
        self, candidate: QTable, baseline: QTable, transitions: Transitions | None
    ) -> Comparison:
        log = self.log
        leaves, baseline_states = (log.states.encode_with(table.states) for table in (candidate, baseline))
        baseline_actions = find_served_actions(baseline, baseline_states, candidate)
        self._check_support(candidate, baseline, leaves, baseline_states, baseline_actions)
        cells = build_cells(
            log, leaves, self.potential, candidate.policy_with_fallback[leaves], baseline_actions
        )
        cell_log = prepare_cells(log, *cells, self.start_weights)
        policy, baseline_policy = cell_log.policies
        return compare_policies(
            cell_log.prepared.training,
            policy,
            baseline_policy,
            self.bias._replace(mean=max(self.bias.mean, 0)),
            estimate_bias_overlap(candidate, baseline),
            float(baseline.visits.sum(dtype=float)),
        )

    def _check_support(
        self, candidate: QTable, baseline: QTable, leaves: IntArray, states: IntArray, actions: IntArray
    ) -> None:
        """A log without the live policy's states or actions cannot show that replacing it is safe."""
        if lost := find_lost_regions(baseline, states, self.log.row_count):
            raise Invalid(f"The log is incomplete: {lost}.")
        is_established = baseline.visits[states, baseline.policy[states]] >= MIN_SIGNIFICANT_VISITS
        is_unlogged = is_established & (actions != ABSENT) & (candidate.visits[leaves, actions] == 0)
        if self.log.row_count >= MIN_RECORDED_ROWS and is_unlogged.mean() > MAX_LOST_FRACTION:
            raise Invalid(
                f"The log never shows the live action in leaves with {is_unlogged.mean():.0%} of its rows."
            )


def find_served_actions(table: QTable, states: IntArray, target: QTable) -> IntArray:
    """Return the column in `target`, or ABSENT, of the action that `table` serves in each of its `states`."""
    columns = np.append(table.policy_with_fallback, table.fallback_index)[states]
    return np.append(table.actions.map_indices_to(target.actions), ABSENT).take(columns)
