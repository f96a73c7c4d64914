"""Reads Parquet, Arrow IPC and the regular blocks of a large CSV. Only the parser subprocess uses it."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.ipc
import pyarrow.parquet
from numpy.typing import NDArray

from qdepot import limits
from qdepot.data.transitions import MISSING
from qdepot.errors import InvalidRows, format_value
from qdepot.formats.readers.raw_batch import ColumnSelector, RawBatch, RawColumn, check_row_count

_BATCH_ROWS, _BATCH_CELLS = 2**18, 2**22
_MAX_OPTIONAL_BYTES_PER_ROW = 128
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, OverflowError)
_SAMPLE_ROWS = 4096
# A subset of the numbers of `canonicalize_label`, with integers short enough to be exact in float64.
_NUMBER_REGEX = (
    r"^-?(?:0|[1-9][0-9]{0,14})(?:[SEP][0-9]+(?:[eE](?:-[0-9]{1,3}|\+?0?[0-9]))?)?$|^-?[0-9]e-[0-9]{1,3}$"
)
_INTEGER_REGEX = r"^-?(?:0|[1-9][0-9]{0,14})$"


class ArrowColumn(RawColumn):
    """Keeps the values in an Arrow array, and creates Python objects only if they need parsing."""

    def __init__(self, array: Any) -> None:
        if pa.types.is_dictionary(array.type) and not array.dictionary.null_count:
            # Decoding would copy a long value once for each row.
            used = array.indices.dictionary_encode()
            self.dictionary = _cast_to_basic_type(array.dictionary.take(used.dictionary))
            super().__init__((), used.indices.fill_null(MISSING).to_numpy())
            return
        array = _cast_to_basic_type(array)
        sample = array[:_SAMPLE_ROWS].drop_null()
        if len(sample.unique()) > 0.99 * len(sample) > _SAMPLE_ROWS / 2:
            # Nearly all values are distinct, so dictionary encoding would cost more than it saves.
            is_valid = array.is_valid().to_numpy(zero_copy_only=False)
            codes, self.dictionary = np.where(is_valid, np.cumsum(is_valid) - 1, MISSING), array.drop_null()
        else:
            encoded = array.dictionary_encode()
            codes, self.dictionary = encoded.indices.fill_null(MISSING).to_numpy(), encoded.dictionary
        super().__init__((), codes)

    def get_values(self, max_count: int | None = None) -> Sequence[Any]:
        return list(self.dictionary[:max_count].to_pylist())

    @property
    def value_count(self) -> int:
        return len(self.dictionary)

    def cast_to_seconds(self) -> NDArray[np.float64] | None:
        if _is_text(self.dictionary.type):
            for time_zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    self.dictionary[:1].cast(pa.timestamp("ns", time_zone))  # A failing cast is slow.
                    nanoseconds = self.dictionary.cast(pa.timestamp("ns", time_zone)).cast(pa.int64())
                    return np.asarray(np.asarray(nanoseconds) // 1000 / 1e6)
        return None

    def cast_to_numbers(self, decimal_separator: str | None) -> NDArray[Any] | None:
        values = self.dictionary
        if _is_text(values.type):
            regex = _NUMBER_REGEX.replace("SEP", decimal_separator) if decimal_separator else _INTEGER_REGEX
            if not pc.all(pc.match_substring_regex(values, regex)).as_py():
                return None
            values = values if decimal_separator == "." else pc.replace_substring(values, ",", ".")
            values = values.cast(pa.float64())
        if pa.types.is_integer(values.type):
            with suppress(pa.ArrowInvalid):
                return np.asarray(values.cast(pa.int64()))
        if pa.types.is_float64(values.type) and np.isfinite(numbers := np.asarray(values)).all():
            return numbers
        return None


def parse_regular_csv(
    text: str, delimiter: str, header: Sequence[str], column_indices: Collection[int]
) -> dict[int, RawColumn] | None:
    """Return the columns, or None unless each line is one full row that Arrow parses as `csv` would."""
    if '"' in text and (
        f"{delimiter} " in text or "\n " in text or text.startswith(" ") or _has_open_quote(text, delimiter)
    ):
        return None
    data, names = text.encode(), list(map(str, column_indices))
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(
                column_names=list(map(str, range(len(header)))), use_threads=False, block_size=len(data) + 1
            ),
            pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != data.count(b"\n") + (not data.endswith(b"\n")):
        return None
    columns = {index: ArrowColumn(table[str(index)].combine_chunks()) for index in column_indices}
    # An empty row or a repeated header makes this true of every column.
    if all(_has_blank_or_name(column, header[index]) for index, column in columns.items()):
        return None
    return dict(columns)


def iter_parquet_batches(
    file: IO[bytes], select_columns: ColumnSelector, is_optional: Callable[[int], bool] = lambda _: False
) -> Iterator[RawBatch]:
    """A selected column that `is_optional` is omitted if it is nested, very large or not convertible."""
    with _translate_errors("Parquet"):
        parquet = pa.parquet.ParquetFile(file)
        metadata, schema = parquet.metadata, parquet.schema_arrow
        check_row_count(metadata.num_rows)
        indices = sorted(select_columns(schema.names))
        large_names = _find_large_columns(metadata) if any(map(is_optional, indices)) else set()
        omitted = {i for i in indices if schema[i].name in large_names or pa.types.is_nested(schema[i].type)}
        names = {i: schema[i].name for i in indices if not (is_optional(i) and i in omitted)}
        texts = [
            name for i, name in names.items() if is_optional(i) and not pa.types.is_primitive(schema[i].type)
        ]
        parquet = pa.parquet.ParquetFile(
            file, metadata=metadata, read_dictionary=texts, buffer_size=limits.MIB, pre_buffer=False
        )
        batches = parquet.iter_batches(_get_batch_rows(names), columns=[*names.values()], use_threads=False)
        yield from _convert_batches(batches, schema.names, names, is_optional)


def iter_arrow_batches(
    file: IO[bytes], select_columns: ColumnSelector, is_optional: Callable[[int], bool] = lambda _: False
) -> Iterator[RawBatch]:
    """As `iter_parquet_batches`, for an Arrow IPC file, which is also Feather, or stream."""
    with _translate_errors("Arrow"):
        is_stream, options = file.read(6) != b"ARROW1", pa.ipc.IpcReadOptions(use_threads=False)
        file.seek(0)
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        header = reader.schema.names
        indices = {index: index for index in sorted(select_columns(header))}
        yield from _convert_batches(batches, header, indices, is_optional)


@contextmanager
def _translate_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except _READ_ERRORS as error:
        reason = format_value(str(error), 200)
        raise InvalidRows(f"The file cannot be read as {format_name}: {reason}. Write it again.") from None


def _get_batch_rows(columns: Collection[int]) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // max(len(columns), 1))


def _find_large_columns(metadata: Any) -> set[str]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return {
        column.path_in_schema
        for group in groups
        for column in map(group.column, range(group.num_columns))
        if column.total_uncompressed_size > _MAX_OPTIONAL_BYTES_PER_ROW * group.num_rows + limits.MIB
    }


def _convert_batches(
    batches: Iterable[Any], header: list[str], keys: dict[int, Any], is_optional: Callable[[int], bool]
) -> Iterator[RawBatch]:
    """`keys` has, for each selected index of `header`, the column's name or index in `batches`."""
    row_offset, batch_rows = 0, _get_batch_rows(keys)
    for batch in batches:
        check_row_count(row_offset + len(batch))
        arrays = {}
        for index, key in keys.items():
            with suppress(*_READ_ERRORS if is_optional(index) else ()):
                batch.column(key).validate(full=True)
                if not (is_optional(index) and pa.types.is_nested(batch.column(key).type)):
                    arrays[index] = batch.column(key)
        for start in range(0, len(batch), batch_rows):
            columns = {}
            for index, array in arrays.items():
                with suppress(*_READ_ERRORS if is_optional(index) else ()):
                    columns[index] = _to_raw_column(array.slice(start, batch_rows))
            yield RawBatch(header, columns, row_offset + start)
        row_offset += len(batch)


