"""A mixture of multivariate Student-t laws, fitted to weighted draws: a stand-in for a posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array


@dataclass(frozen=True, eq=False)
class Proposal:
    """Shapes: `weights` and `nu` (k,), `centres` (k, d), `shapes` (k, d, d)."""

    weights: Array
    centres: Array
    shapes: Array
    nu: Array

    @staticmethod
    def around(centre: Array, shape: Array, nu: float) -> "Proposal":
        return Proposal(np.ones(1), centre[None], shape[None], np.array([nu]))

    @staticmethod
    def union(proposals: Sequence["Proposal"]) -> "Proposal":
        """Their equal mixture."""
        weights, *rest = (
            np.concatenate([getattr(p, name) for p in proposals])
            for name in ("weights", "centres", "shapes", "nu")
        )
        return Proposal(weights / weights.sum(), *rest)

    @staticmethod
    def fit(
        points: Array, weights: Array, components: int, nu: float, rng: np.random.Generator
    ) -> "Proposal":
        """Weighted EM. Each shape is shrunk toward the overall one, by how few draws stand behind it."""
        weights = weights / weights.sum()
        size, effective = points.shape[1], 1 / (weights**2).sum()
        centre = weights @ points
        overall = (points - centre).T @ ((points - centre) * weights[:, None]) + 1e-14 * np.eye(size)
        seeds = points[rng.choice(len(points), components, p=weights)]
        centres = centre + (0.7 * (seeds - centre) if components > 1 else np.zeros((1, size)))
        shapes = np.tile(overall, (components, 1, 1))
        proposal = Proposal(np.full(components, 1 / components), centres, shapes, np.full(components, nu))
        for _ in range(3 if components == 1 else 20):
            distances = proposal._distances(points)
            shares = special.softmax(proposal._log_components(distances), axis=0) * weights + 1e-300
            pulls = shares * (nu + size) / (nu + distances)
            centres = pulls @ points / pulls.sum(axis=1, keepdims=True)
            offsets = points - centres[:, None]
            mass = shares.sum(axis=1)
            scatter = (offsets * pulls[..., None]).transpose(0, 2, 1) @ offsets
            shrinkage = size / effective
            shapes = (scatter + shrinkage * overall * (nu - 2) / nu) / (mass + shrinkage)[:, None, None]
            proposal = Proposal(mass / mass.sum(), centres, shapes, proposal.nu)
        return proposal

    def defended(self, share: float) -> "Proposal":
        """With `share` moved to wider, heavier-tailed copies, so that no tail of the target is starved."""
        return Proposal(
            np.concatenate([(1 - share) * self.weights, share * self.weights]),
            np.tile(self.centres, (2, 1)),
            np.concatenate([self.shapes, 2 * self.shapes]),
            np.concatenate([self.nu, np.full_like(self.nu, 3.0)]),
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        which = rng.choice(len(self.weights), count, p=self.weights)
        noise = np.einsum(
            "nij,nj->ni", self._roots[which], rng.standard_normal((count, self.centres.shape[1]))
        )
        return self.centres[which] + noise * np.sqrt(self.nu[which] / rng.chisquare(self.nu[which]))[:, None]

    def log_density(self, points: Array) -> Array:
        return special.logsumexp(self._log_components(self._distances(points)), axis=0)

    @cached_property
    def _roots(self) -> Array:
        return np.linalg.cholesky(self.shapes)

    def _distances(self, points: Array) -> Array:
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(self._roots).transpose(0, 2, 1)
        return np.einsum("knd,knd->kn", whitened, whitened)

    def _log_components(self, distances: Array) -> Array:
        size, nu = self.centres.shape[1], self.nu
        constants = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2) - size / 2 * np.log(nu * np.pi)
        constants += np.log(self.weights) - np.log(np.diagonal(self._roots, axis1=1, axis2=2)).sum(axis=1)
        return constants[:, None] - ((nu + size) / 2)[:, None] * np.log1p(distances / nu[:, None])


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size."""
    return float(1 / (special.softmax(log_weights) ** 2).sum()) if np.isfinite(log_weights).any() else 0.0


def tempered_weights(log_weights: Array, least: float) -> Array:
    """Normalised weights, flattened just enough to leave `least` effective draws."""
    power = 1.0
    while power > 1e-4 and effective_size(power * log_weights) < least:
        power *= 0.8
    return special.softmax(power * log_weights)
