"""Rules for the names of a state's or an action's features. An unnamed feature has the name None."""

from collections.abc import Sequence

from qdepot.errors import format_value

Names = Sequence[str | None]


def are_names_compatible(first: Names, second: Names) -> bool:
    """Return whether both have equally many features, with equal names unless one is unnamed."""
    return len(first) == len(second) and (list(first) == list(second) or None in (*first, *second))


def describe_features(names: Names) -> str:
    count = "one feature" if len(names) == 1 else f"{len(names)} features"
    return count if None in names else f"{count} ({', '.join(map(format_value, names))})"


def list_feature_keys(names: Names) -> list[str]:
    """Return the keys that requests use. An unnamed feature is "state" if it is alone, or else its index."""
    return [name or ("state" if len(names) == 1 else str(index)) for index, name in enumerate(names)]
