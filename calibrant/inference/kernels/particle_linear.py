"""Linear Gaussian models as particle routines.

The constants are the number of series, and whether observations are weighed before the move. A table row
holds, with each affine map of the state as rows of (offset, coefficients):

- the log-density's constant, then the whitened residual of each series;
- the mean of the next state, then the root of its covariance;
- the transition's constant, then the inverse of that root.
"""

from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, Lanes, broadcast, load, store


@helper
def _combine(row: Any, at: int, cloud: Any, i: int) -> Lanes:
    """The coefficients from `row[at]` on, times the eight particles from `i`."""
    value = broadcast(0.0)
    for state in range(len(cloud)):
        value += row[at + state] * load(cloud, state * cloud.shape[1] + i)
    return value


@helper
def _add_density(row: Any, series: int, cloud: Any, out: Any) -> None:
    for i in range(0, len(out), WIDTH):
        density = load(out, i) + row[0]
        for at in range(1, 1 + series * (len(cloud) + 1), len(cloud) + 1):
            residual = row[at] + _combine(row, at + 1, cloud, i)
            density -= 0.5 * residual * residual
        store(out, i, density)


@kernel
def move(constants: Any, table: Any, t: int, cloud: Any, noise: Any, out: Any) -> None:
    row, series, size, width = table[t], int(constants[0]), len(cloud), len(out)
    if constants[1]:
        _add_density(row, series, cloud, out)
    means = 1 + series * (size + 1)
    roots = means + size * (size + 1)
    fresh = np.empty(size * WIDTH)
    for i in range(0, width, WIDTH):
        for state in range(size):
            at = means + state * (size + 1)
            shock = _combine(row, roots + state * size, noise, i)
            store(fresh, state * WIDTH, row[at] + _combine(row, at + 1, cloud, i) + shock)
        for state in range(size):
            store(cloud, state * width + i, load(fresh, state * WIDTH))


@kernel
def weigh(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    if not constants[1]:
        _add_density(table[t], int(constants[0]), cloud, out)


@kernel
def link(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    row, size = table[t], len(cloud)
    means = 1 + int(constants[0]) * (size + 1)
    height = means + size * (2 * size + 1)
    for i in range(0, len(out), WIDTH):
        density = load(out, i) + row[height]
        for direction in range(size):
            residual = broadcast(0.0)
            for state in range(size):
                at = means + state * (size + 1)
                gap = given[state, 0] - row[at] - _combine(row, at + 1, cloud, i)
                residual += row[height + 1 + direction * size + state] * gap
            density -= 0.5 * residual * residual
        store(out, i, density)
