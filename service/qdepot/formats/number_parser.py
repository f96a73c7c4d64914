"""The parser of formatted numbers: either decimal separator, digit groups, a currency or a percent sign."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_CURRENCY = re.compile(r"^([-+]?)[$€£¥]\s*|\s*[$€£¥]$")


def _compile_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    integer = rf"[1-9][0-9]{{0,2}}(?:[{thousands}'\u2019 \u00a0\u202f][0-9]{{3}})+|[0-9]*"
    return re.compile(rf"([-+]?)(?=[{decimal}]?[0-9])({integer})(?:[{decimal}]([0-9]*))?([eE][-+]?[0-9]+)?")


_PATTERNS = {".": _compile_pattern(".", ","), ",": _compile_pattern(",", ".")}


class NumberFormatError(ValueError):
    """The label at `label_index` cannot be parsed. The message is a predicate with that label as subject."""

    def __init__(self, label_index: int, reason: str) -> None:
        super().__init__(reason)
        self.label_index = label_index


def parse_number_candidates(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal separator ("." or ",") with which it is a number."""
    text = text.strip().replace("−", "-")
    if text.startswith("(") and text.endswith(")"):  # Accounting notation for a negative number.
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    is_percent = text.endswith("%")
    text = _CURRENCY.sub(r"\1", text.removesuffix("%").rstrip())
    candidates = {}
    for decimal, pattern in _PATTERNS.items():
        if (match := pattern.fullmatch(text)) and not (is_percent and match[4]):
            sign, integer, fraction, exponent = match.groups("")
            digits = "".join(filter(str.isdigit, integer))
            candidates[decimal] = float(f"{sign}{digits}.{fraction}{'e-2' if is_percent else exponent}")
    return candidates


def parse_number_column(labels: Iterable[float | str]) -> NDArray[np.float64]:
    """Parse a column's canonical labels with the decimal separator that is valid for all of them."""
    candidates, separators, has_currency_prefix = [], {".", ","}, False
    for index, label in enumerate(labels):
        candidates.append(parse_finite_candidates(label))
        if not candidates[-1]:
            raise NumberFormatError(index, "is not a finite number. Correct it, or omit the column's bins")
        if not (separators := separators & candidates[-1].keys()):
            raise NumberFormatError(index, "has a different decimal separator than other values. Use one")
        has_currency_prefix |= isinstance(label, str) and label.lstrip("-(").startswith(("$", "£"))
    if "." in separators and has_currency_prefix:
        separators = {"."}  # Locales that write $ or £ first use a decimal point.
    values = np.array([[numbers[decimal] for numbers in candidates] for decimal in sorted(separators)])
    if (is_ambiguous := values[0] != values[-1]).any():
        comma, point = values[:, is_ambiguous.argmax()]
        hint = "Save the column with no thousands separators, or with two decimals"
        raise NumberFormatError(int(is_ambiguous.argmax()), f"may be {comma:g} or {point:g}. {hint}")
    return np.asarray(values[0])


def parse_finite_candidates(label: float | str) -> dict[str, float]:
    with suppress(ValueError):
        if math.isfinite(number := float(label) + 0.0):
            return dict.fromkeys(".,", number)
    return {key: value for key, value in parse_number_candidates(str(label)).items() if math.isfinite(value)}
