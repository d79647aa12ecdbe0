"""Posterior draws for linear models with normal errors and normal priors on the coefficients.

Given sigma, the coefficients are normal and integrate out. One series thus leaves a posterior in one
dimension, which is inverted on a grid for independent draws. A table of series takes a collapsed Gibbs
sampler. Both work on QR factors, so their cost does not grow with the number of rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.compiled import compile_graph, unchecked
from calibrant.inference.least_squares import LeastSquares, apply
from calibrant.inference.linear import NormalProblem, prior_entries
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import FAR

type LogDensity = Callable[[Array], Array]


def independent_draws(problem: NormalProblem, shape: tuple[int, ...], rng: np.random.Generator) -> Values:
    """Draws for one series, with leading axes `shape`."""
    ols = LeastSquares.of(problem.design, problem.y)
    # In these coordinates the prior is standard normal, and the likelihood has a factor per direction.
    left, gain, right = np.linalg.svd(ols.root[0] * problem.sd)
    signal = (ols.rotated - apply(ols.root, problem.mean))[0] @ left

    def log_evidence(log_sigma: Array) -> Array:
        variance = np.exp(2 * log_sigma)
        total = variance + gain**2
        explained = (np.log(total) + signal**2 / total).sum(axis=-1, keepdims=True)
        return (len(gain) - ols.count) * log_sigma - (ols.remainder / variance + explained) / 2

    if problem.known_sigma is None:
        log_prior, centre = log_sigma_prior(problem.sigma), np.log(problem.sigma.unit)
        shares = rng.random((*shape, 1))
        sigma = np.exp(
            _quantiles(lambda x: log_evidence(x) + log_prior(x), centre - FAR, centre + FAR, shares)
        )
    else:
        sigma = np.full((*shape, 1), problem.known_sigma)
    total = sigma**2 + gain**2
    whitened = gain * signal / total + sigma / np.sqrt(total) * rng.standard_normal(total.shape)
    return problem.values(problem.mean + problem.sd * (whitened @ right)[..., None, :], sigma)


def _quantiles(log_density: LogDensity, low: float, high: float, shares: Array) -> Array:
    """Zoom a grid in on the density's mass, then invert its distribution function."""
    for _ in range(12):
        edges = np.linspace(low, high, 4001)
        heights = log_density((edges[1:, None] + edges[:-1, None]) / 2)[:, 0]
        require_mass(heights)
        first, last = np.flatnonzero(heights > heights.max() - 30)[[0, -1]]
        if last - first > len(heights) / 2:
            break
        low, high = edges[max(first - 1, 0)], edges[min(last + 2, len(heights))]
    cumulative = np.concatenate([[0.0], np.cumsum(np.exp(heights - heights.max()))])
    return np.interp(shares * cumulative[-1], cumulative, edges)


def require_mass(heights: Array) -> None:
    """Refuse log-densities of sigma, a row per point, that vanish everywhere for some series."""
    if not np.isfinite(heights.max(axis=0)).all():
        raise InputError("The prior of sigma gives these data no probability; check its arguments and unit.")


def log_sigma_prior(sigma: Parameter) -> LogDensity:
    """The prior density of log(sigma), for arrays of shape (points, series); zero outside the search box."""
    given, centre = sigma.prior.arguments, np.log(sigma.unit)
    function = _entrywise_log_prior(sigma.prior.family, sigma.prior.on, tuple(given))
    arguments = [prior_entries(sigma, value).flatten() for value in given.values()]
    return lambda x: np.where(np.abs(x - centre) <= FAR, function(x, *arguments)[0], -np.inf)


@cache
def _entrywise_log_prior(family: str, on: str, names: tuple[str, ...]) -> Callable[..., Any]:
    log_sigma, arguments = pt.dmatrix(), {name: pt.dvector() for name in names}
    density = Prior(family, on=on).log_density(pt.exp(log_sigma), arguments) + log_sigma
    return compile_graph([log_sigma, *arguments.values()], unchecked([density]))
