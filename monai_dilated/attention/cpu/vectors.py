"""Vector plumbing for Numba: a float32 vector type and its operations, in LLVM's portable instructions.

Arrays are flat and indices are never checked. A tuple of vectors stays in registers. Each `@intrinsic` takes
Numba's types of its arguments and returns a signature with the code that builds it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

_CHOSEN = vars(config)["CPU_FEATURES"]  # NUMBA_CPU_FEATURES
_FEATURES = binding.get_host_cpu_features().flatten() if _CHOSEN is None else _CHOSEN
LANES = 16 if "+avx512f" in _FEATURES else 8  # one register with AVX-512 or AVX2, two with Arm's Neon

_I16, _I32 = ir.IntType(16), ir.IntType(32)
_FLOATS, _INTS, _HALVES = (ir.VectorType(element, LANES) for element in (ir.FloatType(), _I32, _I16))


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_VECTOR = VectorType()
intrinsic: Callable[[Callable], Any] = extending.intrinsic  # its own annotation keeps the first parameter
Vector = Any  # for annotations: vectors exist only in compiled code


def _floats(value: float) -> ir.Constant:
    return ir.Constant(_FLOATS, [value] * LANES)


def _ints(value: int) -> ir.Constant:
    return ir.Constant(_INTS, [value] * LANES)


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _I32(0)), empty, _ints(0))


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32"), [a, b, c]
    )


def _element(context: Any, builder: Any, array_type: Any, array: Any, *offsets: Any) -> Any:
    pointer = context.make_array(array_type)(context, builder, array).data
    for offset in offsets:
        pointer = builder.gep(pointer, [offset], inbounds=True)
    return pointer


def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


def _define_operator(function: Callable, instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(function, VectorType, VectorType)(lambda _, builder, __, args: getattr(builder, instruction)(*args))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _VECTOR(types.float32), lambda _, builder, __, args: _splat(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""
    return _VECTOR(a, b, c), lambda _, builder, __, args: _fma(builder, *args)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each lane; `b` where either is NaN."""
    return _VECTOR(a, b), lambda _, builder, __, args: builder.select(builder.fcmp_ordered(">", *args), *args)


