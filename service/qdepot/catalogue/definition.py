"""The definition of an environment: its id, arguments, names and default bins."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.schemas.base import RequestModel
from qdepot.schemas.envs import EnvInfo
from qdepot.schemas.validation import format_validation_errors

Env = gymnasium.Env[Any, Any]


class NoArguments(RequestModel):
    pass


@dataclass(frozen=True)
class EnvDefinition:
    id: str
    description: str
    arguments: type[RequestModel] = NoArguments
    action_names: tuple[str, ...] | None = None
    state_names: tuple[str, ...] | None = None
    """By default, the keys of `default_bins`."""
    default_bins: Mapping[str, list[float]] = field(default_factory=dict)
    is_simulated: Callable[[Mapping[str, Any]], bool] = lambda _: False
    """Whether given `env_args` leave a discrete environment without an exact model."""
    is_built_in: bool = True
    """False for a plugin, which only a job may run."""

    def has_model(self, env_args: Mapping[str, Any]) -> bool:
        return not (self.default_bins or self.is_simulated(env_args))

    def describe_env(self) -> EnvInfo:
        return EnvInfo(
            id=self.id,
            description=self.description,
            arguments=self.arguments.model_json_schema(),
            max_episode_steps=gymnasium.spec(self.id).max_episode_steps,
            known_model=self.has_model({}) if self.is_built_in else None,
            continuous=bool(self.default_bins) if self.is_built_in else None,
            default_bins=dict(self.default_bins) or None,
            state_names=list(self.state_names or self.default_bins) or None,
            action_names=list(self.action_names or ()) or None,
        )

    def validate_arguments(self, env_args: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return the provided `env_args`, converted to the constructor's types. Raise Invalid on errors."""
        try:
            # In JSON mode, strict validation accepts an array for a tuple and a value for an enum.
            validated = self.arguments.model_validate_json(json.dumps(env_args or {}))
        except ValidationError as error:
            raise Invalid(self._format_error(env_args, error.errors())) from None
        return validated.model_dump(exclude_unset=True, by_alias=True)

    def make_env(
        self, env_args: Mapping[str, Any] | None = None, max_episode_steps: int | None = None
    ) -> Env:
        arguments = self.validate_arguments(env_args)
        return gymnasium.make(self.id, max_episode_steps, disable_env_checker=True, **arguments)

    def make_vector_env(
        self, n_envs: int, env_args: Mapping[str, Any] | None, max_episode_steps: int | None
    ) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
        """Requires a `vector_entry_point` in the environment's registration."""
        arguments = self.validate_arguments(env_args)
        if max_episode_steps:
            arguments["max_episode_steps"] = max_episode_steps
        return gymnasium.make_vec(self.id, n_envs, "vector_entry_point", **arguments)

    def _format_error(self, env_args: object, errors: list[ErrorDetails]) -> str:
        if errors[0]["type"] != "extra_forbidden":
            return format_validation_errors(self.arguments, env_args, errors, root="env_args")
        name = str(errors[0]["loc"][0])
        allowed = [info.alias or field_name for field_name, info in self.arguments.model_fields.items()]
        return (
            f"env_args: {self.id} has no argument {format_value(name)} that a request may set. "
            f"It takes {', '.join(allowed) or 'none'}.{format_suggestion(name, allowed)}"
        )
