"""Gibbs steps for several Gaussian series. A regime's row is its means, its sds and its partial correlations."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm_draws import (
    SdPrior,
    accepts,
    draw_normal,
    factor,
    log_sd_density,
)
from calibrant.inference.kernels.hmm_emissions import HALF_LOG_TWO_PI
from calibrant.inference.kernels.jit import kernel

_COVARIANCE_ROUNDS = 3


class Family(NamedTuple):
    """Normal means and log-normal sds by series, and a uniform correlation matrix."""

    y: Array
    """Shape (series, dates), with zeros in the gaps."""
    seen: Array
    """Shape (dates, series)."""
    gapped: Array
    """The dates that have a gap."""
    mean_centre: Array
    mean_width: Array
    sd_priors: Array
    """A row of `SdPrior`'s fields per series."""
    largest_partial: float


@kernel
def _root(row: Array, count: int) -> Array:
    """The covariance's Cholesky factor."""
    root, pair = np.zeros((count, count)), 2 * count
    for i in range(count):
        left = row[count + i]
        for j in range(i):
            root[i, j] = left * row[pair]
            left *= math.sqrt(1 - row[pair] ** 2)
            pair += 1
        root[i, i] = left
    return root


@kernel
def _describe(family: Family, root: Array, row: Array) -> float:
    """Write a factor's sds and partial correlations into `row`. Returns its covariance's log prior."""
    count, value = len(root), 0.0
    for i in range(count):
        variance = root[i, i] ** 2
        for j in range(i - 1, -1, -1):
            variance += root[i, j] ** 2
            row[2 * count + i * (i - 1) // 2 + j] = partial = root[i, j] / math.sqrt(variance)
            if abs(partial) > family.largest_partial:
                value = -np.inf
        row[count + i] = sd = math.sqrt(variance)
        prior = SdPrior(family.sd_priors[i, 0], family.sd_priors[i, 1], family.sd_priors[i, 2])
        value += log_sd_density(prior, sd) - (count + 1) * math.log(sd)
    return value


@kernel
def _whiten(root: Array, values: Array) -> None:
    """Solve root x = values in place, with a column per date."""
    for i in range(len(root)):
        row = values[i]
        for j in range(i):
            weight, earlier = root[i, j], values[j]
            for t in range(len(row)):
                row[t] -= weight * earlier[t]
        precision = 1 / root[i, i]
        for t in range(len(row)):
            row[t] *= precision


@kernel
def _complete(family: Family, t: int, mean: Array, root: Array, values: Array) -> float:
    """The log-density of what date t has. In its gaps, standard normal `values` become draws given that."""
    count, order, present = len(root), np.empty(len(root), np.int64), 0
    for i in range(count):
        order[present if family.seen[t, i] else count - 1 - i + present] = i
        present += family.seen[t, i]
    sorted_root, z, value = np.zeros((count, count)), np.empty(count), 0.0
    for a in range(count):
        for b in range(a + 1):
            for k in range(count):
                sorted_root[a, b] += root[order[a], k] * root[order[b], k]
    factor(sorted_root)
    for a in range(count):
        i = int(order[a])
        expected = mean[i]
        for b in range(a):
            expected += sorted_root[a, b] * z[b]
        z[a] = (family.y[i, t] - expected) / sorted_root[a, a] if a < present else values[i]
        values[i] = expected + sorted_root[a, a] * z[a]
        if a < present:
            value -= 0.5 * z[a] ** 2 + math.log(sorted_root[a, a]) + HALF_LOG_TWO_PI
    return value


@kernel
def log_table(family: Family, emission: Array) -> Array:
    y, (count, dates) = family.y, family.y.shape
    table, z, spare = np.zeros((len(emission), dates)), np.empty(y.shape), np.zeros(count)
    for regime in range(len(emission)):
        row, terms = emission[regime], table[regime]
        root = _root(row, count)
        for i in range(count):
            mean = row[i]
            for t in range(dates):
                z[i, t] = y[i, t] - mean
        _whiten(root, z)
        for i in range(count):
            constant = math.log(root[i, i]) + HALF_LOG_TWO_PI
            for t in range(dates):
                terms[t] -= constant + 0.5 * z[i, t] ** 2
        for t in family.gapped:
            terms[t] = _complete(family, t, row, root, spare)
    return table


@kernel
def _draw_mean(family: Family, row: Array, root: Array, values: Array, rng: np.random.Generator) -> None:
    """`values` are the regime's dates, and become their gaps from the new mean."""
    count, dates = values.shape
    inverse, precision, slope = np.zeros((count, count)), np.zeros((count, count)), np.empty(count)
    for i in range(count):
        inverse[i, i], precision[i, i] = 1.0, family.mean_width[i] ** -2
        slope[i] = family.mean_centre[i] * precision[i, i]
    _whiten(root, inverse)
    for j in range(count):
        total = 0.0
        for t in range(dates):
            total += values[j, t]
        for i in range(count):
            for k in range(count):
                precision[i, j] += dates * inverse[k, i] * inverse[k, j]
                slope[i] += total * inverse[k, i] * inverse[k, j]
    draw_normal(precision, slope, rng)
    for i in range(count):
        row[i] = mean = slope[i]
        for t in range(dates):
            values[i, t] -= mean


@kernel
def _draw_covariance(family: Family, row: Array, root: Array, gaps: Array, rng: np.random.Generator) -> None:
    """Metropolis steps that add a multiple of one column of the factor to an earlier one, or scale one.

    On whitened data these steps are all but independent, however correlated the series are.
    """
    count, dates = gaps.shape
    _whiten(root, gaps)
    scatter, level = np.empty((count, count)), _describe(family, root, row)
    for i in range(count):
        for j in range(i + 1):
            product = 0.0
            for t in range(dates):
                product += gaps[i, t] * gaps[j, t]
            scatter[i, j] = scatter[j, i] = product
    for _ in range(_COVARIANCE_ROUNDS):
        for j in range(count):
            for k in range(j + 1):
                # Column k gains `step` times column j, and whitened series j loses `back` times series k.
                if j == k:
                    growth = 1.7 * rng.standard_normal() / math.sqrt(dates + 2)
                    step, back, gain = (
                        math.expm1(growth),
                        -math.expm1(-growth),
                        (2 * (count - k) - dates) * growth,
                    )
                else:
                    step = back = 2.4 * rng.standard_normal() / math.sqrt(scatter[k, k] + count)
                    gain = 0.0
                trial = root.copy()
                for i in range(j, count):
                    trial[i, k] += step * root[i, j]
                value = _describe(family, trial, row)
                if accepts(gain + back * (scatter[j, k] - 0.5 * back * scatter[k, k]) + value - level, rng):
                    root, level = trial, value
                    for i in range(count):
                        scatter[j, i] -= back * scatter[k, i]
                    for i in range(count):
                        scatter[i, j] -= back * scatter[i, k]
    _describe(family, root, row)


@kernel
def draw(family: Family, path: Array, emission: Array, rng: np.random.Generator) -> None:
    """Gaps are filled by draws first."""
    y, count, dates = family.y.copy(), len(family.y), np.empty(len(path) + 1, np.uint64)
    filled = np.empty(count)
    for regime in range(len(emission)):
        row, held = emission[regime], 0
        root = _root(row, count)
        for t in family.gapped:
            if path[t] == regime:
                for i in range(count):
                    filled[i] = rng.standard_normal()
                _complete(family, t, row, root, filled)
                for i in range(count):
                    y[i, t] = filled[i]
        for t in range(len(path)):
            dates[np.uint64(held)] = t
            held += path[t] == regime
        values = np.empty((count, held))
        for i in range(count):
            for t in range(held):
                values[i, t] = y[i, dates[t]]
        _draw_mean(family, row, root, values, rng)
        _draw_covariance(family, row, root, values, rng)
