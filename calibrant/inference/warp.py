"""A change of coordinates that makes a posterior nearly normal, fitted to weighted draws.

Posteriors of short series are skewed, and have funnels: as persistence nears one, the long-run level loses
its grip. A mixture covers such a corner only where it has seen draws. A warp carries the trend on into it.
Each coordinate is unskewed by a power, and then standardised given those that follow it.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.proposal import Proposal
from calibrant.inference.sieve import Sieve

_POWERS = np.linspace(0.4, 1.6, 13)
_REACH = 4.0
"""Bends and changes of scale level off at about this many sds."""
_BEND_SD, _FUNNEL_SD = 0.1, 0.2
"""Normal priors on the bends and on the slopes of the log scale, which keep few draws from inventing any."""


class Warp:
    def __init__(self, points: Array, weights: Array) -> None:
        weights = weights / weights.sum()
        self._skew = _Skew(points, weights)
        even, size = self._skew.forward(points)[0], points.shape[1]
        counts = weights / (weights**2).sum()
        # The coordinate that gains most from knowing the others is conditioned on most of them.
        funnels = [_conditional(even, counts, j, np.arange(size) != j)[1][1:] for j in range(size)]
        self._order = np.argsort([-slopes @ slopes for slopes in funnels])
        places = np.argsort(self._order)
        fitted = [_conditional(even, counts, j, places > places[j]) for j in range(size)]
        self._means, self._log_scales = map(np.transpose, zip(*fitted, strict=True))

    def forward(self, points: Array) -> tuple[Array, Array]:
        """The warped points, and the log-determinant of the map at each."""
        even, log_slope = self._skew.forward(points)
        for_mean, for_scale = _features(even)
        log_scale = for_scale @ self._log_scales
        return (even - for_mean @ self._means) * np.exp(-log_scale), log_slope - log_scale.sum(axis=1)

    def inverse(self, warped: Array) -> Array:
        even = np.zeros_like(warped)
        for j in self._order[::-1]:
            for_mean, for_scale = _features(even)
            even[:, j] = for_mean @ self._means[:, j] + warped[:, j] * np.exp(
                for_scale @ self._log_scales[:, j]
            )
        return self._skew.inverse(even)


@dataclass(frozen=True)
class Warped[Base: Proposal | Sieve]:
    """The law whose warped draws follow `base`."""

    base: Base
    warp: Warp

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.warp.inverse(self.base.draw(count, rng))

    def log_density(self, points: Array) -> Array:
        warped, log_determinant = self.warp.forward(points)
        return self.base.log_density(warped) + log_determinant


def fit_warped(
    points: Array, weights: Array, components: int, nu: float, defence: float, rng: np.random.Generator
) -> Warped[Proposal]:
    """A defended mixture, fitted to the draws under their own warp."""
    warp = Warp(points, weights)
    mixture = Proposal.fit(warp.forward(points)[0], weights, components, nu, rng)
    return Warped(mixture.defended(defence), warp)


class _Skew:
    """Yeo and Johnson's power of each standardised coordinate, by weighted maximum likelihood."""

    def __init__(self, points: Array, weights: Array) -> None:
        self._centre = weights @ points
        self._sd = np.sqrt(weights @ (points - self._centre) ** 2) + 1e-12
        standard, fits = (points - self._centre) / self._sd, []
        for power in _POWERS:
            raised, log_slope = _raise(standard, power)
            variance = weights @ (raised - weights @ raised) ** 2
            fits.append(weights @ log_slope - np.log(variance + 1e-300) / 2)
        self._powers = _POWERS[np.argmax(fits, axis=0)]

    def forward(self, points: Array) -> tuple[Array, Array]:
        raised, log_slope = _raise((points - self._centre) / self._sd, self._powers)
        return raised, log_slope.sum(axis=1) - np.log(self._sd).sum()

    def inverse(self, raised: Array) -> Array:
        powers = np.where(raised > 0, self._powers, 2 - self._powers)
        return self._centre + self._sd * np.sign(raised) * np.expm1(
            np.log1p(powers * np.abs(raised)) / powers
        )


def _raise(x: Array, power: Array | float) -> tuple[Array, Array]:
    powers, log_size = np.where(x > 0, power, 2 - power), np.log1p(np.abs(x))
    return np.sign(x) * np.expm1(powers * log_size) / powers, (powers - 1) * log_size


def _features(even: Array) -> tuple[Array, Array]:
    """The regressors of a coordinate's mean, and of its log scale."""
    one, levelled = np.ones((len(even), 1)), even / np.sqrt(1 + (even / _REACH) ** 2)
    return np.hstack([one, even, levelled**2]), np.hstack([one, levelled])


def _conditional(even: Array, counts: Array, j: int, given: Array) -> tuple[Array, Array]:
    """Coefficients of the mean and log scale of coordinate j, by Fisher scoring; zero but for those `given`."""
    (for_mean, for_scale), y, size = _features(even[:, given]), even[:, j], int(given.sum())
    scale_ridge = np.diag([1e-9] + [_FUNNEL_SD**-2] * size)
    information = 2 * for_scale.T @ (for_scale * counts[:, None]) + scale_ridge
    log_scale = np.zeros(1 + size)
    for _ in range(4):
        precision = counts * np.exp(-2 * for_scale @ log_scale)
        mean_ridge = np.diag([1e-9] * (1 + size) + [np.exp(-2 * log_scale[0]) / _BEND_SD**2] * size)
        weighted = for_mean.T * precision
        mean = np.linalg.solve(weighted @ for_mean + mean_ridge, weighted @ y)
        squares = precision * (y - for_mean @ mean) ** 2
        level = squares.sum() / counts.sum() + 1e-14
        score = for_scale.T @ (squares / level - counts) - scale_ridge @ log_scale
        log_scale += np.clip(np.linalg.solve(information, score), -0.3, 0.3)
        log_scale[0] += np.log(level) / 2
    means, log_scales = np.zeros(1 + 2 * len(given)), np.zeros(1 + len(given))
    means[np.r_[True, given, given]], log_scales[np.r_[True, given]] = mean, log_scale
    return means, log_scales
