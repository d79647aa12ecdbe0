"""A sequence of curves, each a Gaussian process, and each resembling the one before.

    y[i] = mean[i] + design[i] @ c[curve[i]] + N(0, noise[i])
    c[j] = persistence[j] c[j - 1] + sqrt(1 - persistence[j]^2) N(0, K),      c[0] ~ N(0, K)

K is a kernel at the nodes of a basis. This is a Gaussian process on (position, curve) with a product
kernel. Written on the basis, with c = chol(K) z, the precision of z is block tridiagonal, so the exact
likelihood costs time linear in the number of rows and of curves.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg

from calibrant.inference.arrays import Array
from calibrant.inference.block_tridiagonal import BlockTridiagonal
from calibrant.inference.gp.kernel import Kernel
from calibrant.inference.laws.base import Gradient, Law

NUGGET = 1e-9
"""Added to K's diagonal, as a share of it, so that nearby nodes keep K positive definite."""


class Curves(NamedTuple):
    """The posterior of z: its mean, of shape (curves, nodes), and its precision in blocks and factorised."""

    mean: Array
    diagonal: Array
    below: Array
    precision: BlockTridiagonal


@dataclass(frozen=True, eq=False)
class LinkedCurves(Law):
    """`curve` counts up from zero along the rows, `noise` is a variance, and `persistence[0]` is not used."""

    kernel: Kernel
    theta: Array
    nodes: Array
    persistence: Array
    curve: Array
    design: Array
    mean: Array
    noise: Array

    @cached_property
    def root(self) -> Array:
        points = self.nodes[:, None]
        covariance = self.kernel.at(self.theta, 1).matrix(points, points)
        return np.linalg.cholesky(covariance * (1 + NUGGET * np.eye(len(points))))

    def condition(self, y: Array) -> Curves:
        scaled, residual = self._standardised(y)
        size = len(self.nodes)
        diagonal = np.stack([scaled[rows].T @ scaled[rows] for rows in self._rows])
        own, link = self._prior_precision
        diagonal.reshape(len(own), -1)[:, :: size + 1] += own[:, None]
        below = link[:, None, None] * np.eye(size)
        precision = BlockTridiagonal(diagonal, below)
        mean = precision.solve(np.stack([residual[rows] @ scaled[rows] for rows in self._rows]))
        return Curves(mean, diagonal, below, precision)

    def log_density(self, y: Array) -> float:
        try:
            return self._evidence(y, self.condition(y))[0]
        except np.linalg.LinAlgError:
            return -np.inf

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        """By Fisher's identity: the expected gradient of the joint density of y and z."""
        try:
            curves = self.condition(y)
        except np.linalg.LinAlgError:
            return -np.inf, {}
        value, misfit = self._evidence(y, curves)
        z, (within, between) = curves.mean, curves.precision.covariances()
        scaled, seen, sd = self._standardised(y)[0], ~np.isnan(y), np.sqrt(self.noise)
        spread = np.concatenate(
            [scaled[rows] @ block for rows, block in zip(self._rows, within, strict=True)]
        )
        leverage = np.einsum("ij,ij->i", spread, scaled)

        by_root = (self.design / sd[:, None]).T @ (misfit[:, None] * z[self.curve] - spread)
        half = linalg.solve_triangular(self.root, by_root.T, lower=True, trans="T", check_finite=False)
        weights = (half + half.T) / 4 * (1 + NUGGET * np.eye(len(half)))
        points = self.nodes[:, None]

        squares = np.trace(within, axis1=1, axis2=2) + (z**2).sum(axis=1)
        products = np.trace(between, axis1=1, axis2=2) + (z[1:] * z[:-1]).sum(axis=1)
        phi = self.persistence[1:]
        steps = squares[1:] - 2 * phi * products + phi**2 * squares[:-1]
        by_phi = (phi * (z.shape[1] - steps / (1 - phi**2)) + products - phi * squares[:-1]) / (1 - phi**2)
        return value, {
            "theta": self.kernel.at(self.theta, 1).matrix_gradient(points, points, weights),
            "persistence": np.concatenate([[0.0], by_phi]),
            "mean": misfit / sd,
            "noise": (misfit**2 + leverage - seen) / (2 * self.noise),
        }

    def log_density_terms(self, y: Array) -> Array:
        """A Kalman filter that takes the rows one at a time."""
        terms, identity = np.zeros(len(y)), np.eye(len(self.nodes))
        z, covariance = np.zeros(len(identity)), identity
        for phi, rows in zip(self.persistence, self._rows, strict=True):
            z, covariance = phi * z, phi**2 * covariance + (1 - phi**2) * identity
            for row in rows.start + np.flatnonzero(~np.isnan(y[rows])):
                features = self._features[row]
                lever, error = covariance @ features, y[row] - self.mean[row] - features @ z
                variance = features @ lever + self.noise[row]
                terms[row] = -0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)
                z, covariance = z + lever * error / variance, covariance - np.outer(lever, lever) / variance
        return terms

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((len(self.persistence), len(self.nodes)))
        for j, phi in enumerate(self.persistence[1:], 1):
            z[j] = phi * z[j - 1] + np.sqrt(1 - phi**2) * z[j]
        return rng.normal(
            self.mean + np.einsum("ij,ij->i", self._features, z[self.curve]), np.sqrt(self.noise)
        )

    @cached_property
    def _features(self) -> Array:
        return self.design @ self.root

    @cached_property
    def _rows(self) -> list[slice]:
        ends = np.searchsorted(self.curve, np.arange(len(self.persistence) + 1)).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def _prior_precision(self) -> tuple[Array, Array]:
        """The diagonal of the precision across curves, and the entries beside it."""
        phi = self.persistence[1:]
        fresh = 1 / (1 - phi**2)
        return np.concatenate([[1.0], fresh]) + np.concatenate([phi**2 * fresh, [0.0]]), -phi * fresh

    def _standardised(self, y: Array) -> tuple[Array, Array]:
        """Features and residuals in units of the noise; zero in missing rows."""
        weight = np.where(np.isnan(y), 0.0, self.noise**-0.5)
        return self._features * weight[:, None], np.where(np.isnan(y), 0.0, y - self.mean) * weight

    def _evidence(self, y: Array, curves: Curves) -> tuple[float, Array]:
        """The log-density, and each row's standardised distance from its fitted curve."""
        z, phi, seen = curves.mean, self.persistence[1:], ~np.isnan(y)
        fitted = self.mean + np.einsum("ij,ij->i", self._features, z[self.curve])
        misfit = np.where(seen, y - fitted, 0.0) / np.sqrt(self.noise)
        innovations = ((z[1:] - phi[:, None] * z[:-1]) ** 2).sum(axis=1) / (1 - phi**2)
        log_determinant = (
            curves.precision.log_determinant
            + z.shape[1] * np.log1p(-(phi**2)).sum()
            + np.log(2 * np.pi * self.noise[seen]).sum()
        )
        return -0.5 * float(log_determinant + misfit @ misfit + z[0] @ z[0] + innovations.sum()), misfit
