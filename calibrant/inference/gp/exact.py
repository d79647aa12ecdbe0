"""The exact solver, by Cholesky factorisation.

A smooth kernel on many rows has few eigenvalues above rounding. The factorisation then stops at that rank.
"""

from abc import abstractmethod
from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy.linalg import blas, lapack

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import add_diagonal, cholesky, log_det, solve_lower
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt
from calibrant.inference.gp.factor import MOST_ENTRIES, Noise, Solver
from calibrant.inference.gp.root import RootFactor

MOST_ROWS = isqrt(MOST_ENTRIES // 2)
"""A gradient holds two square matrices."""
_ROUNDING = 2e-14
"""Of a covariance, as a share of the largest: about the error of the kernels' own exponential."""
_FEWEST_LOW_RANK_ROWS, _ROWS_PER_RANK, _HIGHEST_RANK = 200, 5, 600
_MOST_SIGNAL = 3e6
"""The sum over the rows of variance over noise. Beyond it, low rank would cost a predicted sd its sixth digit."""


@dataclass(frozen=True)
class Exact(Solver):
    """Any kernel and any inputs, in at most n^3 time and n^2 memory."""

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> Solver:
        if len(inputs) > MOST_ROWS:
            raise InputError(
                f"An exact GP on {len(inputs):,} rows needs {16e-9 * len(inputs) ** 2:,.1f} GB, and its "
                f'limit is {MOST_ROWS:,} rows; use solver="ski" for up to three inputs, or solver="fitc".'
            )
        return self

    def factor(self, covariance: Covariance, inputs: Array, noise: Noise) -> "ExactFactor":
        if len(inputs) >= _FEWEST_LOW_RANK_ROWS and covariance.terms.smooth:
            signal = (covariance.diagonal(inputs) / noise).sum()
            most = min(len(inputs) // _ROWS_PER_RANK, _HIGHEST_RANK)
            if signal <= _MOST_SIGNAL and len(features := covariance.features(inputs, _ROUNDING, most)):
                return LowRankFactor(covariance, inputs, noise, features)
        return CholeskyFactor(covariance, inputs, noise)


class ExactFactor(RootFactor):
    """A factor that predicts and differentiates through the whole covariance matrix."""

    method = "exact"

    @abstractmethod
    def lower_inverse(self) -> Array:
        """B^-1 on and below the diagonal, and zeros above."""

    def represent(self, solved: Array) -> Array:
        return solved

    def evaluate(self, weights: Array, points: Array, wrt: Wrt) -> Array:
        return self.covariance.matrix(points, self.inputs, wrt) @ weights

    def gradient(self, solved: Array, copies: int) -> tuple[Array, Noise]:
        weights = blas.dsyrk(0.5, solved, -0.5 * copies, self.lower_inverse().T, overwrite_c=True).T
        return self.covariance.lower_gradient(self.inputs, weights), weights.diagonal().copy()


class CholeskyFactor(ExactFactor):
    def __init__(self, covariance: Covariance, inputs: Array, noise: Noise) -> None:
        self.covariance, self.inputs, self.width = covariance, inputs, len(inputs)
        self.lower = cholesky(add_diagonal(covariance.lower(inputs), noise))
        self.log_det = log_det(self.lower)

    def whiten(self, rhs: Array) -> Array:
        return solve_lower(self.lower, rhs)

    def unwhiten(self, rhs: Array) -> Array:
        return solve_lower(self.lower, rhs, transposed=True)

    def lower_inverse(self) -> Array:
        return lapack.dpotri(self.lower.T)[0].T


class LowRankFactor(ExactFactor):
    """B = S (I + A'A) S, where S holds the noise's sds and A the `features` over them.

    With C C' = I + A A', Andrews' root of the inverse is L^-1 = (I - A' (C + I)'^-1 C^-1 A) S^-1.
    Predictive variances keep their digits under it, which they would not under Woodbury's identity.
    """

    def __init__(self, covariance: Covariance, inputs: Array, noise: Noise, features: Array) -> None:
        self.covariance, self.inputs, self.width = covariance, inputs, len(inputs)
        self._weights = np.full(len(inputs), noise**-0.5)
        self._scaled = features * self._weights
        self._inner = cholesky(add_diagonal(self._scaled @ self._scaled.T, 1.0))
        self._raised = add_diagonal(self._inner.copy(), 1.0)
        self.log_det = log_det(self._inner) - 2 * float(np.log(self._weights).sum())

    def whiten(self, rhs: Array) -> Array:
        return self._shrink((rhs.T * self._weights).T, self._inner, self._raised)

    def unwhiten(self, rhs: Array) -> Array:
        return (self._shrink(rhs, self._raised, self._inner).T * self._weights).T

    def lower_inverse(self) -> Array:
        correction = solve_lower(self._inner, self._scaled * self._weights)
        return add_diagonal(blas.dsyrk(-1.0, correction, trans=True).T, self._weights**2)

    def _shrink(self, rhs: Array, first: Array, second: Array) -> Array:
        along = solve_lower(second, solve_lower(first, self._scaled @ rhs), transposed=True)
        return rhs - (along.T @ self._scaled).T
