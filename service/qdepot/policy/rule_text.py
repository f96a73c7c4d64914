"""Formats rules, in the JSON form of `schemas.rules`, as text for people."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from qdepot.spaces.encoder import Value, list_feature_names
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawFeature

COMPARISON_SYMBOLS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_PLAIN_TEXT = re.compile(r"(?!(?:and|or|not|null|in|is)$)[\w./+-]+")


def describe_conditions(conditions: Sequence[Mapping[str, Any]], states: TreeEncoder) -> str:
    return " and ".join(list_condition_texts(conditions, states)) or "always"


def list_condition_texts(conditions: Sequence[Mapping[str, Any]], states: TreeEncoder) -> list[str]:
    features = dict(zip(list_feature_names(states.features), states.features, strict=True))
    alternatives = [_list_alternatives(condition, features[condition["feature"]]) for condition in conditions]
    template = "({})" if len(conditions) > 1 else "{}"
    return [items[0] if len(items) == 1 else template.format(" or ".join(items)) for items in alternatives]


def format_rules_text(rules: Sequence[Mapping[str, Any]]) -> str:
    """Return an aligned table with a line for each rule."""
    rows = [("RULE", "ACTION", "SHARE", "ADVANTAGE", "WHEN"), *map(_format_cells, rules)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _format_cells(rule: Mapping[str, Any]) -> tuple[str, ...]:
    action = "-" if rule["action"] is None else _format_label(rule["action"])
    share, advantage = "-" if rule["share"] is None else f"{rule['share']:.1%}", "-"
    if rule["interval"]:
        advantage = f"{rule['advantage']:+.3g} ± {rule['interval'][1] - rule['advantage']:.2g}"
    return str(rule["id"]), action, share, advantage, rule["when"]


def _list_alternatives(condition: Mapping[str, Any], feature: RawFeature) -> list[str]:
    """Return the terms of a disjunction. Null is mentioned if the log had it, or nothing else matches."""
    name, terms = _format_label(condition["feature"]), []
    bounds = [(symbol, condition[key]) for key, symbol in COMPARISON_SYMBOLS.items() if key in condition]
    numbers = [f"{symbol} {number!r}".removesuffix(".0") for symbol, number in bounds]
    if len(numbers) == 2:
        symbol, lower = numbers[0].split()
        terms.append(f"{lower} {symbol.replace('>', '<')} {name} {numbers[1]}")
    elif numbers:
        terms.append(f"{name} {numbers[0]}")
    is_boolean = isinstance(feature, RawCategoricalFeature) and set(feature.labels) - {""} == {0, 1}
    if is_boolean and condition.get("not_in") in ([0], [1]):
        condition = {"in": [1 - condition["not_in"][0]], "null": condition["null"]}
    for key, single, several in (("in", "is", "in"), ("not_in", "is not", "not in")):
        if labels := [*map(_format_label, condition.get(key, ()))]:
            terms.append(
                f"{name} {single} {labels[0]}"
                if len(labels) == 1
                else f"{name} {several} ({', '.join(labels)})"
            )
    if not terms:
        return [f"{name} is null" if condition["null"] else f"{name} is not null"]
    has_nulls = (
        "" in feature.label_indices if isinstance(feature, RawCategoricalFeature) else feature.null_labels
    )
    return [" and ".join(terms), *([f"{name} is null"] if condition["null"] and has_nulls else [])]


def _format_label(label: Value) -> str:
    """Quote and escape any text that could be mistaken for syntax, or forge a line."""
    if isinstance(label, str) and _PLAIN_TEXT.fullmatch(label):
        return label
    text = orjson.dumps(label).decode()
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
