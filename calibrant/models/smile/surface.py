"""A fit's surface of total variance, at any strike and maturity, with its uncertainty."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from calibrant.black import implied_deviation, log_time_value
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.fit import Fit
from calibrant.inference.laws.linked_curves import Curves, LinkedCurves
from calibrant.inference.parallel import single_threaded_blas
from calibrant.inference.parameter import Values
from calibrant.models.smile.arbitrage import Conditions
from calibrant.models.smile.repair import remove_arbitrage
from calibrant.models.smile.shape import LAWFUL_ETA, Basis, position, ssvi

_PARAMETER_DRAWS = 100
_WING_DOUBT = 0.2
"""The sd that log volatility gains per unit of u beyond all quotes, where the fit cannot test its wings."""
_GIVE = 5e-4
"""Extra noise in the metric of the repair alone, so that exact quotes with arbitrage can give way."""
_TERM_DOUBT = 0.1
"""The prior sd of log volatility at the money, over a factor e in maturity."""
_PRIOR_SPAN = 0.02
"""Between expiries, that prior weighs as much as one gap of this size in log maturity."""
_NEAR_IN_POSITION, _NEAR_IN_LOG_MATURITY = 0.1, 0.1


class Bracket(NamedTuple):
    """The expiries on either side of each maturity, or the nearest twice, and the later one's weight."""

    earlier: Array
    later: Array
    weight: Array


