"""Dates such as 31/01/2030 in an unmapped column, of which only the order is needed."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from qdepot.formats.readers.raw_batch import RawColumn

_DATE = re.compile(r"\d\d?([/.-])\d\d?\1(\d{4}|\d\d)(?= |$)|\d{4}/\d\d?/\d\d?(?= |$)")
_FORMATS = ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%m/%d/%y", "%d/%m/%y")
_MAX_DATE_CHARACTERS = 10
_MAX_SAMPLE_DATES, _MIN_DATE_FRACTION = 500, 0.9


def infer_date_format(first_value: object, raw: RawColumn) -> str | None:
    """Return the format that parses the most dates, and of those the one that gives the shortest period."""
    if not (isinstance(first_value, str) and _DATE.match(first_value)):
        return None
    texts = list(dict.fromkeys(map(_remove_time_of_day, raw.get_values())))
    texts = [text for text in texts[:: 1 + len(texts) // _MAX_SAMPLE_DATES] if text]
    ranked = []
    for date_format in _FORMATS:
        days = convert_dates(texts, date_format)
        if len(days := days[~np.isnan(days)]) >= max(_MIN_DATE_FRACTION * len(texts), 1):
            ranked.append((-len(days), np.ptp(days), date_format))
    return min(ranked)[2] if ranked else None


def convert_dates(values: Iterable[object], date_format: str) -> NDArray[np.float64]:
    """Return the ordinal of each value's day, or NaN."""
    return np.array([_parse_day(_remove_time_of_day(value), date_format) for value in values], float)


def _remove_time_of_day(value: object) -> str:
    return value[: _MAX_DATE_CHARACTERS + 1].partition(" ")[0] if isinstance(value, str) else ""


@lru_cache(maxsize=2**15)
def _parse_day(text: str, date_format: str) -> float:
    try:
        return datetime.strptime(text, date_format).toordinal()
    except ValueError:
        return math.nan
