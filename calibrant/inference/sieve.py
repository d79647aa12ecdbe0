"""Sharpening a proposal with a polynomial fitted to the log posterior.

Warm-up leaves exact values of the log posterior, and those say far more than importance weights do. A
polynomial through them predicts which cheap draws from the proposal are too likely, and the sieve drops
those before the filter is run on them. Metropolis corrects for the sieve exactly, so a poor fit costs
speed and never accuracy.
"""

import math
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.proposal import Proposal

_POINTS_PER_TERM = 3.5
_MOST_TERMS = 350
_LEAST_PASS_RATE = 0.1
_HIGHEST_CEILING = 2.5
_LOG_FLOOR = -5.0
"""No draw is kept with a lower chance than the exponential of this."""


class Sieve:
    """The law of `proposal`'s draws that pass: its density times `exp(_log_chance)`, normalised."""

    def __init__(
        self, proposal: Proposal, points: Array, log_posterior: Array, rng: np.random.Generator
    ) -> None:
        self._proposal = proposal
        size = points.shape[1]
        # Far down the tails, the polynomial would spend its terms where no draw will be kept.
        near = log_posterior > log_posterior.max() - size - 8
        points, log_posterior = points[near], log_posterior[near]
        affordable = min(len(points) / _POINTS_PER_TERM, _MOST_TERMS)
        self._degree = max(
            (degree for degree in range(6) if math.comb(size + degree, size) <= affordable), default=0
        )
        self._centre = points.mean(axis=0)
        offsets = points - self._centre
        self._whiten = np.linalg.inv(
            np.linalg.cholesky(offsets.T @ offsets / len(points) + 1e-14 * np.eye(size))
        ).T

        log_proposal = proposal.log_density(points)
        self._typical = log_proposal.mean()
        features, ratio = self._features(points, log_proposal), log_posterior - log_proposal
        ratio -= np.median(ratio)
        self._root = np.linalg.inv(
            np.linalg.cholesky(features.T @ features + 1e-3 * np.eye(features.shape[1]))
        ).T
        self._slopes = ratio @ features @ self._root
        spare = max(len(points) - features.shape[1], 1)
        self._residual_sd = np.sqrt(((ratio - features @ self._root @ self._slopes) ** 2).sum() / spare)

        trial = proposal.draw(4000, rng)
        predicted = self._predict(trial, proposal.log_density(trial))
        # A higher ceiling gives a closer fit, from more draws. It comes down until enough of them pass.
        for ceiling in min(np.quantile(predicted, 0.999), _HIGHEST_CEILING) - 0.25 * np.arange(200):
            self._ceiling = ceiling
            self._pass_rate = np.exp(np.clip(predicted - ceiling, _LOG_FLOOR, 0.0)).mean()
            if self._pass_rate > _LEAST_PASS_RATE:
                break

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        kept: list[Array] = []
        while sum(map(len, kept)) < count:
            points = self._proposal.draw(4000, rng)
            kept.append(
                points[
                    -rng.standard_exponential(len(points))
                    < self._log_chance(points, self._proposal.log_density(points))
                ]
            )
        return np.concatenate(kept)[:count]

    def log_density(self, points: Array) -> Array:
        log_proposal = self._proposal.log_density(points)
        return log_proposal + self._log_chance(points, log_proposal) - np.log(self._pass_rate)

    def _log_chance(self, points: Array, log_proposal: Array) -> Array:
        return np.clip(self._predict(points, log_proposal) - self._ceiling, _LOG_FLOOR, 0.0)

    def _predict(self, points: Array, log_proposal: Array) -> Array:
        """Log posterior minus log proposal, from its typical value.

        Of all values within two standard errors, it takes the nearest to one, so that where the
        polynomial is unsure a tail is fed a little more, and never starved.
        """
        rotated = self._features(points, log_proposal) @ self._root
        fitted, doubt = (
            rotated @ self._slopes,
            2 * self._residual_sd * np.sqrt(np.einsum("ij,ij->i", rotated, rotated)),
        )
        return np.clip(1.0, fitted - doubt, fitted + doubt)

    def _features(self, points: Array, log_proposal: Array) -> Array:
        white = ((points - self._centre) @ self._whiten).T
        terms = _monomials(len(white), self._degree)
        features = np.empty((len(terms) + 2, len(points)))
        features[0], features[-1] = 1.0, log_proposal - self._typical
        for row, (parent, coordinate) in enumerate(terms, 1):
            np.multiply(features[parent], white[coordinate], out=features[row])
        return features.T


@cache
def _monomials(size: int, degree: int) -> list[tuple[int, int]]:
    """Each monomial after the constant, as an earlier one's row and the coordinate that multiplies it."""
    powers = [
        power for order in range(degree + 1) for power in combinations_with_replacement(range(size), order)
    ]
    rows = {power: row for row, power in enumerate(powers)}
    return [(rows[power[:-1]], power[-1]) for power in powers[1:]]
