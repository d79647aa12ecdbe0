"""Single passes over a series, for the state-space law and the models built on it."""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.kalman_compile import entry
from calibrant.inference.kernels.kalman_step import LOG_2_PI
from calibrant.inference.kernels.lanes import log


@kernel
def log_density_terms(y: Array, expected: Array, variances: Array) -> Array:
    """Each row's log-density, from a filter's forecasts."""
    terms = np.zeros(len(y))
    for i in range(y.shape[1]):
        for t in range(len(y)):
            error, variance = y[t, i] - expected[t, i], variances[t, i]
            square = 0.0 if variance < 0 else error * error / variance
            term = -0.5 * (LOG_2_PI + log(abs(variance)) + square) if variance != 0 else np.nan
            terms[t] += 0.0 if math.isnan(y[t, i]) else term
    return terms


@kernel
def scales(y: Array) -> tuple[float, float, float]:
    """The mean, the sd and the root mean square change between rows, skipping gaps. Neither scale is zero."""
    origin = 0.0
    for value in y:
        if not math.isnan(value):
            origin = value
            break
    count = total = squares = pairs = changes = 0.0
    for t in range(len(y)):
        seen = not math.isnan(y[t])
        gap = y[t] - origin if seen else 0.0
        count, total, squares = count + (1.0 if seen else 0.0), total + gap, squares + gap * gap
    for t in range(len(y) - 1):
        change = y[t + 1] - y[t]
        seen = not math.isnan(change)
        pairs, changes = pairs + (1.0 if seen else 0.0), changes + (change * change if seen else 0.0)
    shift = total / max(count, 1.0)
    sd = math.sqrt(max(squares / max(count, 1.0) - shift * shift, 0.0)) or abs(origin) or 1.0
    return origin + shift, sd, math.sqrt(changes / max(pairs, 1.0)) or sd


@entry
def arma_errors(x: Array, ar: Array, ma: Array) -> Array:
    """Rows: an ARMA's errors given its first values, then minus their slope in each of `ar` and `ma`."""
    n, p, q = len(x), len(ar), len(ma)
    # What the inverse moving average makes of x and of the errors: each slope is a lag of one of these.
    rows, of_x, of_errors = np.zeros((1 + p + q, n)), np.zeros(n), np.zeros(n)
    for t in range(p, n):
        error, by_ar, by_ma = x.flat[t], x.flat[t], 0.0
        for lag in range(p):
            error -= ar[lag] * x.flat[t - 1 - lag]
            rows.flat[(1 + lag) * n + t] = of_x.flat[t - 1 - lag]
        for lag in range(min(q, t)):
            error -= ma[lag] * rows.flat[t - 1 - lag]
            by_ar -= ma[lag] * of_x.flat[t - 1 - lag]
            by_ma -= ma[lag] * of_errors.flat[t - 1 - lag]
            rows.flat[(1 + p + lag) * n + t] = of_errors.flat[t - 1 - lag]
        rows.flat[t], of_x.flat[t], of_errors.flat[t] = error, by_ar, by_ma + error
    return rows
