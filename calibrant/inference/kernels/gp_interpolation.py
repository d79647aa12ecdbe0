"""Cubic interpolation from an even grid of one to three dimensions: products with W, and W'W.

A position is in grid steps from an axis's second node. Its weights are those of the cubic through the four
nodes around it. W'W is stored by band, with shape (size, BAND) for each axis in turn, flattened: entry
(i, k) couples node i with node i + k - 3.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.gp_covariance import inlined
from calibrant.inference.kernels.jit import kernel

BAND = 7

type Cubic = tuple[float, float, float, float]


@inlined
def _stencil(positions: Array, shape: Array, row: int, back: int) -> tuple[int, int, int, Cubic]:
    """On the axis `back` from the end: its size, the first node used, how many are, and their weights."""
    axis = len(shape) - back
    if axis < 0:
        return 1, 0, 1, (1.0, 0.0, 0.0, 0.0)
    first = min(int(positions[row, axis]), shape[axis] - 4)
    t = positions[row, axis] - first
    inner, outer = t * (t - 1) * (1 / 6), (t + 1) * (t - 2) * 0.5
    return shape[axis], first, 4, (inner * (2 - t), outer * (t - 1), -outer * t, inner * (t + 1))


@kernel
def spread(positions: Array, shape: Array, values: Array) -> Array:
    """W' values."""
    grid = np.zeros(shape.prod())
    for row in range(len(positions)):
        _, i, count_i, by_i = _stencil(positions, shape, row, 3)
        size_j, j, count_j, by_j = _stencil(positions, shape, row, 2)
        size_k, k, _, by_k = _stencil(positions, shape, row, 1)
        for a in range(count_i):
            for b in range(count_j):
                at, share = ((i + a) * size_j + j + b) * size_k + k, values[row] * by_i[a] * by_j[b]
                for c in range(4):
                    grid[np.uint64(at + c)] += share * by_k[c]
    return grid


@kernel
def gather(positions: Array, shape: Array, grid: Array) -> Array:
    """W grid."""
    values = np.empty(len(positions))
    for row in range(len(positions)):
        _, i, count_i, by_i = _stencil(positions, shape, row, 3)
        size_j, j, count_j, by_j = _stencil(positions, shape, row, 2)
        size_k, k, _, by_k = _stencil(positions, shape, row, 1)
        value = 0.0
        for a in range(count_i):
            for b in range(count_j):
                at, line = ((i + a) * size_j + j + b) * size_k + k, 0.0
                for c in range(4):
                    line += by_k[c] * grid[np.uint64(at + c)]
                value += by_i[a] * by_j[b] * line
        values[row] = value
    return values


@inlined
def _pair(first: int, count: int, weights: Cubic, pair: int) -> tuple[int, float]:
    """One of a stencil's count^2 pairs of nodes: its place in the axis's band, and its weight."""
    if count == 1:
        return 0, 1.0
    a, b = pair >> 2, pair & 3
    return (first + a) * BAND + 3 + b - a, weights[a] * weights[b]


@kernel
def gram(positions: Array, shape: Array) -> Array:
    """W'W by band."""
    bands = np.zeros(shape.prod() * BAND ** len(shape))
    for row in range(len(positions)):
        _, i, count_i, by_i = _stencil(positions, shape, row, 3)
        size_j, j, count_j, by_j = _stencil(positions, shape, row, 2)
        size_k, k, _, by_k = _stencil(positions, shape, row, 1)
        for a in range(count_i * count_i):
            place_i, weight_i = _pair(i, count_i, by_i, a)
            for b in range(count_j * count_j):
                place_j, weight_j = _pair(j, count_j, by_j, b)
                at = (place_i * size_j * BAND + place_j) * size_k * BAND
                for c in range(16):
                    place_k, weight_k = _pair(k, 4, by_k, c)
                    bands[np.uint64(at + place_k)] += weight_i * weight_j * weight_k
    return bands


@inlined
def _neighbours(shape: Array, back: int, place: int) -> tuple[int, int]:
    """The two nodes that a place in an axis's band couples. Where one is off the grid the band holds zero."""
    if len(shape) < back:
        return 0, 0
    return place // BAND, min(max(place // BAND + place % BAND - 3, 0), shape[len(shape) - back] - 1)


@kernel
def gram_times(bands: Array, shape: Array, vector: Array) -> Array:
    """W'W vector."""
    size_j, size_k = shape[-2] if len(shape) > 1 else 1, shape[-1]
    result, line, at = np.zeros(len(vector)), np.zeros(size_k + BAND - 1), 0
    for a in range(shape[0] * BAND if len(shape) > 2 else 1):
        i, other_i = _neighbours(shape, 3, a)
        for b in range(size_j * BAND if len(shape) > 1 else 1):
            j, other_j = _neighbours(shape, 2, b)
            target, source = (i * size_j + j) * size_k, (other_i * size_j + other_j) * size_k
            for k in range(size_k):
                line[k + 3] = vector[np.uint64(source + k)]
            for k in range(size_k):
                value = 0.0
                for offset in range(BAND):
                    value += bands[np.uint64(at + offset)] * line[k + offset]
                result[np.uint64(target + k)] += value
                at += BAND
    return result
