import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot.errors import Invalid
from qdepot.policy import serialization
from qdepot.policy.batch_selection import encode_json, select_actions
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import select_action
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, CategoricalFeature, IntegerFeature
from qdepot.spaces.labels import canonicalize_label

SPACES = [
    Encoder((IntegerFeature(5, start=-2),)),
    Encoder((CategoricalFeature([0, 1.5, "007", "a,b", "[0, 5)", '{"x"}'], "sku"),)),
    Encoder((BinnedFeature([-1, 0, 2.5]),)),
    Encoder((IntegerFeature(3), IntegerFeature(2), BinnedFeature([0]))),
    Encoder(
        (CategoricalFeature([0, 1, 2], "stock"), CategoricalFeature(["mon", "tue"], "day")),
        np.array([[0, 0], [0, 1], [2, 0]]),
    ),
]
NEAR_MISSES = ["mon", "tue", "0", "1.0", " 2 ", "true", "007", "0,mon", "[0,1,2]", "1e400", "1.0e+400"]
numbers = st.booleans() | st.integers(-3, 3) | st.integers() | st.floats()
scalars = st.none() | numbers | st.text(max_size=6) | st.sampled_from(NEAR_MISSES)
anything = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["stock", "day", "sku"]), inner)
    ),
)


def make_index_table(space):
    """Return a table whose value in each state is the state's index."""
    return QTable.create_empty(space, Encoder((IntegerFeature(1),))).with_q_values(
        np.arange(space.size, dtype=float)[:, None]
    )


@pytest.mark.parametrize(
    ("spellings", "label"),
    [
        ([3, "3", 3.0, "3.0", " 3 ", np.int8(3), np.float32(3), "3.000e+00"], 3),
        ([True, "true", "TRUE", 1, np.True_], 1),
        ([0.5, ".5", "0.50", "5e-01"], 0.5),
        (["007"], "007"),
        (["12e4"], "12e4"),
        (["9007199254740993", 9007199254740993], 9007199254740993),
        ([2**70, str(2**70)], str(2**70)),
    ],
)
def test_label_has_one_canonical_form(spellings, label):
    assert {repr(canonicalize_label(spelling)) for spelling in spellings} == {repr(label)}


@pytest.mark.parametrize("space", SPACES)
def test_every_state_keeps_its_index_after_serialization(space):
    table = serialization.deserialize_table(serialization.serialize_table(make_index_table(space)))
    assert [select_action(table, state)["value"] for state in space.decode()] == list(range(space.size))


def test_large_sparse_encoder_finds_exactly_its_members():
    dense = Encoder((IntegerFeature(300), IntegerFeature(300)))
    space = Encoder(dense.features, np.argwhere(np.indices((300, 300)).sum(axis=0) % 2 == 0))
    expected = [index // 2 if sum(state) % 2 == 0 else -1 for index, state in enumerate(dense.decode())]
    assert [space.encode(state)[1] for state in dense.decode()] == expected
    assert space.encode_batch(dense.decode()).tolist() == expected


def test_outer_bins_are_unbounded_and_bins_are_closed_on_the_left():
    bins = Encoder((BinnedFeature([-1, 0, 2.5]),))
    assert [bins.encode(x)[1] for x in (-1e300, -1, "-0.5", 0, 2.5, "1e3")] == [0, 1, 1, 2, 3, 3]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(SPACES),
    st.lists(anything, max_size=4) | st.lists(st.lists(scalars, min_size=2, max_size=3)),
)
def test_batch_and_single_queries_agree_on_any_state(space, states):
    table = make_index_table(space)

    def query_single(state):
        try:
            return orjson.loads(orjson.dumps(select_action(table, state)))["value"]
        except Invalid:
            return None

    assert orjson.loads(encode_json(select_actions(table, states)))["values"] == [
        query_single(state) for state in states
    ]


def test_explicit_policy_becomes_the_argmax_of_each_row():
    q = np.array([[1.0, 1.0, np.nan], [5.0, 2.0, 0.0], [np.nan] * 3])
    table = QTable.create_empty(Encoder((IntegerFeature(3),)), Encoder((IntegerFeature(3),))).with_q_values(
        q, policy=np.array([1, 1, -1])
    )
    assert table.policy.tolist() == [1, 1, -1] and table.values[:2].tolist() == [1, 2]
    assert np.isnan(table.q[0, 2]) and table.q[1, 2] == 0


def test_table_aligns_to_a_larger_space():
    old = QTable.create_empty(
        Encoder((CategoricalFeature(["b", "c"]),)), Encoder((CategoricalFeature(["x", "z"]),))
    ).with_q_values(np.array([[1.0, 2], [4, 3]]))
    aligned = old.align_to(
        QTable.create_empty(
            Encoder((CategoricalFeature(["a", "b", "c"]),)), Encoder((CategoricalFeature(["x", "y", "z"]),))
        )
    )
    assert aligned.policy.tolist() == [-1, 2, 0] and aligned.values[1:].tolist() == [2, 4]
