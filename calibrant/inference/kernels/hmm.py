"""The forward and backward passes of a hidden Markov chain, on scaled probabilities.

Tables have a row per state and a column per date, so that all work but the recursions runs along
contiguous dates. Sequence i covers the dates from `edges[i]` up to `edges[i + 1]`.

    ahead[t + 1]  = (ahead[t] * likelihood[t]) @ transition
    behind[t - 1] = transition @ (behind[t] * likelihood[t])

Neither divides at each date. When `ahead` grows small, the forward pass scales that date's likelihoods up.
Each sequence ends with a total of one, so ahead * likelihood * behind is already the smoothed probability.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, exp, load, log, store

_RESCALE_BELOW = 1e-100
_SAFE = 1e-250
"""While every entry of `ahead` is above this, nothing that underflows can matter later."""


@intrinsic
def registers(_: Any, like: Any) -> Any:
    """Stack room for 64 values of the type of `like`, which become registers once loops are unrolled."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_value_type(like)
        return builder.bitcast(cgutils.alloca_once(builder, ir.ArrayType(element, 64)), element.as_pointer())

    return types.CPointer(like)(like), generate


@kernel
def exponentiate(table: Array) -> Array:
    """Turn log-densities into likelihoods in place, each date's largest being 1. Returns the logs removed."""
    size, dates = table.shape
    shift, last = np.empty(dates), size - 1
    for t in range(dates):
        shift[t] = table[0, t] if table[0, t] > table[last, t] else table[last, t]
    for i in range(1, last):
        for t in range(dates):
            shift[t] = table[i, t] if table[i, t] > shift[t] else shift[t]
    whole = dates - dates % WIDTH
    for i in range(size):
        for t in range(0, whole, WIDTH):
            store(table, i * dates + t, exp(load(table, i * dates + t) - load(shift, t)))
        for t in range(whole, dates):
            table[i, t] = exp(table[i, t] - shift[t])
    return shift


@helper
def _row_times(size: int, matrix: Array, row: int, vector: Any) -> float:
    if size == 4:
        return _in_pairs(matrix, row, vector)
    total = 0.0
    for i in range(size):
        total += matrix[row, i] * vector[i]
    return total


@kernel(cache=False, forceinline=True, fastmath={"contract"})
def _in_pairs(matrix: Array, row: int, v: Any) -> float:
    """Two short chains of additions, which LLVM must not turn back into one long one."""
    return (matrix[row, 0] * v[0] + matrix[row, 1] * v[1]) + (matrix[row, 2] * v[2] + matrix[row, 3] * v[3])


@helper
def _forward(size: int, message: Any, product: Any, problem: tuple[Any, ...]) -> bool:
    starts, inflows, likelihood, shift, edges, ahead = problem
    for sequence in range(len(edges) - 1):
        for i in range(size):
            message[i] = starts[min(sequence, 1), i]
        date, end = edges[sequence], edges[sequence + 1]
        while date < end:
            # Leaving the inner loop to rescale keeps the division out of its chain of dependent instructions.
            t, least = np.uint64(date), 1.0
            while date < end and least > _RESCALE_BELOW:
                t = np.uint64(date)
                for i in range(size):
                    ahead[i, t] = message[i]
                    product[i] = message[i] * likelihood[i, t]
                for j in range(size):
                    message[j] = inflow = _row_times(size, inflows, j, product)
                    least = inflow if j == 0 or inflow < least else least
                date += 1
            if not least > _SAFE:
                return False
            total = 0.0
            for i in range(size):
                total += product[i]
            for i in range(size):
                message[i] /= total
                likelihood[i, t] /= total
            shift[t] += log(total)
    for i in range(size):
        ahead[i, -1] = message[i]
    return True


