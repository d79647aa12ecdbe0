"""Gaussian and Student-t emissions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import optimize, special

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import hmm_emissions, path_noise
from calibrant.inference.laws.base import Gradient
from calibrant.inference.laws.hidden_markov.checks import check_above
from calibrant.inference.laws.hidden_markov.estimation import (
    FLOOR,
    Estimable,
    guess_weights,
    typical_spread,
)
from calibrant.inference.laws.hidden_markov.lockstep import Fields, Lockstep
from calibrant.inference.laws.independent import IndependentNormal, IndependentStudent
from calibrant.inference.mixture import Mixture

NU_RANGE = (2.2, 1000.0)
"""Where an estimate of nu may lie. Nearer to 2, a regime could collapse while its sd stayed large."""


def each_regime(value: Tensor, regimes: int) -> Array:
    return np.full(regimes, value) if isinstance(value, float) else value


def shaped_like(field: Tensor, by_regime: Array) -> Tensor:
    """Sums by regime, added together for a field that the regimes share."""
    return float(by_regime.sum()) if isinstance(field, float) else by_regime


@dataclass(frozen=True, eq=False)
class GaussianHMM(Estimable, Lockstep):
    """y[t] = mean[s[t]] + sd[s[t]] e[t], with e standard normal. A scalar is shared by all regimes."""

    mean: Tensor
    sd: Tensor

    shapes: ClassVar = {"mean": ("k", ""), "sd": ("k", "")}

    @property
    def _loc(self) -> Array:
        return each_regime(self.mean, self.regimes)

    @property
    def _scale(self) -> Array:
        return each_regime(self.sd, self.regimes)

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        return hmm_emissions.gaussian_table(y[start:], self._loc, self._scale)

    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        return IndependentNormal(fields["mean"], fields["sd"]).log_pdf(y[t])

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        count, first, second = hmm_emissions.gaussian_sums(y, self._loc, self._scale, weights)
        return {
            "mean": shaped_like(self.mean, first / self.sd),
            "sd": shaped_like(self.sd, (second - count) / self.sd),
        }

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        return self._loc.take(states) + self._scale.take(states) * path_noise.normals(rng, *states.shape)

    def check_emissions(self, y: Array) -> None:
        check_above("mean", self.mean)
        check_above("sd", self.sd, 0.0)

    def mixture(self, weights: Array, y: Array, start: int) -> Mixture:
        return Mixture(weights, self._loc, self._scale)

    def summaries(self, probabilities: Array) -> dict[str, Array]:
        spread = (self._loc[:, None] - self._loc @ probabilities) ** 2 + np.reshape(self.sd, (-1, 1)) ** 2
        return {"volatility": np.sqrt((probabilities * spread).sum(axis=0))}

    def rank(self) -> Array:
        return self._loc if isinstance(self.sd, float) else self.sd

    def maximise(self, y: Array, weights: Array, least_sd: Any) -> dict[str, Any]:
        sums = hmm_emissions.gaussian_sums(y, self._loc, self._scale, weights)
        mean, sd = self._next_location_and_scale(sums, sums[0], least_sd)
        return {"mean": mean, "sd": sd}

    def _next_location_and_scale(self, sums: Array, pulls: Array, least: float) -> tuple[Tensor, Tensor]:
        one_mean, one_sd = isinstance(self.mean, float), isinstance(self.sd, float)
        rows = hmm_emissions.reestimate(self._loc, self._scale, sums, pulls, one_mean, one_sd)
        mean, scale = rows[0], np.maximum(rows[1], least)
        return float(mean[0]) if one_mean else mean, float(scale[0]) if one_sd else scale

    @classmethod
    def guess(cls, y: Array, regimes: int, attempt: int, rng: np.random.Generator, shared: str = "") -> Self:
        """`shared` may name "mean" or "sd". One attempt in three splits by level, and the others by size."""
        centre, spread = float(np.nanmean(y)), typical_spread(y)
        by_level = shared == "sd" or (not shared and attempt % 3 == 2)
        transition, weights = guess_weights(
            y if by_level else np.abs(y - np.nanmedian(y)), regimes, attempt, rng
        )
        level: dict[str, Any] = {"mean": centre, "sd": spread}
        flat = cls(transition, **{n: v if n == shared else np.full(regimes, v) for n, v in level.items()})
        return replace(flat, **flat.maximise(y, weights, FLOOR * spread))


@dataclass(frozen=True, eq=False)
class StudentHMM(GaussianHMM):
    """The same with e Student-t on `nu` degrees of freedom, scaled to unit variance. Regimes share `nu`."""

    nu: Tensor = 8.0

    shapes: ClassVar = GaussianHMM.shapes | {"nu": ("",)}

    @cached_property
    def _scale(self) -> Array:
        return each_regime(self.sd, self.regimes) * np.sqrt(1 - 2 / self.nu)

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        log_peak = -special.betaln(self.nu / 2, 0.5) - np.log(self.nu) / 2
        return hmm_emissions.student_table(y[start:], self._loc, self._scale, self.nu, log_peak)

    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        nu = fields["nu"]
        return IndependentStudent(fields["mean"], fields["sd"] * np.sqrt(1 - 2 / nu), nu).log_pdf(y[t])

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        nu = self.nu
        count, first, second, _, logs = hmm_emissions.student_sums(y, self._loc, self._scale, nu, weights)
        by_nu = count * (special.digamma((nu + 1) / 2) - special.digamma(nu / 2)) - logs
        return {
            "mean": shaped_like(self.mean, first / self._scale),
            "sd": shaped_like(self.sd, (second - count) / self.sd),
            "nu": float((by_nu + (second - count) / (nu - 2)).sum()) / 2,
        }

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        shocks = path_noise.students(rng, self.nu, *states.shape)
        return self._loc.take(states) + self._scale.take(states) * shocks

    def check_emissions(self, y: Array) -> None:
        super().check_emissions(y)
        check_above("nu", self.nu, 2.0)

    def mixture(self, weights: Array, y: Array, start: int) -> Mixture:
        return Mixture(weights, self._loc, self._scale, self.nu)

    def maximise(self, y: Array, weights: Array, least_sd: Any) -> dict[str, Any]:
        """Each value's gamma-distributed precision counts as hidden too. The floor is on the scale."""
        nu = self.nu
        sums = hmm_emissions.student_sums(y, self._loc, self._scale, nu, weights)
        count, _, _, pulls, logs = sums
        mean, scale = self._next_location_and_scale(sums, pulls, least_sd)
        expected = special.digamma((nu + 1) / 2) - np.log(nu / 2) - (logs + pulls).sum() / count.sum()

        def slope(trial: float) -> float:
            return np.log(trial / 2) - special.digamma(trial / 2) + 1 + expected

        least, most = NU_RANGE
        nu = least if slope(least) <= 0 else most if slope(most) >= 0 else optimize.brentq(slope, least, most)
        return {"mean": mean, "sd": scale / np.sqrt(1 - 2 / nu), "nu": nu}
