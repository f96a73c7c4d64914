"""Errors and warnings about a dataset as a whole, which no single row shows."""

import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import cast

import numpy as np

from qdepot.data.column_names import normalize_column_name
from qdepot.data.transitions import Transitions
from qdepot.errors import InvalidRows, format_value
from qdepot.rl.arrays import IntArray
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import CategoricalFeature
from qdepot.spaces.labels import Label
from qdepot.training.encoding import EncodedTransitions

MIN_RECORDED_ROWS = 200
"""A log with fewer rows may have been written by hand."""
_HIGH_CARDINALITY = 100_000
_MAX_LABELS_COMPARED = 10_000
_ROLE_SYNONYMS = {
    "probability": ("p", "pr", "prob", "probs", "proba", "probabilities", "chance", "likelihood"),
    "terminated": ("terminal", "isterminal", "isterminated", "isdone", "dones", "terminals", "ended"),
    "duration": ("duration",),
}


def check_terminal_spelling(rows: EncodedTransitions) -> None:
    """In a model a state without rows is terminal, so `Worn` for `worn` would end episodes by mistake."""
    continuing = rows.next_state if rows.terminated is None else rows.next_state[~rows.terminated]
    terminal = np.flatnonzero(rows.make_state_mask(continuing) & (rows.state_counts == 0))
    if not len(terminal) or not any(isinstance(f.decode(f.size - 1), str) for f in rows.states.features):
        return
    visited = {
        str(state).casefold(): state for state in rows.states.decode(np.flatnonzero(rows.state_counts))
    }
    for state in rows.states.decode(terminal):
        if (match := visited.get(str(state).casefold())) is not None:
            raise InvalidRows(
                f"The next state {format_value(state)} has no rows, and differs from {format_value(match)} "
                "only in letter case. Use one spelling, or set `terminated` in the rows that lead to it."
            )


def check_column_cardinality(rows: Transitions, discretized: Container[int]) -> None:
    """Reject early what `check_state_cardinality` would, where encoding the states would take gigabytes."""
    for index, (column, name) in enumerate(zip(rows.state, rows.state_names, strict=True)):
        if index not in discretized and len(column.labels) > _HIGH_CARDINALITY:
            n_singletons = np.count_nonzero(np.bincount(column.codes + 1)[1:] == 1)
            if n_singletons > len(rows) / 2:
                states = Encoder(
                    (CategoricalFeature(cast(Sequence[Label], column.labels), name),) * len(rows.state)
                )
                raise _make_cardinality_error(f"At least {n_singletons:,} states", len(rows), states, index)


def are_states_too_sparse(state_counts: IntArray) -> bool:
    """Return whether most states occur once, and these have a large share of the rows."""
    return bool(
        np.count_nonzero(state_counts == 1) > max(np.count_nonzero(state_counts) / 2, state_counts.sum() / 5)
    )


def check_state_cardinality(rows: EncodedTransitions) -> None:
    """Reject a log in which most states occur once, since one of its columns then rarely repeats."""
    n_rows, n_singletons = len(rows.state), np.count_nonzero(rows.state_counts == 1)
    n_visited = np.count_nonzero(rows.state_counts)
    if n_rows >= MIN_RECORDED_ROWS and are_states_too_sparse(rows.state_counts):
        subject = f"{n_singletons:,} of the {n_visited:,} states"
        raise _make_cardinality_error(subject, n_rows, rows.states, int(np.argmax(rows.states.shape)))


def _make_cardinality_error(subject: str, n_rows: int, states: Encoder, index: int) -> InvalidRows:
    feature = states.features[index]
    name = feature.name or ("state" if len(states.features) == 1 else index)
    if index in states.discretizers:
        hint = "Give it fewer edges in `bins`."
    elif isinstance(feature.decode(feature.size - 1), str):
        hint = "Remove it from the state, or replace it by a few categories or by a number with `bins`."
    else:
        quartiles = sorted({float(f"{feature.decode(feature.size * k // 4):.3g}") for k in (1, 2, 3)})
        hint = f'Discretize it, as in "bins": {{"{name}": {quartiles}}}, or remove it from the state.'
    return InvalidRows(
        f"{subject} occur only once in {n_rows:,} rows, so the policy would not generalize. "
        f"The column {format_value(name)} has {feature.size:,} values. {hint} "
        'Or let the states be learned, with "discretizer": "tree" and no bins or horizon.',
        column=name,
    )


def list_ignored_column_notes(rows: Transitions) -> list[str]:
    """Return the notes of decoding, and one for each ignored column that is a synonym of a missing role."""
    return list(rows.notes) + [
        f"The column {format_value(name)} was ignored. If it is the rows' `{role}`, upload with "
        f"?{role}={name}."
        for role, synonyms in _ROLE_SYNONYMS.items()
        for name in rows.ignored_columns
        if getattr(rows, role) is None and normalize_column_name(name) in synonyms
    ]


def iterate_duplicate_label_notes(rows: EncodedTransitions) -> Iterator[str]:
    """Yield a note for each feature with labels that differ only in case or Unicode normalization."""
    for feature in (*rows.states.features, *rows.actions.features):
        if isinstance(feature, CategoricalFeature) and feature.size <= _MAX_LABELS_COMPARED:
            seen: dict[str, str] = {}
            for label in (label for label in feature.labels if isinstance(label, str)):
                first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
                if first != label:
                    pair = f"{format_value(first)} and {format_value(label)}"
                    yield f"{pair} count as different labels. If they are the same, use one spelling."
                    break
