"""The callbacks through which a training run reports progress and saves checkpoints. They do no I/O here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

Checkpoint = dict[str, NDArray[Any]]


@dataclass
class LearningCurvePoint:
    steps: int
    episodes: int = 0
    value: float | None = None


@dataclass
class LearningCurve:
    """The greedy policy's value during training. A checkpoint stores it as JSON, under these field names."""

    points: list[LearningCurvePoint] = field(default_factory=list)
    optimal_value: float | None = None

    def to_array(self) -> NDArray[np.uint8]:
        return np.frombuffer(orjson.dumps(self, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)

    @classmethod
    def from_array(cls, array: NDArray[np.uint8]) -> Self:
        fields = orjson.loads(array.tobytes())
        return cls([LearningCurvePoint(**point) for point in fields["points"]], fields["optimal_value"])


class Monitor:
    """A no-op monitor. The worker's subclass writes to the database and limits the rate of writes."""

    initial_checkpoint: Checkpoint | None = None
    """The last checkpoint of an earlier attempt at the same job."""

    def report_progress(self, fraction: float, curve: LearningCurve) -> None:
        """Called several times a second, so it must be cheap."""

    def offer_checkpoint(self, make: Callable[[], Checkpoint]) -> None:
        """Called wherever the run can be resumed. Calls `make` only if a checkpoint is due."""
