"""What a version needs in order to serve an online loop, beyond its Q-values."""

from dataclasses import replace

import numpy as np

from qdepot.policy.qtable import QTable
from qdepot.spaces.features import ABSENT
from qdepot.training.types import TrainingResult


def prepare_for_exploration(result: TrainingResult, live: QTable | None) -> TrainingResult:
    """Store the posterior in the table, and keep the live version's action mask, which a log lacks."""
    table = result.table
    if result.posterior is not None and table.horizon is None:
        table = replace(table, posterior=np.stack(result.posterior))
    if live and not live.legal.all() and live.is_compatible_with(table):
        rows, columns = table.states.map_indices_to(live.states), table.actions.map_indices_to(live.actions)
        # As in serving, an action that the live version lacks is legal only where it masks none.
        legal = np.column_stack([live.legal, live.legal.all(axis=1)])[np.ix_(rows, columns)]
        legal[(rows == ABSENT) | live.terminal[rows]] = True
        table = replace(table, legal=table.legal & legal).with_q_values(table.q)
    return replace(result, table=table)
