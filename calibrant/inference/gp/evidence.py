"""The marginal likelihood of a zero-mean GP, and its gradient.

Linear terms of the kernel are taken out as regressors, K = B + Phi Phi', and put back by Woodbury's
identity. So every solver takes a linear trend, and a steep trend costs the rest no precision.
"""

from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance, Wrt
from calibrant.inference.gp.factor import Factor, Noise, Solver
from calibrant.inference.gp.kernel import Plan
from calibrant.inference.gp.solution import Solution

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


class Evidence(Solution[Factor]):
    """Checked rows under given hyperparameters. `y` has shape (n, outputs), with independent columns."""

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
        self._theta, self._noise, self._nugget = theta, noise, nugget
        self.plan, self.inputs = plan, inputs
        self._amplitudes = (plan.curved if len(plan.curved.table) else plan.terms).amplitudes
        self.floor = nugget * float(theta[self._amplitudes] @ theta[self._amplitudes])
        self.noise = np.hypot(noise, self.floor)
        covariance = Covariance(plan.curved, theta)
        factor = factor or solver.choose(plan.curved, inputs, noise).factor(covariance, inputs, self.noise)
        self.trend = Trend(plan, theta) if len(plan.regressors) else None
        super().__init__(factor, y, self.trend.at(inputs) if self.trend else None)

    def gradient(self) -> Slopes:
        by_theta, by_noise = self.factor.gradient(self.directions, self._copies)
        if self.trend:
            learned = 1 - (self.spread**2).sum(axis=1)
            by_theta += self.trend.gradient((self.coefficients**2).sum(axis=1) - self._copies * learned)
        by_noise = by_noise if np.ndim(self.noise) else np.sum(by_noise)
        by_floor = np.sum(by_noise * (self.floor / self.noise))
        by_theta[self._amplitudes] += 2 * self._nugget * by_floor * self._theta[self._amplitudes]
        return Slopes(by_theta, by_noise * (self._noise / self.noise), self.solved)