def _to_raw_column(array: Any) -> RawColumn:
    if not pa.types.is_nested(array.type):
        return ArrowColumn(array)
    if (text_type := _replace_narrow_floats(array.type, pa.string())) != array.type:
        array = array.cast(text_type).cast(_replace_narrow_floats(array.type, pa.float64()))
    return RawColumn.from_cells(array.to_pylist())


def _replace_narrow_floats(data_type: Any, replacement: Any) -> Any:
    """Return `data_type` with `replacement` for each float16 and float32 in its lists and structs."""
    if pa.types.is_float16(data_type) or pa.types.is_float32(data_type):
        return replacement
    if pa.types.is_struct(data_type):
        return pa.struct(
            [field.with_type(_replace_narrow_floats(field.type, replacement)) for field in data_type]
        )
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        data_type
    ):
        item_type = _replace_narrow_floats(data_type.value_type, replacement)
        return data_type if item_type == data_type.value_type else pa.large_list(item_type)
    return data_type


def _is_text(data_type: Any) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def _cast_to_basic_type(array: Any) -> Any:
    """Cast to integer, float64, boolean or string. A float32 is cast via string, so that 0.1 stays 0.1."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_float16(array.type) or pa.types.is_float32(array.type):
        return array.cast(pa.string()).cast(pa.float64())
    if isinstance(array.type, pa.UuidType) or array.type == pa.binary(16):
        uuids = [raw and str(UUID(bytes=raw)) for raw in array.cast(pa.binary(16)).to_pylist()]
        return pa.array(uuids, pa.string())
    predicates = (pa.types.is_integer, pa.types.is_float64, pa.types.is_boolean, pa.types.is_large_string)
    return array if any(is_basic(array.type) for is_basic in predicates) else array.cast(pa.string())


def _has_blank_or_name(column: ArrowColumn, name: str) -> bool:
    if (column.codes == MISSING).any():
        return True
    values = pc.utf8_trim_whitespace(column.dictionary)
    return bool(pc.any(pc.is_in(values, pa.array(["", name.strip()]))).as_py())


def _has_open_quote(text: str, delimiter: str) -> bool:
    last_line = text[text.rfind("\n", 0, -1) + 1 :].removesuffix("\n")
    return any(cell.endswith("\n") for cell in next(csv.reader([last_line + "\n"], delimiter=delimiter)))
