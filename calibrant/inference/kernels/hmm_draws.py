"""The conditional draws that the Gibbs sweeps of several emission families share."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel


class SdPrior(NamedTuple):
    """log sd is normal, and sd lies above `least`."""

    centre: float
    width: float
    least: float


@helper
def log_normal_kernel(x: float, centre: float, width: float) -> float:
    return -0.5 * ((x - centre) / width) ** 2


@helper
def log_sd_density(prior: SdPrior, sd: float) -> float:
    """The prior of log sd, up to a constant."""
    return log_normal_kernel(math.log(sd), prior.centre, prior.width) if sd > prior.least else -np.inf


@helper
def accepts(gain: float, rng: np.random.Generator) -> bool:
    """Metropolis's rule, which refuses NaN."""
    return math.log(rng.random()) < gain


@helper
def wide_step(rng: np.random.Generator) -> float:
    """A symmetric step on a log scale, whose size varies at random so that it needs no tuning."""
    return rng.standard_normal() * 2.0 * 0.03 ** rng.random()


@kernel
def draw_dirichlet(rows: Array, rng: np.random.Generator) -> None:
    """Replace each row of concentrations by a draw."""
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            rows[i, j] = rng.standard_gamma(rows[i, j])
            total += rows[i, j]
        for j in range(rows.shape[1]):
            rows[i, j] /= total


@kernel
def draw_sd(sd: float, count: float, squares: float, prior: SdPrior, rng: np.random.Generator) -> float:
    """A slice-sampling step on log sd, shrinking from a bracket several conditional sds wide."""

    def log_density(x: float) -> float:
        return -count * x - 0.5 * squares * math.exp(-2 * x) + log_normal_kernel(x, prior.centre, prior.width)

    now, width = math.log(sd), 10 / math.sqrt(2 * count + prior.width**-2)
    level, low = log_density(now) + math.log(rng.random()), now - width * rng.random()
    low, high = max(low, min(now, math.log(prior.least))), low + width
    while high - low > 1e-13:
        trial = low + (high - low) * rng.random()
        if log_density(trial) > level:
            return math.exp(trial)
        low, high = (trial, high) if trial < now else (low, trial)
    return sd


@kernel
def factor(matrix: Array) -> None:
    """Replace the lower triangle by its Cholesky factor."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(rest) if i == j else rest / matrix[j, j]


@kernel
def draw_normal(precision: Array, slope: Array, rng: np.random.Generator) -> None:
    """Replace `slope` by a draw with log-density slope x - x precision x / 2, from the lower triangle."""
    size = len(slope)
    factor(precision)
    for i in range(size):
        for j in range(i):
            slope[i] -= precision[i, j] * slope[j]
        slope[i] /= precision[i, i]
    for i in range(size - 1, -1, -1):
        slope[i] += rng.standard_normal()
        for j in range(i + 1, size):
            slope[i] -= precision[j, i] * slope[j]
        slope[i] /= precision[i, i]


@kernel
def spread(emission: Array, column: int, shares: Array, new_shares: Array, stretch: float) -> float:
    """Stretch the regimes' gaps in a column, and keep its long-run average. Returns the log-Jacobian."""
    average = new_average = 0.0
    for i in range(len(shares)):
        average += shares[i] * emission[i, column]
        new_average += new_shares[i] * emission[i, column]
    for i in range(len(shares)):
        emission[i, column] = average + stretch * (emission[i, column] - new_average)
    return (len(shares) - 1) * math.log(stretch)
