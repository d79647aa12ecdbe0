"""Gibbs sweeps for regimes with Gaussian or Student-t emissions, under priors that treat all regimes alike.

A sweep draws the path of regimes, and then each parameter given it. Regimes may trade places freely, which
a sampler on ordered parameters finds hard; the caller sorts each draw.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import hmm
from calibrant.inference.kernels.hmm_chain import stationary
from calibrant.inference.kernels.hmm_emissions import gaussian_table, student_table
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import log

STATIONARY, GIVEN, FLAT = range(3)


class Priors(NamedTuple):
    """Normal means, log-normal sds above a floor, exponential nu - 2 within limits, and Dirichlet rows."""

    mean_centre: float
    mean_sd: float
    log_sd_centre: float
    log_sd_sd: float
    least_sd: float
    nu_rate: float
    least_nu: float
    most_nu: float
    concentration: Array
    initial: int
    """STATIONARY, GIVEN, or FLAT for a uniform Dirichlet."""


@helper
def _log_peak(nu: float) -> float:
    return math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)


@kernel
def _draw_path(
    table: Array, initial: Array, transition: Array, edges: Array, path: Array, rng: np.random.Generator
) -> None:
    size = len(initial)
    starts, cumulative = np.empty((2, size)), np.empty(size)
    for i in range(size):
        starts[0, i] = starts[1, i] = initial[i]
    # The priors keep every transition probability far above the range where this pass could underflow.
    ahead, _ = hmm.forward(starts, transition, table, hmm.exponentiate(table), edges)
    for sequence in range(len(edges) - 1):
        state = -1
        for t in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
            total = 0.0
            for i in range(size):
                total += ahead[i, t] * table[i, t] * (transition[i, state] if state >= 0 else 1.0)
                cumulative[i] = total
            threshold, state = rng.random() * total, 0
            for i in range(size - 1):
                state += cumulative[i] <= threshold
            path[t] = state


@helper
def _draw_dirichlet(shares: Array, rng: np.random.Generator) -> None:
    """Replace concentrations by a draw."""
    total = 0.0
    for i in range(len(shares)):
        shares[i] = rng.standard_gamma(shares[i])
        total += shares[i]
    for i in range(len(shares)):
        shares[i] /= total


@kernel
def _draw_chain(
    path: Array, edges: Array, initial: Array, transition: Array, priors: Priors, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Under a stationary start the Dirichlet draw is a proposal, weighed by the first regimes' chances."""
    proposed, firsts = priors.concentration.copy(), np.ones(len(initial))
    for sequence in range(len(edges) - 1):
        firsts[path[edges[sequence]]] += 1
        for t in range(edges[sequence] + 1, edges[sequence + 1]):
            proposed[path[t - 1], path[t]] += 1
    for i in range(len(initial)):
        _draw_dirichlet(proposed[i], rng)
    if priors.initial == GIVEN:
        return initial, proposed
    if priors.initial == FLAT:
        _draw_dirichlet(firsts, rng)
        return firsts, proposed
    shares, gain = stationary(proposed), 0.0
    for i in range(len(initial)):
        gain += (firsts[i] - 1) * math.log(shares[i] / initial[i])
    return (shares, proposed) if math.log(rng.random()) < gain else (initial, transition)


@kernel
def _draw_sd(sd: float, count: float, squares: float, priors: Priors, rng: np.random.Generator) -> float:
    """A slice-sampling step on log sd, shrinking from a bracket several conditional sds wide."""

    def log_density(x: float) -> float:
        return (
            -count * x
            - 0.5 * squares * math.exp(-2 * x)
            - 0.5 * ((x - priors.log_sd_centre) / priors.log_sd_sd) ** 2
        )

    now, width = math.log(sd), 10 / math.sqrt(2 * count + priors.log_sd_sd**-2)
    level, low = log_density(now) + math.log(rng.random()), now - width * rng.random()
    low, high = max(low, min(now, math.log(priors.least_sd))), low + width
    while high - low > 1e-13:
        trial = low + (high - low) * rng.random()
        if log_density(trial) > level:
            return math.exp(trial)
        low, high = (trial, high) if trial < now else (low, trial)
    return sd


