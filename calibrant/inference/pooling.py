"""A collapsed Gibbs sampler for regressions of many series on one design, partly pooled.

Each spread is drawn with its column of coefficients integrated out, and the shared shifts with all of
them integrated out, so the chains mix even where the series hardly differ. Arrays have axes
(chain, series, coefficient), and all chains and series step together.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.least_squares import LeastSquares, apply
from calibrant.inference.linear import NormalProblem
from calibrant.inference.linear_draws import LogDensity, log_sigma_prior, require_mass
from calibrant.inference.parameter import Values
from calibrant.inference.supports import FAR
from calibrant.progress import progress

_WARM_UP = 200
_SIGMA_STEPS = 3
"""Enough for nearly independent draws, so that none of thousands of R-hats fails by chance."""


def gibbs_draws(
    problem: NormalProblem, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Values, dict[str, Array]]:
    """Draws of shape (chains, draws, ...), and those of each pooled column's population mean and spread."""
    state = _State(problem, shape[0], rng)
    coefficients = np.empty((*shape, *problem.mean.shape))
    sigma = np.empty(coefficients.shape[:-1])
    shift, spread = np.empty((2, *shape, len(problem.pooled)))
    with progress("Sampling", _WARM_UP + shape[1]) as advance:
        for sweep in range(-_WARM_UP, shape[1]):
            state.sweep()
            if sweep >= 0:
                coefficients[:, sweep], sigma[:, sweep] = state.coefficients, state.sigma
                shift[:, sweep], spread[:, sweep] = state.shift, state.spread
            advance(1)
    population = {
        "population_mean": problem.mean[:, problem.pooled].mean(axis=0) + shift,
        "population_spread": spread,
    }
    return problem.values(coefficients, sigma), population if problem.pooled.size else {}


class _State:
    def __init__(self, problem: NormalProblem, chains: int, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.ols = LeastSquares.of(problem.design, problem.y)
        self.spread = problem.spread * rng.uniform(0.2, 2.0, (chains, len(problem.pooled)))
        if problem.known_sigma is None:
            self.log_sigma_prior = log_sigma_prior(problem.sigma)
            self.sigma = self._scattered_sigma(chains)
        else:
            self.sigma = np.tile(problem.known_sigma, (chains, 1))
        self.draw_coefficients()

    def sweep(self) -> None:
        if self.problem.known_sigma is None:
            self.draw_sigma()
        for position in range(len(self.problem.pooled)):
            self.draw_spread(position)
        self.draw_coefficients()

    def draw_sigma(self) -> None:
        squares, count = self.ols.squared_error(self.coefficients), self.ols.count

        def log_density(x: Array) -> Array:
            return self.log_sigma_prior(x) - count * x - squares * np.exp(-2 * x) / 2

        log_sigma = np.log(self.sigma)
        for _ in range(_SIGMA_STEPS):
            log_sigma = _slice_step(log_density, log_sigma, 8 / np.sqrt(count + 1), self.rng)
        self.sigma = np.exp(log_sigma)

    def draw_spread(self, position: int) -> None:
        """One pooled column's spread, and then its coefficients, given all other columns."""
        column, scale = self.problem.pooled[position], self.problem.spread
        centre = self.problem.mean[:, column] + self.shift[:, position, None]
        self.coefficients[..., column] = centre
        direction = self.ols.root[..., column]
        precision = (direction**2).sum(axis=-1) / self.sigma**2
        residual = self.ols.rotated - apply(self.ols.root, self.coefficients)
        score = (direction * residual).sum(axis=-1) / self.sigma**2
        surprise = np.divide(score**2, precision, out=np.zeros_like(score), where=precision > 0)

        def log_density(spread: Array) -> Array:
            # It is even in the spread, so the chain may cross zero.
            inflation = 1 + precision * spread[:, None] ** 2
            return -((np.log(inflation) + surprise / inflation).sum(axis=-1) + (spread / scale) ** 2) / 2

        spread = np.abs(_slice_step(log_density, self.spread[:, position], 4 * scale, self.rng))
        variance = 1 / (precision + spread[:, None] ** -2)
        self.spread[:, position] = spread
        self.coefficients[..., column] += self.rng.normal(variance * score, np.sqrt(variance))

    def draw_coefficients(self) -> None:
        """The shifts and then all coefficients, by correcting a draw from the prior (Matheron's rule)."""
        problem, root, normal = self.problem, self.ols.root, self.rng.standard_normal
        sd = np.tile(problem.sd, (len(self.sigma), 1, 1))
        sd[..., problem.pooled] = self.spread[:, None]
        scaled = root * sd[..., None, :]
        covariance = scaled @ scaled.mT + self.sigma[..., None, None] ** 2 * np.eye(sd.shape[-1])
        weights = root.mT @ np.linalg.inv(covariance)

        shared = weights[..., problem.pooled, :]
        precision = (shared @ root[..., problem.pooled]).sum(axis=1) + np.diag(
            problem.sd[0, problem.pooled] ** -2
        )
        score = apply(shared, self.ols.rotated - apply(root, problem.mean)).sum(axis=1)
        score += apply(np.linalg.cholesky(precision), normal(score.shape))
        self.shift = np.linalg.solve(precision, score[..., None])[..., 0]

        drawn = problem.mean + sd * normal(sd.shape)
        drawn[..., problem.pooled] += self.shift[:, None]
        miss = self.ols.rotated - apply(root, drawn) - self.sigma[..., None] * normal(sd.shape)
        self.coefficients = drawn + sd**2 * apply(weights, miss)

    def _scattered_sigma(self, chains: int) -> Array:
        """Starts around each series' best point on a coarse grid, so inside a bounded prior."""
        ols = self.ols
        grid = np.log(self.problem.sigma.unit) + np.linspace(0.01 - FAR, FAR - 0.01, 561)[:, None]
        squares = np.where(ols.dof > 0, ols.squared_error(ols.coefficients), 0.0)
        heights = self.log_sigma_prior(grid) - ols.dof * grid - squares * np.exp(-2 * grid) / 2
        require_mass(heights)
        best = np.take_along_axis(grid, heights.argmax(axis=0)[None], axis=0)
        scattered = best + self.rng.normal(0.0, 2 / np.sqrt(ols.count + 4), (chains, len(ols.count)))
        return np.exp(np.where(np.isfinite(self.log_sigma_prior(scattered)), scattered, best))


def _slice_step(log_density: LogDensity, x: Array, width: Array | float, rng: np.random.Generator) -> Array:
    """A slice-sampling update of each entry, shrinking from a window of the given width."""
    floor = log_density(x) - rng.standard_exponential(x.shape)
    low = x - width * rng.random(x.shape)
    high, waiting = low + width, np.ones(x.shape, dtype=bool)
    # A window that shrinks this often is narrower than rounding, and its entry stays where it is.
    for _ in range(100):
        tried = low + (high - low) * rng.random(x.shape)
        accepted = waiting & (log_density(tried) >= floor)
        low, high = np.where(tried < x, tried, low), np.where(tried < x, high, tried)
        x, waiting = np.where(accepted, tried, x), waiting & ~accepted
        if not waiting.any():
            break
    return x
