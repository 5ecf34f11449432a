"""A vector of 64 bytes as a Numba type, so that a loop can keep its sums in registers.

LLVM maps the vector to what the processor has: one AVX-512 register, two AVX2 or four NEON.
It holds 16 float32 or 8 float64 lanes, and supports `+`, `-` and `*`. Nothing checks bounds.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

BYTES = 64


def _sums_in_flight() -> int:
    """Return how many vectors a loop should add to in turn, on the processor that Numba targets.

    Two multiply-add units with a delay of four cycles need eight registers of sums, or they wait.
    Twelve registers leave room for the factors in AVX2's 16. NEON has 32, and up to four units.
    """
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return 12 if "+avx512f" in features else 6


ROWS = _sums_in_flight()


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros for a loop to work in, placed so that no vector spans two cache lines."""
    size = math.prod(shape)
    block = np.zeros(size + BYTES, dtype)
    return block[-block.ctypes.data % BYTES // block.itemsize :][:size].reshape(shape)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _splat(context: Any, builder: Any, vector: Vector, value: Any) -> Any:
    lane = ir.IntType(32)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, value, lane(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(lane, vector.lanes)(None))


def _call(builder: Any, name: str, vector: Vector, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), args, **options
    )


def _fraction(builder: Any, vector: Vector, value: Any) -> Any:
    return builder.fsub(value, _call(builder, "rint", vector, value.type, value))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at flat position `index` of a C-contiguous array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=1)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from flat position `index` of a C-contiguous array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    """Return a vector with `value` in each lane, in the precision of the array or vector `like`."""
    vector = Vector(like.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _splat(context, builder, vector, args[0])

    return vector(like.dtype, like), emit


@intrinsic
def zero_block(_: Any, like: Any) -> Any:
    """Return `ROWS` vectors of zeros, as a tuple, in the precision of `like`."""
    block = types.UniTuple(Vector(like.dtype), ROWS)
    return block(like), lambda context, *_: context.get_value_type(block)(None)


@intrinsic
def add_outer(_: Any, block: Any, vector: Any, array: Any, index: Any) -> Any:
    """Return block[i] + vector × array.flat[index + i], for each vector of the block."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums, data = args[0], context.make_array(array)(context, builder, args[2]).data
        first = builder.gep(data, [args[3]])
        for i in range(ROWS):
            factor = _splat(context, builder, vector, builder.load(cgutils.gep(builder, first, i)))
            term = builder.fmul(args[1], factor, flags=("contract",))
            more = builder.fadd(builder.extract_value(sums, i), term, flags=("contract",))
            sums = builder.insert_value(sums, more, i)
        return sums

    return block(block, vector, array, types.intp), emit


@intrinsic
def fraction(_: Any, vector: Any) -> Any:
    """Take the nearest whole number from each lane."""
    return vector(vector), lambda _, builder, __, args: _fraction(builder, vector, args[0])


@intrinsic
def store_fractions(_: Any, array: Any, index: Any, stride: Any, block: Any) -> Any:
    """Write the `fraction` of each vector of a block, `stride` positions apart."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for i in range(ROWS):
            at = builder.add(args[1], builder.mul(args[2], args[2].type(i)))
            each = _fraction(builder, block.dtype, builder.extract_value(args[3], i))
            builder.store(each, _address(context, builder, array, args[0], at), align=1)

    return types.void(array, types.intp, types.intp, block), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Add up the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        lane = args[0].type.element
        return _call(
            builder, "vector.reduce.fadd", vector, lane, lane(-0.0), args[0], fastmath=("reassoc",)
        )

    return vector.dtype(vector), emit


def _define(instruction: str, *operators: Any) -> None:
    def typer(a: Any, b: Any) -> Any:
        return a if isinstance(a, Vector) and a == b else None

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract",))

    for symbol in operators:
        type_callable(symbol)(lambda _: typer)
        lower_builtin(symbol, Vector, Vector)(emit)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
