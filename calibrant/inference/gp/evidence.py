"""The marginal likelihood of a zero-mean GP, and its gradient.

Linear terms of the kernel are taken out as regressors, K = B + Phi Phi', and put back by Woodbury's
identity. So every solver takes a linear trend, and a steep trend costs the rest no precision.
"""

from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance, Wrt
from calibrant.inference.gp.factor import Factor, Noise, Solver, add_diagonal, cholesky, log_det, solve_lower
from calibrant.inference.gp.kernel import Plan

NUGGET = 1e-12
"""The least noise variance, as a share of the squared amplitudes. Below it rounding would rule."""


class Slopes(NamedTuple):
    """A log-density's gradient. `noise` has the shape of the noise, and `mean` that of y."""

    theta: Array
    noise: Noise
    mean: Array


class Trend:
    """The regressors Phi of a kernel's linear terms, scaled to standard normal coefficients."""

    def __init__(self, plan: Plan, theta: Array) -> None:
        columns, self._amplitudes, self._scales = plan.regressors.T
        self._theta, self.size, self._sloped = theta, len(columns), columns >= 0
        sizes = theta[self._amplitudes] / np.where(self._sloped, theta[self._scales], 1.0)
        self.intercepts = np.where(self._sloped, 0.0, sizes)
        self.slopes = (np.arange(plan.terms.columns)[:, None] == columns) * sizes

    def at(self, points: Array, wrt: Wrt = ()) -> Array:
        if not wrt:
            return points @ self.slopes + self.intercepts
        return np.tile(self.slopes[wrt[0]] * (len(wrt) == 1), (len(points), 1))

    def gradient(self, by_log_size: Array) -> Array:
        size = len(self._theta)
        shrinking = np.bincount(self._scales[self._sloped], by_log_size[self._sloped], size)
        return (np.bincount(self._amplitudes, by_log_size, size) - shrinking) / self._theta


class Evidence:
    """Checked rows under given hyperparameters. `y` has shape (n, outputs), with independent columns.

    `solved` is K^-1 y. With a trend, its coefficients have posterior mean `coefficients` and covariance
    `spread` times its transpose, and K^-1 = B^-1 - `leverage` times its transpose.
    """

    def __init__(
        self,
        plan: Plan,
        theta: Array,
        inputs: Array,
        y: Array,
        noise: Noise,
        solver: Solver,
        nugget: float = NUGGET,
        factor: Factor | None = None,
    ) -> None:
        self._theta, self._noise, self._nugget, self._copies = theta, noise, nugget, y.shape[1]
        self.plan, self.inputs = plan, inputs
        self._amplitudes = (plan.curved if len(plan.curved.table) else plan.terms).amplitudes
        self.floor = nugget * float(theta[self._amplitudes] @ theta[self._amplitudes])
        self.noise = np.hypot(noise, self.floor)
        covariance = Covariance(plan.curved, theta)
        self.factor = factor or solver.choose(plan.curved, inputs, noise).factor(
            covariance, inputs, self.noise
        )
        self.trend = Trend(plan, theta) if len(plan.regressors) else None
        self.log_det = self.factor.log_det
        if self.trend is None:
            self.solved, self.leverage = self.factor.solve(y), y[:, :0]
            self.quadratic = float(np.vdot(y, self.solved))
        else:
            self._regress(self.trend.at(inputs), y)
        self.log_density = -0.5 * (self.quadratic + self._copies * self.log_det + y.size * np.log(2 * np.pi))

    def _regress(self, regressors: Array, y: Array) -> None:
        both = self.factor.solve(np.hstack([y, regressors]))
        solved, solved_regressors = both[:, : self._copies], both[:, self._copies :]
        lower = cholesky(add_diagonal(regressors.T @ solved_regressors, 1.0))
        self.spread = solve_lower(lower, np.eye(len(lower)), transposed=True)
        self.leverage = solved_regressors @ self.spread
        self.coefficients = self.spread @ (self.leverage.T @ y)
        self.solved = solved - solved_regressors @ self.coefficients
        self.log_det += log_det(lower)
        residual = y - regressors @ self.coefficients
        self.quadratic = float(np.vdot(residual, self.solved) + np.vdot(self.coefficients, self.coefficients))

    def solve(self, rhs: Array) -> Array:
        """K^-1 rhs, with the noise and the trend in K."""
        return self.factor.solve(rhs) - self.leverage @ (self.leverage.T @ rhs)

    def gradient(self) -> Slopes:
        directions = self.solved
        if self.trend:
            directions = np.hstack([self.solved, np.sqrt(self._copies) * self.leverage])
        by_theta, by_noise = self.factor.gradient(directions, self._copies)
        if self.trend:
            learned = 1 - (self.spread**2).sum(axis=1)
            by_theta += self.trend.gradient((self.coefficients**2).sum(axis=1) - self._copies * learned)
        by_noise = by_noise if np.ndim(self.noise) else np.sum(by_noise)
        by_floor = np.sum(by_noise * (self.floor / self.noise))
        by_theta[self._amplitudes] += 2 * self._nugget * by_floor * self._theta[self._amplitudes]
        return Slopes(by_theta, by_noise * (self._noise / self.noise), self.solved)
