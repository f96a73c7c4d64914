"""Values that are encoded once, so that a JSON array of any of them takes one gather."""

from collections.abc import Iterable

import numpy as np
import orjson

from qdepot.spaces.features import Indices


class JsonColumn:
    """Each item is padded with spaces to the width of the longest."""

    def __init__(self, values: Iterable[object]) -> None:
        items = np.array([orjson.dumps(value) + b"," for value in values])
        self._items = np.char.rjust(items, items.itemsize)

    def encode_array(self, indices: Indices) -> orjson.Fragment:
        return orjson.Fragment(b"[%b]" % self._items.take(indices).tobytes()[:-1])
