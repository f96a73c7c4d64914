import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdepot import json_slices
from qdepot.errors import TooLarge
from qdepot.json_slices import JsonLimits, encode_in_slices, find_member_array, parse_in_slices

LIMITS = JsonLimits(10**6, 10**6, "a million.")
TEXT = st.text('a"\\,:[]{} é', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | TEXT,
    lambda children: st.lists(children, max_size=5) | st.dictionaries(TEXT, children, max_size=4),
)


def parse_or_describe_error(parse, *arguments):
    try:
        return parse(*arguments)
    except orjson.JSONDecodeError as error:
        return str(error)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES, st.integers(1, 12), st.booleans(), st.data())
def test_slices_give_the_same_value_or_error_as_one_call(value, slice_bytes, is_indented, data):
    document = orjson.dumps(value, option=orjson.OPT_INDENT_2 if is_indented else 0)
    index = data.draw(st.integers(0, len(document)))
    inserted = data.draw(st.sampled_from([b"", b",", b":", b"]", b"}", b'"', b"1"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_slices, "SLICE_BYTES", slice_bytes)
        for text in (document, document[:index] + inserted + document[index + (not inserted) :]):
            assert parse_or_describe_error(parse_in_slices, text, LIMITS) == parse_or_describe_error(
                orjson.loads, text
            )
        patch.setattr(json_slices, "SLICE_ITEMS", 2)
        assert b"".join(encode_in_slices(value)) == orjson.dumps(value)
        wrapped = b'{"a": %b, "rows" : [%b] , "b": {"rows": [1]}}' % (document, document)
        assert wrapped[find_member_array(wrapped, "rows")] == b"[%b]" % document


def test_a_valid_document_is_never_parsed_in_one_call(monkeypatch):
    def record_size(data):
        sizes.append(len(data))
        return parse_json(data)

    sizes, parse_json = [], orjson.loads
    value = {"inputs": [{"name": 'a"\\', "data": [[index, '\\",]'] for index in range(50_000)]}], "id": None}
    monkeypatch.setattr(orjson, "loads", record_size)
    assert parse_in_slices(orjson.dumps(value), LIMITS) == value
    assert max(sizes) <= json_slices.SLICE_BYTES + 2


def test_limits_are_exact(monkeypatch):
    monkeypatch.setattr(json_slices, "SLICE_BYTES", 4)
    assert parse_in_slices(b'{"a":[1,2,3],"b":[[1,2,3,4]]}', JsonLimits(12, 3, "x."))
    for document, json_limits in [
        (b'{"a":[1,2,3],"b":[[1,2,3,4]]}', JsonLimits(11, 3, "x.")),
        (b'{"b":1,"a":[1,2,3,4]}', JsonLimits(99, 3, "x.")),
        (b"[1,2,3,4]", JsonLimits(99, 3, "x.")),
    ]:
        with pytest.raises(TooLarge):
            parse_in_slices(document, json_limits)


def test_only_the_last_member_of_a_name_counts():
    assert find_member_array(b'{"rows": [1], "rows": null}', "rows") is None
    assert find_member_array(b'{"rows": 1, "r\\u006fws": [2]}', "rows") == slice(25, 28)
