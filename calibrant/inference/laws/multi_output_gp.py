"""Observations of several correlated Gaussian processes on the same inputs."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.gp.algebra import SingularCovariance, covariance_root
from calibrant.inference.gp.coregional import Coregional, coregional
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.factor import RESOLUTION
from calibrant.inference.gp.kernel import Kernel
from calibrant.inference.gp.solution import Solution
from calibrant.inference.laws.base import Gradient, Law

_CHUNK = 1024
_NUGGET = 1e-10
"""The least noise variance, as a share of scale^2."""


@dataclass(frozen=True, eq=False)
class MultiOutputLaw(Law):
    """y[i, s] = mean[s] + f_s(inputs[i]) + e[i, s], with cov(f_s(x), f_t(z)) = tasks[s, t] kernel(x, z).

    `tasks` has sds `scale`, and the `partial` correlations of the pairs (0, 1), (0, 2), ..., (1, 2), ...
    The e are independent and normal, with variance known + noise[s]^2; `known` is a scalar or like y.
    Given `mean_sd`, the means are normal around `mean`, and the density has them integrated out.
    """

    kernel: Kernel
    theta: Tensor
    inputs: Tensor
    scale: Tensor
    partial: Tensor
    mean: Tensor
    noise: Tensor
    known: Tensor
    mean_sd: Array | None = None

    @cached_property
    def tasks(self) -> Array:
        root = self.scale[:, None] * self._partials * self._left
        return root @ root.T

    def log_density(self, y: Array) -> float:
        try:
            return self._solve(y).log_density
        except SingularCovariance:
            return -np.inf

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        try:
            solution = self._solve(y)
        except SingularCovariance:
            return -np.inf, {}
        by_kernel, by_tasks, by_variance = solution.factor.gradient(solution.directions)
        by_variance = by_variance.T / self._variance
        by_log_scale = 2 * (by_tasks * self.tasks).sum(axis=1) + 2 * self._floor**2 * by_variance.sum(axis=0)
        return solution.log_density, {
            "theta": self._covariance.lower_gradient(self.inputs, by_kernel),
            "scale": by_log_scale / self.scale,
            "partial": self._pull_partials(by_tasks * np.outer(self.scale, self.scale)),
            "mean": _as_table(solution.solved, y).sum(axis=0),
            "noise": 2 * self.noise * (by_variance * (self.known + self.noise**2)).sum(axis=0),
        }

    def log_density_terms(self, y: Array) -> Array:
        """NaN: the density is not factorised row by row."""
        return np.full(len(y), np.nan)

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        signal, errors = rng.standard_normal((2, *self._variance.shape))
        root = covariance_root(self._covariance.matrix(self.inputs, self.inputs))
        return self.mean + root.T @ signal @ covariance_root(self.tasks) + np.sqrt(self._variance) * errors

    def predict(self, y: Array, points: Array, combinations: Array) -> tuple[Array, Array]:
        """Means and sds, shape (points, k), of mean + f weighted by each of k columns of `combinations`."""
        solution, weights = self._solve(y), self.tasks @ combinations
        solved = _as_table(solution.solved, y) @ weights
        mean, variance = np.empty((2, len(points), combinations.shape[1]))
        for start in range(0, len(points), _CHUNK):
            rows = slice(start, start + _CHUNK)
            cross, own = (
                self._covariance.matrix(points[rows], self.inputs),
                self._covariance.diagonal(points[rows]),
            )
            mean[rows] = self.mean @ combinations + cross @ solved
            explained = solution.factor.explained(cross, weights)
            left = np.outer(own, (combinations * weights).sum(axis=0)) - explained
            variance[rows] = np.maximum(
                left, RESOLUTION * np.outer(own, self.tasks.diagonal() @ combinations**2)
            )
        return mean, np.sqrt(variance)

    def draw_means(self, y: Array, normals: Array) -> tuple[Array, Array]:
        """For each row of standard `normals`, means from their posterior, and the density of y given them."""
        solution = self._solve(y)
        shifts = solution.coefficients.T + normals @ solution.spread.T
        # Bayes' rule: the likelihood is the evidence times the posterior over the prior.
        log_ratio = (shifts**2 - normals**2).sum(axis=1) / 2 - np.log(solution.spread.diagonal()).sum()
        return self.mean + self.mean_sd * shifts, solution.log_density + log_ratio

    @property
    def _covariance(self) -> Covariance:
        return self.kernel.at(self.theta, self.inputs.shape[1])

    @property
    def _floor(self) -> Array:
        return _NUGGET * self.scale**2

    @cached_property
    def _variance(self) -> Array:
        return np.full((len(self.inputs), len(self.scale)), np.hypot(self.known + self.noise**2, self._floor))

    @cached_property
    def _partials(self) -> Array:
        """Below a diagonal of ones. Times `_left`, this is the Cholesky factor of the correlations."""
        matrix = np.eye(len(self.scale))
        matrix.T[_pairs(len(matrix))] = self.partial
        return matrix

    @cached_property
    def _left(self) -> Array:
        """The sd that each output has left once the outputs before each column are known."""
        shares = np.ones(self._partials.shape)
        shares.T[_pairs(len(shares))] = np.sqrt(1 - self.partial**2)
        return shares.cumprod(axis=1) / shares

    def _pull_partials(self, by_correlation: Array) -> Array:
        root, pairs = self._partials * self._left, _pairs(len(self.scale))
        by_root = 2 * by_correlation @ root
        later = (by_root * root) @ np.tri(len(root), k=-1)
        return (by_root * self._left).T[pairs] - later.T[pairs] * self.partial / (1 - self.partial**2)

    def _solve(self, y: Array) -> Solution[Coregional]:
        seen = ~np.isnan(y.T)
        factor = coregional(self._covariance, self.inputs, self.tasks, seen, self._variance.T)
        regressors = None if self.mean_sd is None else np.diag(self.mean_sd).repeat(seen.sum(axis=1), axis=0)
        return Solution(factor, (y - self.mean).T[seen][:, None], regressors)


@cache
def _pairs(outputs: int) -> tuple[Array, ...]:
    return np.triu_indices(outputs, 1)


def _as_table(column: Array, y: Array) -> Array:
    """Values that run output after output, in the shape of y and with zeros where it is missing."""
    table = np.zeros(y.shape)
    table.T[~np.isnan(y.T)] = column[:, 0]
    return table
