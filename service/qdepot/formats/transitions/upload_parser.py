"""Parses a file of transitions into stored chunks, one batch at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any

from qdepot import limits
from qdepot.data.codec import encode_chunks
from qdepot.data.transitions import Transitions
from qdepot.errors import InvalidRows, QdepotError
from qdepot.formats.archives import convert_archive_to_csv
from qdepot.formats.cell_parser import CellParser
from qdepot.formats.readers.csv_reader import CsvReader
from qdepot.formats.readers.json_reader import JsonReader, make_raw_batch
from qdepot.formats.readers.raw_batch import RawBatch, check_row_count
from qdepot.formats.readers.row_errors import RowErrors
from qdepot.formats.readers.text_reader import TextReader
from qdepot.formats.request_body import FileFormat
from qdepot.formats.transitions import export_marker
from qdepot.formats.transitions.batch_parser import BatchParser
from qdepot.formats.transitions.column_mapping import ColumnMapping, find_header_line
from qdepot.formats.transitions.quantization import UnmappedQuantizers
from qdepot.formats.transitions.role_reader import RoleReader
from qdepot.formats.transitions.stray_labels import StrayLabelCheck
from qdepot.schemas.column_roles import COLUMN_ROLES
from qdepot.schemas.datasets import ColumnNames, DatasetSchema


class UploadParser:
    """Parses one upload. `schema` and `row_count` are final once the chunk iterator is exhausted."""

    def __init__(self, column_names: ColumnNames, existing_schema: DatasetSchema | None) -> None:
        self._options, self._schema, self._is_append = column_names, existing_schema, bool(existing_schema)
        self._requested: dict[str, str] = column_names.model_dump(
            exclude_none=True, include=set(COLUMN_ROLES)
        )
        self._stored = existing_schema.mapping if existing_schema else {}
        default_decimal = existing_schema.decimal if existing_schema else None
        self._cell_parser = CellParser(column_names.decimal, default_decimal=default_decimal)
        self._quantizers = UnmappedQuantizers(existing_schema)
        self._stray_labels = StrayLabelCheck(existing_schema.numeric_features if existing_schema else [])
        self._errors = RowErrors()
        self._selected_indices: set[int] = set()
        self._csv_encoding: str | None = None
        self._marker = export_marker.ExportMarker()
        self.row_count = 0

    @property
    def schema(self) -> DatasetSchema:
        assert self._schema is not None
        return self._schema

    def parse_file(self, file: IO[bytes], file_format: FileFormat, *, use_arrow: bool) -> Iterator[bytes]:
        if file_format == "json":
            return self.parse_records(JsonReader(TextReader(file, self._options.encoding)))
        if file_format == "csv":
            self._csv_encoding = self._options.encoding or (self._schema.encoding if self._schema else None)
            return self._parse_csv(TextReader(file, self._csv_encoding), use_arrow=use_arrow)
        if file_format == "zip":
            return self._parse_archive(file, use_arrow=use_arrow)
        if file_format in ("parquet", "arrow"):
            from qdepot.formats.readers import arrow_reader  # Only the parser subprocess may import pyarrow.

            read = (
                arrow_reader.iter_arrow_batches
                if file_format == "arrow"
                else arrow_reader.iter_parquet_batches
            )
            return self._encode_batches(read(file, self._map_header, self._is_unmapped))
        raise InvalidRows("The file is a NumPy array. Send rows as CSV, JSON, JSON Lines, Parquet or Arrow.")

    def parse_records(self, record_lists: Iterable[list[Any]]) -> Iterator[bytes]:
        batches = (make_raw_batch(rows, self.row_count, self._map_header) for rows in record_lists if rows)
        return self._encode_batches(batches)

    def _parse_csv(self, text: TextReader, *, use_arrow: bool) -> Iterator[bytes]:
        find_header = partial(find_header_line, mappings=(self._requested, self._stored))
        reader = CsvReader(text, find_header, self._errors)
        self._cell_parser.delimiter = reader.delimiter
        return self._encode_batches(reader.iter_batches(self._map_header(reader.header), use_arrow=use_arrow))

    def _parse_archive(self, file: IO[bytes], *, use_arrow: bool) -> Iterator[bytes]:
        self._cell_parser = CellParser()  # The CSV has decimal points, whatever the `decimal` parameter says.
        with convert_archive_to_csv(file) as csv_file:
            yield from self._parse_csv(TextReader(csv_file), use_arrow=use_arrow)

    def _map_header(self, header: Sequence[str]) -> Collection[int]:
        if marker := export_marker.find_marker(header):
            self._marker, self._cell_parser.decimal_separator = marker, "."
            self._requested = marker.merge_mapping(self._requested, marker.decode_header(header))
            flags = dict.fromkeys(marker.flags & {"one_step", "ordered"}, True)
            self._options = self._options.model_copy(update=flags)
        self._upload_start_indices = [
            i for i, name in enumerate(header) if name == export_marker.UPLOAD_START_COLUMN
        ]
        header = export_marker.hide_reserved_columns(self._marker.decode_header(header))
        self._mapping = ColumnMapping(header, self._requested, self._stored, self._schema)
        self._select_columns()
        return self._selected_indices

    def _select_columns(self) -> None:
        """Update `_selected_indices` in place, so that a CSV reader stops converting identifier columns."""
        self._unmapped_indices = self._quantizers.select_columns(self._mapping.find_unmapped_columns())
        self._selected_indices.clear()
        self._selected_indices.update(
            self._mapping.read_indices, self._unmapped_indices, self._upload_start_indices
        )

    def _is_unmapped(self, index: int) -> bool:
        return index not in self._mapping.read_indices and index not in self._upload_start_indices

    def _parse_batch(self, batch: RawBatch) -> Transitions:
        batch = self._marker.decode_batch(batch)
        reader = RoleReader(replace(batch, errors=self._errors), self._mapping, self._cell_parser)
        parser = BatchParser(reader, self._options, self._schema)
        transitions = parser.parse_transitions(self._stray_labels)
        transitions = self._marker.restore_missing_flags(transitions, reader)
        transitions = export_marker.restore_upload_starts(transitions, reader)
        schema = parser.make_schema(transitions, self._requested)
        self._schema = self._schema.merge_schema(schema) if self._schema else schema
        if not self._unmapped_indices:
            return transitions
        separator = self._cell_parser.decimal_separator or "."
        unmapped = self._quantizers.quantize_columns(batch, self._unmapped_indices, separator)
        self._select_columns()
        return replace(transitions, unmapped=unmapped)

    def _encode_batches(self, batches: Iterable[RawBatch]) -> Iterator[bytes]:
        try:
            for transitions in map(self._parse_batch, batches):
                self.row_count += len(transitions)
                check_row_count(self.row_count)
                if len(self._errors) >= limits.ROW_ERRORS_LISTED:
                    break
                if not self._errors:
                    yield from encode_chunks(transitions)
        except QdepotError:
            self._errors.raise_errors()  # These precede the error that ended the parsing.
            raise
        if self._schema:
            self._stray_labels.report_stray_labels(self._errors, is_model=self._schema.kind == "model")
        self._errors.raise_errors()
        if not self.row_count:
            raise InvalidRows("There are no rows. Send at least one.")
        self._complete_schema()

    def _complete_schema(self) -> None:
        fields = self._quantizers.get_schema_fields()
        fields["numeric_features"] = self._stray_labels.list_numeric_features()
        if not self._is_append:
            fields |= {"decimal": self._options.decimal or self._cell_parser.dialect_decimal}
            fields |= {"encoding": self._csv_encoding}
        self._schema = self.schema.model_copy(update=fields)
