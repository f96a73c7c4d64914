"""Parses cells as numbers, labels, booleans or timestamps, with one decimal separator per file."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from qdepot.data.columns import encode_labels, encode_numbers, remap_codes
from qdepot.data.transitions import CategoricalColumn
from qdepot.errors import format_value
from qdepot.formats.number_parser import parse_number_candidates
from qdepot.formats.readers.raw_batch import RawBatch, RawColumn
from qdepot.spaces.labels import Label, canonicalize_label, is_tuple_repr, split_tuple_repr

_SAMPLE_SIZE = 1000
_NULL_MARKER_COUNT = 20
_MAX_SPELLINGS = 1_000_000
_SEPARATORS = {"point": ".", "comma": ",", None: None}
_INFINITY = re.compile(r"(?:([-−])|\+)?(?:inf|infinity|∞)", re.IGNORECASE)
_FRACTION = re.compile(r"([0-9]{1,30}) */ *([1-9][0-9]{0,29})")
_BOOLEANS = dict.fromkeys((1, "t", "yes", "y"), True) | dict.fromkeys((0, "f", "no", "n"), False)
_POINT_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_COMMA_DECIMAL = re.compile(r"-?[0-9]+,[0-9]+")
_POINT_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_NULL = re.compile(r"NaN|nan|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
_NUMERIC_NULL = re.compile(r"nan|n/?a|null", re.IGNORECASE)
_BOOLEAN_NULL = re.compile(r"nan|n/?a|null|none|<NA>|\\N", re.IGNORECASE)
_DECIMAL_HINT = "Send ?decimal=comma or ?decimal=point to set the file's decimal separator"


class CellParser:
    """The decimal separator is `decimal`, that of the first unambiguous number, or else `default_decimal`."""

    def __init__(
        self, decimal: str | None = None, hint: str = _DECIMAL_HINT, *, default_decimal: str | None = None
    ) -> None:
        self.decimal_separator, self._default_separator = _SEPARATORS[decimal], _SEPARATORS[default_decimal]
        self._hint = hint
        self.delimiter = ","
        """The CSV delimiter. With any other, 1,5 may be a number; with ";", 1.500 may be an integer."""
        self.is_ambiguous = False
        """Whether the file has numbers with separators, none of which determines `decimal_separator`."""
        self._is_numeric_column: dict[object, bool] = {}
        self._spellings: dict[object, dict[str, str]] = {}

    @property
    def dialect_decimal(self) -> str | None:
        """The name of the decimal separator, if the CSV dialect allows both."""
        names = {separator: name for name, separator in _SEPARATORS.items()}
        return None if self.delimiter == "," else names[self.decimal_separator]

    def detect_decimal_separator(self, columns: Iterable[RawColumn]) -> None:
        """Infer `decimal_separator` from a sample of the numeric `columns`, before any is parsed."""
        if self.decimal_separator:
            return
        texts = [text for column in columns for text in _sample_strings(column) if "," in text or "." in text]
        for text in texts:
            if len(separators := list(parse_number_candidates(text))) == 1:
                self.decimal_separator, self.is_ambiguous = separators[0], False
                return
        if self._default_separator and (self.delimiter != "," or any("," in text for text in texts)):
            self.decimal_separator = self._default_separator
        elif texts and not any(map(self._can_use_decimal_comma, texts)):
            self.decimal_separator = "."
        self.is_ambiguous = bool(texts) and not self.decimal_separator

    def parse_number(self, value: object) -> float:
        number = self._parse_number_text(value.strip()) if isinstance(value, str) else value
        with suppress(OverflowError):
            if isinstance(number, int | float) and math.isfinite(number):
                return float(number)
        raise ValueError(f"{format_value(value)} is not a finite number")

    def parse_extended_number(self, value: object) -> float:
        """Parse a finite number or an infinity."""
        return parse_infinity(value) or self.parse_number(value)

    def parse_fraction(self, value: object) -> float:
        """Parse a number, or a fraction such as 1/3."""
        if isinstance(value, str) and (match := _FRACTION.fullmatch(value.strip())):
            return int(match[1]) / int(match[2])
        return self.parse_number(value)

    @staticmethod
    def is_null_number(value: object) -> bool:
        """Return whether `value` marks a missing value in a numeric column."""
        if not isinstance(value, str):
            return _is_nan(value)
        return bool(_NULL.fullmatch(value.strip()) or _NUMERIC_NULL.fullmatch(value.strip()))

    def parse_step(self, value: object) -> float:
        """Parse a number, or an ISO 8601 timestamp as seconds since the epoch."""
        try:
            return self.parse_number(value)
        except ValueError:
            if (seconds := parse_timestamp(str(value))) is not None:
                return seconds
        raise ValueError(f"{format_value(value)} is neither a number nor a time such as 2030-01-31T09:00:00")

    def parse_boolean(self, value: object) -> bool | None:
        if _is_nan(value) or (isinstance(value, str) and _BOOLEAN_NULL.fullmatch(value.strip())):
            return None
        with suppress(ValueError, KeyError):
            label = self.parse_label(value)
            return _BOOLEANS[label.lower() if isinstance(label, str) else label]
        raise ValueError(f"{format_value(value)} is neither true nor false. Write true, false, 1 or 0")

    def parse_label(self, value: object) -> Label:
        if not isinstance(value, str):
            return canonicalize_label(value)
        if "," in value and _COMMA_DECIMAL.fullmatch(value.strip()):
            if self.decimal_separator == ",":
                return canonicalize_label(value.replace(",", "."))
            if self.decimal_separator is None and self.delimiter != ",":
                raise ValueError(f"{format_value(value)} may be a number or a label. {self._hint}")
        if self._can_group_by_point() and _POINT_THOUSANDS.fullmatch(value.strip()):
            return canonicalize_label(self.parse_number(value))
        return canonicalize_label(value)

    def parse_labels(
        self, batch: RawBatch, raw: RawColumn, name: str, feature: int = 0, label_group: str | None = None
    ) -> CategoricalColumn:
        """Parse a column. "NA" is null if the column's first other value is a number, and otherwise a label.

        Outside a CSV, two labels of one `label_group` and `feature` must differ in more than outer spaces.
        """
        if self._can_group_by_point():
            self._detect_decimal_point(batch, raw, name)
        numbers = raw.cast_to_numbers(self.decimal_separator if self._can_group_by_point() else ".")
        if numbers is not None:
            self._is_numeric_column.setdefault((name, feature), True)
            encoded = encode_numbers(numbers)
        else:
            if str in map(type, raw.get_values(_SAMPLE_SIZE)):
                if (name, feature) not in self._is_numeric_column:
                    self._detect_numeric_column((name, feature), raw)
                if label_group and batch.line_numbers is None:
                    spellings = self._spellings.setdefault((label_group, feature), {})
                    batch.parse_values(raw, name, partial(_check_spelling, spellings))
            parse = partial(self._parse_nullable_label, (name, feature))
            encoded = encode_labels(batch.parse_values(raw, name, parse))
        return CategoricalColumn(encoded.labels, remap_codes(raw.codes, encoded.codes))

    def _detect_numeric_column(self, column_key: object, column: RawColumn) -> None:
        for value in column.get_values(_NULL_MARKER_COUNT):
            if not self.is_null_number(value):
                with suppress(ValueError):
                    self._is_numeric_column[column_key] = not isinstance(self.parse_label(value), str)
                    return

    def _detect_decimal_point(self, batch: RawBatch, column: RawColumn, name: str) -> None:
        """A label such as 0.125 shows that 1.125 in the same column is not the integer 1125."""
        texts = _sample_strings(column)
        if (decimal := next(filter(_needs_decimal_point, texts), None)) is None:
            return
        if self.decimal_separator is None:
            self.decimal_separator, self.is_ambiguous = ".", False
        elif grouped := next(filter(_POINT_THOUSANDS.fullmatch, texts), None):
            row_index = int((column.codes == column.get_values(_SAMPLE_SIZE).index(grouped)).argmax())
            reason = f"with decimal commas {grouped!r} is an integer, but {format_value(decimal)} is invalid"
            raise batch.make_error(row_index, name, f"{reason}. Use one decimal separator")

    def _can_group_by_point(self) -> bool:
        """Whether 1.200 may mean 1200."""
        return self.decimal_separator == "," or (self.decimal_separator is None and self.delimiter == ";")

    def _can_use_decimal_comma(self, text: str) -> bool:
        return "," in text or self.delimiter == ";"

    def _parse_nullable_label(self, column_key: object, value: object) -> Label | None:
        if _is_nan(value):
            return None
        label = self.parse_label(value)
        if not isinstance(label, str):
            self._is_numeric_column.setdefault(column_key, True)
            return label
        if _NULL.fullmatch(label):
            return None
        is_numeric = self._is_numeric_column.setdefault(column_key, False)
        return None if is_numeric and _NUMERIC_NULL.fullmatch(label) else label

    def _parse_number_text(self, text: str) -> object:
        separator = self.decimal_separator
        if separator == "." and _POINT_DECIMAL.fullmatch(text):
            return float(text)
        if not (values := parse_number_candidates(text)):
            return {"true": 1, "false": 0}.get(text.lower())
        if separator in values:
            return values[separator]
        if separator:
            raise ValueError(f"{format_value(text)} does not use the file's decimal separator {separator!r}")
        if len(set(values.values())) == 2 and self._can_use_decimal_comma(text):
            raise ValueError(f"{format_value(text)} may be {values[',']:g} or {values['.']:g}. {self._hint}")
        if "," in text or "." in text:
            self.decimal_separator = next(iter(values))
        return next(iter(values.values()))


def parse_infinity(value: object) -> float | None:
    if isinstance(value, str | float) and (match := _INFINITY.fullmatch(str(value).strip())):
        return -math.inf if match[1] else math.inf
    return None


def parse_tuple_reprs(values: Sequence[object]) -> list[list[str]] | None:
    """Return each value's items, if all values are reprs of flat tuples, lists or arrays of one length."""
    if not all(isinstance(value, str) and is_tuple_repr(value) for value in values):
        return None
    tuples = [split_tuple_repr(str(value).strip()) for value in values]
    return tuples if len(set(map(len, tuples))) == 1 else None


def parse_timestamp(text: str) -> float | None:
    """Return an ISO 8601 timestamp, which is in UTC unless it has an offset, as seconds since the epoch."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def _check_spelling(spellings: dict[str, str], value: object) -> None:
    """Raise ValueError if stripping would merge `value` with another label, such as "XO " with " XO"."""
    if not isinstance(value, str):
        return
    stripped = value.strip()
    if len(spellings) < _MAX_SPELLINGS:
        spellings.setdefault(stripped, value)
    if (other := spellings.get(stripped, value)) != value and isinstance(canonicalize_label(value), str):
        raise ValueError(
            f"{format_value(value)} and {format_value(other)} differ only in outer spaces, which are "
            "stripped. Replace the spaces, as with '.', or strip them"
        )


def _sample_strings(column: RawColumn) -> list[str]:
    return [value for value in column.get_values(_SAMPLE_SIZE) if isinstance(value, str)]


def _needs_decimal_point(text: str) -> bool:
    return bool(_POINT_DECIMAL.fullmatch(text)) and "," not in parse_number_candidates(text)


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)
