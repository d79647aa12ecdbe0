"""How the particle engine calls a model: three compiled routines, each acting on a whole cloud.

A cloud has a row per state and a column per particle, padded to a multiple of `BLOCK`. Every routine is
`routine(constants, table, t, cloud, given, out)`, where `table` has a row of the model's own per date:

- `move` carries the cloud to date t, or starts it if t is 0, using the noise in `given`. If it does not
  draw from the model's own transition, it adds the log of the correction to `out`.
- `weigh` adds the log-density of observation t to `out`.
- `link` adds the log-density of going from each particle on date t - 1 to the state `given[:, 0]` on date t.
  If t is 0, that is the initial density.

The noise has rows of standard normals. A model whose step has two branches gets a last row for `fork`.

Routines are passed by address, so the engine is compiled, and cached, once for all models.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.lanes import WIDTH, Lanes, accumulate, load, log, where

BLOCK = 2 * WIDTH
TAKE, LEAVE = -1.0, 2.0
"""In place of a uniform, these force a fork."""

_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
_ARGUMENTS = (_VECTOR, _MATRIX, types.intp, _MATRIX, _MATRIX, _VECTOR)


class Program(NamedTuple):
    constants: Any
    table: Any
    size: int
    """The number of states."""
    normals: int
    forks: int
    """One if a step has two branches, and else zero."""
    move: int
    weigh: int
    link: int


@cache
def address(routine: Any) -> int:
    """Where a routine's machine code lies. The cache keeps it alive."""
    routine.compile(_ARGUMENTS)
    compiled = routine.overloads[_ARGUMENTS]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call(_: Any, pointer: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention = context.call_conv
        callee = builder.inttoptr(
            values[0], convention.get_function_type(types.none, _ARGUMENTS).as_pointer()
        )
        given = cgutils.unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, callee, types.none, _ARGUMENTS, given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.none(types.intp, types.Tuple(_ARGUMENTS)), generate


@helper
def call(routine: int, program: Program, t: int, cloud: Any, given: Any, out: Any) -> None:
    _call(routine, (program.constants, program.table, t, cloud, given, out))


@helper
def fork(chance: Lanes, noise: Any, i: int, out: Any) -> Lanes:
    """Which of the particles from `i` take a branch of this chance.

    Uniforms choose at random. If instead half of the particles are forced each way, they are weighed by
    their branch's chance, so that none switches branch as the parameters move.
    """
    last = len(noise) - 1
    taken = load(noise, last * len(out) + i) < chance
    if not 0.0 <= noise[last, 0] <= 1.0:
        accumulate(out, i, log(2.0 * where(taken, chance, 1.0 - chance) + 1e-300))
    return taken


def padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK
