"""Plugin environments from QDEPOT_ENV_MODULES, with `env_args` models derived from their constructors."""

import importlib
import inspect
from collections.abc import Sequence
from enum import Enum
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import Field, create_model

from qdepot import limits
from qdepot.catalogue.definition import EnvDefinition
from qdepot.errors import Invalid
from qdepot.schemas.base import RequestModel

_RESERVED_ARGUMENTS = ("render_mode", "max_episode_steps", "disable_env_checker", "id")
_EMPTY = inspect.Parameter.empty


@cache  # A module registers its environments only on its first import.
def load_definitions(module: str) -> tuple[EnvDefinition, ...]:
    old_specs = dict(gymnasium.registry)
    try:
        importlib.import_module(module)
        return tuple(
            _make_definition(spec)
            for spec in list(gymnasium.registry.values())
            if old_specs.get(spec.id) is not spec or f"{_get_module_name(spec)}.".startswith(f"{module}.")
        )
    except Exception as error:
        raise Invalid(
            f"QDEPOT_ENV_MODULES names {module!r}, which cannot be loaded: {type(error).__name__}: {error}. "
            "Give the name of a module that is installed or on PYTHONPATH."
        ) from error


def _get_module_name(spec: EnvSpec) -> str:
    entry_point = spec.entry_point
    if isinstance(entry_point, str):
        return entry_point.partition(":")[0]
    return getattr(entry_point, "__module__", "")


def _make_definition(spec: EnvSpec) -> EnvDefinition:
    entry_point = spec.entry_point
    creator: Any = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    summary = (creator.__doc__ or "").strip().partition("\n")[0]
    arguments = _build_arguments_model(creator, spec)
    return EnvDefinition(spec.id, summary or "A plugin environment.", arguments, is_built_in=False)


def _build_arguments_model(creator: Any, spec: EnvSpec) -> type[RequestModel]:
    declared = {name: (_EMPTY, default) for name, default in spec.kwargs.items()}
    for name, parameter in _get_signature(creator).parameters.items():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            declared[name] = (parameter.annotation, spec.kwargs.get(name, parameter.default))
    fields: dict[str, Any] = {}
    for name, (annotation, default) in declared.items():
        type_ = _constrain_type(_infer_type(default) if annotation is _EMPTY else annotation)
        if type_ not in (None, NoneType) and name not in _RESERVED_ARGUMENTS and not name.startswith("_"):
            # Aliased, since an argument named `copy` or `schema` would shadow a BaseModel method.
            fields[f"{name}_"] = (type_, Field(... if default is _EMPTY else default, alias=name))
    return create_model("Arguments", __base__=RequestModel, **fields)


def _get_signature(creator: Any) -> inspect.Signature:
    try:
        return inspect.signature(creator, eval_str=True)
    except NameError:  # An annotation names something that is imported only for type checkers.
        parameters = inspect.signature(creator).parameters.values()
        return inspect.Signature([parameter.replace(annotation=_EMPTY) for parameter in parameters])


def _infer_type(default: object) -> Any:
    if isinstance(default, list | tuple) and default:
        return list[reduce(or_, map(_infer_type, default))]  # type: ignore[misc]
    return type(default)


def _constrain_type(type_: Any) -> Any:
    """Return `type_` with size limits, or None if its values could name a file or a module."""
    origin, args = get_origin(type_), get_args(type_)
    is_enum = isinstance(type_, type) and issubclass(type_, Enum)
    if type_ in (bool, NoneType) or origin is Literal or is_enum:
        return type_
    if type_ in (int, float):
        return Annotated[type_, Field(ge=-limits.ENV_ARGUMENT_MAGNITUDE, le=limits.ENV_ARGUMENT_MAGNITUDE)]
    if origin is Annotated:
        return (base := _constrain_type(args[0])) and Annotated[(base, *args[1:])]
    safe_args = [bounded for arg in args if (bounded := arg if arg is ... else _constrain_type(arg))]
    if origin in (Union, UnionType):
        return reduce(or_, safe_args) if safe_args else None
    if origin in (list, tuple, Sequence) and args and len(safe_args) == len(args):
        container: Any = tuple if origin is tuple else list
        return Annotated[container[tuple(safe_args)], Field(max_length=limits.ENV_ARGUMENT_ITEMS)]
    return None
