"""Train tabular policies, store them as versions, and serve their actions."""

from importlib import import_module
from typing import TYPE_CHECKING

from qdepot import errors

if TYPE_CHECKING:
    from qdepot.client import Client
    from qdepot.client.model_builder import build_model

__all__ = ["Client", "build_model", "errors"]


def __getattr__(name: str) -> object:
    """Import the client lazily, since the service's own processes import this package and do not use it."""
    if name == "Client":
        return import_module("qdepot.client").Client
    if name == "build_model":
        return import_module("qdepot.client.model_builder").build_model
    raise AttributeError(f"module 'qdepot' has no attribute {name!r}")
