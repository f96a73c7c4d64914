"""The canonical form of a feature value or an action, whatever its source and type."""

import math
import re
import unicodedata
from functools import lru_cache

import numpy as np

from qdepot import limits
from qdepot.errors import format_value

Label = int | float | str
EMPTY_LABEL = ""
"""The label of an empty state feature, which is a value of its own. It is null in JSON input."""

# "007", "+31" and "12e4" are more often identifiers than numbers, so they stay strings.
_NUMBER = re.compile(
    r"-?(?:(0|[1-9][0-9]{0,18})|(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9][eE][-+][0-9]+)"
)
_BOOLEANS = {"true": 1, "false": 0}
_INT64_LIMIT = 2**63
_NUMPY_CALL = re.compile(
    r"(?:np\.[a-z0-9_]+|array|tensor)\(([^()]*?)(?:, dtype=[\w.'<]+)?\)|np\.(True|False)_"
)
_ITEM = r"""(?:-?[0-9]+(?:\.[0-9]*)?(?:e[-+][0-9]+)?|[Tt]rue|[Ff]alse|None|null|nan|'[^',\\]+'|"[^",\\]+")"""
_ITEMS = rf"\s*{_ITEM}(?:\s*,\s*{_ITEM})+\s*"
_TUPLE_REPR = re.compile(rf"\({_ITEMS}\)|\[{_ITEMS}\]|\[\s*{_ITEM}(?:\s+{_ITEM})+\s*\]")
_UNSEPARATED_ITEM = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_TRAILING_POINT = re.compile(r"^(-?[0-9]+\.)(?=$|e)")


def canonicalize_label(value: object) -> Label:
    """Convert 3, "3" and 3.0 to 3, and true to 1. Raise ValueError if `value` is not a valid label."""
    if isinstance(value, str):
        return _parse_label(value.strip())
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and -_INT64_LIMIT <= value < _INT64_LIMIT else float(value)
    if isinstance(value, int):
        return int(value) if -_INT64_LIMIT <= value < _INT64_LIMIT else str(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and np.isfinite(value):
        return canonicalize_label(value.item())
    raise ValueError(f"{format_value(value)} is neither a finite number nor a label")


def canonicalize_feature(value: object) -> Label:
    """As `canonicalize_label`, with EMPTY_LABEL for None and for blank text."""
    if isinstance(value, str):
        return _parse_label(text) if (text := value.strip()) else EMPTY_LABEL
    return EMPTY_LABEL if value is None else canonicalize_label(value)


@lru_cache(4096)  # Queries repeat a few labels.
def _parse_label(text: str) -> Label:
    if len(text) > limits.LABEL_CHARACTERS:
        raise ValueError(f"it is longer than {limits.LABEL_CHARACTERS:,} characters")
    if not text:
        raise ValueError("it is empty")
    if number := _NUMBER.fullmatch(text):
        return canonicalize_label(int(text) if number[1] else float(text))
    return _BOOLEANS.get(text.lower(), unicodedata.normalize("NFC", text))


def split_tuple_repr(text: str) -> list[str]:
    """Split the repr of a tuple, a list or a NumPy array, such as (1, 'mon') or [0. 1.], into its items."""
    content = strip_numpy_types(text)[1:-1]
    items = content.split(",") if "," in content else _UNSEPARATED_ITEM.findall(content)
    return [_unquote_item(item.strip()) for item in items]


def strip_numpy_types(text: str) -> str:
    """Convert (np.int64(0), np.True_) to (0, True), and array([0, 1]) to [0, 1]."""
    return _NUMPY_CALL.sub(lambda match: match[1] or match[2] or "", text)


def _unquote_item(item: str) -> str:
    if item[:1] in ("'", '"') and item[0] == item[-1]:
        return item[1:-1]
    return EMPTY_LABEL if item in ("None", "null", "nan") else _TRAILING_POINT.sub(r"\g<1>0", item)


def is_tuple_repr(text: str) -> bool:
    """Return whether `text` is the repr of a flat tuple, list or NumPy array of two or more items."""
    return bool(_TUPLE_REPR.fullmatch(strip_numpy_types(text.strip())))


def get_label_sort_key(label: Label) -> tuple[bool, Label]:
    """Sort numbers by value, before strings."""
    return isinstance(label, str), label
