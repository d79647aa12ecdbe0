"""Averages weighted by inverse distance (Shepard's method)."""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel


@kernel
def local_average(points: Array, anchors: Array, values: Array, reach: float) -> Array:
    """Means of `values` (columns, n) at `points` (m, d), with weights 1 / (distance^2 + reach^2)^2.

    `anchors` has shape (d, n), and the result (m, columns).
    """
    count = anchors.shape[1]
    averages, weights = np.empty((len(points), len(values))), np.empty(count)
    for point in range(len(points)):
        for anchor in range(count):
            weights[anchor] = reach * reach
        for axis in range(len(anchors)):
            x = points[point, axis]
            for anchor in range(count):
                weights[anchor] += (anchors[axis, anchor] - x) ** 2
        total = 0.0
        for anchor in range(count):
            weights[anchor] = 1.0 / weights[anchor] ** 2
            total += weights[anchor]
        for column in range(len(values)):
            weighted = 0.0
            for anchor in range(count):
                weighted += weights[anchor] * values[column, anchor]
            averages[point, column] = weighted / total
    return averages
