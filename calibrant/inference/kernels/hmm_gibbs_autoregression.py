"""Gibbs steps for Hamilton's autoregression. A regime's row is its mean, its sd, and the shared lag weights."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import hmm_gibbs_gaussian, hmm_histories
from calibrant.inference.kernels.hmm import add_up
from calibrant.inference.kernels.hmm_draws import draw_normal
from calibrant.inference.kernels.hmm_gibbs_gaussian import MEAN, SD
from calibrant.inference.kernels.jit import kernel

_AR = 2


class Family(NamedTuple):
    """Normal lag weights, cut to the stationary region."""

    plain: hmm_gibbs_gaussian.Family
    scored: Array
    """One where a value and its lags are present, and zero elsewhere."""
    ar_centre: float
    ar_width: float


@kernel
def forward(
    family: Family, edges: Array, emission: Array, initial: Array, transition: Array
) -> tuple[float, Array, tuple[hmm_histories.Forward, int]]:
    size, ar = len(initial), emission[0, _AR:].copy()
    rows = hmm_histories.newest_first(size, len(ar))
    groups, starts, state = len(rows) // size, np.empty((2, len(rows))), np.empty(len(rows))
    for history in range(len(rows)):
        starts[0, history] = starts[1, history] = initial[history % size] / groups
    whitened = hmm_histories.whiten(family.plain.y, ar, edges)
    mean, sd, stride = emission[:, MEAN].copy(), emission[:, SD].copy(), hmm_histories.LONGEST_STRIDE
    passed = hmm_histories.forward(whitened, mean, ar, sd, starts, transition, edges, np.int64(stride))
    for group in range(groups):
        chance = math.exp(passed.log_groups[-1, group])
        for now in range(size):
            state[rows[group * size + now]] = chance * transition[group % size, now]
    return add_up(passed.terms), state, (passed, groups)


@kernel
def draw_path(
    family: Family,
    tables: tuple[hmm_histories.Forward, int],
    edges: Array,
    path: Array,
    rng: np.random.Generator,
) -> None:
    (_, log_groups, origins), groups = tables
    size = origins.shape[1]
    for sequence in range(len(edges) - 1):
        group, left = -1, rng.random()
        while left >= 0 and group < groups - 1:
            group += 1
            left -= math.exp(log_groups[edges[sequence + 1] - 1, group])
        for t in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
            total = 0.0
            for oldest in range(size):
                total += origins[t, oldest, group]
            oldest, left = 0, rng.random() * total - origins[t, 0, group]
            while left >= 0 and oldest < size - 1:
                oldest += 1
                left -= origins[t, oldest, group]
            history = np.uint32(oldest * groups + group)
            group, path[t] = int(np.int64(history // np.uint32(size))), history % np.uint32(size)


@kernel
def slide(family: Family, emission: Array, shares: Array, new_shares: Array, stretch: float) -> float:
    return hmm_gibbs_gaussian.slide(family.plain, emission, shares, new_shares, stretch)


@kernel
def _regress(rows: Array, weights: Array, centre: float, width: float, rng: np.random.Generator) -> Array:
    """A draw of the coefficients of the last row on the others, which it replaces by the residuals."""
    size = len(rows) - 1
    precision, slope = np.empty((size, size)), np.empty(size)
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            product = 0.0
            for t in range(len(weights)):
                product += weights[t] * rows[i, t] * rows[j, t]
            if i < size:
                precision[i, j] = product + (i == j) / width**2
            else:
                slope[j] = product + centre / width**2
    draw_normal(precision, slope, rng)
    residuals = rows[size]
    for i in range(size):
        coefficient, row = slope[i], rows[i]
        for t in range(len(weights)):
            residuals[t] -= coefficient * row[t]
    return slope


@kernel
def _is_stationary(ar: Array) -> bool:
    """By the partial autocorrelations, from the last."""
    for lag in range(len(ar) - 1, -1, -1):
        partial, longer = ar[lag], ar
        if not abs(partial) < 1:
            return False
        ar = np.empty(lag)
        for i in range(lag):
            ar[i] = (longer[i] + partial * longer[lag - 1 - i]) / (1 - partial**2)
    return True


@kernel
def draw(family: Family, path: Array, emission: Array, rng: np.random.Generator) -> None:
    """The means given the lag weights, and those given the means, are both regressions."""
    y, size, lags = family.plain.y, len(emission), emission.shape[1] - _AR
    dates, regimes, scored = len(y) - lags, path[lags:], family.scored[lags:]
    weights, precisions = np.empty(dates), np.empty(size)
    for i in range(size):
        precisions[i] = emission[i, SD] ** -2
    for t in range(dates):
        weights[t] = scored[t] * precisions[np.uint64(regimes[t])]

    rows = np.zeros((size + 1, dates))
    for lag in range(lags + 1):
        weight = -emission[0, _AR + lag - 1] if lag else 1.0
        values, earlier = y[lags - lag :], path[lags - lag :]
        for i in range(size):
            for t in range(dates):
                rows[i, t] += weight if earlier[t] == i else 0.0
        for t in range(dates):
            value = values[t]
            rows[size, t] += weight * value if value == value else 0.0
    mean = _regress(rows, weights, family.plain.mean_centre, family.plain.mean_width, rng)

    deviations, rows = np.empty(len(y)), np.empty((lags + 1, dates))
    for t in range(len(y)):
        deviations[t] = y[t] - mean[np.uint64(path[t])] if y[t] == y[t] else 0.0
    for row in range(lags + 1):
        values = deviations[lags - 1 - row if row < lags else lags :]
        for t in range(dates):
            rows[row, t] = values[t]
    ar = _regress(rows, weights, family.ar_centre, family.ar_width, rng)
    if not _is_stationary(ar):
        for lag in range(lags):
            back, ar[lag] = ar[lag] - emission[0, _AR + lag], emission[0, _AR + lag]
            for t in range(dates):
                rows[lags, t] += back * rows[lag, t]

    counts, squares = np.empty(size), np.empty(size)
    for i in range(size):
        count = total = 0.0
        for t in range(dates):
            weight = scored[t] * (regimes[t] == i)
            count += weight
            total += weight * rows[lags, t] ** 2
        counts[i], squares[i], emission[i, MEAN] = count, total, mean[i]
        for lag in range(lags):
            emission[i, _AR + lag] = ar[lag]
    hmm_gibbs_gaussian.draw_sds(family.plain, emission, counts, squares, rng)
