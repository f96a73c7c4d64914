"""The client's dataset methods."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Literal, Unpack

from qdepot.client.base import BaseClient
from qdepot.client.payloads import FileSource, Rows, make_json_payload, open_payload
from qdepot.client.serialization import format_column_options, format_path
from qdepot.schemas.base import Page
from qdepot.schemas.column_roles import ColumnOptions
from qdepot.schemas.datasets import Dataset, DatasetSize

RowFormat = Literal["csv", "jsonl", "parquet"]


class DatasetsMixin(BaseClient):
    def upload(
        self,
        dataset: str,
        source: FileSource | Rows,
        *,
        append: bool = False,
        skip_retraining: str | None = None,
        **columns: Unpack[ColumnOptions],
    ) -> DatasetSize:
        """Atomically replace the dataset's rows, or append to them.

        `source` is a path, bytes or an open file in any of the service's formats, or rows: dicts from any
        iterable, or a pandas DataFrame. Other keywords name its columns, as in `state=["stock", "weekday"]`.
        `skip_retraining` is a policy that these rows must not retrain, since it is about to be trained.
        """
        method, target = "POST" if append else "PUT", format_path("/datasets/{}", dataset)
        query = {**format_column_options(columns), "skip_retraining": skip_retraining}
        with open_payload(source) as payload:
            response = self._send_request(method, target, query, payload, use_idempotency_key=True)
        return self._parse_response(DatasetSize, response)

    def feedback(
        self,
        dataset: str,
        *,
        state: object,
        action: object,
        reward: float,
        next_state: object = None,
        terminated: bool | None = None,
        truncated: bool | None = None,
        episode: object = None,
        step: int | None = None,
        propensity: float | None = None,
        time: float | str | datetime | None = None,
        duration: float | None = None,
        covariates: Mapping[str, object] | None = None,
    ) -> DatasetSize:
        """Append one transition. For many, `upload` with `append=True` is much faster."""
        optional = {"terminated": terminated, "truncated": truncated, "episode": episode, "step": step}
        optional |= {"propensity": propensity, "time": time, "duration": duration}
        row = {**(covariates or {}), "state": state, "action": action, "reward": reward}
        row |= {name: value for name, value in optional.items() if value is not None}
        if next_state is not None or episode is None:
            row["next_state"] = next_state
        columns: dict[str, Any] = {role: role for role in ("time", "duration") if optional[role] is not None}
        return self.upload(dataset, [row], append=True, covariates=list(covariates or ()) or None, **columns)

    def declare_actions(self, dataset: str, actions: Iterable[object]) -> Dataset:
        """Replace the actions that a feedback key may append although no row of the dataset has them."""
        path, body = format_path("/datasets/{}/actions", dataset), make_json_payload({"actions": actions})
        return self._parse_response(Dataset, self._send_request("PUT", path, None, body))

    def dataset(self, dataset: str) -> Dataset:
        return self._get_model(Dataset, format_path("/datasets/{}", dataset))

    def datasets(self) -> Iterator[Dataset]:
        return self._iter_items(Page[Dataset], "/datasets")

    def export_rows(
        self, dataset: str, *, format: RowFormat = "csv", start: int | None = None, stop: int | None = None
    ) -> bytes:
        """Return file content that `upload` accepts. Rows are numbered from 1, and `stop` is inclusive."""
        self.download_rows(dataset, file := io.BytesIO(), format=format, start=start, stop=stop)
        return file.getvalue()

    def download_rows(
        self,
        dataset: str,
        file: str | os.PathLike[str] | IO[bytes],
        *,
        format: RowFormat = "csv",
        start: int | None = None,
        stop: int | None = None,
    ) -> None:
        """As `export_rows`, but stream to a file. A path is replaced only by a complete export."""
        path, query = (
            format_path("/datasets/{}/rows", dataset),
            {"format": format, "start": start, "stop": stop},
        )
        if not isinstance(file, str | os.PathLike):
            return self._transport.download_body(path, query, file)
        partial_path = Path(f"{os.fspath(file)}.{os.urandom(4).hex()}.part")
        try:
            with partial_path.open("xb") as output:
                self._transport.download_body(path, query, output)
            partial_path.replace(file)
        finally:
            partial_path.unlink(missing_ok=True)
        return None

    def delete_rows(
        self,
        dataset: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        generation: str | None = None,
    ) -> DatasetSize:
        """Delete the rows from `start` to `stop`, inclusive. Raise Conflict for an old `generation`."""
        query = {"start": start, "stop": stop, "generation": generation}
        response = self._send_request("DELETE", format_path("/datasets/{}/rows", dataset), query)
        return self._parse_response(DatasetSize, response)

    def delete_dataset(self, dataset: str) -> None:
        self._send_request("DELETE", format_path("/datasets/{}", dataset))
