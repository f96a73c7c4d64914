"""The body of POST /train."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from qdepot import limits
from qdepot.schemas.base import Name, RequestModel, SpaceValue, StateList, VersionNumber
from qdepot.schemas.constraints import ActionList, ForbidRules, Horizon
from qdepot.schemas.datasets import ColumnNames
from qdepot.schemas.schedules import Schedule

Algorithm = Literal["q_learning", "double_q", "sarsa", "expected_sarsa", "value_iteration"]
Edges = Annotated[list[float], Field(max_length=limits.BIN_EDGES)]
Count = Annotated[int, Field(ge=1, le=limits.STEPS)]
Span = Annotated[str, Field(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})? ?[smhdw]$")]


def _reject_zero_span(half_life: float | str) -> float | str:
    if isinstance(half_life, str) and not float(half_life[:-1]):
        raise ValueError("half_life must be above 0.")
    return half_life


HalfLife = Annotated[Annotated[float, Field(ge=1, le=1e18)] | Span, AfterValidator(_reject_zero_span)]

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LEARNER_FIELDS = ("alpha", "epsilon", "episodes", "steps", "initial_q")
_FIELD_DEPENDENCIES = {
    "env_args": ("env",),
    "columns": ("transitions",),
    "ends": ("transitions", "dataset"),
    "start_states": ("transitions", "dataset"),
    "adjustment": ("transitions", "dataset"),
    "half_life": ("transitions", "dataset"),
    "max_leaves": ("transitions", "dataset"),
    "retrain_after": ("dataset",),
    "retrain_growth": ("retrain_after",),
    "keep_versions": ("retrain_after",),
    "from_version": ("policy",),
}


class TrainRequest(RequestModel):
    """Give exactly one of `env`, `transitions` and `dataset`. Everything else is optional."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"env": "Taxi-v4", "policy": "taxi"}]})

    env: str | None = Field(None, max_length=200, description="An id from `GET /envs`.")
    env_args: dict[str, Any] | None = Field(None, description="The environment's constructor arguments.")
    max_episode_steps: int | None = Field(
        None, ge=1, le=10**9, description="The step limit of an episode, overriding the environment's."
    )
    transitions: list[dict[str, Any]] | None = Field(None, description="Rows of a model or a log.")
    columns: ColumnNames | None = Field(None, description="For `transitions`: the parameters of an upload.")
    dataset: Name | None = Field(None, description="The name of an uploaded dataset.")

    policy: Name | None = Field(None, description="The policy to add a version to. Generated when absent.")
    algorithm: Algorithm | None = Field(
        None, description="By default, environments are learned and rows are solved."
    )
    gamma: float = Field(0.99, ge=0, le=1, description="The discount factor. With `horizon`, 1 by default.")
    horizon: Horizon | None = Field(
        None, description="Plan for exactly this many decisions. Queries then accept `steps_left`."
    )
    forbid: ForbidRules | None = Field(None, description="Actions that are never served in matching states.")
    actions: ActionList | None = Field(None, description="The only actions that may be served.")
    alpha: Schedule | None = Field(None, description="The learning rate: a constant or a schedule.")
    epsilon: Schedule | None = Field(None, description="The exploration rate in training.")
    episodes: Count | None = Field(None, description="Run this many episodes, from the start distribution.")
    steps: Count | None = Field(None, description="Run this many steps.")
    initial_q: Literal["zeros", "random"] | Annotated[float, Field(ge=-1e100, le=1e100)] | None = None
    from_version: VersionNumber | None = Field(None, description="Warm-start from this version of `policy`.")
    seed: int | None = Field(None, ge=0, lt=2**63, description="Drawn and reported when absent.")

    discretizer: Literal["auto", "tree", "none"] = Field(
        "auto",
        description="For a log. `tree` learns the states, `none` gives each distinct state or bin a row, "
        "and `auto` chooses on held-out episodes.",
    )
    max_leaves: int | None = Field(
        None, ge=1, le=limits.TREE_LEAVES, description="An upper bound on the tree's size. It implies `tree`."
    )
    bins: list[Edges] | dict[str, Edges] | None = Field(
        None, description="Inner edges for continuous state features: in order, or by name."
    )
    ends: Literal["terminated", "truncated"] | None = Field(
        None, description="How to interpret episode boundaries in a log with no `terminated` column."
    )
    adjustment: Literal["doubly_robust", "regression"] | None = Field(
        None,
        description="For a log; `doubly_robust` by default. `regression` uses no inverse propensities, and "
        "is right only if the actions depended on nothing but the state, the covariates and the time.",
    )
    half_life: HalfLife | None = Field(
        None,
        description="The age at which a row of a log counts half: a row count, or a span such as `14d` "
        "with a `time` column. By default it is chosen by validation on the newest rows.",
    )
    start_states: StateList | None = Field(
        None, description="The start states, for `transitions` or `dataset`. By default, all."
    )
    fallback_action: SpaceValue | None = Field(None, description="The action served in untrained states.")
    promote: Literal["auto", "always", "never"] = Field(
        "auto", description="`auto` promotes the version unless it is incompatible or performs worse."
    )
    retrain_after: Count | None = Field(None, description="Retrain after this many appended rows.")
    retrain_growth: float | None = Field(
        None, ge=0, le=100, description="Also wait until the rows have grown by this fraction, such as 0.2."
    )
    keep_versions: VersionNumber | None = Field(
        None, description="How many automatic versions to keep, beside those that an alias names."
    )
    timeout: float = Field(
        limits.DEFAULT_JOB_SECONDS, gt=0, le=limits.JOB_SECONDS, description="Seconds that the job may run."
    )

    @property
    def learner_fields(self) -> list[str]:
        """The names of the provided fields that apply only to learning algorithms."""
        return [name for name in _LEARNER_FIELDS if getattr(self, name) is not None]

    @property
    def is_tree_required(self) -> bool:
        return self.discretizer == "tree" or self.max_leaves is not None

    @property
    def is_tree_allowed(self) -> bool:
        return self._find_tree_conflict() is None

    def _find_tree_conflict(self) -> str | None:
        """Return a provided field that a tree cannot be trained with."""
        names = [name for name in ("env", "bins", "horizon") if getattr(self, name) is not None]
        names += ["algorithm"] * (self.algorithm not in (None, "value_iteration"))
        return next(
            iter(names + self.learner_fields + ['discretizer "none"'] * (self.discretizer == "none")), None
        )

    @property
    def half_life_value(self) -> float | None:
        """`half_life` in rows, or in seconds if it is a span."""
        if isinstance(self.half_life, str):
            return float(self.half_life[:-1]) * _SECONDS_PER_UNIT[self.half_life[-1]]
        return self.half_life

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """Many JSON libraries write null for a field that was never set."""
        if not isinstance(data, dict):
            return data
        data = {
            name: value for name, value in data.items() if value is not None or name not in cls.model_fields
        }
        return {"gamma": 1.0} | data if "horizon" in data else data

    @model_validator(mode="after")
    def _check_data_source(self) -> Self:
        sources = [name for name in ("env", "transitions", "dataset") if getattr(self, name) is not None]
        if len(sources) != 1:
            actual = " and ".join(sources) or "none"
            raise ValueError(f"Give exactly one of env, transitions and dataset; found {actual}.")
        for name, dependencies in _FIELD_DEPENDENCIES.items():
            if getattr(self, name) is not None and all(
                getattr(self, other) is None for other in dependencies
            ):
                raise ValueError(f"{name} needs {' or '.join(dependencies)}.")
        return self

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        if self.episodes and self.steps:
            raise ValueError("Give episodes or steps, not both.")
        if self.alpha == 0:
            raise ValueError("alpha must be above 0, or nothing is learned.")
        if self.initial_q is not None and self.from_version:
            raise ValueError("Give initial_q or from_version, not both.")
        if self.horizon and (self.algorithm not in (None, "value_iteration") or self.learner_fields):
            names = ["algorithm"] * (self.algorithm not in (None, "value_iteration")) + self.learner_fields
            raise ValueError(f"horizon is solved exactly, by backward induction. Omit {', '.join(names)}.")
        if self.algorithm == "value_iteration" and self.learner_fields:
            fields = ", ".join(self.learner_fields)
            raise ValueError(f"value_iteration does not accept {fields}. Use a learner such as q_learning.")
        return self

    @model_validator(mode="after")
    def _check_discretizer(self) -> Self:
        if self.is_tree_required and (conflict := self._find_tree_conflict()):
            field = 'discretizer "tree"' if self.max_leaves is None else "max_leaves"
            detail = f"{field} learns the states from a log, and cannot be combined with {conflict}."
            if conflict == "horizon":
                detail += f" Replace {field} with bins, or replace horizon with a feature of the steps left."
            raise ValueError(detail)
        return self

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        named_edges = self.bins.items() if isinstance(self.bins, dict) else enumerate(self.bins or [])
        state_count = 1
        for name, edges in named_edges:
            state_count *= len(edges) + 1
            if state_count > limits.TABLE_CELLS:
                raise ValueError(f"bins exceeds the limit of {limits.TABLE_CELLS:,} cells. Use fewer edges.")
            if edges != sorted(set(edges)):
                raise ValueError(f"The edges in bins[{name!r}] must be strictly increasing.")
        return self