class Surface:
    """Total variance is linear in maturity at fixed k, and starts from zero.

    After the last expiry, the forward goes on as a lognormal martingale, which cannot create arbitrage.
    """

    def __init__(self, fit: Fit) -> None:
        self._objective, self._y, self.quotes = fit.objective, fit.data.y, fit.data.covariates
        self._draws = [fit.values_at(draw) for draw in fit.spread_draws(_PARAMETER_DRAWS)]
        self._centre = {name: draws.mean(axis=(0, 1)) for name, draws in fit.draws.items()}
        self.maturities, self._first = np.unique(self.quotes["maturity"], return_index=True)
        self.theta, self.basis = self.quotes["theta"], Basis(self.quotes["knots"], self.quotes["centre"][0])
        self._shape = float(self._centre["rho"]), min(float(self._centre["eta"]), LAWFUL_ETA)
        self._u = self.basis.position(self.quotes["k"], self.theta[self.quotes["expiry"]])
        self.quoted_range = np.stack(
            [f.reduceat(self.quotes["k"], self._first) for f in (np.minimum, np.maximum)]
        )
        with single_threaded_blas():
            grid = partial(Conditions, self.basis, self.theta, *self._shape)
            self.conditions = grid(0)
            self.unconstrained, self._covariance, self._noise = self._mix_draws()
            law = self._objective.law(self._centre)
            curves = replace(law, noise=law.noise + _GIVE**2).condition(self._y)
            self.coefficients = remove_arbitrage(self.unconstrained, curves, law.root, grid)

    def total_variance(self, k: Array, maturity: Array, arbitrage_free: bool = True) -> Array:
        coefficients = self.coefficients if arbitrage_free else self.unconstrained
        earlier, later, weight = self.bracket(maturity)
        w = (1 - weight) * self._smiles(k, earlier, coefficients) + weight * self._smiles(
            k, later, coefficients
        )
        w *= np.minimum(maturity / self.maturities[0], 1.0)
        beyond = maturity > self.maturities[-1] * (1 + 1e-12)
        if beyond.any():
            w[beyond] = self._continued(k[beyond], maturity[beyond], coefficients)
        return w

    def log_sd(self, k: Array, maturity: Array, noise: bool) -> Array:
        """The sd of log volatility; with `noise`, that of a quote's mid, given the spreads nearby.

        It is taken around the arbitrage-free surface, so it widens wherever that had to leave the quotes.
        """
        earlier, later, weight = self.bracket(maturity)
        sd = (1 - weight) * self._sds(k, earlier, noise) + weight * self._sds(k, later, noise)
        since, until = (np.abs(np.log(maturity / self.maturities[side])) for side in (earlier, later))
        unquoted = np.where(earlier == later, since, since * until / np.maximum(since + until, 1e-300))
        forgotten = -np.expm1(-2 * unquoted / self._centre.get("maturity_scale", np.inf))
        drift = np.where(earlier == later, *self._level_drifts)
        return np.sqrt(sd**2 + drift * unquoted + self._centre["amplitude"] ** 2 * forgotten)

    def quoted_ends(self, maturity: Array) -> list[Array]:
        """The lowest and highest quoted k, interpolated between expiries."""
        return [np.interp(maturity, self.maturities, end) for end in self.quoted_range]

    def extrapolated(self, k: Array, maturity: Array) -> Array:
        theta = np.interp(maturity, self.maturities, self.theta)
        in_strike = np.abs(position(k, theta) - position(np.clip(k, *self.quoted_ends(maturity)), theta))
        in_time = np.abs(np.log(maturity / np.clip(maturity, *self.maturities[[0, -1]])))
        return (in_strike > _NEAR_IN_POSITION) | (in_time > _NEAR_IN_LOG_MATURITY)

    def forward(self, maturity: Array) -> Array:
        """Log-linear between expiries, and at the chain's average carry outside them."""
        logs, years = np.log(self.quotes["forward"][self._first]), self.maturities
        carry = (logs[-1] - logs[0]) / (years[-1] - years[0]) if len(years) > 1 else 0.0
        return np.exp(np.interp(maturity, years, logs - carry * years) + carry * maturity)

    def discount(self, maturity: Array) -> Array:
        """From zero rates that are linear between expiries, and flat outside them."""
        rates = -np.log(self.quotes["discount"][self._first]) / self.maturities
        return np.exp(-maturity * np.interp(maturity, self.maturities, rates))

    def bracket(self, maturity: Array) -> Bracket:
        place = np.interp(maturity, self.maturities, np.arange(len(self.maturities)))
        return Bracket(np.floor(place).astype(int), np.ceil(place).astype(int), place % 1)

    def draws_with_arbitrage(self, count: int, seed: Seed) -> dict[str, float]:
        """The share of unconstrained posterior surfaces with arbitrage, anywhere and among the quotes."""
        rng, conditions = generator(seed), self.conditions
        lowest, highest = self.quoted_range[..., None]
        quoted = (conditions.k >= lowest) & (conditions.k <= highest)
        broken = []
        with single_threaded_blas():
            for values, share in zip(
                self._draws, np.array_split(range(count), len(self._draws)), strict=True
            ):
                mean, law, curves = self._condition(values)
                for _ in share:
                    draw = mean + curves.precision.colour(rng.standard_normal(mean.shape)) @ law.root.T
                    found = (conditions.slack(draw).values < 0).any(axis=0)
                    broken.append((found.any(), found[quoted].any()))
        return dict(zip(("anywhere", "among_quotes"), np.mean(broken, axis=0).tolist(), strict=True))

    def _condition(self, values: Values) -> tuple[Array, LinkedCurves, Curves]:
        """One draw's posterior. The spline takes over the difference between its SSVI and the surface's."""
        k, theta, expiry = self.conditions.k, self.theta[:, None], self.quotes["expiry"]
        gap = np.log(ssvi(k, theta, values["rho"], values["eta"]) / ssvi(k, theta, *self._shape)) / 2
        shift = gap @ self._least_squares.T
        base = np.log(ssvi(self.quotes["k"], self.theta[expiry], *self._shape) / self.quotes["maturity"]) / 2
        law = replace(
            self._objective.law(values), mean=base + np.vecdot(self.quotes["design"], shift[expiry])
        )
        curves = law.condition(self._y)
        return shift + curves.mean @ law.root.T, law, curves

    @cached_property
    def _least_squares(self) -> Array:
        return np.linalg.pinv(self.basis.design(self.basis.position(self.conditions.k[0], self.theta[0])))

    def _mix_draws(self) -> tuple[Array, Array, Array]:
        """Over parameter draws: the coefficients' mean and covariance by expiry, and the quotes' noise."""
        means, within, noise = [], np.zeros(()), np.zeros(())
        for values in self._draws:
            mean, law, curves = self._condition(values)
            means.append(mean)
            within = within + law.root @ curves.precision.covariances()[0] @ law.root.T
            noise = noise + law.noise - self.quotes["stray"] ** 2
        centred = (means - np.mean(means, axis=0)).swapaxes(0, 1)
        return np.mean(means, axis=0), (within + centred.mT @ centred) / len(means), noise / len(means)

    @cached_property
    def _level_drifts(self) -> tuple[float, float]:
        """The variance that log volatility at the money gains per unit of log maturity without quotes.

        Outside the expiries it comes from their steps. Between them it comes from how well each is
        predicted by its two neighbours.
        """
        level, gaps = np.log(self.theta / self.maturities) / 2, np.diff(np.log(self.maturities))
        outside = (_TERM_DOUBT**2 + (np.diff(level) ** 2).sum()) / (1 + gaps.sum())
        interpolated = self.theta[:-2] + (self.theta[2:] - self.theta[:-2]) * (
            np.diff(self.maturities)[:-1] / (self.maturities[2:] - self.maturities[:-2])
        )
        misses = np.log(interpolated / self.theta[1:-1]) / 2
        bridges = gaps[1:] * gaps[:-1] / (gaps[1:] + gaps[:-1])
        return outside, (_PRIOR_SPAN * _TERM_DOUBT**2 + misses @ misses) / (_PRIOR_SPAN + bridges.sum())

    def _smiles(self, k: Array, expiry: Array, coefficients: Array) -> Array:
        theta, residual = self.theta[expiry], np.empty(len(k))
        u = self.basis.position(k, theta)
        for j in np.unique(expiry):
            residual[expiry == j] = self.basis.curve(u[expiry == j], coefficients[j])
        return ssvi(k, theta, *self._shape) * np.exp(2 * residual)

    def _sds(self, k: Array, expiry: Array, noise: bool) -> Array:
        u = self.basis.position(k, self.theta[expiry])
        outside = np.abs(u - np.clip(u, self._u.min(), self._u.max()))
        variance = (_WING_DOUBT * outside**2 / (outside + 0.2)) ** 2
        for j in np.unique(expiry):
            quoted, asked = self.quotes["expiry"] == j, np.flatnonzero(expiry == j)
            for rows in np.array_split(asked, 1 + len(asked) // 20_000):
                design = self.basis.design(u[rows])
                repair = design @ (self.coefficients[j] - self.unconstrained[j])
                variance[rows] += np.vecdot(design @ self._covariance[j], design) + repair**2
            if noise:
                variance[asked] += np.interp(u[asked], self._u[quoted], self._noise[quoted])
        return np.sqrt(variance)

    def _continued(self, k: Array, maturity: Array, coefficients: Array) -> Array:
        """The last expiry's prices, averaged over an independent lognormal move of the forward."""
        ratio = np.sqrt(maturity / self.maturities[-1] - 1)
        # The nodes stay closer together than the last expiry's density is wide.
        counts = 2 ** np.clip(np.ceil(np.log2(80 * ratio)), 7, 12).astype(int)
        w = np.empty(len(k))
        for count in np.unique(counts):
            z, asked = np.linspace(-12, 12, count), np.flatnonzero(counts == count)
            log_weights = special.log_softmax(-(z**2) / 2)
            for rows in np.array_split(asked, 1 + len(asked) * count // 500_000):
                move = np.sqrt(self.theta[-1]) * ratio[rows, None] * z
                move -= special.logsumexp(log_weights + move, axis=1, keepdims=True)
                moved = k[rows, None] - move
                last = self._smiles(moved.ravel(), np.full(moved.size, -1), coefficients).reshape(moved.shape)
                with np.errstate(divide="ignore"):
                    intrinsic = np.log(np.maximum(np.where(k[rows, None] < 0, 1, -1) * np.expm1(moved), 0))
                value = np.logaddexp(log_time_value(moved, np.sqrt(last)), intrinsic)
                w[rows] = (
                    implied_deviation(k[rows], special.logsumexp(log_weights + move + value, axis=1)) ** 2
                )
        return w
