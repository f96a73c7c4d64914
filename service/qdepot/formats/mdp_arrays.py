"""Converts pymdptoolbox's arrays `P` and `R`, saved as an .npz, to the CSV of a model."""

import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot.errors import Invalid, format_value
from qdepot.formats.numpy_files import list_arrays, read_member, translate_corruption_errors

_SUM_TOLERANCE = 1e-5
"""Allows for float32 probabilities. Each row of `P` is then normalized."""
_CELLS_PER_BLOCK = 2**18


def iter_mdp_csv(file: IO[bytes]) -> Iterator[bytes]:
    """Yield a row for each positive probability. A reward of -inf makes its action illegal in that state."""
    probabilities, rewards = _read_arrays(file)
    n_actions, n_states, _ = probabilities.shape
    yield b"state,action,next_state,probability,reward\n"
    step = max(1, _CELLS_PER_BLOCK // (n_actions * n_states))
    for start in range(0, n_states, step):
        block, block_rewards = (
            array[:, start : start + step].swapaxes(0, 1).astype(np.float64)
            for array in (probabilities, rewards)
        )
        if len(rows := _list_transitions(block, block_rewards, start)):
            yield orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"],[", b"\n") + b"\n"


def _read_arrays(file: IO[bytes]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `P`, and `R` broadcast to the same shape (n_actions, n_states, n_states)."""
    with translate_corruption_errors(), zipfile.ZipFile(file) as archive:
        names = {name.upper(): name for name in list_arrays(archive)}
        if not {"P", "R"} <= names.keys():
            raise Invalid(
                f"The zip archive contains {format_value(archive.namelist())}, and not the arrays P and R. "
                "Save a model with numpy.savez(file, P=P, R=R), or send the rows themselves."
            )
        probabilities, rewards = read_member(archive, names["P"]), read_member(archive, names["R"])
    if "U" in (probabilities.dtype.kind, rewards.dtype.kind):
        raise Invalid("P and R must contain numbers.")
    if len(shape := probabilities.shape) != 3 or shape[1] != shape[2] or not probabilities.size:
        raise Invalid(f"P has the shape {shape}. It must be (actions, states, states).")
    n_actions, n_states, _ = shape
    if rewards.shape not in (shapes := ((n_states, n_actions), (n_states,), shape)):
        raise Invalid(
            f"R has the shape {rewards.shape}, but P requires one of {', '.join(map(str, shapes))}."
        )
    return probabilities, np.broadcast_to(rewards if rewards.ndim == 3 else rewards.T[..., None], shape)


def _list_transitions(
    probabilities: NDArray[np.float64], rewards: NDArray[np.float64], first_state: int
) -> NDArray[np.float64]:
    """Validate arrays of shape (states, actions, next states), and return the CSV's rows."""
    is_possible, is_forbidden = probabilities > 0, np.isneginf(rewards)
    is_legal = ~((is_forbidden & is_possible).any(axis=2) | is_forbidden.all(axis=2))
    sums = probabilities.sum(axis=2)
    for is_invalid, reason in (
        (~(probabilities >= 0).all(axis=2), "P has a negative or NaN probability"),
        (~(np.abs(sums - 1) <= _SUM_TOLERANCE), "the probabilities in P sum to {:g}, not 1"),
        ((is_possible & ~np.isfinite(rewards)).any(axis=2), "R has a reward that is NaN or +inf"),
    ):
        for state, action in np.argwhere(is_invalid & is_legal)[:1]:
            location = f"For action {action} in state {first_state + state}"
            raise Invalid(f"{location}, {reason.format(sums[state, action])}.")
    states, actions, next_states = cells = np.nonzero(is_possible & np.expand_dims(is_legal, -1))
    normalized = probabilities[cells] / sums[states, actions]
    return np.column_stack([first_state + states, actions, next_states, normalized, rewards[cells]])
