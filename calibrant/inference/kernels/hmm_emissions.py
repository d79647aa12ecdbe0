"""Emission log-densities as (states, dates) tables, and the weighted sums behind their gradients.

A missing value has log-density zero in every state, and adds to no sum.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm_chain import EMPTY
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import log

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def gaussian_table(y: Array, mean: Array, sd: Array) -> Array:
    table = np.empty((len(mean), len(y)))
    for i in range(len(mean)):
        centre, precision, constant = mean[i], 1 / sd[i], -math.log(sd[i]) - HALF_LOG_TWO_PI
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
    """Weighted sums of 1, u z, u z^2, u and log(1 + z^2 / nu), with u = (nu + 1) / (nu + z^2)."""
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
        sums[0, i], sums[1, i], sums[2, i], sums[3, i], sums[4, i] = count, first, second, pulls, logs
    return sums


@kernel
def reestimate(
    mean: Array, scale: Array, sums: Array, pulls: Array, one_mean: bool, one_scale: bool
) -> Array:
    """The next locations, and the next scales given those, as two rows. Regimes may share either.

    `sums` begins with the weighted sums of 1, u z and u z^2, and `pulls` holds those of u.
    """
    size = len(mean)
    out = np.empty((2, size))
    for i in range(size):
        slope = precision = 0.0
        for j in range(size):
            if one_mean or j == i:
                slope += sums[1, j] / scale[j]
                precision += (pulls[j] + EMPTY) / scale[j] ** 2
        out[0, i] = mean[i] + slope / precision
    for i in range(size):
        squares = count = EMPTY
        for j in range(size):
            if one_scale or j == i:
                z = (out[0, j] - mean[j]) / scale[j]
                squares += max(sums[2, j] - z * (2 * sums[1, j] - z * pulls[j]), 0.0)
                count += sums[0, j]
        out[1, i] = scale[i] * math.sqrt(squares / count)
    return out


@kernel
def symbol_table(y: Array, log_emission: Array) -> Array:
    """A number that is not one of the symbols is impossible."""
    size, symbols = log_emission.shape
    table = np.empty((size, len(y)))
    for t in range(len(y)):
        known = 0 <= y[t] < symbols and y[t] == int(y[t])
        for i in range(size):
            table[i, t] = log_emission[i, int(y[t])] if known else (-np.inf if y[t] == y[t] else 0.0)
    return table


@kernel
def symbol_counts(y: Array, symbols: int, weights: Array) -> Array:
    counts = np.zeros((len(weights), symbols))
    for t in range(len(y)):
        if 0 <= y[t] < symbols:
            for i in range(len(weights)):
                counts[i, int(y[t])] += weights[i, t]
    return counts
