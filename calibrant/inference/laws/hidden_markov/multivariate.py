"""Multivariate Gaussian emissions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels.hmm_chain import EMPTY
from calibrant.inference.laws.base import Gradient
from calibrant.inference.laws.hidden_markov.checks import check_above
from calibrant.inference.laws.hidden_markov.estimation import FLOOR, Estimable, guess_weights, typical_spread
from calibrant.inference.laws.hidden_markov.lockstep import Fields, Lockstep
from calibrant.inference.laws.independent import IndependentNormal

_LEAST_INDEPENDENCE = 0.05
"""The floor on any combination of series, as a share of the floor on one: hedged pairs vary little."""


@dataclass(frozen=True, eq=False)
class MultivariateHMM(Estimable, Lockstep):
    """y[t] ~ N(mean[s[t]], covariance[s[t]]), with gaps anywhere. Regimes rank by the first series' sd."""

    mean: Tensor
    covariance: Tensor

    shapes: ClassVar = {"mean": ("kd",), "covariance": ("kdd",)}
    data_axes: ClassVar = 2

    def _whitened(self, y: Array) -> Iterator[tuple[Any, Array, int, Array, Array]]:
        """By pattern of gaps and by regime: rows, columns, regime, inverse root, standardised values."""
        for rows, columns in _patterns(y):
            values = np.ascontiguousarray(y[rows].T[columns])
            whiteners = np.linalg.inv(np.linalg.cholesky(self.covariance[:, columns[:, None], columns]))
            for regime, whitener in enumerate(whiteners):
                yield rows, columns, regime, whitener, whitener @ (values - self.mean[regime, columns, None])

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        table = np.zeros((self.regimes, len(y) - start))
        try:
            for rows, columns, regime, whitener, z in self._whitened(y[start:]):
                constant = np.log(np.abs(whitener.diagonal())).sum() - len(columns) * np.log(2 * np.pi) / 2
                table[regime, rows] = constant - 0.5 * np.einsum("dt,dt->t", z, z)
        except np.linalg.LinAlgError:
            table[:] = -np.inf
        return table

    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        """Series by series, each given those before it."""
        mean, covariance = fields["mean"], fields["covariance"]
        total: Array | float = 0.0
        for series in np.flatnonzero(~np.isnan(y[t])):
            error, shared = y[t, series] - mean[:, series], covariance[:, series]
            total = total + IndependentNormal(0.0, np.sqrt(shared[:, series])).log_pdf(error)
            gain = shared / shared[:, series, None]
            mean, covariance = mean + gain * error[:, None], covariance - gain[:, :, None] * shared[:, None]
        return total

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        by_mean, by_covariance = np.zeros(self.mean.shape), np.zeros(self.covariance.shape)
        for rows, columns, regime, whitener, z in self._whitened(y):
            weight = weights[regime, rows]
            excess = (z * weight) @ z.T - weight.sum() * np.eye(len(columns))
            by_mean[regime, columns] += z @ weight @ whitener
            by_covariance[regime, columns[:, None], columns] += whitener.T @ excess @ whitener / 2
        return {"mean": by_mean, "covariance": by_covariance}

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        values = rng.standard_normal((*states.shape, self.mean.shape[1]))
        for regime, root in enumerate(np.linalg.cholesky(self.covariance)):
            values[states == regime] = self.mean[regime] + values[states == regime] @ root.T
        return values

    def check_emissions(self, y: Array) -> None:
        check_above("mean", self.mean)
        if y.shape[1] != self.mean.shape[1]:
            raise InputError(f"The data have {y.shape[1]} series, and the law has {self.mean.shape[1]}.")
        check_above("Each variance", self.covariance.diagonal(0, 1, 2), 0.0)
        correlation = self.correlation
        if not (
            np.abs(correlation - correlation.mT).max() < 1e-8 and np.linalg.eigvalsh(correlation).min() > 0
        ):
            raise InputError("Each covariance matrix must be symmetric and positive definite.")

    @property
    def sd(self) -> Array:
        return np.sqrt(self.covariance.diagonal(0, 1, 2))

    @property
    def correlation(self) -> Array:
        return self.covariance / (self.sd[:, :, None] * self.sd[:, None, :])

    def rank(self) -> Array:
        return self.covariance[:, 0, 0]

    def maximise(self, y: Array, weights: Array, least_sd: Any) -> dict[str, Any]:
        """The gradient holds the expected moments, with gaps filled by their conditional laws."""
        slope, covariance = self.emission_gradient(y, weights), self.covariance
        count = (weights @ ~np.isnan(y).all(axis=1))[:, None, None] + EMPTY
        shift = covariance @ slope["mean"][..., None] / count
        scatter = covariance + 2 * covariance @ slope["covariance"] @ covariance / count - shift * shift.mT
        floors = np.outer(least_sd, least_sd) * _LEAST_INDEPENDENCE**2
        values, vectors = np.linalg.eigh(scatter / floors)
        floored = (vectors * np.maximum(values, 1.0)[:, None]) @ vectors.mT * floors
        return {"mean": self.mean + shift[..., 0], "covariance": (floored + floored.mT) / 2}

    @classmethod
    def guess(cls, y: Array, regimes: int, attempt: int, rng: np.random.Generator) -> Self:
        centre, spread = np.nanmedian(y, axis=0), typical_spread(y)
        z = np.nan_to_num((y - centre) / spread)
        signal = z @ rng.standard_normal(len(spread)) if attempt % 3 == 2 else np.abs(z).sum(axis=1)
        transition, weights = guess_weights(signal, regimes, attempt, rng)
        flat = cls(transition, np.tile(centre, (regimes, 1)), np.tile(np.diag(spread**2), (regimes, 1, 1)))
        return replace(flat, **flat.maximise(y, weights, FLOOR * spread))


def _patterns(y: Array) -> Iterator[tuple[Any, Array]]:
    """The rows that have the same series present, and those series."""
    present = ~np.isnan(y)
    if present.all():
        yield slice(None), np.arange(y.shape[1])
        return
    order = np.lexsort(present.T)
    changes = np.flatnonzero((present[order[1:]] != present[order[:-1]]).any(axis=1)) + 1
    for rows in np.split(order, changes):
        if present[rows[0]].any():
            yield rows, np.flatnonzero(present[rows[0]])
