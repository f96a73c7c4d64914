"""The Python client of a qdepot service."""

from qdepot.client.client import Client

__all__ = ["Client"]
