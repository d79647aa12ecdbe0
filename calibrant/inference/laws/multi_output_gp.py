"""Observations of several correlated Gaussian processes on the same inputs."""

from dataclasses import dataclass

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.gp.coregional import Coregional, coregional
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.factor import RESOLUTION, SingularCovariance
from calibrant.inference.gp.kernel import Kernel
from calibrant.inference.gp.process import covariance_root
from calibrant.inference.laws.base import Gradient, Law

_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class MultiOutputLaw(Law):
    """y[i, s] = mean[s] + f_s(inputs[i]) + e[i, s], with cov(f_s(x), f_t(z)) = tasks[s, t] kernel(x, z).

    The e are independent and normal, with variances `noise` of the shape of y.
    """

    kernel: Kernel
    theta: Tensor
    inputs: Tensor
    tasks: Tensor
    mean: Tensor
    noise: Tensor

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
        by_kernel, by_tasks, by_noise = solution.gradient()
        return solution.log_density, {
            "theta": self._covariance.lower_gradient(self.inputs, by_kernel),
            "tasks": by_tasks,
            "mean": solution.solved.sum(axis=0),
            "noise": by_noise,
        }

    def log_density_terms(self, y: Array) -> Array:
        """NaN: the density is not factorised row by row."""
        return np.full(len(y), np.nan)

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        signal, errors = rng.standard_normal((2, *self.noise.shape))
        root = covariance_root(self._covariance.matrix(self.inputs, self.inputs))
        return self.mean + root.T @ signal @ covariance_root(self.tasks) + np.sqrt(self.noise) * errors

    def predict(self, y: Array, points: Array, combinations: Array) -> tuple[Array, Array]:
        """Means and sds, shape (points, k), of mean + f weighted by each of k columns of `combinations`."""
        solution, weights = self._solve(y), self.tasks @ combinations
        mean, variance = np.empty((2, len(points), combinations.shape[1]))
        for start in range(0, len(points), _CHUNK):
            rows = slice(start, start + _CHUNK)
            cross, own = (
                self._covariance.matrix(points[rows], self.inputs),
                self._covariance.diagonal(points[rows]),
            )
            mean[rows] = self.mean @ combinations + cross @ solution.solved @ weights
            left = np.outer(own, (combinations * weights).sum(axis=0)) - solution.explained(cross, weights)
            variance[rows] = np.maximum(
                left, RESOLUTION * np.outer(own, self.tasks.diagonal() @ combinations**2)
            )
        return mean, np.sqrt(variance)

    @property
    def _covariance(self) -> Covariance:
        return self.kernel.at(self.theta, self.inputs.shape[1])

    def _solve(self, y: Array) -> Coregional:
        return coregional(
            self._covariance.matrix(self.inputs, self.inputs), self.tasks, y - self.mean, self.noise
        )
