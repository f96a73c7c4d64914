"""Types of the keyword arguments that the client forwards, for type checkers and editors."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from qdepot.client.payloads import Rows
from qdepot.schemas.column_roles import ColumnOptions


class EvaluationOptions(TypedDict, total=False):
    """The fields that POST /evaluate shares with POST /train."""

    gamma: float | None
    ends: Literal["terminated", "truncated"] | None
    start_states: Iterable[object] | None
    half_life: float | str | None
    seed: int | None
    timeout: float | None


class TrainingOptions(EvaluationOptions, total=False):
    """The fields of POST /train other than `env`."""

    env_args: Mapping[str, Any] | None
    max_episode_steps: int | None
    transitions: Rows | None
    columns: ColumnOptions | None
    dataset: str | None
    policy: str | None
    algorithm: str | None
    horizon: int | None
    forbid: Iterable[Mapping[str, Any]] | None
    actions: Iterable[object] | None
    alpha: float | Mapping[str, Any] | None
    epsilon: float | Mapping[str, Any] | None
    episodes: int | None
    steps: int | None
    initial_q: float | Literal["zeros", "random"] | None
    from_version: int | None
    discretizer: Literal["auto", "tree", "none"] | None
    adjustment: Literal["doubly_robust", "regression"] | None
    max_leaves: int | None
    bins: Iterable[Iterable[float]] | Mapping[str, Iterable[float]] | None
    fallback_action: object
    promote: Literal["auto", "always", "never"] | None
    retrain_after: int | None
    retrain_growth: float | None
    keep_versions: int | None
