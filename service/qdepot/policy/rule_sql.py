"""Formats rules, in the JSON form of `schemas.rules`, as one CASE expression for SQLite and PostgreSQL."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from qdepot.errors import Invalid, format_value
from qdepot.policy.rule_text import COMPARISON_SYMBOLS
from qdepot.spaces.encoder import Value, list_feature_names
from qdepot.spaces.labels import Label
from qdepot.spaces.tree_encoder import TreeEncoder
from qdepot.spaces.tree_features import RawCategoricalFeature, RawFeature

_BOOLEAN_SPELLINGS = {0: ("false", "False", "FALSE"), 1: ("true", "True", "TRUE")}


def format_rules_sql(rules: Sequence[Mapping[str, Any]], states: TreeEncoder) -> str:
    """Each state satisfies exactly one WHEN. The results are text, unless all actions are numbers."""
    features = dict(zip(list_feature_names(states.features), states.features, strict=True))
    is_numeric = all(isinstance(rule["action"], int | float | None) for rule in rules)
    lines = []
    for rule in rules:
        terms = [_format_condition(c, features[c["feature"]]) for c in rule["conditions"]] or ["1 = 1"]
        lines.append(f"  WHEN {' AND '.join(terms)} THEN {_format_action(rule['action'], is_numeric)}\n")
    return f"CASE\n{''.join(lines)}END\n"


def _format_condition(condition: Mapping[str, Any], feature: RawFeature) -> str:
    column = _quote_text(condition["feature"], '"')
    if isinstance(feature, RawCategoricalFeature):
        # Labels are compared as text, so that the column may have any type. Empty text is null.
        is_included = "in" in condition
        labels = condition.get("in", condition.get("not_in", ()))
        spellings = [""] * (condition["null"] == is_included) + [
            s for x in labels for s in _list_spellings(x)
        ]
        items = ", ".join(_quote_text(text, "'") for text in spellings)
        return f"COALESCE(CAST({column} AS TEXT), '') {'IN' if is_included else 'NOT IN'} ({items})"
    terms = [
        f"{column} {symbol} {condition[key]!r}"
        for key, symbol in COMPARISON_SYMBOLS.items()
        if key in condition
    ]
    for key, operator in (("in", "IN"), ("not_in", "NOT IN")):
        if condition.get(key):
            terms.append(f"{column} {operator} ({', '.join(map(repr, condition[key]))})")
    if not terms:
        return f"{column} IS NULL" if condition["null"] else f"{column} IS NOT NULL"
    return f"({' AND '.join(terms)} OR {column} IS NULL)" if condition["null"] else " AND ".join(terms)


def _list_spellings(label: Label) -> list[str]:
    """Return the texts that a column of any type has for `label`: 1 is also 1.0 and true."""
    if isinstance(label, int):
        return [str(label), f"{label}.0", *_BOOLEAN_SPELLINGS.get(label, ())]
    return [str(label)]


def _format_action(action: Value | None, is_numeric: bool) -> str:
    if action is None or is_numeric:
        return "NULL" if action is None else repr(action)
    return _quote_text(action if isinstance(action, str) else orjson.dumps(action).decode(), "'")


def _quote_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise Invalid(f"SQL cannot contain the NUL character in {format_value(text)}. Request format=json.")
    return quote + text.replace(quote, 2 * quote) + quote
