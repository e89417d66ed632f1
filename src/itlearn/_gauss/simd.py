"""Short vectors of float64 for Numba kernels.

LLVM does not vectorise `exp`, nor loops as short as a spline window. These few operations emit
its portable vector types instead, which it maps to whatever registers the processor has.

A vector's length must be known when compiling, so it is passed as the length of a tuple, `lanes`.
Arrays are C-contiguous, indexed flat, and bounds-checked only under `NUMBA_BOUNDSCHECK`.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Lanes = tuple[int, ...]
_FMA_FLAGS = ("contract",)


def make_lane_tuple(n_lanes: int) -> Lanes:
    return (0,) * n_lanes


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, n_lanes: int) -> None:
        self.n_lanes = n_lanes
        super().__init__(name=f"Vector{n_lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """An array of equal parts, each an LLVM vector whose length is a power of two.

    LLVM splits a vector of any other length into scalars wherever it outlives a basic block.
    """

    def __init__(self, manager: Any, vector: Vector) -> None:
        part_length = vector.n_lanes & -vector.n_lanes
        part_type = ir.VectorType(ir.DoubleType(), part_length)
        super().__init__(manager, vector, ir.ArrayType(part_type, vector.n_lanes // part_length))


def _emit_addresses(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector_type: Any
) -> list[Any]:
    """Return a pointer to each part of the vector that starts at `array[index]`."""
    array = context.make_array(array_type)(context, builder, array)
    part_type, n_parts = vector_type.element, vector_type.count
    if context.enable_boundscheck:
        for lane in (0, n_parts * part_type.count - 1):
            element = builder.add(index, index.type(lane))
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    starts = (builder.add(index, index.type(part * part_type.count)) for part in range(n_parts))
    return [
        builder.bitcast(builder.gep(array.data, [start]), part_type.as_pointer())
        for start in starts
    ]


def _emit_for_each_part(
    builder: Any, vector_type: Any, emit_part: Callable[..., Any], *operands: Any
) -> Any:
    """Apply `emit_part` to corresponding parts of `operands`; scalars are broadcast."""
    operand_parts = (
        cgutils.unpack_tuple(builder, operand)
        if operand.type == vector_type
        else [_broadcast(builder, operand, vector_type.element.count)] * vector_type.count
        for operand in operands
    )
    return cgutils.pack_array(builder, list(map(emit_part, *operand_parts)))


def _make_intrinsic(numpy_equivalent: Callable[..., Any]) -> Any:
    """Return Numba's `intrinsic`, or with the JIT off a decorator that gives the equivalent."""
    return (lambda _: numpy_equivalent) if config.DISABLE_JIT else intrinsic


def _shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(builder: Any, value: Any, n_lanes: int) -> Any:
    one_lane = ir.Constant(ir.VectorType(value.type, 1), ir.Undefined)
    return _shuffle(
        builder, builder.insert_element(one_lane, value, cgutils.int32_t(0)), [0] * n_lanes
    )


@_make_intrinsic(lambda array, index, lanes: array.take(index + np.arange(len(lanes))))
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        addresses = _emit_addresses(context, builder, array, args[0], args[1], vector_type)
        parts = [builder.load(address, align=8, typ=vector_type.element) for address in addresses]
        return cgutils.pack_array(builder, parts)

    return Vector(len(lanes))(array, types.intp, lanes), emit


@_make_intrinsic(lambda array, index, vector: array.put(index + np.arange(len(vector)), vector))
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _emit_addresses(context, builder, array, args[0], args[1], args[2].type)
        for part, address in zip(cgutils.unpack_tuple(builder, args[2]), addresses, strict=True):
            builder.store(part, address, align=8)

    return types.void(array, types.intp, vector), emit


@_make_intrinsic(lambda lanes: np.zeros(len(lanes)))
def zeros(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(len(lanes))(lanes), emit


@_make_intrinsic(np.sum)
def sum_lanes(typing: Any, vector: Any) -> Any:
    """Sum the lanes, whose number is a multiple of four."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quadruples = [
            _shuffle(builder, part, list(range(first, first + 4)))
            for part in cgutils.unpack_tuple(builder, args[0])
            for first in range(0, part.type.count, 4)
        ]
        four_sums = reduce(builder.fadd, quadruples)
        two_sums = builder.fadd(
            _shuffle(builder, four_sums, [0, 1]), _shuffle(builder, four_sums, [2, 3])
        )
        return builder.fadd(
            *(builder.extract_element(two_sums, cgutils.int32_t(i)) for i in (0, 1))
        )

    return types.float64(vector), emit


def _emit_gaussian(builder: Any, squares: Any) -> Any:
    float_type = squares.type
    integer_type = ir.VectorType(ir.IntType(64), float_type.count)

    def make_constant(value: float, vector_type: Any = float_type) -> Any:
        return ir.Constant(vector_type, [value] * float_type.count)

    power = builder.fmul(squares, make_constant(-0.5 / math.log(2)))
    # Adding 1.5 * 2**52 rounds to an integer and leaves it in the lowest bits.
    shifted = builder.fadd(power, make_constant(1.5 * 2**52))
    fraction = builder.fsub(power, builder.fsub(shifted, make_constant(1.5 * 2**52)))
    series = make_constant(math.log(2) ** 11 / math.factorial(11))
    for degree in range(10, -1, -1):
        term = make_constant(math.log(2) ** degree / math.factorial(degree))
        series = builder.fadd(
            builder.fmul(series, fraction, flags=_FMA_FLAGS), term, flags=_FMA_FLAGS
        )
    exponent = builder.shl(builder.bitcast(shifted, integer_type), make_constant(52, integer_type))
    value = builder.bitcast(
        builder.add(builder.bitcast(series, integer_type), exponent), float_type
    )
    return builder.select(
        builder.fcmp_ordered(">", power, make_constant(-900.0)), value, make_constant(0.0)
    )


@_make_intrinsic(lambda squares: np.exp(-squares / 2))
def compute_gaussian(typing: Any, squares: Any) -> Any:
    """Compute exp(-squares / 2) to about 1e-14, and exactly 0 where that is below 2**-900."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_for_each_part(builder, args[0].type, partial(_emit_gaussian, builder), *args)

    return squares(squares), emit


def _overload_operator(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            emit_part = partial(getattr(builder, instruction), flags=_FMA_FLAGS)
            return _emit_for_each_part(builder, context.get_value_type(result), emit_part, *args)

        return result(*(x if isinstance(x, Vector) else types.float64 for x in (left, right))), emit

    @overload(symbol, strict=False)
    def select_implementation(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
