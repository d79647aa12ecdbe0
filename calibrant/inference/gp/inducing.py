"""Inducing points: K is replaced by Q = K_nu K_uu^-1 K_un, at a cost of n m^2 for m of them."""

from dataclasses import dataclass

import numpy as np

from calibrant.errors import InputError, check_choice, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import add_diagonal, cholesky, column_squares, log_det, solve_lower
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt
from calibrant.inference.gp.factor import MOST_ENTRIES, Factor, Noise, Solver, remember_last
from calibrant.inference.gp.kernel import column_spread

_JITTER = 1e-10
"""The diagonal of K_uu is raised by this share of itself."""


@dataclass(frozen=True)
class Inducing(Solver):
    """`points` rows of the inputs, spread as far apart as they can be, stand for them all.

    "sor" (subset of regressors) uses Q alone, and "fitc" keeps the diagonal of K. In both, a prediction's
    variance includes what the inducing points leave unexplained, so it returns to the prior's far away.
    """

    points: int = 256
    method: str = "fitc"

    def __post_init__(self) -> None:
        check_count("points", self.points, 1, 10_000)
        check_choice("method", self.method, ("fitc", "sor"))

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> Solver:
        if 4 * self.points * len(inputs) > MOST_ENTRIES:
            raise InputError(
                f"{len(inputs):,} rows leave memory for {MOST_ENTRIES // (4 * len(inputs)):,} inducing "
                f'points, not {self.points:,}; use fewer, or solver="ski" for up to three inputs.'
            )
        return self

    def factor(self, covariance: Covariance, inputs: Array, noise: Noise) -> Factor:
        return InducingFactor(covariance, inputs, noise, farthest_points(inputs, self.points), self.method)


@remember_last
def farthest_points(inputs: Array, count: int) -> Array:
    """Up to `count` distinct rows: the most central, then each time the farthest from those taken."""
    scaled = np.ascontiguousarray(((inputs - inputs.mean(axis=0)) / column_spread(inputs)).T)
    taken, nearest = [int(column_squares(scaled).argmin())], np.full(len(inputs), np.inf)
    while len(taken) < count:
        np.minimum(nearest, column_squares(scaled - scaled[:, taken[-1], None]), out=nearest)
        if not nearest.any():
            break
        # Among rows that tie but for rounding the first is taken, so that the unit cannot matter.
        taken.append(int((nearest >= (1 - 1e-9) * nearest.max()).argmax()))
    return inputs[taken]


class InducingFactor(Factor):
    """B = F'F + D, with features F = L^-1 K_un for K_uu = L L', and D diagonal."""

    def __init__(
        self, covariance: Covariance, inputs: Array, noise: Noise, sites: Array, method: str
    ) -> None:
        self.covariance, self.method, self.width = covariance, method, len(sites)
        self._inputs, self._sites = inputs, sites
        prior = covariance.lower(sites)
        # A kernel of linear terms alone leaves nothing here, and any positive diagonal then serves.
        self._prior = cholesky(add_diagonal(prior, _JITTER * prior.diagonal() + (prior.diagonal() == 0)))
        self._features = self._features_at(inputs, ())
        self._diagonal = np.full(len(inputs), noise)
        if method == "fitc":
            self._diagonal += np.maximum(covariance.diagonal(inputs) - column_squares(self._features), 0.0)
        scaled = self._features / np.sqrt(self._diagonal)
        self._posterior = cholesky(add_diagonal(scaled @ scaled.T, 1.0))
        self.log_det = log_det(self._posterior) + float(np.log(self._diagonal).sum())

    def solve(self, rhs: Array) -> Array:
        projected = solve_lower(self._posterior, self._features @ (rhs / self._diagonal[:, None]))
        fitted = self._features.T @ solve_lower(self._posterior, projected, transposed=True)
        return (rhs - fitted) / self._diagonal[:, None]

    def represent(self, solved: Array) -> Array:
        return solve_lower(self._prior, self._features @ solved, transposed=True)

    def evaluate(self, weights: Array, points: Array, wrt: Wrt) -> Array:
        return self.covariance.matrix(points, self._sites, wrt) @ weights

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        features = self._features_at(points, wrt)
        return features, solve_lower(self._posterior, features)

    def inverse_diagonal(self) -> Array:
        return 1 / self._diagonal - column_squares(self._correction())

    def gradient(self, solved: Array, copies: int) -> tuple[Array, Noise]:
        # With W = solved solved' - copies B^-1, the gradient in B is W / 2, and `pulled` is F W.
        correction = self._correction()
        diagonal = (solved**2).sum(axis=1) - copies * (1 / self._diagonal - column_squares(correction))
        pulled = solve_lower(self._posterior, correction, transposed=True)
        del correction
        pulled *= -copies
        pulled += (solved @ (self._features @ solved).T).T
        by_theta = np.zeros_like(self.covariance.theta)
        if self.method == "fitc":
            pulled -= self._features * diagonal
            by_theta += self.covariance.diagonal_gradient(self._inputs, diagonal / 2)
        by_cross = solve_lower(self._prior, pulled, transposed=True)
        by_prior = solve_lower(self._prior, self._features @ by_cross.T, transposed=True)
        by_prior = add_diagonal(by_prior, _JITTER * by_prior.diagonal())
        by_theta += self.covariance.matrix_gradient(self._inputs, self._sites, by_cross.T)
        return by_theta - self.covariance.matrix_gradient(
            self._sites, self._sites, by_prior / 2
        ), diagonal / 2

    def _features_at(self, points: Array, wrt: Wrt) -> Array:
        return solve_lower(self._prior, self.covariance.matrix(points, self._sites, wrt).T)

    def _correction(self) -> Array:
        """C, where B^-1 = D^-1 - C'C."""
        return solve_lower(self._posterior, self._features / self._diagonal)
