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
LANES = 16  # in single precision


def _vectors_abreast() -> int:
    """Return how wide a block of sums should be, on the processor that Numba targets.

    A block takes one load for each row and each vector, and a multiply-add for each pair of them.
    So it is as large as leaves room for its factors: 12 of AVX2's 16 registers, and 24 of the 32
    that AVX-512 and NEON have.
    """
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return 4 if "+avx512f" in features else 1


ROWS, ABREAST = 6, _vectors_abreast()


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


def _splat(builder: Any, vector: Any, value: Any) -> Any:
    lane = ir.IntType(32)
    first = builder.insert_element(vector(ir.Undefined), value, lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, vector.count)(None))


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
def load_as(_: Any, array: Any, index: Any, like: Any) -> Any:
    """As `load`, from narrower numbers, in the precision of the array or vector `like`."""
    vector = Vector(like.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = ir.VectorType(context.get_data_type(array.dtype), vector.lanes).as_pointer()
        narrow = builder.load(builder.bitcast(builder.gep(data, [args[1]]), pointer), align=1)
        widen = builder.sitofp if isinstance(array.dtype, types.Integer) else builder.fpext
        return widen(narrow, context.get_value_type(vector))

    return vector(array, types.intp, like), emit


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
        return _splat(builder, context.get_value_type(vector), args[0])

    return vector(like.dtype, like), emit


@intrinsic
def zero_block(_: Any, like: Any) -> Any:
    """Return `ROWS` × `ABREAST` vectors of zeros, as a tuple, in the precision of `like`."""
    block = types.UniTuple(Vector(like.dtype), ROWS * ABREAST)
    return block(like), lambda context, *_: context.get_value_type(block)(None)


@intrinsic
def add_outer(_: Any, block: Any, left: Any, i: Any, right: Any, k: Any) -> Any:
    """Add to a block the products of scalars from `left.flat[i]` and vectors from `right.flat[k]`.

    The vectors are `LANES` positions apart.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums, data = args[0], context.make_array(left)(context, builder, args[1]).data
        starts = (builder.add(args[4], args[4].type(v * LANES)) for v in range(ABREAST))
        places = (_address(context, builder, right, args[3], start) for start in starts)
        vectors, first = [builder.load(at, align=1) for at in places], builder.gep(data, [args[2]])
        for row in range(ROWS):
            scalar = builder.load(cgutils.gep(builder, first, row))
            factor = _splat(builder, vectors[0].type, scalar)
            for at, vector in enumerate(vectors, row * ABREAST):
                term = builder.fmul(vector, factor, flags=("contract",))
                more = builder.fadd(builder.extract_value(sums, at), term, flags=("contract",))
                sums = builder.insert_value(sums, more, at)
        return sums

    return block(block, left, types.intp, right, types.intp), emit


@intrinsic
def add_powers(_: Any, array: Any, index: Any, weight: Any, x: Any) -> Any:
    """Add weight × (1, x, x², x³) to the four doubles from flat position `index` on."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        data, fused = context.make_array(array)(context, builder, args[0]).data, ("contract",)
        four = ir.VectorType(ir.DoubleType(), 4)
        at = builder.bitcast(builder.gep(data, [args[1]]), four.as_pointer())
        value, *lower = (four(row) for row in np.eye(4)[::-1].tolist())
        factors = [_splat(builder, four, args[3])] * 3 + [_splat(builder, four, args[2])]
        for factor, term in zip(factors, [*lower, builder.load(at, align=1)], strict=True):
            value = builder.fadd(builder.fmul(value, factor, flags=fused), term, flags=fused)
        builder.store(value, at, align=1)  # by Horner's rule, which needs no shuffles

    return types.void(array, types.intp, types.float64, types.float64), emit


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    """Count a vector's lanes in the precision of `like`. To the compiler this is a constant."""
    count = Vector(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def or_zero(_: Any, vector: Any) -> Any:
    """Put 0 in the place of NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("ord", *args, *args), *args, args[0].type(None))

    return vector(vector), emit


@intrinsic
def fraction(_: Any, vector: Any) -> Any:
    """Take the nearest whole number from each lane."""
    return vector(vector), lambda _, builder, __, args: _fraction(builder, vector, args[0])


@intrinsic
def store_fractions(_: Any, array: Any, index: Any, stride: Any, block: Any) -> Any:
    """Write the `fraction` of a block: rows `LANES` positions apart, and their vectors `stride`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for k, (row, v) in enumerate(np.ndindex(ROWS, ABREAST)):
            step = builder.add(builder.mul(args[2], args[2].type(v)), args[2].type(row * LANES))
            at = _address(context, builder, array, args[0], builder.add(args[1], step))
            each = _fraction(builder, block.dtype, builder.extract_value(args[3], k))
            builder.store(each, at, align=1)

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
