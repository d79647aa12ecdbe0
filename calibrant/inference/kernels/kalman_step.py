"""One date of a linear Gaussian model, as operations on a root.

Given the state x, a date's joint vector is w = (next state, observations) = offset + x @ effects + noise.
Conditioning on an observation mixes the root's rows orthogonally until one alone affects it, and then
drops that row. No covariance is ever a difference, so each stays positive semi-definite.

A state is an array of shape (1 + m + d, m): the mean, a root of m rows, and d rows for directions with
a flat prior. An observation that a flat row affects pins that direction exactly, and the row turns zero.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman_algebra import (
    add_rows,
    clear,
    padded,
    reflect,
    unless_cancelled,
    write_root,
)
from calibrant.inference.kernels.kalman_compile import step
from calibrant.inference.kernels.lanes import WIDTH, load, store

LOG_2_PI = math.log(2 * math.pi)
TOTAL, FORECASTS, TAPE = range(3)
"""What a filter keeps: the log-likelihood; each observation's forecast too; all that the gradient needs."""


class System(NamedTuple):
    """The arrays of a model with m states and p series. Each leads with its own number of dates.

    Date t reads row `min(t, dates - 1)`, so a constant array has one row.
    """

    design: Array
    observation_intercept: Array
    observation_cov: Array
    transition: Array
    state_intercept: Array
    state_cov: Array


@helper
def row(array: Array, date: int) -> int:
    return min(date, len(array) - 1)


@helper
def noise_varies(system: System) -> bool:
    return len(system.state_cov) + len(system.observation_cov) > 2


@helper
def matrices_vary(system: System) -> bool:
    return len(system.design) + len(system.transition) > 2 or noise_varies(system)


@partial(step, _nrt=True)
def joint_offsets(state_intercept: Array, observation_intercept: Array, columns: int) -> Array:
    m, p = state_intercept.shape[1], observation_intercept.shape[1]
    offsets = padded(max(len(state_intercept), len(observation_intercept)), columns)
    for t in range(len(offsets)):
        for i in range(m):
            offsets[t, i] = state_intercept[row(state_intercept, t), i]
        for i in range(p):
            offsets[t, m + i] = observation_intercept[row(observation_intercept, t), i]
    return offsets


@step
def write_effects(effects: Array, transition: Array, design: Array, date: int) -> None:
    _, p, m = design.shape
    for k in range(m):
        for i in range(m):
            effects[k, i] = transition[row(transition, date), i, k]
        for i in range(p):
            effects[k, m + i] = design[row(design, date), i, k]


@step
def write_noise(noise: Array, state_cov: Array, observation_cov: Array, date: int, scratch: Array) -> int:
    """The root of the joint vector's noise, and its rank."""
    m, p = state_cov.shape[1], observation_cov.shape[1]
    clear(noise)
    rank = write_root(noise, 0, m, observation_cov[row(observation_cov, date)], p, scratch)
    return rank + write_root(noise, rank, 0, state_cov[row(state_cov, date)], m, scratch)


@step
def column_variance(root: Array, top: int, end: int, column: int) -> float:
    variance = 0.0
    for k in range(top, end):
        variance += root[k, column] * root[k, column]
    return variance


@step
def condition(root: Array, top: int, end: int, column: int, gains: Array, at: int, scratch: Array) -> float:
    """Write to gains[at] the gain of an observation whose variance is finite, and return that variance.

    Row `top` is then spent. The variance is zero if the date's earlier observations already fix this one.
    """
    variance = reflect(root, top, end, column, 0, root.shape[1], scratch)
    if variance <= 1e-26 * column_variance(root, 0, top, column):
        add_rows(gains, at, 0.0, root, 0, 1, np.nan)
        return 0.0
    add_rows(gains, at, 0.0, root, top, 1, 1 / root[top, column])
    return variance


@step
def pin(root: Array, top: int, end: int, flat: Array, column: int, gains: Array, at: int) -> None:
    """Spend one flat direction on an observation that it affects, and write the gain to gains[at]."""
    first = 0
    while flat[first, column] == 0:
        first += 1
    for k in range(first + 1, len(flat)):
        length = math.sqrt(flat[first, column] ** 2 + flat[k, column] ** 2)
        cos, sin = flat[first, column] / length, flat[k, column] / length
        for j in range(flat.shape[1]):
            a, b = flat[first, j], flat[k, j]
            flat[first, j] = cos * a + sin * b
            flat[k, j] = unless_cancelled(cos * b - sin * a, abs(cos * b) + abs(sin * a))
    add_rows(gains, at, 0.0, flat, first, 1, 1 / flat[first, column])
    add_rows(flat, first, 0.0, gains, at, 1, 0.0)
    for k in range(top, end):
        add_rows(root, k, 1.0, gains, at, 1, -root[k, column])


@step
def compress(root: Array, top: int, end: int, first: int, count: int, right: int, scratch: Array) -> None:
    """Mix root[top:end, first:right] until only its first `count` rows affect its first `count` columns."""
    for j in range(count):
        if top + j < end:
            reflect(root, top + j, end, first + j, first + j, right, scratch)
        else:
            for i in range(root.shape[1]):
                root[top + j, i] = 0.0


@step
def copy_block(out: Array, at: int, source: Array, top: int, left: int, rows: int, columns: int) -> None:
    whole = columns - columns % WIDTH
    for k in range(rows):
        to, origin = (at + k) * out.shape[1], (top + k) * source.shape[1] + left
        for j in range(0, whole, WIDTH):
            store(out, to + j, load(source, origin + j))
        for j in range(whole, columns):
            out[at + k, j] = source[top + k, left + j]
