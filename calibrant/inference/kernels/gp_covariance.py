"""Covariance functions: their values, their derivatives in the inputs, and their gradients in theta.

Each one is `profile(s)`, where s adds up one `gap` per input column. With u = x - z:

    kind       gap                              profile
    RBF        u^2 / (2 l^2)                    exp(-s)
    Matern     u^2 / (2 l^2)                    polynomial(t) exp(-t), t = sqrt(4 nu s)
    periodic   2 sin^2(pi u / period) / l^2     exp(-s)
    linear     x z / l^2                        1 + s

These two functions are the only definitions; all else is the chain rule. A covariance is a sum of terms,
each an amplitude squared times a product of factors. Its `table` has a row per factor, a term's rows
together: the kind, then the places in theta of the amplitude, of each column's length scale and of each
column's period, with -1 for none.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    exp,
    lane_numbers,
    load,
    sqrt,
    store,
    total,
    where,
)

MATERN_12, MATERN_32, MATERN_52, RBF, PERIODIC, LINEAR = range(6)
KIND, AMPLITUDE, SCALES = range(3)
FULL, LOWER, DIAGONAL = range(3)

_NEGLIGIBLE = 100.0
"""exp(-100) is taken as zero, which keeps slow subnormal numbers out of factorisations."""
_SUBSETS = 16
"""Of at most four differentiations: two in x and two in z."""
_ROUNDER = 1.5 * 2.0**52
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1))

# Reference counting would cost more than the arithmetic, so the functions that allocate nothing go without.
inlined = kernel(cache=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
called = kernel(cache=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


@inlined
def _sin_pi(v: Lanes) -> Lanes:
    """sin(pi v) for |v| <= 1/2."""
    series = broadcast(0.0)
    for coefficient in _SINE:
        series = series * (v * v) + coefficient
    return series * v


@called
def _wave(cycles: Lanes, order: int) -> Lanes:
    """A derivative of 1 - cos(angle), at an angle of `cycles` turns."""
    v = cycles - ((cycles + _ROUNDER) - _ROUNDER)
    sine = _sin_pi(v)
    if order == 0:
        return 2.0 * sine * sine
    sign = 1.0 if order < 3 else -1.0
    if order % 2:
        return 2.0 * sign * sine * _sin_pi(0.5 - where(v < 0.0, 0.0 - v, v))
    return sign * (1.0 - 2.0 * sine * sine)


@inlined
def _gap(kind: int, x: Lanes, z: Lanes, frequency: float, in_x: int, in_z: int) -> Lanes:
    """One column's part of s at unit length scale, differentiated `in_x` times in x and `in_z` in z."""
    if kind == LINEAR:
        left = x if in_x == 0 else broadcast(1.0 if in_x == 1 else 0.0)
        return left * (z if in_z == 0 else broadcast(1.0 if in_z == 1 else 0.0))
    u, order, sign = x - z, in_x + in_z, -1.0 if in_z % 2 else 1.0
    if kind == PERIODIC:
        for _ in range(order):
            sign *= 2 * math.pi * frequency
        return sign * _wave(u * frequency, order)
    if order == 0:
        return 0.5 * u * u
    return sign * (u if order == 1 else broadcast(1.0 if order == 2 else 0.0))


@inlined
def _decay(kind: int, s: Lanes) -> tuple[Lanes, Lanes]:
    """t and exp(-t), which all of a profile's derivatives share."""
    t = sqrt((4.0 * kind + 2.0) * s) if kind <= MATERN_52 else s
    return t, (t if kind == LINEAR else where(t > _NEGLIGIBLE, 0.0, exp(0.0 - t)))


@inlined
def _profile(kind: int, t: Lanes, decay: Lanes, order: int) -> Lanes:
    """The profile's derivative in s."""
    if kind == LINEAR:
        return 1.0 + t if order == 0 else broadcast(1.0 if order == 1 else 0.0)
    if kind > MATERN_52:
        return 0.0 - decay if order % 2 else decay
    # Each derivative of a Matern profile is a multiple of the next rougher one.
    scale = 1 / 3 if kind == MATERN_52 else 1.0
    for _ in range(order):
        scale *= -(2.0 * kind + 1.0)
    rung = kind - order
    if rung >= 0:
        return scale * decay * (3.0 + t * (3.0 + t) if rung == 2 else 1.0 + t * rung)
    # The pole at t = 0 only ever multiplies gaps that vanish faster.
    return where(t > 1e-50, scale * decay / (t if rung == -1 else t * t * t / (1.0 + t)), 0.0)


