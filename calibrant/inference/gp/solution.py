"""A normal density whose covariance is a factorised matrix plus a few regressors, by Woodbury's identity."""

from typing import Protocol

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import add_diagonal, cholesky, log_det, solve_lower

_LOG_TWO_PI = float(np.log(2 * np.pi))


class Solvable(Protocol):
    log_det: float

    def solve(self, rhs: Array) -> Array: ...


class Solution[B: Solvable]:
    """Independent columns y ~ N(0, K), where K = B + Phi Phi' for `regressors` Phi, and `factor` solves B.

    `solved` is K^-1 y. The regressors' standard normal coefficients have posterior mean `coefficients` and
    covariance `spread` times its transpose, and K^-1 = B^-1 - `leverage` times its transpose.
    """

    def __init__(self, factor: B, y: Array, regressors: Array | None) -> None:
        self.factor, self.log_det, self._copies = factor, factor.log_det, y.shape[1]
        if regressors is None:
            self.solved, self.leverage = factor.solve(y), y[:, :0]
            self.quadratic = float(np.vdot(y, self.solved))
        else:
            self._regress(regressors, y)
        self.log_density = -0.5 * (self.quadratic + self._copies * self.log_det + y.size * _LOG_TWO_PI)

    def _regress(self, regressors: Array, y: Array) -> None:
        both = self.factor.solve(np.concatenate([y, regressors], axis=1))
        solved, solved_regressors = both[:, : self._copies], both[:, self._copies :]
        lower = cholesky(add_diagonal(regressors.T @ solved_regressors, 1.0))
        self.spread = solve_lower(lower, np.eye(len(lower)), transposed=True)
        self.leverage = solved_regressors @ self.spread
        self.coefficients = self.spread @ (self.leverage.T @ y)
        self.solved = solved - solved_regressors @ self.coefficients
        self.log_det += log_det(lower)
        residual = y - regressors @ self.coefficients
        self.quadratic = float(np.vdot(residual, self.solved) + np.vdot(self.coefficients, self.coefficients))

    @property
    def directions(self) -> Array:
        """A, such that the log-density's gradient in B is (A A' - columns of y times B^-1) / 2."""
        return np.hstack([self.solved, np.sqrt(self._copies) * self.leverage])

    def solve(self, rhs: Array) -> Array:
        """K^-1 rhs."""
        return self.factor.solve(rhs) - self.leverage @ (self.leverage.T @ rhs)
