"""Moments and quantiles of weighted particles."""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.particle_forward import exponentiate
from calibrant.inference.kernels.resampling import sort


@kernel
def summarise(values: Any, log_weights: Any, count: int, probabilities: Any) -> Any:
    """Per date: the mean, the sd, and a quantile for each of the rising `probabilities`."""
    dates, width = values.shape
    summary = np.empty((dates, 2 + len(probabilities)))
    weights, ordered, starts = np.empty(width), np.empty((4, width)), np.empty(width + 1, np.intp)
    for t in range(dates):
        mass, mean, variance = exponentiate(log_weights[t], weights)[1], 0.0, 0.0
        for i in range(count):
            mean += weights[i] * values[t, i] / mass if weights[i] else 0.0
        for i in range(count):
            variance += weights[i] * (values[t, i] - mean) ** 2 / mass if weights[i] else 0.0
        summary[t, 0], summary[t, 1] = mean, math.sqrt(variance)
        sort(values[t], weights, count, starts, ordered)
        i, reached = 0, ordered[1, 0]
        for column in range(len(probabilities)):
            while reached < probabilities[column] * mass and i < count - 1:
                i += 1
                reached += ordered[1, i]
            summary[t, 2 + column] = ordered[0, i]
    return summary
