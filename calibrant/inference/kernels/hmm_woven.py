"""Baum-Welch's forward and backward passes, on eight stretches of one sequence at once.

A recursion waits at each date for the one before, which leaves most of the processor idle. Here each lane
takes a stretch. A first pass from every state finds what each stretch does to a message, and a short recursion
over the stretches then gives each its exact messages at both ends.

Tables are woven: column 8 u + lane holds date u of that lane's stretch. The last stretches may be padded.
"""

import math
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm import add_up, exponentiate, registers
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    lane_numbers,
    load,
    log,
    store,
    total,
    where,
)

MOST_STATES = 8
SMALLEST_MOVE = 1e-30
_STRIDE = 8
"""A message shrinks by at most the smallest move per date, so it cannot underflow in this many."""


def weave(y: Array) -> Array:
    """The rows of `y` in the tables' order, padded with copies of the last."""
    dates = np.arange(-(-len(y) // WIDTH) * WIDTH).reshape(WIDTH, -1).T.ravel()
    return y.take(dates, axis=0, mode="clip")


@helper
def _advance(size: int, message: Any, product: Any, problem: tuple[Any, ...], keep: bool) -> Lanes:
    """Carry the probabilities before each stretch to its last date. Returns the log of the scale removed."""
    transition, likelihood, filtered = problem
    columns, removed = likelihood.shape[1], broadcast(0.0)
    for begin in range(0, columns, _STRIDE * WIDTH):
        for at in range(begin, min(begin + _STRIDE * WIDTH, columns), WIDTH):
            for j in range(size):
                inflow = message[0] * transition[0, j]
                for i in range(1, size):
                    inflow += message[i] * transition[i, j]
                product[j] = inflow * load(likelihood, j * columns + at)
            for j in range(size):
                message[j] = product[j]
                if keep:
                    store(filtered, j * columns + at, product[j])
        scale = message[0]
        for i in range(1, size):
            scale += message[i]
        for i in range(size):
            message[i] *= 1.0 / scale
        removed += log(scale)
    return removed


@kernel
def _join(crossings: Array, removed: Array, before: Array, after: Array) -> None:
    """From each stretch's last probabilities by the state before it, the messages that enter at its ends."""
    size = len(crossings)
    for lane in range(WIDTH):
        for i in range(size):
            weight = math.exp(removed[i, lane] - removed[0, lane])
            before[i, lane], after[i, lane] = i == lane == 0, lane == WIDTH - 1
            for j in range(size):
                crossings[i, j, lane] *= weight
    for lane in range(1, WIDTH):
        back, ahead, behind = WIDTH - lane, 0.0, 0.0
        for i in range(size):
            for j in range(size):
                before[i, lane] += before[j, lane - 1] * crossings[j, i, lane - 1]
                after[i, back - 1] += crossings[i, j, back] * after[j, back]
            ahead, behind = ahead + before[i, lane], behind + after[i, back - 1]
        for i in range(size):
            before[i, lane] /= ahead
            after[i, back - 1] /= behind


@helper
def _retreat(size: int, behind: Any, problem: tuple[Any, ...], before: Array, dates: int, out: Array) -> None:
    """`behind` is kept scaled so that, times the filtered numbers, it gives the smoothed probabilities."""
    transition, likelihood, filtered = problem
    columns, zero = likelihood.shape[1], broadcast(0.0)
    later, earlier, flows = registers(zero), registers(zero), registers(zero)
    date, scale = (lane_numbers() + 1.0) * (columns // WIDTH) - 1.0, zero
    for i in range(size):
        scale += behind[i] * load(filtered, (i + 1) * columns - WIDTH)
        for j in range(size):
            flows[i * size + j] = zero
    share = 1.0 / scale
    for at in range(columns - WIDTH, -1, -WIDTH):
        real, scale = where(date < dates, share, 0.0), zero
        for i in range(size):
            later[i] = behind[i] * share * load(likelihood, i * columns + at)
            store(likelihood, i * columns + at, behind[i] * real * load(filtered, i * columns + at))
            earlier[i] = load(filtered, i * columns + at - WIDTH) if at else load(before, i * WIDTH)
        for i in range(size):
            behind[i] = later[0] * transition[i, 0]
            for j in range(1, size):
                behind[i] += later[j] * transition[i, j]
            scale += earlier[i] * behind[i]
        share = 1.0 / scale
        moved = where(date < dates, where(date > 0.0, share, 0.0), 0.0)
        for i in range(size):
            for j in range(size):
                flows[i * size + j] += earlier[i] * moved * later[j]
        date -= 1.0
    for i in range(size):
        for j in range(size):
            out[i, j] = total(flows[i * size + j])


@helper
def _passes(size: int, problem: tuple[Any, ...], dates: int, by_transition: Array) -> float:
    message, product = registers(broadcast(0.0)), registers(broadcast(0.0))
    crossings, removed = np.empty((size, size, WIDTH)), np.empty((size, WIDTH))
    before, after = np.empty((size, WIDTH)), np.empty((size, WIDTH))
    for state in range(size):
        for i in range(size):
            message[i] = broadcast(1.0 * (i == state))
        store(removed, state * WIDTH, _advance(size, message, product, problem, np.bool_(False)))
        for j in range(size):
            store(crossings, (state * size + j) * WIDTH, message[j])
    _join(crossings, removed, before, after)
    for i in range(size):
        message[i] = load(before, i * WIDTH)
    loglik = total(_advance(size, message, product, problem, np.bool_(True)))
    for i in range(size):
        message[i] = load(after, i * WIDTH)
    _retreat(size, message, problem, before, dates, by_transition)
    return loglik


def smooth(table: Array, dates: int, initial: Array, transition: Array) -> tuple[float, Array, Array]:
    """The log-likelihood, and its gradients for the initial and the transition probabilities.

    It overwrites the log-densities in `table` with the smoothed probabilities, which are zero in the padding.
    """
    return _smooth(table, dates, tuple(initial.tolist()), transition)


@kernel
def _smooth(
    table: Array, dates: int, initial: tuple[float, ...], transition: Array
) -> tuple[float, Array, Array]:
    """A tuple's length is part of its type, so each number of states compiles to unrolled loops of its own."""
    size, length = len(initial), table.shape[1] // WIDTH
    for i in range(size):
        # The first stretch follows state 0, as if that moved by `initial`.
        table[i, 0] += math.log(initial[i] / transition[0, i])
        for date in range(dates, table.shape[1]):
            table[i, date % length * WIDTH + date // length] = 0.0
    loglik, by_initial, by_transition = add_up(exponentiate(table)), np.zeros(size), np.empty((size, size))
    loglik += _passes(size, (transition, table, np.empty(table.shape)), dates, by_transition)
    for i in range(size):
        if initial[i] > 0:
            by_initial[i] = table[i, 0] / max(initial[i], 1e-300)
    return loglik, by_initial, by_transition
