"""Emission log-densities as (states, dates) tables, and the weighted sums behind their gradients.

A missing value has log-density zero in every state, and adds to no sum.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import log

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def gaussian_table(y: Array, mean: Array, sd: Array) -> Array:
    table = np.empty((len(mean), len(y)))
    for i in range(len(mean)):
        centre, precision, constant = mean[i], 1 / sd[i], -math.log(sd[i]) - _HALF_LOG_TWO_PI
        for t in range(len(y)):
            z = (y[t] - centre) * precision
            table[i, t] = constant - 0.5 * z * z if y[t] == y[t] else 0.0
    return table


@kernel
def gaussian_sums(y: Array, mean: Array, sd: Array, weights: Array) -> Array:
    """Weighted sums of 1, z and z^2 by state, where z is the standardised value. Shape (3, states)."""
    sums = np.empty((3, len(mean)))
    for i in range(len(mean)):
        centre, precision = mean[i], 1 / sd[i]
        count = first = second = 0.0
        for t in range(len(y)):
            seen, given = y[t] == y[t], weights[i, t]
            weight, z = (given if seen else 0.0), ((y[t] - centre) * precision if seen else 0.0)
            count += weight
            first += weight * z
            second += weight * z * z
        sums[0, i], sums[1, i], sums[2, i] = count, first, second
    return sums


@kernel
def student_table(y: Array, mean: Array, scale: Array, nu: float, log_peak: float) -> Array:
    """`log_peak` is the standard Student-t log-density at zero."""
    table = np.empty((len(mean), len(y)))
    for i in range(len(mean)):
        centre, precision, constant = mean[i], 1 / (scale[i] * math.sqrt(nu)), log_peak - math.log(scale[i])
        for t in range(len(y)):
            z = (y[t] - centre) * precision
            table[i, t] = constant - 0.5 * (nu + 1) * log(1 + z * z) if y[t] == y[t] else 0.0
    return table


@kernel
def student_sums(y: Array, mean: Array, scale: Array, nu: float, weights: Array) -> Array:
    """Weighted sums of 1, u, u z, u z^2 and log(1 + z^2 / nu), with u = (nu + 1) / (nu + z^2)."""
    sums = np.empty((5, len(mean)))
    for i in range(len(mean)):
        centre, precision = mean[i], 1 / scale[i]
        count = pulls = first = second = logs = 0.0
        for t in range(len(y)):
            seen, given = y[t] == y[t], weights[i, t]
            weight, z = (given if seen else 0.0), ((y[t] - centre) * precision if seen else 0.0)
            pull = weight * (nu + 1) / (nu + z * z)
            count += weight
            pulls += pull
            first += pull * z
            second += pull * z * z
            logs += weight * log(1 + z * z / nu)
        sums[0, i], sums[1, i], sums[2, i], sums[3, i], sums[4, i] = count, pulls, first, second, logs
    return sums