@kernel
def forward(
    starts: Array, transition: Array, likelihood: Array, shift: Array, edges: Array
) -> tuple[Array, bool]:
    """`ahead`, with a last column for the date after the data, and whether it is free of underflow.

    The first sequence begins from `starts[0]`, and the others from `starts[1]`. The scaling of `likelihood`
    is recorded in `shift`, which then sums to the log-likelihood.
    """
    size, dates = likelihood.shape
    ahead, inflows = np.empty((size, dates + 1)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            inflows[j, i] = transition[i, j]
    problem = (starts, inflows, likelihood, shift, edges, ahead)
    if size == 2:
        return ahead, _forward(2, registers(0.0), registers(0.0), problem)
    if size == 3:
        return ahead, _forward(3, registers(0.0), registers(0.0), problem)
    if size == 4:
        return ahead, _forward(4, registers(0.0), registers(0.0), problem)
    return ahead, _forward(size, np.empty(size), np.empty(size), problem)


@kernel
def add_up(values: Array) -> float:
    total = 0.0
    for t in range(len(values)):
        total += values[t]
    return total


@kernel
def log_predictive(ahead: Array, likelihood: Array, shift: Array) -> Array:
    """Each date's log-density given the earlier ones."""
    size, dates = likelihood.shape
    terms, total = np.zeros(dates), np.zeros(dates)
    for i in range(size):
        for t in range(dates):
            total[t] += ahead[i, t]
            terms[t] += ahead[i, t] * likelihood[i, t]
    for t in range(dates):
        terms[t] = shift[t] + log(terms[t] / total[t])
    return terms


@helper
def _backward(size: int, behind: Any, later: Any, flows: Any, problem: tuple[Any, ...]) -> None:
    transition, ahead, likelihood, edges, by_initial, by_transition = problem
    for pair in range(size * size):
        flows[pair] = 0.0
    for sequence in range(len(edges) - 1):
        for i in range(size):
            behind[i], later[i] = 1.0, 0.0
        for date in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
            t = np.uint64(date)
            for i in range(size):
                filtered = ahead[i, t] * likelihood[i, t]
                for j in range(size):
                    flows[np.uint64(i * size + j)] += filtered * later[j]
            for i in range(size):
                later[i] = behind[i] * likelihood[i, t]
                likelihood[i, t] = ahead[i, t] * later[i]
            for i in range(size):
                behind[i] = _row_times(size, transition, i, later)
        for i in range(size):
            by_initial[i] += later[i]
    for i in range(size):
        for j in range(size):
            by_transition[i, j] = flows[i * size + j]


@kernel
def backward(transition: Array, ahead: Array, likelihood: Array, edges: Array) -> tuple[Array, Array]:
    """The log-likelihood's gradients for the initial and the transition probabilities.

    It overwrites `likelihood`, as the forward pass left it, with the smoothed probabilities.
    """
    size = len(transition)
    by_initial, by_transition = np.zeros(size), np.empty((size, size))
    problem = (transition, ahead, likelihood, edges, by_initial, by_transition)
    if size == 2:
        _backward(2, registers(0.0), registers(0.0), registers(0.0), problem)
    elif size == 3:
        _backward(3, registers(0.0), registers(0.0), registers(0.0), problem)
    elif size == 4:
        _backward(4, registers(0.0), registers(0.0), registers(0.0), problem)
    else:
        _backward(size, np.empty(size), np.empty(size), np.empty(size * size), problem)
    return by_initial, by_transition


@kernel
def draw_path(
    ahead: Array, likelihood: Array, transition: Array, edges: Array, path: Array, rng: np.random.Generator
) -> None:
    """Fill `path` with states drawn given all the data, after the forward pass."""
    size = len(transition)
    inflows = np.ones(size)
    for sequence in range(len(edges) - 1):
        state = 0
        for i in range(size):
            inflows[i] = 1.0
        for date in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
            t, total = np.uint64(date), 0.0
            for i in range(size):
                total += ahead[i, t] * likelihood[i, t] * inflows[i]
            # Staying is tried first. The processor predicts that, and overlaps the dates.
            left = rng.random() * total - ahead[state, t] * likelihood[state, t] * inflows[state]
            if left >= 0 or date == edges[sequence + 1] - 1:
                tried = state
                for i in range(size):
                    if i != tried and left >= 0:
                        state, left = i, left - ahead[i, t] * likelihood[i, t] * inflows[i]
                for i in range(size):
                    inflows[i] = transition[i, state]
            path[t] = state
