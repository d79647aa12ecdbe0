"""The forward and backward passes of a hidden Markov chain, on scaled probabilities.

Tables have a row per state and a column per date, so that all work but the recursion itself runs along
contiguous dates. Both passes are one recursion,

    message[t + 1] = matrix @ (message[t] * likelihood[t]),

whose columns carry an arbitrary scale that cancels wherever they are used. Sequence i covers the dates
from `edges[i]` up to `edges[i + 1]`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import exp, log

_RESCALE_BELOW = 1e-40
_SAFE = 1e-70
"""While every predicted probability is above this, nothing that underflows can matter later."""
_BLOCK = 512


@intrinsic
def _registers(_: Any) -> Any:
    """Four doubles on the stack, which LLVM keeps in registers once the loops over them are unrolled."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        space = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), 4))
        return builder.bitcast(space, ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(), generate


@helper
def _recur(size: int, message: Any, product: Any, problem: tuple[Any, ...]) -> None:
    first, matrix, likelihood, begin, end, step, out = problem
    for i in range(size):
        message[i] = first[i]
    for date in range(begin, end, step):
        t = np.uint64(date)
        total = 0.0
        for i in range(size):
            out[i, t] = message[i]
            product[i] = message[i] * likelihood[i, t]
            total += product[i]
        for j in range(size):
            inflow = 0.0
            for i in range(size):
                inflow += matrix[j, i] * product[i]
            message[j] = inflow
        # A rare branch keeps the sum and the division out of the chain of dependent instructions.
        if total < _RESCALE_BELOW:
            for j in range(size):
                message[j] /= total
    for i in range(size):
        first[i] = message[i]


@kernel
def propagate(starts: Array, matrix: Array, likelihood: Array, edges: Array, backwards: bool) -> Array:
    """The message that reaches each date, and in a last column the one that leaves the last sequence.

    The first sequence begins from `starts[0]`, and the others from `starts[1]`.
    """
    size, dates = likelihood.shape
    out, carried, spare = np.empty((size, dates + 1)), np.empty(size), np.empty((2, size))
    for sequence in range(len(edges) - 1):
        begin, end, step = edges[sequence], edges[sequence + 1], 1
        if backwards:
            begin, end, step = end - 1, begin - 1, -1
        for i in range(size):
            carried[i] = starts[min(sequence, 1), i]
        problem = (carried, matrix, likelihood, begin, end, step, out)
        if size == 2:
            _recur(2, _registers(), _registers(), problem)
        elif size == 3:
            _recur(3, _registers(), _registers(), problem)
        elif size == 4:
            _recur(4, _registers(), _registers(), problem)
        else:
            _recur(size, spare[0], spare[1], problem)
    for i in range(size):
        out[i, dates] = carried[i]
    return out


@kernel
def exponentiate(table: Array) -> Array:
    """Turn log-densities into likelihoods in place, with each date's largest at 1. Returns the logs removed."""
    size, dates = table.shape
    shift = np.full(dates, -np.inf)
    for i in range(size):
        for t in range(dates):
            shift[t] = table[i, t] if table[i, t] > shift[t] else shift[t]
    for i in range(size):
        for t in range(dates):
            table[i, t] = exp(table[i, t] - shift[t])
    return shift


@kernel
def add_evidence(terms: Array, ahead: Array, likelihood: Array, edges: Array) -> bool:
    """Add each date's log predictive likelihood to `terms`. False if underflow may have lost something."""
    size, dates = likelihood.shape
    joint, total = np.empty(_BLOCK), np.empty(_BLOCK)
    doubts = 0
    for begin in range(0, dates, _BLOCK):
        count = min(_BLOCK, dates - begin)
        joint[:], total[:] = 0.0, 0.0
        for i in range(size):
            prior, weight = ahead[i, begin:], likelihood[i, begin:]
            for t in range(count):
                total[t] += prior[t]
                joint[t] += prior[t] * weight[t]
        for i in range(size):
            prior = ahead[i, begin:]
            for t in range(count):
                doubts += prior[t] < _SAFE * total[t]
        block = terms[begin:]
        for t in range(count):
            doubts += not joint[t] > _SAFE * total[t]
            block[t] += log(joint[t] / total[t])
    # A zero among the initial probabilities is given, not lost.
    for t in edges[:-1]:
        if t < dates:
            mass = 0.0
            for i in range(size):
                mass += ahead[i, t]
            for i in range(size):
                doubts -= ahead[i, t] < 0.5 * _SAFE * mass
    return doubts == 0


@kernel
def combine(ahead: Array, behind: Array, likelihood: Array, edges: Array) -> tuple[Array, Array]:
    """The log-likelihood's gradients for the initial and the transition probabilities.

    It also overwrites `behind` with the smoothed probabilities.
    """
    size, dates = likelihood.shape
    by_initial, by_transition = np.zeros(size), np.zeros((size, size))
    sums = np.empty((3, _BLOCK))
    total, joint, whole = sums[0], sums[1], sums[2]
    # filtered[:, t] is that of the date before surprise[:, t], which is smoothed over predicted.
    filtered, surprise = np.zeros((size, _BLOCK + 1)), np.empty((size, _BLOCK))
    sequence = 0
    for begin in range(0, dates, _BLOCK):
        count = min(_BLOCK, dates - begin)
        total[:], joint[:], whole[:] = 0.0, 0.0, 0.0
        for i in range(size):
            prior, weight, later = ahead[i, begin:], likelihood[i, begin:], behind[i, begin:]
            for t in range(count):
                total[t] += prior[t]
                joint[t] += prior[t] * weight[t]
                whole[t] += prior[t] * weight[t] * later[t]
        for t in range(count):
            joint[t], whole[t] = 1 / joint[t], 1 / whole[t]
        for i in range(size):
            prior, weight, later = ahead[i, begin:], likelihood[i, begin:], behind[i, begin:]
            filtered[i, 0] = filtered[i, _BLOCK]
            for t in range(count):
                filtered[i, t + 1] = prior[t] * weight[t] * joint[t]
            for t in range(count):
                ratio = weight[t] * later[t] * whole[t]
                surprise[i, t], later[t] = ratio * total[t], ratio * prior[t]
        while edges[sequence] < begin + count:
            for i in range(size):
                by_initial[i] += surprise[i, edges[sequence] - begin]
                surprise[i, edges[sequence] - begin] = 0.0
            sequence += 1
        for i in range(size):
            for j in range(size):
                flow = 0.0
                for t in range(count):
                    flow += filtered[i, t] * surprise[j, t]
                by_transition[i, j] += flow
    return by_initial, by_transition
