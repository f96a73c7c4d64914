"""The results of the promotion gate: `training` computes them, and `registry` decides on them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """The values of a candidate policy and a baseline, both evaluated on the candidate's problem."""

    candidate: float
    baseline: float
    margin: float
    """The largest difference that is attributed to rounding or sampling error."""
    basis: str
    """The evaluation method, as the end of a sentence: "exactly, on the model"."""
    required_difference: float | None = None
    """On a log, where `margin` spans a 95% interval: the least difference that counts as evidence."""


@dataclass(frozen=True)
class Incompatibility:
    """The candidate would break the baseline's callers, or cannot be compared with it."""

    reason: str


@dataclass(frozen=True)
class ConstraintViolation:
    """The baseline serves an action that the candidate's constraints exclude, so its value is irrelevant."""

    reason: str


GateResult = Comparison | Incompatibility | ConstraintViolation
