"""Gibbs steps for Gaussian and Student-t regimes. A regime's row is its mean, its sd and, if any, nu."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm_draws import (
    SdPrior,
    accepts,
    draw_sd,
    log_normal_kernel,
    log_sd_density,
    spread,
    wide_step,
)
from calibrant.inference.kernels.hmm_emissions import gaussian_table, student_table
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import log

MEAN, SD, NU = range(3)
_NU_STEPS = 3


class Family(NamedTuple):
    """Normal means, and exponential nu - 2 within limits. The regimes may have one mean, or one sd."""

    y: Array
    one_mean: bool
    one_sd: bool
    mean_centre: float
    mean_width: float
    sd_prior: SdPrior
    nu_rate: float
    least_nu: float
    most_nu: float


@helper
def _log_peak(nu: float) -> float:
    return math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)


@kernel
def log_table(family: Family, emission: Array) -> Array:
    mean, scale = emission[:, MEAN].copy(), emission[:, SD].copy()
    if emission.shape[1] == NU:
        return gaussian_table(family.y, mean, scale)
    nu = emission[0, NU]
    for i in range(len(scale)):
        scale[i] *= math.sqrt(1 - 2 / nu)
    return student_table(family.y, mean, scale, nu, _log_peak(nu))


@kernel
def _log_prior(family: Family, emission: Array) -> float:
    """Of the means and the log sds."""
    value = 0.0
    for i in range(1 if family.one_mean else len(emission)):
        value += log_normal_kernel(emission[i, MEAN], family.mean_centre, family.mean_width)
    for i in range(1 if family.one_sd else len(emission)):
        value += log_sd_density(family.sd_prior, emission[i, SD])
    return value


@kernel
def slide(family: Family, emission: Array, shares: Array, new_shares: Array, stretch: float) -> float:
    gain = -_log_prior(family, emission)
    if not family.one_mean:
        gain += spread(emission, MEAN, shares, new_shares, stretch)
    if not family.one_sd:
        for i in range(len(emission)):
            emission[i, SD] = math.log(emission[i, SD])
        gain += spread(emission, SD, shares, new_shares, stretch)
        for i in range(len(emission)):
            emission[i, SD] = math.exp(emission[i, SD])
    return gain + _log_prior(family, emission)


@kernel
def _draw_nu(family: Family, path: Array, emission: Array, rng: np.random.Generator) -> None:
    """Metropolis steps on log(nu - 2). The data fix a width between the scale and the sd, so the sds follow."""
    y, squares, seen = family.y, np.empty(len(family.y)), 0
    for t in range(len(y)):
        squares[seen] = ((y[t] - emission[path[t], MEAN]) / emission[path[t], SD]) ** 2
        seen += y[t] == y[t]
    first_nu, first_sd, level = emission[0, NU], emission[0, SD], -np.inf
    for step in range(_NU_STEPS + 1):
        trial = emission.copy()
        nu = 2 + (emission[0, NU] - 2) * math.exp(wide_step(rng) if step else 0.0)
        if step and not family.least_nu < nu < family.most_nu:
            continue
        growth = math.sqrt((nu - 1) / (nu - 2) * (first_nu - 2) / (first_nu - 1))
        for i in range(len(trial)):
            trial[i, SD], trial[i, NU] = emission[i, SD] * (growth * first_sd / emission[0, SD]), nu
        logs, precision = 0.0, 1 / ((nu - 2) * growth**2)
        for t in range(seen):
            logs += log(1 + squares[t] * precision)
        value = seen * (_log_peak(nu) + 0.5 * math.log(nu * precision)) - 0.5 * (nu + 1) * logs
        value += _log_prior(family, trial) + math.log(nu - 2) - family.nu_rate * nu
        if accepts(value - level, rng):
            level = value
            for i in range(len(trial)):
                emission[i, SD], emission[i, NU] = trial[i, SD], nu


@kernel
def draw_sds(
    family: Family, emission: Array, counts: Array, squares: Array, rng: np.random.Generator
) -> None:
    """Given each regime's number of residuals, and their sum of squares."""
    group = len(emission) if family.one_sd else 1
    for first in range(0, len(emission), group):
        count = total = 0.0
        for i in range(first, first + group):
            count += counts[i]
            total += squares[i]
        sd = draw_sd(emission[first, SD], count, total, family.sd_prior, rng)
        for i in range(first, first + group):
            emission[i, SD] = sd


@kernel
def draw(family: Family, path: Array, emission: Array, rng: np.random.Generator) -> None:
    """A Student-t value is normal given its precision."""
    y, size, student = family.y, len(emission), emission.shape[1] > NU
    if student:
        _draw_nu(family, path, emission, rng)
    counts, pulls, gaps, squares = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    for t in range(len(y)):
        if y[t] == y[t]:
            now, weight = np.uint64(path[t]), 1.0
            gap = y[t] - emission[now, MEAN]
            if student:
                nu = emission[now, NU]
                weight = 2 * rng.standard_gamma((nu + 1) / 2) / (nu - 2 + (gap / emission[now, SD]) ** 2)
            counts[now] += 1
            pulls[now] += weight
            gaps[now] += weight * gap
            squares[now] += weight * gap * gap
    group = size if family.one_mean else 1
    for first in range(0, size, group):
        precision = family.mean_width**-2
        slope = (family.mean_centre - emission[first, MEAN]) * precision
        for i in range(first, first + group):
            precision += pulls[i] / emission[i, SD] ** 2
            slope += gaps[i] / emission[i, SD] ** 2
        step = slope / precision + rng.standard_normal() / math.sqrt(precision)
        for i in range(first, first + group):
            emission[i, MEAN] += step
            squares[i] -= step * (2 * gaps[i] - step * pulls[i])
    draw_sds(family, emission, counts, squares, rng)
