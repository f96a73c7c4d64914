"""The order in which a feature's labels are drawn. An encoder sorts them by code point."""

import re
from collections.abc import Sequence

from qdepot.spaces.labels import Label

_MIN_ABBREVIATION_LENGTH = 2
_SEQUENCES = [
    text.split()
    for text in (
        "monday tuesday wednesday thursday friday saturday sunday",
        "january february march april may june july august september october november december",
        "spring summer autumn fall winter",
        "morning noon afternoon evening night",
        "none empty verylow low medium mid normal high veryhigh full",
        "xxs xs s small m medium l large xl xxl",
    )
]
_DIGITS = re.compile(r"([0-9]+)")


def sort_labels(labels: Sequence[Label]) -> list[int]:
    """Return the indices of `labels`: numbers first, then text in a known sequence or in natural order."""
    indices = range(len(labels))
    numbers = sorted((i for i in indices if not isinstance(labels[i], str)), key=labels.__getitem__)
    texts = {index: label.casefold() for index, label in enumerate(labels) if isinstance(label, str)}
    for sequence in _SEQUENCES:
        if len(texts) <= len(sequence) + 1:
            ranks = {index: _find_rank(text, sequence) for index, text in texts.items()}
            if None not in ranks.values():
                return numbers + sorted(texts, key=lambda index: ranks[index] or 0)
    return numbers + sorted(texts, key=lambda index: _make_natural_key(texts[index]))


def _find_rank(text: str, sequence: list[str]) -> int | None:
    """`text` may abbreviate an item. An empty value comes last."""
    if not (word := re.sub(r"[\s_.-]", "", text)):
        return len(sequence)
    if word in sequence:
        return sequence.index(word)
    is_abbreviation = len(word) >= _MIN_ABBREVIATION_LENGTH
    return next((i for i, item in enumerate(sequence) if is_abbreviation and item.startswith(word)), None)


def _make_natural_key(text: str) -> list[str | int]:
    """Compare runs of digits by value, so that s2 precedes s10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(text))]
