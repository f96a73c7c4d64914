"""Training with a `horizon` on a known model, by backward induction."""

import time

import numpy as np

from qdepot.policy.qtable import QTable, check_table_size
from qdepot.rl.dp.backward_induction import evaluate_stage_policies, run_backward_induction
from qdepot.rl.mdp.model import Mdp
from qdepot.rl.mdp.transforms import DiscountedMdp
from qdepot.rl.monitor import LearningCurve
from qdepot.schemas.report import Report
from qdepot.spaces.features import ABSENT
from qdepot.training.constraints import make_dead_end_error
from qdepot.training.types import TrainingInput


def plan_for_horizon(
    mdp: Mdp, discounted: DiscountedMdp, empty: QTable, task: TrainingInput, horizon: int
) -> tuple[QTable, Report]:
    start_time = time.perf_counter()
    check_table_size(mdp.n_states, mdp.n_actions, horizon)
    table = empty.with_stages(
        run_backward_induction(
            *discounted,
            horizon,
            empty.permitted,
            lambda fraction: task.monitor.report_progress(fraction, LearningCurve()),
        )
    )
    has_no_action = (table.policy == ABSENT) & ~mdp.terminal
    if (starts := has_no_action & (mdp.start_distribution > 0)).any():
        raise make_dead_end_error(empty, mdp.action_mask, starts)
    value = mdp.compute_start_value(table.values)
    report = Report(
        algorithm="backward_induction",
        seed=task.seed,
        converged=True,
        value=value,
        optimal_value=value,
        mean_return=compute_horizon_return(mdp, table, horizon),
        states=mdp.n_states,
        trained_states=table.trained_states,
        notes=list_dead_end_notes(int(np.count_nonzero(has_no_action))),
        seconds=time.perf_counter() - start_time,
    )
    return table, report


def compute_horizon_return(mdp: Mdp, table: QTable, horizon: int) -> float | None:
    """Return the undiscounted return of `horizon` decisions, or of those within the step limit."""
    policies = table.compute_stage_policies(horizon)[-(mdp.step_limit or horizon) :]
    return mdp.compute_start_value(evaluate_stage_policies(mdp, policies, 1))


def list_dead_end_notes(state_count: int) -> list[str]:
    note = (
        f"{state_count:,} of the states have no action, because forbid and actions leave none there or in a "
        "state that cannot be avoided. The policy never enters them."
    )
    return [note] if state_count else []
