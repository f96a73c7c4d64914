"""Helpers that parse uploads without a server."""

import io
import zipfile
from xml.sax.saxutils import escape

import orjson
import pyarrow as pa
import pyarrow.parquet
import pytest

from qdepot.data.codec import decode_transitions
from qdepot.data.columns import decode_labels
from qdepot.errors import QdepotError
from qdepot.formats.tables.builder import ParsedTable
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.formats.uploads import parse_table_upload, parse_upload
from qdepot.policy.serialization import deserialize_table
from qdepot.schemas.datasets import ColumnNames
from qdepot.schemas.policies import ImportQuery

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def encode_body(body):
    if isinstance(body, bytes):
        return body
    return body.encode() if isinstance(body, str) else orjson.dumps(body)


class InMemoryDataset:
    """Accumulates chunks and their schema, as storage does."""

    def __init__(self):
        self.schema, self.chunks = None, []

    def append(self, body, content_type="", gzipped=False, **names):
        options = {"content_type": content_type, "gzipped": gzipped, "column_names": ColumnNames(**names)}
        with parse_upload(io.BytesIO(encode_body(body)), existing_schema=self.schema, **options) as upload:
            self.schema = upload.schema
            self.chunks += upload.chunks
        return self

    @property
    def rows(self):
        return decode_transitions(self.schema, self.chunks)


def convert_to_lists(rows):
    """Return each present column as a list. A state of several features is a tuple."""

    def decode_states(features):
        columns = list(map(decode_labels, features))
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    lists = {"state": decode_states(rows.state), "action": decode_labels(rows.action)}
    if rows.next_state:
        lists["next_state"] = decode_states(rows.next_state)
    for name in ("reward", "terminated", "truncated", "probability", "episode", "step"):
        if getattr(rows, name) is not None:
            lists[name] = getattr(rows, name).tolist()
    return lists


def parse_columns(body, **options):
    return convert_to_lists(InMemoryDataset().append(body, **options).rows)


def parse_table(body, content_type="", gzipped=False, **options):
    file = io.BytesIO(encode_body(body))
    parser = parse_table_upload(
        file, content_type=content_type, gzipped=gzipped, options=ImportQuery(**options)
    )
    with parser as (table, layout):
        return ParsedTable(deserialize_table(table.file.read()), layout)


def import_table(body, content_type="", gzipped=False, **options):
    return parse_table(body, content_type, gzipped, **options).table


def make_workbook(rows):
    """Return a minimal .xlsx whose only sheet has `rows`."""

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"

    def format_relationship(kind, target):
        link = f'<Relationship Id="r1" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        return f"<Relationships>{link}</Relationships>"

    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("_rels/.rels", format_relationship("officeDocument", "xl/workbook.xml"))
        archive.writestr(
            "xl/_rels/workbook.xml.rels", format_relationship("worksheet", "worksheets/sheet1.xml")
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{RELATIONSHIPS}">'
            '<sheets><sheet name="first" sheetId="1" r:id="r1"/></sheets></workbook>',
        )
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")
    return file.getvalue()


def make_arrow_file(columns, file_format):
    """`file_format` is parquet, arrow or arrow_stream."""
    file, table = io.BytesIO(), pa.table(columns)
    if file_format == "parquet":
        pa.parquet.write_table(table, file)
    else:
        with (pa.ipc.new_file if file_format == "arrow" else pa.ipc.new_stream)(file, table.schema) as writer:
            writer.write_table(table)
    return file.getvalue()


def parse_arrow(body, file_format):
    """Parse in this process, which is faster than the subprocess that an upload uses."""
    parser = UploadParser(ColumnNames(), None)
    chunks = list(parser.parse_file(io.BytesIO(body), file_format, use_arrow=True))
    return decode_transitions(parser.schema, chunks)


def capture_error(function, *arguments, **options):
    with pytest.raises(QdepotError) as raised:
        function(*arguments, **options)
    return raised.value
