import sqlite3
from contextlib import closing

import psycopg
import pytest

from qdepot.policy.batch_selection import select_actions
from qdepot.policy.rule_sql import format_rules_sql
from qdepot.policy.rule_text import format_rules_text
from qdepot.policy.rules import get_rule_set
from qdepot.policy.selection import SelectionOptions, select_action
from qdepot.spaces.regions import NULL_SET, Split
from tests.support.trees import FEATURES, FORBID, make_tree_table, sample_states, sample_tree_table

STATES = sample_states(400, seed=0)
COLUMN_TYPES = ["DOUBLE PRECISION", "DOUBLE PRECISION", "TEXT", "BOOLEAN"]


def list_tables():
    tables = [sample_tree_table(seed) for seed in range(12)] + [sample_tree_table(0, max_depth=0)]
    return tables + [table.with_rules(FORBID) for table in tables]


def test_sql_gives_the_served_actions(database_url):
    is_sqlite = database_url.startswith("sqlite")
    with closing(sqlite3.connect(":memory:") if is_sqlite else psycopg.connect(database_url)) as connection:
        names = ['"' + feature.name.replace('"', '""') + '"' for feature in FEATURES]
        columns = ", ".join(map(" ".join, zip(names, COLUMN_TYPES, strict=True)))
        connection.execute(f"CREATE TABLE states (id INTEGER, {columns})")
        rows = [(i, x, y, label and str(label), flag) for i, (x, y, label, flag) in enumerate(STATES)]
        placeholders = ", ".join(["?" if is_sqlite else "%s"] * 5)
        connection.cursor().executemany(f"INSERT INTO states VALUES ({placeholders})", rows)
        for table in list_tables():
            sql = format_rules_sql(get_rule_set(table).rules, table.states)
            actual = [action for (action,) in connection.execute(f"SELECT {sql} FROM states ORDER BY id")]
            assert actual == select_actions(table, STATES)["actions"]


def matches_condition(condition, state):
    value = state[[feature.name for feature in FEATURES].index(condition["feature"])]
    if value in (None, ""):
        return condition["null"]
    operators = {
        "gt": lambda bound: value > bound,
        "gte": lambda bound: value >= bound,
        "lt": lambda bound: value < bound,
        "lte": lambda bound: value <= bound,
        "in": lambda labels: value in labels,
        "not_in": lambda labels: value not in labels,
    }
    return all(operators[key](operand) for key, operand in condition.items() if key in operators)


def test_each_state_matches_exactly_the_rule_that_explain_gives():
    for table in list_tables()[::2]:
        decisions = select_actions(table, STATES[:100], SelectionOptions(explain=True))
        for state, action, explained in zip(STATES, decisions["actions"], decisions["rule"], strict=False):
            rules = get_rule_set(table).rules
            (rule,) = [r for r in rules if all(matches_condition(c, state) for c in r["conditions"])]
            assert rule["action"] == action
            assert explained == (rule if action else None)


def test_batches_and_single_queries_agree():
    for table in list_tables()[:6]:
        batch, singles = select_actions(table, STATES), [select_action(table, state) for state in STATES]
        assert batch["actions"] == [decision["action"] for decision in singles]
        assert batch.get("extrapolated", [False] * len(STATES)) == ["extrapolated" in d for d in singles]


def test_refinement_has_one_leaf_of_each_tree_in_every_leaf():
    first, second = (sample_tree_table(seed).states for seed in (1, 2))
    refined = type(first)(FEATURES, tree=first.tree.refine(second.tree))
    assert refined.encode_values(refined.decode()).tolist() == list(range(refined.size))
    for states in (first, second):
        assert (
            refined.map_indices_to(states)[refined.encode_values(STATES)] == states.encode_values(STATES)
        ).all()
    assert refined.tree.refine(first.tree) is refined.tree


def test_sibling_leaves_with_one_action_are_one_rule():
    nodes = [Split(0, 30.0, NULL_SET), Split(3, None, frozenset([1])), None, None, None]
    rules = get_rule_set(make_tree_table(nodes, [[3, 0, 0], [6, 0, 0], [0, 3, 0]])).rules
    assert [rule["share"] for rule in rules] == pytest.approx([2 / 3, 1 / 3])
    assert rules[0]["advantage_error"] == pytest.approx(0.1 / 2**0.5)
    assert format_rules_text(rules).splitlines() == [
        "RULE  ACTION       SHARE  ADVANTAGE  WHEN",
        "1     none         66.7%  +3 ± 0.14  amount <= 30 or amount is null",
        '2     "it\'s free"  33.3%  +2 ± 0.2   amount > 30',
    ]


def test_forbid_appears_with_its_own_bounds():
    table = make_tree_table([None], [[1, 0, 0]]).with_rules(
        [{"action": "none", "when": {"amount": {"gte": 0.6}}}]
    )
    assert [(rule["when"], rule["action"]) for rule in get_rule_set(table).rules] == [
        ("amount < 0.6", "none"),
        ("amount >= 0.6 or amount is null", "it's free"),
    ]
