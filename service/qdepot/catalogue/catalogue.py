"""The allowlist of environments, and the validation of a request before its job is created."""

import re
from collections.abc import Sequence
from functools import cache

from qdepot.catalogue import built_in
from qdepot.catalogue.definition import Env, EnvDefinition
from qdepot.catalogue.plugins import load_definitions
from qdepot.catalogue.spaces import create_empty_table
from qdepot.errors import Invalid, format_suggestion, format_value
from qdepot.schemas.envs import EnvInfo
from qdepot.schemas.training import TrainRequest

_BUILT_IN = {definition.id: definition for definition in built_in.DEFINITIONS}
_VERSIONED_ID = re.compile(r"(.+)-v([0-9]{1,4})")


class Catalogue:
    def __init__(self, env_modules: Sequence[str] = ()) -> None:
        """Import the plugin modules `env_modules`. Raise Invalid if an import fails."""
        definitions = [definition for module in env_modules for definition in load_definitions(module)]
        self._definitions = _BUILT_IN | {definition.id: definition for definition in definitions}

    def describe_envs(self) -> list[EnvInfo]:
        return [definition.describe_env() for definition in self._definitions.values()]

    def get_definition(self, env_id: str) -> EnvDefinition:
        """Return the definition of `env_id`, or of its newer version if `env_id` is deprecated."""
        if definition := self._definitions.get(env_id) or _find_newer_version(env_id):
            return definition
        raise Invalid(
            f"env {format_value(env_id)} is not available. GET /envs lists the valid ids."
            + format_suggestion(env_id, self._definitions)
        )

    def resolve_request(self, request: TrainRequest) -> tuple[TrainRequest, list[str]]:
        """Validate `request`, and return it with the resolved env id and notes. Runs no plugin code."""
        if request.env is None:
            return request, []
        definition = self.get_definition(request.env)
        arguments = definition.validate_arguments(request.env_args)
        if definition.is_built_in:
            create_empty_table(definition, _get_default_env(definition.id), request)
            needs_model = request.algorithm == "value_iteration" or request.horizon
            if needs_model and not definition.has_model(arguments):
                raise make_no_model_error(definition.id, request)
        if definition.id == request.env:
            return request, []
        note = f"{request.env} is deprecated, so {definition.id} was trained instead."
        return request.model_copy(update={"env": definition.id}), [note]


def make_no_model_error(env_id: str, request: TrainRequest) -> Invalid:
    if request.horizon:
        return Invalid(
            f"horizon requires a known model, and {env_id} has none with these env_args. "
            "Omit horizon, or upload a log of the environment."
        )
    return Invalid(
        f"value_iteration requires a known model, and {env_id} has none with these env_args. "
        "Omit algorithm, or use a learner such as q_learning."
    )


@cache
def _get_default_env(env_id: str) -> Env:
    """Return an instance to read the spaces from. `env_args` affect only their sizes, which are bounded."""
    return _BUILT_IN[env_id].make_env()


def _find_newer_version(env_id: str) -> EnvDefinition | None:
    if match := _VERSIONED_ID.fullmatch(env_id):
        for definition in built_in.DEFINITIONS:
            name, _, version = definition.id.rpartition("-v")
            if name == match[1] and int(version) > int(match[2]):
                return definition
    return None
