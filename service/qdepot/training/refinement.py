"""The common refinement of two versions' discretizers, in whose every cell each version has one action."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdepot.data.columns import remap_codes
from qdepot.policy.qtable import QTable
from qdepot.rl.offline.censoring import WELL_SAMPLED_COUNT
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import ABSENT, BinnedFeature, Indices
from qdepot.training.encoding import EncodedTransitions


def refine_discretizers(candidate: Encoder, baseline: Encoder) -> dict[int, BinnedFeature] | None:
    """Return the common refinement by feature index, or None if `baseline` splits no cell of `candidate`."""
    if not candidate.is_compatible_with(baseline):
        return None
    refined = {index: d.refine(baseline.get_bins(index)) for index, d in candidate.discretizers.items()}
    return None if refined == candidate.discretizers else refined


def merge_sparse_cells(rows: EncodedTransitions, candidate: QTable, baseline: QTable) -> EncodedTransitions:
    """Merge each low-count cell into the largest one in the same state of `candidate`.

    A cell with the same `baseline` action is preferred, if the merged cell then has enough rows.
    """
    state = rows.states.map_indices_to(candidate.states)
    action = np.append(baseline.policy, ABSENT)[rows.states.map_indices_to(baseline.states)]
    same_action = _find_largest_in_group(state * (baseline.actions.size + 1) + action, rows.state_counts)
    target = np.where(rows.state_counts < 3 * WELL_SAMPLED_COUNT, same_action, np.arange(len(state)))
    counts = np.bincount(target, rows.state_counts, len(target))
    target = np.where(counts[target] < WELL_SAMPLED_COUNT, _find_largest_in_group(state, counts), target)
    return replace(
        rows, state=remap_codes(rows.state, target), next_state=remap_codes(rows.next_state, target)
    )


def _find_largest_in_group(group: Indices, counts: NDArray[Any]) -> Indices:
    """Return, for each cell, the index of the cell with the largest count in its group."""
    order = np.lexsort((-counts, group))
    return order[group[order].searchsorted(group)]
