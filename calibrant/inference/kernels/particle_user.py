"""Turning a user's functions of one particle into routines on a whole cloud.

Each function is inlined into a loop over the particles. The C library's `exp` and `log` would stop that loop
from vectorising, so the function is compiled with Calibrant's own in their place.
"""

import math
import types
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from calibrant.inference.kernels import lanes
from calibrant.inference.kernels.jit import helper, kernel

type Function = Callable[..., Any]


def _log(x: float) -> float:
    special = x if x > 1.0 else (-np.inf if x >= 0.0 else np.nan)
    return lanes.log(x) if (x > 2.3e-308) & (x < np.inf) else special


_whole_log = helper(_log)


def _log1p(x: float) -> float:
    return x * (1.0 - x * (0.5 - x / 3.0)) if abs(x) < 1e-4 else _whole_log(1.0 + x)


def _vectorising(name: str, on_number: Function) -> Function:
    """A stand-in for NumPy's function of this name, which hands arrays on to it."""
    original = getattr(np, name)

    def stand_in(x: Any) -> Any:
        return original(x)

    @overload(stand_in, jit_options={"forceinline": True}, strict=False)
    def _(x: Any) -> Function:
        real = isinstance(x, numba.types.Float | numba.types.Integer)
        return (lambda x: on_number(float(x))) if real else (lambda x: original(x))

    return stand_in


_FAST = {
    "exp": _vectorising("exp", lanes.exp),
    "log": _vectorising("log", _whole_log),
    "log1p": _vectorising("log1p", helper(_log1p)),
}


def _substitute(value: Any) -> Any:
    if value is np or value is math:
        return _with_fast_functions(value)
    for name, stand_in in _FAST.items():
        if value is getattr(np, name) or value is getattr(math, name):
            return stand_in
    library = str(getattr(value, "__module__", "")).partition(".")[0] in ("numpy", "numba", "scipy")
    return _compiled(value) if isinstance(value, types.FunctionType) and not library else value


@cache
def _with_fast_functions(module: types.ModuleType) -> types.ModuleType:
    copy = types.ModuleType(module.__name__)
    vars(copy).update(vars(module) | _FAST)
    return copy


def _compiled(function: Any) -> Any:
    """`function` as a helper, and likewise the plain Python functions that it calls."""
    function = getattr(function, "py_func", function)
    code, known = function.__code__, function.__globals__
    if "random" in code.co_names:
        raise TypingError(f"{function.__name__} must take its randomness from `noise`, so that seeds repeat.")
    names = known | {name: _substitute(known[name]) for name in code.co_names if name in known}
    cells = tuple(types.CellType(_substitute(cell.cell_contents)) for cell in function.__closure__ or ())
    return helper(types.FunctionType(code, names, function.__name__, function.__defaults__, cells))


def _leading(function: Function | None) -> Any:
    """Compiled, and called with as many of the leading arguments as it takes."""
    if function is None:
        return None
    compiled = _compiled(function)
    count = compiled.py_func.__code__.co_argcount
    return helper(lambda *arguments: compiled(*arguments[:count]))


def _entry(context: Any, builder: Any, signature: Any, values: Any, row: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    place = [context.get_constant(numba.intp, row), values[1]]
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, place)


def _column_reader(size: int, first: int = 0) -> Any:
    """`size` rows of an array's column: a float if it is one, and otherwise a tuple."""
    kind = numba.float64 if size == 1 else numba.types.UniTuple(numba.float64, size)

    @intrinsic
    def read(_: Any, array: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            items = [
                builder.load(_entry(context, builder, signature, values, first + row)) for row in range(size)
            ]
            return items[0] if size == 1 else context.make_tuple(builder, kind, items)

        return kind(array, numba.intp), generate

    return read


def _column_writer(size: int) -> Any:
    @intrinsic
    def write(_: Any, array: Any, column: Any, state: Any) -> Any:
        several = isinstance(state, numba.types.BaseTuple)
        kinds = list(state) if several else [state]
        if len(kinds) != size or not all(isinstance(kind, numba.types.Number) for kind in kinds):
            raise TypingError(f"A state must be {f'a tuple of {size} numbers' if size > 1 else 'a number'}.")

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            items = cgutils.unpack_tuple(builder, values[2]) if several else [values[2]]
            for row, (item, kind) in enumerate(zip(items, kinds, strict=True)):
                number = context.cast(builder, item, kind, numba.float64)
                builder.store(number, _entry(context, builder, signature, values, row))

        return numba.void(array, numba.intp, state), generate

    return write


def _parameter_reader(shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """The flat constants as a named tuple, with nested tuples for arrays. Both lie alike in memory."""

    def nested(shape: tuple[int, ...]) -> Any:
        return numba.types.UniTuple(nested(shape[1:]), shape[0]) if shape else numba.float64

    named = namedtuple("Parameters", list(shapes))  # type: ignore[misc]
    kind = numba.types.BaseTuple.from_types(list(map(nested, shapes.values())), named)

    @intrinsic
    def read(_: Any, constants: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(signature.args[0])(context, builder, values[0]).data
            layout = context.get_value_type(kind)
            return builder.load(builder.bitcast(data, layout.as_pointer()), typ=layout)

        return kind(constants), generate

    return read


def routines(
    functions: Mapping[str, Function],
    shapes: Mapping[str, tuple[int, ...]],
    size: int,
    noises: int,
    errors: int,
) -> dict[str, Any]:
    """`move`, `weigh`, `link` and `sample`, each compiled when first used.

    `sample` moves the cloud and observes it: `out` holds the last observations, and gets the new ones.
    """
    initial, transition, log_observation, log_initial, log_transition, observe = (
        _leading(functions.get(name))
        for name in ("initial", "transition", "log_observation", "log_initial", "log_transition", "observe")
    )
    parameters, write = _parameter_reader(shapes), _column_writer(size)
    state, noise, error = _column_reader(size), _column_reader(noises), _column_reader(errors, noises)

    def move(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
        p, y = parameters(constants), table[max(t - 1, 0), 0]
        if t == 0:
            for i in range(len(out)):
                write(cloud, i, initial(p, noise(given, i)))
        else:
            for i in range(len(out)):
                write(cloud, i, transition(p, state(cloud, i), noise(given, i), t, y))

    def weigh(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
        p, y = parameters(constants), table[t, 0]
        if not math.isnan(y):
            for i in range(len(out)):
                out[i] += log_observation(p, state(cloud, i), y, t)

    def link(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
        p, y, following = parameters(constants), table[max(t - 1, 0), 0], state(given, 0)
        if t == 0:
            out += log_initial(p, following)
        else:
            for i in range(len(out)):
                out[i] += log_transition(p, state(cloud, i), following, t, y)

    def sample(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
        p = parameters(constants)
        for i in range(len(out)):
            if t == 0:
                write(cloud, i, initial(p, noise(given, i)))
            else:
                write(cloud, i, transition(p, state(cloud, i), noise(given, i), t, out[i]))
            out[i] = observe(p, state(cloud, i), error(given, i), t)

    return {routine.__name__: kernel(routine, cache=False) for routine in (move, weigh, link, sample)}
