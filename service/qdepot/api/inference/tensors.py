"""Decodes and encodes Open Inference Protocol tensors, in JSON or binary form."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, format_value
from qdepot.policy.batch_selection import check_batch_size
from qdepot.schemas.inference import Datatype, Input
from qdepot.spaces.features import CategoricalFeature, Discretizer, Feature

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    # The upper 16 bits of an FP32; numpy has no bfloat16.
    "BF16": np.dtype("<u2"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_LENGTH = struct.Struct("<I")
_BLOCK_STATES = 500


def decode_states(tensor: Input, binary: memoryview) -> list[Any]:
    """Return the states in `tensor`. `binary` is the remainder of the body after its JSON."""
    state_count, feature_count = (*tensor.shape, 1)[:2]
    check_batch_size(state_count)
    if not 1 <= feature_count <= limits.STATE_FEATURES:
        raise Invalid(f"shape[1] must be 1 to {limits.STATE_FEATURES} features; it is {feature_count:,}.")
    declared_size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (declared_size or 0) != len(binary):
        raise Invalid(f"binary_data_size is {declared_size or 0:,}, but {len(binary):,} bytes follow.")
    if (tensor.data is None) == (declared_size is None):
        raise Invalid("Give the input either data, or binary_data_size and the bytes after the JSON.")
    if (size := state_count * feature_count) > limits.JSON_VALUES:
        raise TooLarge(f"The input has {size:,} elements; the limit is {limits.JSON_VALUES:,}. Split it.")
    # One call on all the elements of a large tensor, even to free them, would hold the GIL for long.
    block_size = _BLOCK_STATES * feature_count
    if tensor.data is not None:
        blocks = _decode_json_data(tensor.datatype, tensor.data, feature_count)
    elif tensor.datatype == "BYTES":
        blocks = _decode_strings(binary, size, block_size)
    else:
        blocks = _decode_numbers(tensor.datatype, binary, size, block_size)
    states, element_count = list[Any](), 0
    for elements in blocks:
        if (element_count := element_count + len(elements)) <= size:
            states += elements if feature_count == 1 else _split_list(elements, feature_count)
    if element_count != size:
        raise Invalid(f"The shape {tensor.shape} needs {size:,} elements; there are {element_count:,}.")
    return states


def infer_datatype(features: Iterable[Feature], extra_values: Iterable[object] = ()) -> Datatype:
    """Return the narrowest datatype that represents all values of `features` and `extra_values`."""
    types = set(map(type, extra_values))
    for feature in features:
        types |= feature.label_types if isinstance(feature, CategoricalFeature) else set()
        types |= {float} if isinstance(feature, Discretizer) else set()
    return "BYTES" if str in types else "FP64" if float in types else "INT64"


def encode_tensor(datatype: Datatype, elements: list[Any]) -> bytes:
    if datatype != "BYTES":
        return np.array(elements, _DTYPES[datatype]).tobytes()
    encoded = {text: text.encode() for text in set(elements)}
    prefixed = {text: _LENGTH.pack(len(data)) + data for text, data in encoded.items()}
    return b"".join(map(prefixed.__getitem__, elements))


def _split_list(items: list[Any], size: int) -> Iterator[list[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _decode_json_data(datatype: Datatype, data: list[Any], feature_count: int) -> Iterator[list[Any]]:
    if datatype == "BYTES":
        types: set[type] = {str}
    else:
        types = {bool, int} if datatype == "BOOL" else {int} if "INT" in datatype else {int, float}
    is_nested = all(type(row) is list and len(row) == feature_count for row in data)
    for block in _split_list(data, _BLOCK_STATES * (1 if is_nested else feature_count)):
        elements = list(chain.from_iterable(block)) if is_nested else block
        if not set(map(type, elements)) <= types:
            mismatch = next(element for element in elements if type(element) not in types)
            raise Invalid(f"{format_value(mismatch)} in data does not fit the datatype {datatype} and shape.")
        yield elements


def _decode_numbers(
    datatype: Datatype, binary: memoryview, element_count: int, block_size: int
) -> Iterator[list[Any]]:
    dtype = _DTYPES[datatype]
    if len(binary) != (expected_size := element_count * dtype.itemsize):
        raise Invalid(f"The shape needs {expected_size:,} bytes of {datatype}, not {len(binary):,}.")
    numbers = np.frombuffer(binary, dtype)
    if datatype == "BF16":
        numbers = (numbers.astype(np.uint32) << 16).view(np.float32)
    return (numbers[start : start + block_size].tolist() for start in range(0, element_count, block_size))


def _decode_strings(binary: memoryview, element_count: int, block_size: int) -> Iterator[list[Any]]:
    """Decode UTF-8 strings, each prefixed by its little-endian 4-byte length."""
    strings, end = list[str](), 0
    for index in range(element_count):
        if (start := end + _LENGTH.size) > len(binary):
            break
        if len(strings) == block_size:
            yield strings
            strings = []
        end = start + _LENGTH.unpack_from(binary, end)[0]
        try:
            strings.append(binary[start:end].tobytes().decode())
        except UnicodeDecodeError:
            raise Invalid(f"Element {index} of the input is not UTF-8 text.") from None
    if end != len(binary):
        raise Invalid("The input's bytes do not fit its shape. Send each element after its 4-byte length.")
    yield strings