@inlined
def _part(table: Array, row: int, column: int, inverse: Array, x: Lanes, z: Lanes, nx: int, nz: int) -> Lanes:
    """`_gap` for one factor and column, at its own length scale and period. `inverse` is 1 / theta."""
    place, period = table[row, SCALES + column], table[row, table.shape[1] // 2 + 1 + column]
    return _gap(table[row, KIND], x, z, inverse[max(period, 0)], nx, nz) * (inverse[place] * inverse[place])


@inlined
def _ends_term(table: Array, row: int) -> bool:
    return row + 1 == len(table) or table[row + 1, AMPLITUDE] != table[row, AMPLITUDE]


@inlined
def _variance(table: Array, row: int, theta: Array) -> float:
    place = table[row, AMPLITUDE]
    return theta[place] * theta[place] if place >= 0 else 1.0


@inlined
def _distance(table: Array, row: int, inverse: Array, x: Array, z: Array, at: int) -> Lanes:
    s = broadcast(0.0)
    for column in range(len(x)):
        if table[row, SCALES + column] >= 0:
            own, other = load(x, column * WIDTH), load(z, at + column * WIDTH)
            s += _part(table, row, column, inverse, own, other, 0, 0)
    return s


@inlined
def value(table: Array, theta: Array, inverse: Array, x: Array, z: Array, at: int) -> Lanes:
    """The covariance of the eight points `x`, shape (columns, 8), with those from flat index `at` of `z`."""
    result, product = broadcast(0.0), broadcast(1.0)
    for row in range(len(table)):
        t, decay = _decay(table[row, KIND], _distance(table, row, inverse, x, z, at))
        product *= _profile(table[row, KIND], t, decay, 0)
        if _ends_term(table, row):
            result += _variance(table, row, theta) * product
            product = broadcast(1.0)
    return result


@called
def derivative(
    table: Array, theta: Array, inverse: Array, x: Array, z: Array, at: int, subsets: Array, work: Array
) -> Lanes:
    """`value`, differentiated in the inputs.

    Every quantity is carried with its derivative for each subset of the differentiations, numbered by
    bits. `subsets[bits]` holds their common column (-1 if they differ), and how many are in x and in z.
    """
    count = len(subsets)
    most = subsets[count - 1, 1] + subsets[count - 1, 2]
    product, gaps, profiles = 0, _SUBSETS * WIDTH, 2 * _SUBSETS * WIDTH
    result = broadcast(0.0)
    for row in range(len(table)):
        if row == 0 or _ends_term(table, row - 1):
            for bits in range(count):
                store(work, product + bits * WIDTH, 0.0 if bits else 1.0)
        for bits in range(1, count):
            column, part = subsets[bits, 0], broadcast(0.0)
            if column >= 0 and table[row, SCALES + column] >= 0:
                own, other = load(x, column * WIDTH), load(z, at + column * WIDTH)
                part = _part(table, row, column, inverse, own, other, subsets[bits, 1], subsets[bits, 2])
            store(work, gaps + bits * WIDTH, part)
        t, decay = _decay(table[row, KIND], _distance(table, row, inverse, x, z, at))
        # Faa di Bruno's rule: d profile^(k) = profile^(k+1) ds, in place from the highest k down.
        for order in range(most, -1, -1):
            for bits in range(count - 1, 0, -1):
                if subsets[bits, 1] + subsets[bits, 2] <= most - order:
                    store(work, profiles + bits * WIDTH, _leibniz(work, gaps, profiles, bits, bits & -bits))
            store(work, profiles, _profile(table[row, KIND], t, decay, order))
        for bits in range(count - 1, -1, -1):
            store(work, product + bits * WIDTH, _leibniz(work, product, profiles, bits, 0))
        if _ends_term(table, row):
            result += _variance(table, row, theta) * load(work, product + (count - 1) * WIDTH)
    return result


@inlined
def _leibniz(work: Array, left: int, right: int, bits: int, held: int) -> Lanes:
    """The sum over the ways to share `bits` between two factors, where the left one takes `held`."""
    result = broadcast(0.0)
    for own in range(bits + 1):
        if own & bits == own and own & held == held:
            result += load(work, left + own * WIDTH) * load(work, right + (bits ^ own) * WIDTH)
    return result


@helper
def derivative_work() -> Array:
    return np.empty(3 * _SUBSETS * WIDTH)


@kernel(cache=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def in_blocks(points: Array) -> Array:
    """Points in eights, shape (blocks, columns, 8), padded with zeros."""
    blocks = np.zeros(((len(points) + WIDTH - 1) // WIDTH, points.shape[1], WIDTH))
    for i in range(len(points)):
        for column in range(points.shape[1]):
            blocks[i // WIDTH, column, i % WIDTH] = points[i, column]
    return blocks


@helper
def reciprocals(theta: Array) -> Array:
    inverse = np.empty(len(theta))
    for place in range(len(theta)):
        inverse[place] = 1.0 / theta[place]
    return inverse


@inlined
def _take_row(points: Array, i: int, blocks: Array, extent: int, x: Array) -> int:
    """Put in `x` the points that row i of a result pairs with `blocks`; return that row's length."""
    for column in range(len(x)):
        store(x, column * WIDTH, points[i, column])
    return i + 1 if extent == LOWER else len(blocks) * WIDTH


@inlined
def _take_block(blocks: Array, at: int, x: Array) -> None:
    for column in range(len(x)):
        store(x, column * WIDTH, load(blocks, at + column * WIDTH))


@kernel
def fill(
    table: Array, theta: Array, left: Array, right: Array, subsets: Array | None, extent: int, out: Array
) -> None:
    """out[i, j] = k(left[i], right[j]) or a derivative: for j <= i if LOWER, and with i = j if DIAGONAL."""
    inverse, blocks, work = reciprocals(theta), in_blocks(right), derivative_work()
    columns, width = right.shape[1], out.shape[1]
    x = np.empty((columns, WIDTH))
    for i in range(len(out)):
        for j in range(0, _take_row(left, i, blocks, extent, x), WIDTH):
            if extent == DIAGONAL:
                _take_block(blocks, j * columns, x)
            if subsets is None:
                entries = value(table, theta, inverse, x, blocks, j * columns)
            else:
                entries = derivative(table, theta, inverse, x, blocks, j * columns, subsets, work)
            if j + WIDTH <= width:
                store(out, i * width + j, entries)
            else:
                store(work, 0, entries)
                for lane in range(width - j):
                    out[i, j + lane] = work[lane]


@kernel
def pull_back(table: Array, theta: Array, left: Array, right: Array, weights: Array, extent: int) -> Array:
    """The gradient in theta of sum(weights * k), over the entries of `fill`; LOWER stands for both halves."""
    inverse, blocks = reciprocals(theta), in_blocks(right)
    columns, width = right.shape[1], weights.shape[1]
    x, tail = np.empty((columns, WIDTH)), np.zeros(WIDTH)
    values, slopes = np.empty((len(table), WIDTH)), np.empty((len(table), WIDTH))
    by_log = np.zeros((len(theta), WIDTH))
    for i in range(len(weights)):
        for j in range(0, _take_row(left, i, blocks, extent, x), WIDTH):
            at, first = j * columns, 0
            if extent == DIAGONAL:
                _take_block(blocks, at, x)
            if j + WIDTH <= width:
                weight = load(weights, i * width + j)
            else:
                for lane in range(WIDTH):
                    tail[lane] = weights[i, j + lane] if j + lane < width else 0.0
                weight = load(tail, 0)
            if extent == LOWER:
                place = lane_numbers() + (j - i)
                weight = where(place < 0.0, 2.0 * weight, where(place > 0.0, 0.0, weight))
            for row in range(len(table)):
                t, decay = _decay(table[row, KIND], _distance(table, row, inverse, x, blocks, at))
                store(values, row * WIDTH, _profile(table[row, KIND], t, decay, 0))
                store(slopes, row * WIDTH, _profile(table[row, KIND], t, decay, 1))
                if not _ends_term(table, row):
                    continue
                for own in range(first, row + 1):
                    rest = weight * _variance(table, row, theta)
                    for other in range(first, row + 1):
                        if other != own:
                            rest *= load(values, other * WIDTH)
                    if own == row and table[row, AMPLITUDE] >= 0:
                        _add(by_log, table[row, AMPLITUDE], 2.0 * rest * load(values, own * WIDTH))
                    _pull_factor(table, own, inverse, x, blocks, at, rest * load(slopes, own * WIDTH), by_log)
                first = row + 1
    for place in range(len(theta)):
        inverse[place] *= total(load(by_log, place * WIDTH))
    return inverse


@inlined
def _pull_factor(
    table: Array, row: int, inverse: Array, x: Array, z: Array, at: int, by_s: Lanes, by_log: Array
) -> None:
    for column in range(len(x)):
        place, period = table[row, SCALES + column], table[row, SCALES + len(x) + column]
        if place >= 0:
            own, other = load(x, column * WIDTH), load(z, at + column * WIDTH)
            _add(by_log, place, -2.0 * by_s * _part(table, row, column, inverse, own, other, 0, 0))
            if period >= 0:
                _add(
                    by_log,
                    period,
                    (other - own) * by_s * _part(table, row, column, inverse, own, other, 1, 0),
                )


@inlined
def _add(sums: Array, place: int, amount: Lanes) -> None:
    store(sums, place * WIDTH, load(sums, place * WIDTH) + amount)
