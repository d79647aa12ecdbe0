"""Eight doubles as one value, for loops too short or too tangled for LLVM to vectorise unaided.

`load` gives Lanes; arithmetic, comparisons, `exp`, `log`, `sqrt` and `where` then read as scalar code,
and scalars broadcast. LLVM splits the vector to fit the processor. The same functions take plain
floats, and unlike the C library's they inline, so that a loop over them can vectorise.

Loads and stores are unchecked and take a flat index into a C-contiguous array: pad it by `WIDTH`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from calibrant.inference.kernels.jit import helper

WIDTH = 8

type Lanes = Any

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)


class _LanesType(types.Type):
    def __init__(self, name: str, element: Any) -> None:
        self.llvm_type = ir.VectorType(element, WIDTH)
        super().__init__(name)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


_lanes, _mask = _LanesType("Lanes", _DOUBLE), _LanesType("LaneMask", ir.IntType(1))


def _widen(context: Any, builder: Any, value: Any, numba_type: Any, wide: bool) -> Any:
    if isinstance(numba_type, _LanesType) or numba_type == types.boolean:
        return value
    value = context.cast(builder, value, numba_type, types.float64)
    if not wide:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, WIDTH), [0] * WIDTH))


def _elementwise(emit: Callable[..., Any], arguments: tuple[Any, ...], result: Any = None) -> Any:
    """An intrinsic's signature and code: on Lanes if any argument is, else on floats."""
    wide = any(isinstance(argument, _LanesType) for argument in arguments)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, value, kind, wide) for value, kind in pairs))

    return (result or (_lanes if wide else types.float64))(*arguments), generate


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{WIDTH}f64" if kind == _VECTOR else "f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values
    )


def _define_operator(operations: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _elementwise(emit, (left, right), result)

    def resolve(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if _lanes in (left, right) else None

    for operation in operations:
        overload(operation, jit_options={"forceinline": True}, strict=False)(resolve)


_FUSE = ("contract",)
_define_operator((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define_operator((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define_operator((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define_operator((operator.truediv, operator.itruediv), lambda builder, a, b: builder.fdiv(a, b))
_define_operator((operator.lt,), lambda builder, a, b: builder.fcmp_ordered("<", a, b), _mask)
_define_operator((operator.gt,), lambda builder, a, b: builder.fcmp_ordered(">", a, b), _mask)


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    return _elementwise(lambda builder, *values: builder.select(*values), (condition, chosen, otherwise))


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _elementwise(lambda builder, x: _call(builder, "sqrt", x), (x,))


@intrinsic
def _nearest(_: Any, x: Any) -> Any:
    return _elementwise(lambda builder, x: _call(builder, "rint", x), (x,))


def _like(value: Any, element: Any, number: float) -> Any:
    if isinstance(value.type, ir.VectorType):
        return ir.Constant(ir.VectorType(element, WIDTH), [number] * WIDTH)
    return element(number)


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    """2 ** whole, by writing the exponent's bits. Adding 2 ** 52 moves a whole number to the low bits."""

    def emit(builder: Any, whole: Any) -> Any:
        shift = _like(whole, _INT64, 52)
        biased = builder.fadd(whole, _like(whole, _DOUBLE, 2.0**52 + 1023))
        return builder.bitcast(builder.shl(builder.bitcast(biased, shift.type), shift), whole.type)

    return _elementwise(emit, (whole,))


@intrinsic
def _exponent(_: Any, x: Any) -> Any:
    """floor(log2(x)) of a positive, normal x, by reading the exponent's bits."""

    def emit(builder: Any, x: Any) -> Any:
        shift = _like(x, _INT64, 52)
        bits = builder.trunc(builder.lshr(builder.bitcast(x, shift.type), shift), _like(x, _INT32, 0).type)
        return builder.sitofp(builder.sub(bits, _like(x, _INT32, 1023)), x.type)

    return _elementwise(emit, (x,))


_LOG_2 = math.log(2.0)


@helper
def exp(x: Lanes) -> Lanes:
    """exp to a relative 1e-13; exactly 0 below -708, and capped at exp(708). NaN stays NaN."""
    capped = where(x > 708.0, 708.0, x)
    whole = _nearest(capped * (1 / _LOG_2))
    r = capped - whole * _LOG_2
    r2 = r * r
    r4 = r2 * r2
    low = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    return where(x < -708.0, 0.0, (low + r4 * (middle + r4 * high)) * _power_of_two(whole))


@helper
def log(x: Lanes) -> Lanes:
    """log of a positive, finite, normal x, to 1e-14."""
    whole = _exponent(x * math.sqrt(2.0))
    mantissa = x * _power_of_two(0.0 - whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    low = (2.0 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15))
    return whole * _LOG_2 + s * (low + s4 * s4 * high)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)

    return (_lanes(array, index), generate) if array.dtype == types.float64 and array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = _widen(context, builder, values[2], signature.args[2], True)
        builder.store(wide, _address(context, builder, signature, values), align=8)

    usable = array.dtype == types.float64 and array.layout == "C"
    return (types.void(array, index, value), generate) if usable else None


@helper
def accumulate(array: Any, index: int, value: Lanes) -> None:
    store(array, index, load(array, index) + value)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, ..., 7."""
    return _lanes(), lambda *_: ir.Constant(_VECTOR, [float(lane) for lane in range(WIDTH)])


@intrinsic
def stagger(_: Any, rows: Any) -> Any:
    """The sum of eight rows, with row k moved k lanes up: the first eight lanes, and the eight after."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero, halves = ir.Constant(_VECTOR, None), []
        for start in (0, WIDTH):
            moved = []
            for k, row in enumerate(cgutils.unpack_tuple(builder, values[0])):
                sources = [
                    lane - k if 0 <= lane - k < WIDTH else WIDTH for lane in range(start, start + WIDTH)
                ]
                moved.append(
                    builder.shuffle_vector(row, zero, ir.Constant(ir.VectorType(_INT32, WIDTH), sources))
                )
            halves.append(functools.reduce(builder.fadd, moved))
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_lanes, 2)(rows), generate


@helper
def broadcast(x: float) -> Lanes:
    return where(lane_numbers() > -1.0, x, x)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, x: Any) -> Any:
        def emit(builder: Any, x: Any) -> Any:
            for distance in (4, 2, 1):
                partners = ir.Constant(
                    ir.VectorType(_INT32, WIDTH), [lane ^ distance for lane in range(WIDTH)]
                )
                x = combine(builder, x, builder.shuffle_vector(x, x, partners))
            return builder.extract_element(x, _INT32(0))

        return _elementwise(emit, (x,), types.float64)

    return reduce


total = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _define_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smallest = _define_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