@intrinsic
def where(_: Any, bits: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes whose bit is set, `b` in the others."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if LANES == 16:  # AVX-512 has mask registers
            chosen = builder.bitcast(builder.trunc(args[0], _I16), ir.VectorType(ir.IntType(1), LANES))
        else:
            own_bit = ir.Constant(_INTS, [1 << lane for lane in range(LANES)])
            chosen = builder.icmp_unsigned("==", builder.and_(_splat(builder, args[0]), own_bit), own_bit)
        return builder.select(chosen, args[1], args[2])

    return _VECTOR(types.int32, a, b), build


# A least-squares fit of 2**x on [-0.5, 0.5], highest power first. Its relative error is under 2e-7.
_EXP2_POLYNOMIAL = (0.00132186773, 0.00967170722, 0.0555089306, 0.240222379, 0.693146856, 1.0)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves round(x) + 127, a float's exponent, in the low bits


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """`2 ** x` for `x <= 0`. It is exactly 0 below -64, which keeps slow subnormal numbers out."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = builder.fadd(args[0], _floats(_ROUNDER))
        fraction = builder.fsub(args[0], builder.fsub(rounded, _floats(_ROUNDER)))
        result = _floats(_EXP2_POLYNOMIAL[0])
        for coefficient in _EXP2_POLYNOMIAL[1:]:
            result = _fma(builder, result, fraction, _floats(coefficient))
        power = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTS), _ints(23)), _FLOATS)
        return builder.select(builder.fcmp_ordered("<", args[0], _floats(-64)), _floats(0), builder.fmul(result, power))

    return _VECTOR(x), build


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index : index + LANES]`."""
    return _VECTOR(array, types.intp), lambda context, builder, _, args: _load(
        builder, _element(context, builder, array, *args)
    )


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array[index : index + LANES] = vector`."""
    return types.void(array, types.intp, vector), lambda context, builder, _, args: _store(
        builder, _element(context, builder, array, *args[:2]), args[2]
    )


@intrinsic
def at(_: Any, table: Any, index: Any) -> Any:
    """`table[index]` of an int32 table, without Python's test for a negative index."""
    return types.intp(table, types.intp), lambda context, builder, _, args: builder.sext(
        builder.load(_element(context, builder, table, *args)), cgutils.intp_t
    )


@intrinsic
def read(_: Any, address: Any, index: Any, bfloat16: Any) -> Any:
    """The vector at element `index` of the float32 or bfloat16 tensor at `address`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(args[2]) as (narrow, wide):
            with narrow:
                halves = builder.load(_in_tensor(builder, args[0], args[1], _HALVES), align=2)
                builder.store(builder.bitcast(builder.shl(builder.zext(halves, _INTS), _ints(16)), _FLOATS), result)
            with wide:
                builder.store(builder.load(_in_tensor(builder, args[0], args[1], _FLOATS), align=4), result)
        return builder.load(result)

    return _VECTOR(types.intp, types.intp, types.boolean), build


@intrinsic
def write(_: Any, address: Any, index: Any, bfloat16: Any, vector: Any) -> Any:
    """The reverse of `read`. bfloat16 is rounded to nearest, ties to even."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_else(args[2]) as (narrow, wide):
            with narrow:
                bits = builder.bitcast(args[3], _INTS)
                odd = builder.and_(builder.lshr(bits, _ints(16)), _ints(1))
                rounded = builder.lshr(builder.add(builder.add(bits, _ints(0x7FFF)), odd), _ints(16))
                rounded = builder.select(builder.fcmp_unordered("uno", args[3], args[3]), _ints(0x7FC0), rounded)
                builder.store(builder.trunc(rounded, _HALVES), _in_tensor(builder, args[0], args[1], _HALVES), align=2)
            with wide:
                builder.store(args[3], _in_tensor(builder, args[0], args[1], _FLOATS), align=4)

    return types.void(types.intp, types.intp, types.boolean, vector), build


@intrinsic
def prefetch(_: Any, address: Any, index: Any, bfloat16: Any) -> Any:
    """Start to bring what `read` would read into the cache. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], builder.select(args[2], cgutils.intp_t(2), cgutils.intp_t(4)))
        pointer = builder.inttoptr(builder.add(args[0], offset), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])  # to read; into the second-level cache; data

    return types.void(types.intp, types.intp, types.boolean), build


def _in_tensor(builder: Any, address: Any, index: Any, vector_type: ir.VectorType) -> Any:
    pointer = builder.gep(builder.inttoptr(address, vector_type.element.as_pointer()), [index])
    return builder.bitcast(pointer, vector_type.as_pointer())


@intrinsic
def accumulate(_: Any, sums: Any, array: Any, starts: Any, index: Any, vector: Any) -> Any:
    """`tuple(sum + array[start + index] * vector for sum, start in zip(sums, starts))`: a step of a matrix product."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        results = []
        for total, start in zip(cgutils.unpack_tuple(builder, args[0]), cgutils.unpack_tuple(builder, args[2])):
            scalar = builder.load(_element(context, builder, array, args[1], start, args[3]))
            results.append(_fma(builder, _splat(builder, scalar), args[4], total))
        return context.make_tuple(builder, sums, results)

    return sums(sums, array, types.UniTuple(types.intp, len(sums)), types.intp, vector), build


@intrinsic
def weighted_sum(_: Any, total: Any, array: Any, index: Any, vectors: Any) -> Any:
    """`total + sum(array[index + i] * vector for i, vector in enumerate(vectors))`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for i, vector in enumerate(cgutils.unpack_tuple(builder, args[3])):
            scalar = builder.load(_element(context, builder, array, args[1], args[2], _I32(i)))
            result = _fma(builder, _splat(builder, scalar), vector, result)
        return result

    return _VECTOR(total, array, types.intp, vectors), build


@intrinsic
def store_each(_: Any, array: Any, index: Any, stride: Any, vectors: Any) -> Any:
    """Store the vectors of a tuple at `index`, `index + stride`, and so on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, vector in enumerate(cgutils.unpack_tuple(builder, args[3])):
            _store(builder, _element(context, builder, array, args[0], args[1], *[args[2]] * i), vector)

    return types.void(array, types.intp, types.intp, vectors), build


@intrinsic
def load_columns(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """The columns, as a tuple, of the LANES x LANES square whose rows start at `index`, `index + stride`, ..."""
    result = types.UniTuple(_VECTOR, LANES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [_load(builder, _element(context, builder, array, *args[:2], *[args[2]] * i)) for i in range(LANES)]
        half = LANES // 2
        zips = [ir.Constant(_INTS, [first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, half)]
        for _ in range(LANES.bit_length() - 1):  # log2(LANES) perfect shuffles make a transpose
            rows = [builder.shuffle_vector(a, b, order) for a, b in zip(rows[:half], rows[half:]) for order in zips]
        return context.make_tuple(builder, result, rows)

    return result(array, types.intp, types.intp), build


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Atomically add one to the int64 `counter[0]`, and return its old value."""
    return types.int64(counter), lambda context, builder, _, args: builder.atomic_rmw(
        "add", _element(context, builder, counter, args[0]), ir.IntType(64)(1), "monotonic"
    )
