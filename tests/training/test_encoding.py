import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.errors import Invalid
from qdepot.training.encoding import encode_transitions
from tests.support.csv_training import get_action, parse_csv

PAYMENTS = "Amount,card,action,reward,next_amount,next_card,terminated"
LINES = ["5,visa,stop,0,,,1", "7.5,visa,retry,-1,,,1", "250,visa,stop,0,,,1", "900,visa,retry,40,,,1"]


def train_on_payments(**request):
    return train_policy(
        parse_csv(PAYMENTS, LINES, state="Amount,card", next_state="next_amount,next_card"), **request
    )


@pytest.mark.parametrize("bins", [{"Amount": [100]}, {"amount": [100]}, [[100], []]])
def test_binned_feature_is_queried_by_raw_value(bins):
    result = train_on_payments(bins=bins)
    assert [get_action(result, [amount, "visa"]) for amount in (-3, 99.9, 100)] == ["stop", "stop", "retry"]


@pytest.mark.parametrize(
    ("bins", "message"),
    [({"amont": [1]}, "Did you mean 'Amount'"), ([[1]], "2 features"), ({"card": [1]}, "'card'.*'visa'")],
)
def test_invalid_bins_give_a_specific_error(bins, message):
    with pytest.raises(Invalid, match=message):
        train_on_payments(bins=bins)


@pytest.mark.parametrize("sizes", [(3, 4), (5000, 5000), (70_000, 70_000, 3), (9,) * 30])
def test_encoding_preserves_features_for_any_number_of_combinations(sizes):
    rng = np.random.default_rng(0)
    state_codes, next_codes = (rng.integers(sizes, size=(300, len(sizes)), dtype=np.int32) for _ in range(2))
    next_codes[::7] = MISSING
    state, next_state = (
        tuple(CategoricalColumn(np.arange(size), codes) for size, codes in zip(sizes, side.T, strict=True))
        for side in (state_codes, next_codes)
    )
    rows = Transitions((None,) * len(sizes), state, state[0], np.zeros(300), next_state)
    encoded = encode_transitions(rows, {})
    members, known = encoded.states.members, next_codes[:, 0] != MISSING
    assert np.array_equal(members, np.unique(np.vstack([state_codes, next_codes[known]]), axis=0))
    assert np.array_equal(members[encoded.state], state_codes)
    assert np.array_equal(members[encoded.next_state[known]], next_codes[known])
    assert (encoded.next_state[~known] == MISSING).all()


def train_on_amounts(small, large):
    lines = [f'"{small}",stop,1,1', f'"{large}",chase,1,1']
    return train_policy(parse_csv("state,action,reward,done", lines), bins=[[100, 2000]])


@pytest.mark.parametrize(
    "amounts", [("$5.00", "$1,100.50"), ("$5", "$1,100"), ("5,00 €", "1.100,50 €"), ("(5.00)", "1 100")]
)
def test_binned_values_may_be_formatted_as_currency(amounts):
    result = train_on_amounts(*amounts)
    assert [get_action(result, amount) for amount in (5, 1100)] == ["stop", "chase"]


@pytest.mark.parametrize(
    ("amounts", "message"),
    [
        (("5", "1,100"), "'1,100' in row 2 may be 1.1 or 1100"),
        (("$5.50", "1.100,50"), "different decimal separator"),
    ],
)
def test_ambiguous_decimal_separator_is_rejected(amounts, message):
    with pytest.raises(Invalid, match=message):
        train_on_amounts(*amounts)


def test_state_may_be_a_python_tuple_repr():
    assert get_action(train_on_payments(), "(900, 'visa')") == "retry"


def test_labels_that_differ_in_case_stay_distinct_and_get_a_note():
    result = train_policy(parse_csv("state,action,reward,done", ["a,Stop,1,1", "a,stop,2,1"]))
    assert result.table.action_labels == ["Stop", "stop"]
    assert result.report.notes[-1].startswith("'Stop' and 'stop' count as different labels")
