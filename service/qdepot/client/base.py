"""The base class of the client's mixins: the transport, response parsing and pagination."""

import os
from collections.abc import Iterator
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError
from urllib3 import BaseHTTPResponse

from qdepot.client.transport import Transport
from qdepot.schemas.base import Page

Model = TypeVar("Model", bound=BaseModel)

DEFAULT_URL = "http://127.0.0.1:8000"


class BaseClient:
    def __init__(
        self, url: str | None = None, key: str | None = None, timeout: float = 30, retries: int = 2
    ) -> None:
        """`url` and `key` default to QDEPOT_URL and QDEPOT_KEY.

        `timeout` is the connect and read timeout in seconds, and the deadline for starting a retry.
        """
        url = url or os.environ.get("QDEPOT_URL") or DEFAULT_URL
        key = os.environ.get("QDEPOT_KEY") if key is None else key
        self._transport = Transport(url, key, timeout, retries)
        self._send_request = self._transport.send_request

    @property
    def url(self) -> str:
        return self._transport.endpoint.url

    def close(self) -> None:
        self._transport.endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def _parse_response(self, model: type[Model], response: BaseHTTPResponse) -> Model:
        try:
            return model.model_validate_json(response.data)
        except ValidationError as error:
            raise self._transport.make_unexpected_response_error("returned an unexpected body") from error

    def _get_model(self, model: type[Model], path: str, **query: object) -> Model:
        return self._parse_response(model, self._send_request("GET", path, query))

    def _iter_items(self, page_model: type[Page[Model]], path: str, **query: object) -> Iterator[Model]:
        """Yield the items of a paginated list, fetching each page lazily."""
        cursor = None
        while True:
            page = self._get_model(page_model, path, cursor=cursor, **query)
            yield from page.items
            if not (cursor := page.next):
                return
