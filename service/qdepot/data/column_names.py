"""Normalization of column names, for matching."""

import re
import unicodedata
from functools import lru_cache

from qdepot import limits

_IGNORED_CHARACTERS = re.compile(r"[\s_.\-\ufeff\u200b]+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without whitespace, underscores, dots and hyphens."""
    return _normalize_truncated(name[: limits.LABEL_CHARACTERS])


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name such as `Q_moveLeft2`."""
    return [word.casefold() for word in _WORD.findall(name[: limits.LABEL_CHARACTERS])]


def split_column_name(name: str) -> list[str]:
    """Return the lower-case words of a name in snake case or camel case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=1024)
def _normalize_truncated(name: str) -> str:
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFC", name).casefold())
