"""A covariance matrix as a product of few rows, by Cholesky's method with pivoting.

Each step takes the point with the most variance left, and needs only that point's row of the matrix.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.gp_covariance import in_blocks, reciprocals, value
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import WIDTH, load, store


@kernel
def features(table: Array, theta: Array, points: Array, variance: Array, share: float, most: int) -> Array:
    """F, shape (rank, points), whose F'F leaves of each `variance` at most `share` of the largest.

    F has no rows if it would need over `most`. The log of the variance left falls no faster than the square
    of the rank, so that is often plain by half-way.
    """
    inverse, blocks, (count, columns) = reciprocals(theta), in_blocks(points), points.shape
    width = len(blocks) * WIDTH
    rows, x, left = np.empty((most, width)), np.empty((columns, WIDTH)), np.empty(count)
    pivot, largest = 0, 0.0
    for i in range(count):
        left[i] = variance[i]
        if left[i] > largest:
            pivot, largest = i, left[i]
    for rank in range(most):
        if left[pivot] <= share * largest:
            return rows[:rank, :count]
        if 2 * rank >= most and left[pivot] > share ** ((rank / most) ** 2) * largest:
            break
        for column in range(columns):
            store(x, column * WIDTH, points[pivot, column])
        row, scale = rows[rank], 1.0 / np.sqrt(left[pivot])
        for j in range(0, width, WIDTH):
            store(row, j, scale * value(table, theta, inverse, x, blocks, j * columns))
        for earlier in range(rank):
            weight = scale * rows[earlier, pivot]
            for j in range(0, width, WIDTH):
                store(row, j, load(row, j) - weight * load(rows, earlier * width + j))
        highest = -np.inf
        for i in range(count):
            left[i] -= row[i] * row[i]
            if left[i] > highest:
                pivot, highest = i, left[i]
    return rows[:0, :count]