@kernel
def _draw_nu(nu: float, squares: Array, priors: Priors, rng: np.random.Generator) -> float:
    """A Metropolis step on log(nu - 2), given squared unit-variance residuals. Step sizes vary at random."""
    trial = 2 + (nu - 2) * math.exp(rng.standard_normal() * 2.0 * 0.03 ** rng.random())
    if not priors.least_nu < trial < priors.most_nu:
        return nu
    gain = 0.0
    for value, sign in ((trial, 1.0), (nu, -1.0)):
        logs = 0.0
        for t in range(len(squares)):
            logs += log(1 + squares[t] / (value - 2))
        constant = len(squares) * (_log_peak(value) - 0.5 * math.log(1 - 2 / value))
        gain += sign * (constant - 0.5 * (value + 1) * logs + math.log(value - 2) - priors.nu_rate * value)
    return trial if math.log(rng.random()) < gain else nu


@kernel
def _draw_emissions(
    y: Array,
    path: Array,
    loc: Array,
    sd: Array,
    nu: float,
    shared: tuple[bool, bool],
    priors: Priors,
    rng: np.random.Generator,
) -> float:
    """Updates `loc` and `sd` in place, and returns nu. A Student-t value is normal given its precision."""
    size = len(loc)
    if nu < np.inf:
        squares, seen = np.empty(len(y)), 0
        for t in range(len(y)):
            squares[seen] = ((y[t] - loc[path[t]]) / sd[path[t]]) ** 2
            seen += y[t] == y[t]
        nu = _draw_nu(nu, squares[:seen], priors, rng)
    sums = np.zeros((size, 4))
    for t in range(len(y)):
        if y[t] == y[t]:
            i, weight = path[t], 1.0
            gap = y[t] - loc[i]
            if nu < np.inf:
                weight = 2 * rng.standard_gamma((nu + 1) / 2) / (nu - 2 + (gap / sd[i]) ** 2)
            sums[i, 0] += 1
            sums[i, 1] += weight
            sums[i, 2] += weight * gap
            sums[i, 3] += weight * gap * gap
    group = size if shared[0] else 1
    for first in range(0, size, group):
        precision, slope = priors.mean_sd**-2, (priors.mean_centre - loc[first]) / priors.mean_sd**2
        for i in range(first, first + group):
            precision += sums[i, 1] / sd[i] ** 2
            slope += sums[i, 2] / sd[i] ** 2
        step = slope / precision + rng.standard_normal() / math.sqrt(precision)
        for i in range(first, first + group):
            loc[i] += step
            sums[i, 3] -= step * (2 * sums[i, 2] - step * sums[i, 1])
    group = size if shared[1] else 1
    for first in range(0, size, group):
        count = total = 0.0
        for i in range(first, first + group):
            count += sums[i, 0]
            total += sums[i, 3]
        drawn = _draw_sd(sd[first], count, total, priors, rng)
        for i in range(first, first + group):
            sd[i] = drawn
    return nu


@kernel
def sweep(
    y: Array,
    edges: Array,
    start: Array,
    shared: tuple[bool, bool],
    priors: Priors,
    draws: int,
    thin: int,
    rng: np.random.Generator,
) -> Array:
    """Every `thin`th sweep from `start`, shape (draws, regimes, columns).

    A regime's row holds its mean, sd, nu (infinite for Gaussian), initial probability and transition
    probabilities. `shared` says whether all regimes have one mean, and one sd.
    """
    size = len(start)
    out, path, scale = np.empty((draws, size, size + 4)), np.empty(len(y), np.int64), np.empty(size)
    loc, sd, initial, transition, nu = (
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty((size, size)),
        start[0, 2],
    )
    for i in range(size):
        loc[i], sd[i], initial[i] = start[i, 0], start[i, 1], start[i, 3]
        for j in range(size):
            transition[i, j] = start[i, 4 + j]
    if priors.initial == STATIONARY:
        initial = stationary(transition)
    for draw in range(draws):
        for _ in range(thin):
            for i in range(size):
                scale[i] = sd[i] * math.sqrt(1 - 2 / nu)
            table = (
                student_table(y, loc, scale, nu, _log_peak(nu)) if nu < np.inf else gaussian_table(y, loc, sd)
            )
            _draw_path(table, initial, transition, edges, path, rng)
            initial, transition = _draw_chain(path, edges, initial, transition, priors, rng)
            nu = _draw_emissions(y, path, loc, sd, nu, shared, priors, rng)
        for i in range(size):
            out[draw, i, 0], out[draw, i, 1], out[draw, i, 2], out[draw, i, 3] = loc[i], sd[i], nu, initial[i]
            for j in range(size):
                out[draw, i, 4 + j] = transition[i, j]
    return out
