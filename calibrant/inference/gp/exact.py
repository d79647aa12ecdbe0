"""The exact solver, by Cholesky factorisation, and rows added to any exact factor.

A smooth kernel on many rows has few eigenvalues above rounding. The factorisation then stops at that rank.
"""

from abc import abstractmethod
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt
from calibrant.inference.gp.factor import (
    MOST_ENTRIES,
    Factor,
    Noise,
    Solver,
    add_diagonal,
    cholesky,
    column_squares,
    log_det,
    solve_lower,
)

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


class RootFactor(Factor):
    """B = L L' exactly, for an L that is cheap to invert."""

    inputs: Array

    @abstractmethod
    def whiten(self, rhs: Array) -> Array:
        """L^-1 rhs."""

    @abstractmethod
    def unwhiten(self, rhs: Array) -> Array:
        """L'^-1 rhs."""

    def solve(self, rhs: Array) -> Array:
        return self.unwhiten(self.whiten(rhs))

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        return self.whiten(self.covariance.matrix(points, self.inputs, wrt).T), np.empty((0, len(points)))

    def inverse_diagonal(self) -> Array:
        return column_squares(self.whiten(np.eye(len(self.inputs))))

    def extend(self, points: Array, noise: Array) -> Factor:
        empty = BorderedFactor(self, points[:0], np.empty((len(self.inputs), 0)), np.empty((0, 0)))
        return empty.extend(points, noise)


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


class BorderedFactor(RootFactor):
    """A factor with rows added: L = [[base, 0], [bridge', corner]]. The base keeps its speed."""

    def __init__(self, base: RootFactor, added: Array, bridge: Array, corner: Array) -> None:
        self._base, self._added, self._bridge, self._corner = base, added, bridge, corner
        self.method, self.covariance = base.method, base.covariance
        self.inputs = np.concatenate([base.inputs, added])
        self.log_det, self.width = base.log_det + log_det(corner), len(self.inputs)
        self._split = len(base.inputs)

    def extend(self, points: Array, noise: Array) -> Factor:
        links = self.roots(points, ())[0]
        old, size = len(self._added), len(self._added) + len(points)
        corner = np.zeros((size, size))
        corner[:old, :old], corner[old:, :old] = self._corner, links[self._split :].T
        corner[old:, old:] = cholesky(add_diagonal(self.covariance.lower(points) - links.T @ links, noise))
        bridge = np.hstack([self._bridge, links[: self._split]])
        return BorderedFactor(self._base, np.concatenate([self._added, points]), bridge, corner)

    def whiten(self, rhs: Array) -> Array:
        top = self._base.whiten(rhs[: self._split])
        return self._below(top, rhs[self._split :])

    def unwhiten(self, rhs: Array) -> Array:
        bottom = solve_lower(self._corner, rhs[self._split :], transposed=True)
        return np.concatenate([self._base.unwhiten(rhs[: self._split] - self._bridge @ bottom), bottom])

    def represent(self, solved: Array) -> tuple[Any, Array]:
        return self._base.represent(solved[: self._split]), solved[self._split :]

    def evaluate(self, weights: tuple[Any, Array], points: Array, wrt: Wrt) -> Array:
        added = self.covariance.matrix(points, self._added, wrt) @ weights[1]
        return self._base.evaluate(weights[0], points, wrt) + added

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        top, nothing = self._base.roots(points, wrt)
        return self._below(top, self.covariance.matrix(self._added, points, (), wrt)), nothing

    def _below(self, top: Array, rhs: Array) -> Array:
        """The whitened rows `top` of the base, followed by those of the border."""
        if not len(rhs):
            return top
        return np.concatenate([top, solve_lower(self._corner, rhs - self._bridge.T @ top)])
