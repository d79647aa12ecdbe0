"""Small dense linear algebra for the Kalman kernels.

A covariance is held as a root: a row per independent standard normal, giving its effect on each column.
Work arrays are padded with zero columns to a whole number of lanes.
"""

import math
from functools import partial

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman_compile import entry, step
from calibrant.inference.kernels.lanes import WIDTH, broadcast, load, store

CANCELLED = 1e-11
"""A sum this small beside its terms is zero but for rounding. Being relative, the test has no unit."""
_UNDERFLOW = 1e-280
_MOST_DOUBLINGS = 48


@partial(step, _nrt=True)
def aligned(rows: int, columns: int) -> Array:
    """An unfilled work array whose rows start on cache lines."""
    width = -(-columns // WIDTH) * WIDTH
    memory = np.empty(rows * width + WIDTH)
    first = -(np.int64(memory.ctypes.data) // 8) % WIDTH
    return memory[first : first + rows * width].reshape(rows, width)


@step
def clear(array: Array) -> None:
    for offset in range(0, array.size, WIDTH):
        store(array, offset, 0.0)


@partial(step, _nrt=True)
def padded(rows: int, columns: int) -> Array:
    """A work array of zeros."""
    array = aligned(rows, columns)
    clear(array)
    return array


@step
def add_rows(out: Array, at: int, keep: float, source: Array, first: int, count: int, weight: float) -> None:
    """out[at:][:count] = keep * itself + weight * source[first:][:count], for padded arrays of one width."""
    width = out.shape[1]
    for offset in range(0, count * width, WIDTH):
        added = weight * load(source, first * width + offset)
        store(out, at * width + offset, added + keep * load(out, at * width + offset) if keep else added)


@step
def multiply(out: Array, left: Array, first: int, rows: int, right: Array, depth: int) -> None:
    """out[:rows] = left[first:][:rows, :depth] @ right[:depth]; `out` and `right` are padded alike."""
    width, blocked = right.shape[1], rows - rows % 4
    for chunk in range(0, width, WIDTH):
        for i in range(0, blocked, 4):
            a = b = c = d = broadcast(0.0)
            for k in range(depth):
                lanes = load(right, k * width + chunk)
                a += left[first + i, k] * lanes
                b += left[first + i + 1, k] * lanes
                c += left[first + i + 2, k] * lanes
                d += left[first + i + 3, k] * lanes
            store(out, i * width + chunk, a)
            store(out, (i + 1) * width + chunk, b)
            store(out, (i + 2) * width + chunk, c)
            store(out, (i + 3) * width + chunk, d)
        for i in range(blocked, rows):
            a = broadcast(0.0)
            for k in range(depth):
                a += left[first + i, k] * load(right, k * width + chunk)
            store(out, i * width + chunk, a)


@helper
def unless_cancelled(value: float, size: float) -> float:
    return 0.0 if abs(value) <= CANCELLED * size else value


@step
def multiply_flat(out: Array, left: Array, first: int, rows: int, right: Array, depth: int) -> bool:
    """`multiply` for flat directions, where a zero must be exact. Returns whether any entry is not zero."""
    found = False
    for i in range(rows):
        for j in range(right.shape[1]):
            value = size = 0.0
            for k in range(depth):
                term = left[first + i, k] * right[k, j]
                value += term
                size += abs(term)
            out[i, j] = unless_cancelled(value, size)
            found |= out[i, j] != 0
    return found


@step
def reflect(root: Array, top: int, end: int, column: int, left: int, right: int, scratch: Array) -> float:
    """Mix root[top:end] orthogonally until only row `top` affects `column`, and return that variance.

    Only columns `left` to `right` are sure to follow. Rows that miss `column` cost nothing.
    """
    if top >= end:
        return 0.0
    width, head, starts = root.shape[1], root[top, column], scratch[1].view(np.int64)
    variance, odd, count = head * head, 0.0, 0
    for at in range((top + 1) * width, end * width, width):
        effect = root.flat[at + column]
        # The rows that take part: their effect on `column`, and where they begin.
        scratch.flat[count], starts[count] = effect, at
        variance, odd, count = odd + effect * effect, variance, count + (effect != 0)
    variance += odd
    if variance < _UNDERFLOW or count == 0:
        return variance
    norm = -math.copysign(math.sqrt(variance), head)
    to_unit, to_mirror = 1 / norm, 1 / (variance - norm * head)
    chunk = left - left % WIDTH
    while chunk < right:
        # Two chunks at a time keep the processor busier than one; a last odd one is done twice.
        second = chunk + WIDTH if chunk + WIDTH < right else chunk
        leading_a, leading_b = load(root, top * width + chunk), load(root, top * width + second)
        a, b = head * leading_a, head * leading_b
        odd_a = odd_b = broadcast(0.0)
        for k in range(count):
            at = starts[k]
            a, odd_a = odd_a + scratch[0, k] * load(root, at + chunk), a
            b, odd_b = odd_b + scratch[0, k] * load(root, at + second), b
        a, b = a + odd_a, b + odd_b
        store(root, top * width + chunk, a * to_unit)
        store(root, top * width + second, b * to_unit)
        a, b = (a - norm * leading_a) * to_mirror, (b - norm * leading_b) * to_mirror
        for k in range(count):
            at = starts[k]
            row_a, row_b = load(root, at + chunk), load(root, at + second)
            store(root, at + chunk, row_a - scratch[0, k] * a)
            store(root, at + second, row_b - scratch[0, k] * b)
        chunk += 2 * WIDTH
    return variance


@step
def write_root(root: Array, top: int, left: int, cov: Array, size: int, scratch: Array) -> int:
    """Write a root of cov[:size, :size] at root[top:, left:], by pivoted Cholesky, and return its rank.

    The root holds NaN if `cov` is not positive semi-definite. `scratch` is at least as large as `cov`.
    """
    for i in range(size):
        for j in range(size):
            scratch[i, j] = 0.5 * (cov[i, j] + cov[j, i])
    for rank in range(size):
        pivot, share = -1, 4e-16 * size
        for i in range(size):
            # A later pivot must be much better, so that most roots are triangular.
            if cov[i, i] > 0 and scratch[i, i] > share * cov[i, i]:
                pivot, share = i, 8 * scratch[i, i] / cov[i, i]
        if pivot < 0:
            for i in range(size):
                for j in range(size):
                    if not scratch[i, j] ** 2 <= 1e-16 * cov[i, i] * cov[j, j] or cov[i, i] < 0:
                        root[top + rank, left + i] = np.nan
                        return rank + 1
            return rank
        row, to_unit = top + rank, 1 / math.sqrt(scratch[pivot, pivot])
        for j in range(size):
            root[row, left + j] = scratch[pivot, j] * to_unit
        for i in range(size):
            for j in range(size):
                scratch[i, j] -= root[row, left + i] * root[row, left + j]
        for j in range(size):
            scratch[pivot, j] = scratch[j, pivot] = 0.0
    return size


@entry
def root_of(cov: Array) -> Array:
    """A square root with `root.T @ root == cov`, also for a singular `cov`."""
    root = np.zeros(cov.shape)
    write_root(root, 0, 0, cov, len(cov), np.zeros(cov.shape))
    return root


@entry
def stationary(transition: Array, intercept: Array, cov: Array) -> tuple[Array, Array]:
    """The sums over k of T^k c and T^k Q T'^k, by doubling; NaN unless the powers of T die out."""
    m = len(intercept)
    # Row m of `moments` is the mean.
    power, turned, moments = padded(m, m), padded(m, m), padded(m + 1, m)
    half, whole = padded(m + 1, m), padded(m, m)
    for i in range(m):
        moments[m, i] = intercept[i]
        for j in range(m):
            power[i, j], moments[i, j] = transition[i, j], 0.5 * (cov[i, j] + cov[j, i])
    size = 0.0
    for _ in range(_MOST_DOUBLINGS):
        size = 0.0
        for i in range(m):
            for j in range(m):
                turned[j, i] = power[i, j]
                size += abs(power[i, j])
        if not size > 1e-24:
            break
        multiply(half, moments, 0, m + 1, turned, m)
        multiply(whole, power, 0, m, half, m)
        add_rows(moments, 0, 1.0, whole, 0, m, 1.0)
        add_rows(moments, m, 1.0, half, m, 1, 1.0)
        multiply(whole, power, 0, m, power, m)
        power, whole = whole, power
    failure = 0.0 if size <= 1e-24 else np.nan
    mean, variance = np.zeros(m), np.zeros((m, m))
    for i in range(m):
        mean[i] = moments[m, i] + failure
        for j in range(m):
            variance[i, j] = moments[i, j] + failure
    return mean, variance
