"""LLVM intrinsics that numba does not expose: SIMD on blocks of an array, bit operations and prefetching."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_SIZE = 4
"""The number of floats in one SIMD vector."""
_VECTOR = ir.VectorType(ir.DoubleType(), BLOCK_SIZE)
INDEX_BLOCK_SIZE = 16
_INDEX_VECTOR = ir.VectorType(cgutils.int32_t, INDEX_BLOCK_SIZE)
_intrinsic: Callable[[Any], Any] = intrinsic


@_intrinsic
def compare_block(_typing: Any, array: Any, offset: Any, threshold: Any) -> Any:
    """Return a bit mask of the values in the block at `offset` that are at least `threshold`."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = _load_block(context, builder, array, arguments[0], arguments[1])
        thresholds = _emit_broadcast(builder, _VECTOR, arguments[2])
        return _emit_bit_mask(builder, builder.fcmp_ordered(">=", values, thresholds))

    return types.uint64(array, types.int64, types.float64), codegen


@_intrinsic
def compute_block_max(_typing: Any, array: Any, first_offset: Any, second_offset: Any) -> Any:
    """Return the maximum over two blocks, whose offsets may be equal."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def emit_max(left: Any, right: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", left, right), left, right)

        blocks = [_load_block(context, builder, array, arguments[0], offset) for offset in arguments[1:]]
        return _emit_reduction(builder, emit_max(*blocks), emit_max)

    return types.float64(array, types.int64, types.int64), codegen


@_intrinsic
def sum_finite_block(_typing: Any, array: Any, offset: Any) -> Any:
    """Return the sum of the block at `offset`, skipping -inf."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values, zeros = _load_block(context, builder, array, *arguments), _VECTOR([0.0] * BLOCK_SIZE)
        finite = builder.fcmp_ordered(">", values, _VECTOR([-np.inf] * BLOCK_SIZE))
        return _emit_reduction(builder, builder.select(finite, values, zeros), builder.fadd)

    return types.float64(array, types.int64), codegen


@_intrinsic
def prefetch_item(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache. An `index` out of bounds is safe."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_get_address(context, builder, array, *arguments), cgutils.voidptr_t)
        operands = [address, *map(cgutils.int32_t, (0, 3, 1))]  # Read access, highest locality, data cache.
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), operands)

    return types.void(array, types.int64), codegen


@_intrinsic
def match_index_block(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Return a bit mask of the INDEX_BLOCK_SIZE uint32 items from `offset` on that equal `value`."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        items = _load_block(context, builder, array, arguments[0], arguments[1], _INDEX_VECTOR)
        matches = builder.icmp_unsigned("==", items, _emit_broadcast(builder, _INDEX_VECTOR, arguments[2]))
        return _emit_bit_mask(builder, matches)

    return types.uint64(array, types.int64, types.uint32), codegen


@_intrinsic
def count_bits(_typing: Any, mask: Any) -> Any:
    return types.uint64(types.uint64), lambda _context, builder, _signature, values: builder.ctpop(*values)


@_intrinsic
def count_trailing_zeros(_typing: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(*arguments, cgutils.true_bit)

    return types.uint64(types.uint64), codegen


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load_block(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, kind: Any = _VECTOR
) -> Any:
    address = _get_address(context, builder, array_type, array, offset)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)


def _emit_broadcast(builder: Any, kind: Any, value: Any) -> Any:
    vector = ir.Constant(kind, None)
    for index in range(kind.count):
        vector = builder.insert_element(vector, value, cgutils.int32_t(index))
    return vector


def _emit_bit_mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def _emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """A pairwise reduction in a fixed order, so that rounding is identical on every CPU."""
    while half := vector.type.count // 2:
        mask_type = ir.VectorType(ir.IntType(32), half)
        masks = (mask_type(list(range(start, start + half))) for start in (0, half))
        vector = combine(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return builder.extract_element(vector, ir.IntType(32)(0))
