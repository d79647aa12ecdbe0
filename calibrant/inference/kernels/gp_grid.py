"""A whole prediction on a Kronecker grid, eight points at a time and with no temporary of their length."""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.gp_covariance import called, reciprocals, value
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import WIDTH, Lanes, broadcast, load, sqrt, store, where


@called
def _times(
    matrix: Array, at: int, rows: int, size: int, vector: Array, first: int, out: Array, to: int
) -> None:
    """out[to:] = the (rows, size) matrix from flat index `at`, times vector[first:]."""
    # Four rows go together, so up to three places after the result are overwritten.
    for row in range(0, rows, 4):
        starts = (
            at + row * size,
            at + min(row + 1, rows - 1) * size,
            at + min(row + 2, rows - 1) * size,
            at + min(row + 3, rows - 1) * size,
        )
        a = b = c = d = broadcast(0.0)
        for i in range(size):
            entry = load(vector, (first + i) * WIDTH)
            a += matrix[np.uint64(starts[0] + i)] * entry
            b += matrix[np.uint64(starts[1] + i)] * entry
            c += matrix[np.uint64(starts[2] + i)] * entry
            d += matrix[np.uint64(starts[3] + i)] * entry
        store(out, (to + row) * WIDTH, a)
        store(out, (to + row + 1) * WIDTH, b)
        store(out, (to + row + 2) * WIDTH, c)
        store(out, (to + row + 3) * WIDTH, d)


@called
def _contract(weights: Array, at: int, count: int, edges: Array, factors: Array, partial: Array) -> Lanes:
    """The `count` weights from flat index `at`, against the Kronecker product of each axis's `factors`."""
    size = edges[-1] - edges[-2]
    count //= size
    _times(weights, at, count, size, factors, edges[-2], partial, 0)
    for axis in range(len(edges) - 3, -1, -1):
        size = edges[axis + 1] - edges[axis]
        count //= size
        for line in range(count):
            result = broadcast(0.0)
            for i in range(size):
                result += load(partial, (line * size + i) * WIDTH) * load(factors, (edges[axis] + i) * WIDTH)
            store(partial, line * WIDTH, result)
    return load(partial, 0)


@kernel
def predict(
    tables: Array,
    theta: Array,
    edges: Array,
    nodes: Array,
    rotations: Array,
    weights: Array,
    planes: Array,
    resolution: float,
    points: Array,
    mean: Array,
    sd: Array,
) -> None:
    """Fill `mean`, shape (points, outputs), and `sd` unless it is empty.

    Axis j has the covariance `tables[j]` and the nodes from `edges[j]` to `edges[j + 1]`; `rotations` holds
    each axis's transposed eigenvectors in turn. Row r of `planes`, its slopes and then its intercept, and
    row r of the flat `weights` define one function: first each output's mean, then those whose squares add
    to the variance. A last row of `weights` holds the reciprocal eigenvalues.
    """
    columns, outputs, count = points.shape[1], mean.shape[1], len(weights) // (len(planes) + 1)
    inverse, x, z = reciprocals(theta), np.empty((1, WIDTH)), np.empty((columns, WIDTH))
    cross, modes = np.empty((len(nodes), WIDTH)), np.empty((len(nodes) + 3, WIDTH))
    partial = np.empty((count // (edges[-1] - edges[-2]) + 3) * WIDTH)
    for start in range(0, len(points), WIDTH):
        used, prior, variance = min(WIDTH, len(points) - start), broadcast(1.0), broadcast(0.0)
        for axis in range(columns):
            table = tables[axis]
            for lane in range(WIDTH):
                z[axis, lane] = points[start + min(lane, used - 1), axis]
            for node in range(edges[axis], edges[axis + 1] + (len(sd) > 0)):
                is_node = node < edges[axis + 1]
                store(x, 0, broadcast(nodes[node]) if is_node else load(z, axis * WIDTH))
                entry = value(table, theta, inverse, x, z, axis * WIDTH)
                if is_node:
                    store(cross, node * WIDTH, entry)
                else:
                    prior *= entry
        for row in range(len(planes) if len(sd) else outputs):
            result = _contract(weights, row * count, count, edges, cross, partial) + planes[row, columns]
            for axis in range(columns):
                result += planes[row, axis] * load(z, axis * WIDTH)
            if row < outputs:
                store(partial, 0, result)
                for lane in range(used):
                    mean[start + lane, row] = partial[lane]
            else:
                variance += result * result
        if len(sd):
            left = prior - _explained(weights, count, edges, rotations, cross, modes, partial)
            store(partial, 0, sqrt(variance + where(left < resolution * prior, resolution * prior, left)))
            for lane in range(used):
                sd[start + lane] = partial[lane]


@called
def _explained(
    weights: Array, count: int, edges: Array, rotations: Array, cross: Array, modes: Array, partial: Array
) -> Lanes:
    at = 0
    for axis in range(len(edges) - 1):
        size = edges[axis + 1] - edges[axis]
        _times(rotations, at, size, size, cross, edges[axis], modes, edges[axis])
        at += size * size
    for place in range(0, edges[-1] * WIDTH, WIDTH):
        store(modes, place, load(modes, place) * load(modes, place))
    return _contract(weights, len(weights) - count, count, edges, modes, partial)
