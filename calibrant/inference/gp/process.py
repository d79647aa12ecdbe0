"""A Gaussian process conditioned on data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.inference.gp.algebra import SingularCovariance, column_squares, covariance_root
from calibrant.inference.gp.checks import as_points, as_rows, refuse_conflicts
from calibrant.inference.gp.covariance import Wrt
from calibrant.inference.gp.evidence import NUGGET, Evidence
from calibrant.inference.gp.factor import RESOLUTION, Factor, Shortcut, Solver
from calibrant.inference.gp.kernel import Kernel
from calibrant.inference.gp.solvers import AUTO, as_solver

MOST_JOINT = 10_000
MOST_DRAWN = 200_000_000
_NO_SDS = np.empty(0)
_CHUNK = 65_536
"""Numbers held at once in a prediction: few enough to stay in the processor's cache."""


class GP:
    """f ~ GP(0, kernel), given y = f(X) + e, where e is normal with variance `noise`. Immutable.

    X has shape (n, d). y has shape (n,), or (n, outputs) for functions that share the hyperparameters.
    Predictions are of f itself, or of its derivative in the columns `wrt`. The noise is held above
    `nugget` times the squared amplitudes, by the root of the sum of their squares.
    """

    def __init__(
        self,
        kernel: Kernel,
        theta: Any,
        X: Any,
        y: Any,
        noise: Any = 0.0,
        solver: Solver | str = AUTO,
        *,
        nugget: float = NUGGET,
        factor: Factor | None = None,
    ) -> None:
        self.X, self.y, self.noise = as_rows(X, y, noise)
        self.kernel, self.solver, self.nugget = kernel, as_solver(solver), nugget
        self.theta, self._plan = as_floats(theta, "theta"), kernel.plan(self.X.shape[1])
        if self.theta.shape != (self._plan.size,) or not ((self.theta > 0) & (self.theta < np.inf)).all():
            raise InputError(
                f"theta must be {self._plan.size} positive numbers, for {', '.join(kernel.names)}, "
                f"not {self.theta}."
            )
        refuse_conflicts(self.X, self.y, self.noise)
        outputs = self.y.reshape(len(self.X), -1)
        self.evidence = Evidence(
            self._plan, self.theta, self.X, outputs, self.noise, self.solver, nugget, factor
        )
        self._factor, self._trend = self.evidence.factor, self.evidence.trend
        self._allowed: set[Wrt] = {()}

    @property
    def method(self) -> str:
        """The solver that was used."""
        return self._factor.method

    @property
    def caveats(self) -> list[str]:
        """Where an approximate solver falls short, in sentences."""
        return self._factor.caveats

    @property
    def log_density(self) -> float:
        """The log marginal likelihood, all constants included."""
        return self.evidence.log_density

    @property
    def params(self) -> dict[str, Any]:
        return self.kernel.unpack(self.theta, self.X.shape[1])

    def __repr__(self) -> str:
        return f"GP({self.kernel}) on {len(self.X):,} points, by the {self.method} solver"

    def mean(self, points: Any, wrt: Wrt = ()) -> Array:
        points, wrt = self._read(points, wrt)
        mean = np.empty((len(points), *self.y.shape[1:]))
        if not wrt and self._shortcut:
            self._shortcut(points, mean if mean.ndim > 1 else mean[:, None], _NO_SDS)
            return mean
        for rows in self._chunks(points):
            mean[rows] = self._mean(points[rows], wrt)
        return mean

    def predict(self, points: Any, wrt: Wrt = ()) -> tuple[Array, Array]:
        """The mean and the sd. The sd is never below what rounding lets it resolve."""
        points, wrt = self._read(points, wrt)
        mean, sd = np.empty((len(points), *self.y.shape[1:])), np.empty(len(points))
        if not wrt and self._shortcut:
            self._shortcut(points, mean if mean.ndim > 1 else mean[:, None], sd)
            return mean, sd
        for rows in self._chunks(points):
            chunk = points[rows]
            mean[rows], prior = self._mean(chunk, wrt), self._factor.covariance.diagonal(chunk, wrt)
            variance = np.maximum(prior - self._factor.explained(chunk, wrt), RESOLUTION * prior)
            if self._trend:
                variance += column_squares(self._trend_root(chunk, wrt))
            sd[rows] = np.sqrt(variance)
        return mean, sd

    def joint(self, points: Any, wrts: Sequence[Wrt] = ((),)) -> tuple[Array, Array]:
        """The mean and covariance of the points under the first of `wrts`, then the next, and so on."""
        points, wrts = self._read(points, ())[0], [self._read(points, wrt)[1] for wrt in wrts]
        check_count("The number of values taken jointly", len(points) * len(wrts), 1, MOST_JOINT)
        removed, added = map(np.hstack, zip(*(self._factor.roots(points, wrt) for wrt in wrts), strict=True))
        if self._trend:
            added = np.vstack([added, np.hstack([self._trend_root(points, wrt) for wrt in wrts])])
        prior = np.block([[self._factor.covariance.matrix(points, points, a, b) for b in wrts] for a in wrts])
        covariance = prior - removed.T @ removed + added.T @ added
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), RESOLUTION * prior.diagonal()))
        return np.concatenate([self._mean(points, wrt) for wrt in wrts]), covariance

    def draw(self, points: Any, count: int, seed: Seed = None, wrts: Sequence[Wrt] = ((),)) -> Array:
        """Joint posterior draws, shape (count, wrts, points), and last the outputs if there are several."""
        mean, covariance = self.joint(points, wrts)
        check_count("count", count, 1, MOST_DRAWN // mean.size)
        normal = generator(seed).standard_normal((count, *self.y.shape[1:], len(mean)))
        draws = mean + np.moveaxis(normal @ covariance_root(covariance), -1, 1)
        return draws.reshape(count, len(wrts), -1, *self.y.shape[1:])

    def update(self, X: Any, y: Any, noise: Any = 0.0) -> "GP":
        """The GP with further rows and the same hyperparameters. Exact and Kronecker solvers take O(n^2)."""
        X, y, noise = as_rows(X, y, noise, self.X.shape[1])
        if y.shape[1:] != self.y.shape[1:]:
            raise InputError(f"The new y must have shape {(len(X), *self.y.shape[1:])}, not {y.shape}.")
        noises = np.concatenate([np.full(len(self.X), self.noise), np.full(len(X), noise)])
        factor = None
        with suppress(SingularCovariance):
            factor = self._factor.extend(X, np.hypot(noises[len(self.X) :], self.evidence.floor))
        rows = np.concatenate([self.X, X]), np.concatenate([self.y, y])
        merged = noise if np.ndim(noise) == 0 and (noises == noise).all() else noises
        # The rows no longer form a grid, so a GP rebuilt from them must be free to choose.
        solver = AUTO if self.method == "kronecker" else self.solver
        return GP(self.kernel, self.theta, *rows, merged, solver, nugget=self.nugget, factor=factor)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each y less its prediction from the other rows, and the sd of that, noise included."""
        precision = self._factor.inverse_diagonal() - (self.evidence.leverage**2).sum(axis=1)
        return (self.evidence.solved / precision[:, None]).reshape(self.y.shape), precision**-0.5

    @cached_property
    def _weights(self) -> Any:
        return self._factor.represent(self.evidence.solved)

    @cached_property
    def _trend_weights(self) -> Any:
        return self._factor.represent(self.evidence.leverage)

    @cached_property
    def _shortcut(self) -> Shortcut | None:
        evidence, solved = self.evidence, np.hstack([self.evidence.solved, -self.evidence.leverage])
        if not self._trend:
            return self._factor.shortcut(solved, np.zeros((solved.shape[1], self.X.shape[1] + 1)))
        regressors = np.vstack([self._trend.slopes, self._trend.intercepts])
        return self._factor.shortcut(
            solved, (regressors @ np.hstack([evidence.coefficients, evidence.spread])).T
        )

    def _mean(self, points: Array, wrt: Wrt) -> Array:
        mean = self._factor.evaluate(self._weights, points, wrt)
        if self._trend:
            mean += self._trend.at(points, wrt) @ self.evidence.coefficients
        return mean if self.y.ndim > 1 else mean[:, 0]

    def _trend_root(self, points: Array, wrt: Wrt) -> Array:
        """V, where the trend's uncertainty adds V'V to the covariance."""
        assert self._trend
        absorbed = self._factor.evaluate(self._trend_weights, points, wrt)
        return (self._trend.at(points, wrt) @ self.evidence.spread - absorbed).T

    def _chunks(self, points: Array) -> Iterator[slice]:
        step = max(_CHUNK // self._factor.width, 256)
        return (slice(start, start + step) for start in range(0, len(points), step))

    def _read(self, points: Any, wrt: Wrt) -> tuple[Array, Wrt]:
        wrt, columns = tuple(wrt), self.X.shape[1]
        if wrt not in self._allowed:
            if len(wrt) > 2 or not all(isinstance(c, int | np.integer) and 0 <= c < columns for c in wrt):
                raise InputError(
                    f"A derivative is in one or two of the columns 0 to {columns - 1}, not {wrt}."
                )
            if not self._plan.terms.differentiable(wrt):
                order, needed = (("first", 1.5), ("second", 2.5))[len(wrt) - 1]
                raise InputError(
                    f"The kernel {self.kernel} is too rough for a {order} derivative; "
                    f"use Matern({needed}) or RBF()."
                )
            self._allowed.add(wrt)
        return as_points(points, columns), wrt
