"""Reads a Q-table from .npy or .npz."""

import math
import zipfile
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid, format_value
from qdepot.formats.numpy_files import list_arrays, read_array, read_member, translate_corruption_errors
from qdepot.formats.tables import builder
from qdepot.formats.tables.builder import ParsedTable
from qdepot.formats.tables.costs import check_caption
from qdepot.formats.tables.from_sheet import read_sheet
from qdepot.formats.tables.sheet import Sheet, check_sheet_size
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import FORMAT_VERSION
from qdepot.schemas.policies import ImportQuery, TableLayout
from qdepot.schemas.table_files import FeatureSpec, TableMetadata
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import IntegerFeature

_Q_NAMES = ("q", "Q", "q_table", "qtable", "Q_table", "q_values")
_SAMPLE_ROWS = 2000


def read_npy(file: IO[bytes], options: ImportQuery) -> ParsedTable:
    with translate_corruption_errors():
        arrays = {"q": read_array(file, "q", _check_shape)}
    return build_from_arrays(arrays, options)


def read_npz(file: IO[bytes], options: ImportQuery) -> ParsedTable:
    """Read an export, or the output of `np.savez` with `q` and optionally `states` and `actions`."""
    with translate_corruption_errors(), zipfile.ZipFile(file) as archive:
        names = list_arrays(archive)
        if not (q_names := names if len(names) == 1 else [name for name in _Q_NAMES if name in names]):
            hint = "Upload P and R as a dataset" if {"P", "R"} <= set(names) else "Name the Q-values q"
            raise Invalid(
                f"The archive has no array named q, only {format_value(archive.namelist())}. {hint}."
            )
        if options.minimize is None:
            check_caption(q_names[0])
        arrays = {"q": read_member(archive, q_names[0], lambda _, shape: _check_shape("q", shape))}
        for name in (*builder.TABLE_ARRAYS, "header", "states", "actions"):
            if name in names and name != q_names[0]:
                arrays[name] = read_member(archive, name, _check_shape)
        header = orjson.loads(arrays.pop("header").tobytes()) if "header" in arrays else None
    if header is None:
        return build_from_arrays(arrays, options)
    return ParsedTable(_build_from_export(header, arrays), TableLayout(kind="export"))


def build_from_arrays(arrays: builder.Arrays, options: ImportQuery) -> ParsedTable:
    """The last axis of `q` is the action, and each other axis is a state feature."""
    q = arrays["q"]
    if q.ndim == 1 and q.dtype.kind in "iu" and q.size and q.min() >= 0 and len(arrays) == 1:
        return ParsedTable(_build_from_policy(q), TableLayout(kind="policy"))
    if not 2 <= q.ndim <= limits.STATE_FEATURES:
        raise Invalid(
            f"q has the shape {q.shape}. Give an axis for each state feature and a last one for the action, "
            "or an integer action for each state."
        )
    if q.ndim == 2 and q.size and q.dtype.kind in "fiu" and len(arrays) == 1 and not options.transpose:
        if options.state is not None or options.action is not None:
            return _read_as_sheet(q, options)
        _check_first_column(q)
    if options.minimize and q.dtype.kind in "fiu":
        arrays["q"] = 0 - q.astype(np.float64)
    if options.transpose:
        arrays |= {name: np.moveaxis(a, 0, -1) for name, a in arrays.items() if a.shape == q.shape}
    *state_shape, n_actions = shape = arrays["q"].shape
    n_states = math.prod(state_shape)
    flat_shapes = {shape: (n_states, n_actions), shape[:-1]: (n_states,)}
    for name in arrays.keys() & builder.TABLE_ARRAYS.keys():
        arrays[name] = arrays[name].reshape(flat_shapes.get(arrays[name].shape, arrays[name].shape))
    encoders = [Encoder(tuple(map(IntegerFeature, sizes))) for sizes in (state_shape, [n_actions])]
    if ("states" in arrays or "actions" in arrays) and q.size:
        states, actions = (
            np.atleast_1d(arrays.pop(name)).tolist() if name in arrays else encoder.decode()
            for name, encoder in zip(("states", "actions"), encoders, strict=True)
        )
        table = builder.build_labeled_table(states, actions, arrays, TableMetadata())
    else:
        table = builder.build_table(encoders[0], encoders[1], arrays, TableMetadata())
    return ParsedTable(table, TableLayout(kind="array", minimize=bool(options.minimize)))


def _read_as_sheet(matrix: NDArray[Any], options: ImportQuery) -> ParsedTable:
    check_sheet_size(*matrix.shape)
    sheet = Sheet(has_header=False)
    for number, values in enumerate(matrix.T, 1):
        sheet.add_column(number, [values.astype(np.float64)])
    return read_sheet(sheet, options)


def _check_first_column(matrix: NDArray[Any]) -> None:
    """Raise Invalid if the first column counts the rows, or their groups, beside columns of fractions."""
    first, others = matrix[:, 0], matrix[:_SAMPLE_ROWS, 1:]
    if (
        len(first) >= 4
        and first[0] in (0, 1)
        and (np.floor(others) < others).any()
        and np.isfinite(first).all()
    ):
        steps = np.diff(first)
        if np.isin(steps, (0, 1)).all() and steps.sum() >= 2:
            raise Invalid(
                "The array's first column may hold states or an action's Q-values. Name the state's columns, "
                "as in ?state=1, or send ?state= with no value if the states are the row numbers.",
                column="1",
            )


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if name in builder.TABLE_ARRAYS:
        builder.check_cell_count(math.prod(max(size, 1) for size in shape))
    elif name != "header":
        builder.check_cell_count(max(shape, default=0))


def _build_from_policy(policy: NDArray[Any]) -> QTable:
    builder.check_cell_count(len(policy) * (n_actions := int(policy.max()) + 1))
    q = np.where(policy[:, None] == np.arange(n_actions), 0.0, np.nan)
    states, actions = (Encoder((IntegerFeature(size),)) for size in q.shape)
    return builder.build_table(states, actions, {"q": q}, TableMetadata())


def _build_from_export(header: Any, arrays: builder.Arrays) -> QTable:
    if not isinstance(header, dict) or not header.get("states") or not header.get("actions"):
        raise Invalid("The file's header does not describe states and actions. Export the table again.")
    if (version := header.pop("format", None)) not in range(1, FORMAT_VERSION + 1):
        raise Invalid(f"The table has the unsupported format {format_value(version)}. Upgrade qdepot.")
    header["state_parts"], header["action_parts"] = header.pop("states"), header.pop("actions")
    metadata = builder.validate_model(TableMetadata, header, "The file's header")
    states = _build_encoder(metadata.state_parts or [], arrays.pop("states", None))
    actions = _build_encoder(metadata.action_parts or [], arrays.pop("actions", None))
    return builder.build_table(states, actions, arrays, metadata)


def _build_encoder(specs: list[FeatureSpec], members: NDArray[Any] | None) -> Encoder:
    with translate_corruption_errors():
        encoder = Encoder(tuple(map(builder.build_feature, specs)))
        if members is None:
            return encoder
        if members.dtype.kind not in "iu" or members.shape[1:] != (len(specs),):
            raise ValueError("its states or actions do not match its header")
        if members.min() < 0 or (members >= encoder.shape).any():
            raise ValueError("a state or action index is outside the range in its header")
        differences = np.diff(members.astype(np.int32), axis=0)
        if (differences[np.arange(len(differences)), (differences != 0).argmax(axis=1)] <= 0).any():
            raise ValueError("its states or actions are duplicated or out of order")
        return Encoder(encoder.features, members.astype(np.int32))
