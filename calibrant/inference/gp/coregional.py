"""Outputs with covariance tasks[s, t] K[i, j], each with noise of its own, so that they inform one another.

`solved` is the inverse covariance times y, with shape (n, outputs) and zeros where y is missing.
"""

from abc import ABC, abstractmethod

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.factor import (
    SingularCovariance,
    add_diagonal,
    cholesky,
    column_squares,
    inverse,
    log_det,
    solve_lower,
)


class Coregional(ABC):
    solved: Array
    log_density: float

    @abstractmethod
    def gradient(self) -> tuple[Array, Array, Array]:
        """Of the log-density: in K, in the task covariance, and in the noise variance of each value."""

    @abstractmethod
    def explained(self, cross: Array, weights: Array) -> Array:
        """The fall in variance, shape (points, combinations), given k(points, inputs).

        Each column of `weights` is the task covariance times one combination of the outputs.
        """


def shares_axes(y: Array, noise: Array) -> bool:
    """Whether every output is seen at every input, with one noise level for each output."""
    return not np.isnan(y).any() and bool((noise == noise[0]).all())


def coregional(kernel: Array, tasks: Array, y: Array, noise: Array) -> Coregional:
    if not (np.isfinite(kernel).all() and np.isfinite(tasks).all() and (noise > 0).all()):
        raise SingularCovariance
    return (ByEigenvectors if shares_axes(y, noise) else ByCholesky)(kernel, tasks, y, noise)


class ByEigenvectors(Coregional):
    """In the eigenvectors of K and of the noise-scaled task covariance all is diagonal: n^3 + outputs^3."""

    def __init__(self, kernel: Array, tasks: Array, y: Array, noise: Array) -> None:
        self._kernel, self._tasks, sd = kernel, tasks, np.sqrt(noise[0])
        values, self._vectors = np.linalg.eigh(kernel)
        strengths, mixes = np.linalg.eigh(tasks / np.outer(sd, sd))
        self._values, self._strengths = np.maximum(values, 0.0), np.maximum(strengths, 0.0)
        self._mixes, self._precision = mixes / sd[:, None], 1 / (1 + np.outer(self._values, self._strengths))
        rotated = self._vectors.T @ y @ self._mixes
        self.solved = self._vectors @ (self._precision * rotated) @ self._mixes.T
        terms = self._precision * rotated**2 + np.log(2 * np.pi * noise / self._precision)
        self.log_density = -0.5 * float(terms.sum())

    def gradient(self) -> tuple[Array, Array, Array]:
        solved, vectors, mixes, precision = self.solved, self._vectors, self._mixes, self._precision
        by_kernel = solved @ self._tasks @ solved.T - (vectors * (precision @ self._strengths)) @ vectors.T
        by_tasks = solved.T @ self._kernel @ solved - (mixes * (self._values @ precision)) @ mixes.T
        return by_kernel / 2, by_tasks / 2, (solved**2 - vectors**2 @ precision @ mixes.T**2) / 2

    def explained(self, cross: Array, weights: Array) -> Array:
        return (cross @ self._vectors) ** 2 @ self._precision @ (self._mixes.T @ weights) ** 2


class ByCholesky(Coregional):
    """For any pattern of missing values and any noise, at the cube of the number of values seen."""

    def __init__(self, kernel: Array, tasks: Array, y: Array, noise: Array) -> None:
        self._seen = rows, outputs = np.nonzero(~np.isnan(y))
        self._kernel, self._tasks = kernel[np.ix_(rows, rows)], tasks[np.ix_(outputs, outputs)]
        self._lower = cholesky(add_diagonal(self._kernel * self._tasks, noise[self._seen]))
        whitened, self.solved = solve_lower(self._lower, y[self._seen]), np.zeros_like(y)
        self.solved[self._seen] = solve_lower(self._lower, whitened, transposed=True)
        self.log_density = -0.5 * (whitened @ whitened + log_det(self._lower) + len(rows) * np.log(2 * np.pi))

    def gradient(self) -> tuple[Array, Array, Array]:
        solved = self.solved[self._seen]
        weights = (np.outer(solved, solved) - inverse(self._lower)) / 2
        by_noise = np.zeros_like(self.solved)
        by_noise[self._seen] = weights.diagonal()
        by_kernel = _sum_blocks(weights * self._tasks, self._seen[0], len(by_noise))
        return by_kernel, _sum_blocks(weights * self._kernel, self._seen[1], by_noise.shape[1]), by_noise

    def explained(self, cross: Array, weights: Array) -> Array:
        rows, outputs = self._seen
        roots = (solve_lower(self._lower, (cross[:, rows] * own[outputs]).T) for own in weights.T)
        return np.column_stack([column_squares(root) for root in roots])


def _sum_blocks(matrix: Array, groups: Array, count: int) -> Array:
    return np.bincount(np.add.outer(groups * count, groups).ravel(), matrix.ravel(), count**2).reshape(
        count, count
    )
