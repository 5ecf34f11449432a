"""A vector of 64 bytes as a Numba type, so that a loop can keep its sums in registers.

LLVM maps the vector to what the processor has: one AVX-512 register, two AVX2 or four NEON.
It holds 16 float32 or 8 float64 lanes, and supports `+`, `-` and `*`. Nothing checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

BYTES = 64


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


def _call(builder: Any, name: str, vector: Vector, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), args, **options
    )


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
        lane = ir.IntType(32)
        blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
        first = builder.insert_element(blank, args[0], lane(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(lane, vector.lanes)(None))

    return vector(like.dtype, like), emit


@intrinsic
def rint(_: Any, vector: Any) -> Any:
    """Round each lane to the nearest whole number."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call(builder, "rint", vector, args[0].type, args[0])

    return vector(vector), emit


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
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return a(a, b), emit

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
