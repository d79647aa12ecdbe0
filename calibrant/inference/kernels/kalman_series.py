"""Single passes over a series, for the state-space law and the models built on it."""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel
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
