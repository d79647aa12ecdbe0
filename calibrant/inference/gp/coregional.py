"""Outputs with covariance tasks[s, t] K[i, j], each with noise of its own, so that they inform one another.

A right-hand side has a row for each value that is seen, output after output. `seen` and `noise` have shape
(outputs, n).
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import (
    SingularCovariance,
    add_diagonal,
    cholesky,
    column_squares,
    inverse,
    log_det,
    solve_lower,
)
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.exact import Exact

_MOST_SEPARATE_OUTPUTS = 5
"""One eigendecomposition costs about as much as a factor and its inverse for each of this many."""
_MOST_SEPARATE_ENTRIES = 200_000_000
_LEAST_STRENGTH = 1e-30


class Coregional(ABC):
    """A factorisation of B, the covariance of all the values that are seen."""

    log_det: float

    @abstractmethod
    def solve(self, rhs: Array) -> Array:
        """B^-1 rhs."""

    @abstractmethod
    def gradient(self, directions: Array) -> tuple[Array, Array, Array]:
        """Of (tr(directions' B directions) - log det B) / 2: in K, in the task covariance, and in `noise`."""

    @abstractmethod
    def explained(self, cross: Array, weights: Array) -> Array:
        """The fall in variance, shape (points, combinations), given k(points, inputs).

        Each column of `weights` is the task covariance times one combination of the outputs.
        """


def shares_axes(seen: Array, noise: Array) -> bool:
    """Whether every output is seen at every input, with one noise level for each output."""
    return bool((seen & (noise == noise[:, :1])).all())


def coregional(covariance: Covariance, inputs: Array, tasks: Array, seen: Array, noise: Array) -> Coregional:
    if not (np.isfinite(tasks).all() and noise.min() > 0):
        raise SingularCovariance
    if not shares_axes(seen, noise):
        return Joint(covariance.matrix(inputs, inputs), tasks, seen, noise)
    few = len(tasks) <= min(_MOST_SEPARATE_OUTPUTS, _MOST_SEPARATE_ENTRIES / len(inputs) ** 2)
    return (BySeparateFactors if few else ByEigenvectors)(covariance, inputs, tasks, noise[:, 0])


class Unmixed(Coregional):
    """In the eigenvectors of the noise-scaled task covariance, the outputs are independent.

    Mix k has covariance B_k = I + strengths[k] K.
    """

    def __init__(self, covariance: Covariance, inputs: Array, tasks: Array, noise: Array) -> None:
        self._covariance, self._inputs, self._tasks, sd = covariance, inputs, tasks, np.sqrt(noise)[:, None]
        strengths, mixes, failed = lapack.dsyev(tasks / (sd * sd.T))
        if failed:
            raise SingularCovariance
        self._strengths, self._mixes = np.maximum(strengths, _LEAST_STRENGTH), mixes / sd
        self.log_det = self._factorise() + len(inputs) * float(np.log(noise).sum())

    @abstractmethod
    def _factorise(self) -> float:
        """Prepare every B_k, and return the sum of their log-determinants."""

    @abstractmethod
    def _solve_each(self, rhs: Array) -> Array:
        """B_k^-1 rhs[k]."""

    @abstractmethod
    def _inverses(self, kernel: Array) -> tuple[Array, Array, Array]:
        """The sum of strengths[k] B_k^-1; and by k, the trace of K B_k^-1 and the diagonal of B_k^-1."""

    @abstractmethod
    def _explained_each(self, cross: Array) -> Array:
        """The diagonal of cross B_k^-1 cross', as column k."""

    def solve(self, rhs: Array) -> Array:
        outputs = len(self._tasks)
        mixed = (self._mixes.T @ rhs.reshape(outputs, -1)).reshape(outputs, len(self._inputs), -1)
        return (self._mixes @ self._solve_each(mixed).reshape(outputs, -1)).reshape(rhs.shape)

    def gradient(self, directions: Array) -> tuple[Array, Array, Array]:
        kernel, mixes = self._covariance.matrix(self._inputs, self._inputs), self._mixes
        summed, traces, diagonals = self._inverses(kernel)
        stack = directions.T.reshape(-1, len(mixes), len(kernel))
        flat = stack.reshape(-1, len(kernel))
        by_kernel = flat.T @ (self._tasks @ stack).reshape(flat.shape) - summed
        by_tasks = ((flat @ kernel).reshape(stack.shape) @ stack.mT).sum(axis=0) - (mixes * traces) @ mixes.T
        return by_kernel / 2, by_tasks / 2, ((stack**2).sum(axis=0) - mixes**2 @ diagonals) / 2

    def explained(self, cross: Array, weights: Array) -> Array:
        return self._explained_each(cross) @ (self._mixes.T @ weights) ** 2


class BySeparateFactors(Unmixed):
    """Each mix is a single-output GP, since B_k / strengths[k] is K plus a noise."""

    def _factorise(self) -> float:
        self._factors = [Exact().factor(self._covariance, self._inputs, 1 / s) for s in self._strengths]
        scaling = len(self._inputs) * float(np.log(self._strengths).sum())
        return scaling + sum(factor.log_det for factor in self._factors)

    def _solve_each(self, rhs: Array) -> Array:
        solved = [factor.solve(part) for factor, part in zip(self._factors, rhs, strict=True)]
        return np.array(solved) / self._strengths[:, None, None]

    def _inverses(self, kernel: Array) -> tuple[Array, Array, Array]:
        summed, traces, diagonals = np.zeros_like(kernel), [], []
        for factor, strength in zip(self._factors, self._strengths, strict=True):
            summed += (lower := factor.lower_inverse())
            traces.append((2 * np.vdot(lower, kernel) - lower.diagonal() @ kernel.diagonal()) / strength)
            diagonals.append(lower.diagonal() / strength)
        return add_diagonal(summed + summed.T, -summed.diagonal()), np.array(traces), np.array(diagonals)

    def _explained_each(self, cross: Array) -> Array:
        return (
            np.transpose([column_squares(each.whiten(cross.T)) for each in self._factors]) / self._strengths
        )


class ByEigenvectors(Unmixed):
    """The eigenvectors of K make every B_k diagonal, at a cost that does not grow with the outputs."""

    def _factorise(self) -> float:
        kernel = self._covariance.lower(self._inputs)
        if not np.isfinite(kernel).all():
            raise SingularCovariance
        values, self._vectors = np.linalg.eigh(kernel)
        self._values = np.maximum(values, 0.0)
        self._precision = 1 / (1 + np.outer(self._strengths, self._values))
        return -float(np.log(self._precision).sum())

    def _solve_each(self, rhs: Array) -> Array:
        rotated = np.tensordot(rhs, self._vectors, (1, 0)) * self._precision[:, None]
        return np.tensordot(rotated, self._vectors, (2, 1)).mT

    def _inverses(self, kernel: Array) -> tuple[Array, Array, Array]:
        vectors, precision = self._vectors, self._precision
        summed = (vectors * (self._strengths @ precision)) @ vectors.T
        return summed, precision @ self._values, precision @ vectors.T**2

    def _explained_each(self, cross: Array) -> Array:
        return (cross @ self._vectors) ** 2 @ self._precision.T


class Joint(Coregional):
    """For any pattern of missing values and any noise, at the cube of the number of values seen."""

    def __init__(self, kernel: Array, tasks: Array, seen: Array, noise: Array) -> None:
        self._seen, (self._outputs, self._rows) = seen, np.nonzero(seen)
        self._kernel = kernel.take(self._rows, 0).take(self._rows, 1)
        self._tasks = tasks.take(self._outputs, 0).take(self._outputs, 1)
        self._lower = cholesky(add_diagonal(self._kernel * self._tasks, noise[seen]))
        self.log_det = log_det(self._lower)

    def solve(self, rhs: Array) -> Array:
        return solve_lower(self._lower, solve_lower(self._lower, rhs), transposed=True)

    def gradient(self, directions: Array) -> tuple[Array, Array, Array]:
        weights = (directions @ directions.T - inverse(self._lower)) / 2
        by_noise = np.zeros(self._seen.shape)
        by_noise[self._seen] = weights.diagonal()
        by_kernel = _sum_blocks(weights * self._tasks, self._rows, by_noise.shape[1])
        return by_kernel, _sum_blocks(weights * self._kernel, self._outputs, len(by_noise)), by_noise

    def explained(self, cross: Array, weights: Array) -> Array:
        roots = (solve_lower(self._lower, (cross[:, self._rows] * own[self._outputs]).T) for own in weights.T)
        return np.column_stack([column_squares(root) for root in roots])


def _sum_blocks(matrix: Array, groups: Array, count: int) -> Array:
    return np.bincount(np.add.outer(groups * count, groups).ravel(), matrix.ravel(), count**2).reshape(
        count, count
    )
