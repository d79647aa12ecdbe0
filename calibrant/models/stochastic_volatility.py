"""Stochastic volatility, with optional leverage, Student tails or jumps."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.laws.latent_volatility import LatentVolatility
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum, maximise
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Positive, Real
from calibrant.inference.zeros import refuse_mostly_zeros, treat_zeros

if TYPE_CHECKING:
    import pymc as pm

_LARGEST_SIGMA = 5.0
_SHORT = 1000
"""On so few days the highest peak can lie, by chance, where volatility alternates."""


@dataclass(frozen=True)
class StochasticVolatility(Model):
    """Returns whose log-variance h follows a stationary AR(1):

        y[t]   = mean + exp(h[t] / 2) e[t] + J[t] w[t]    J ~ Bernoulli(jump_prob), w ~ N(jump_mean, jump_scale^2)
        h[t+1] = mu + phi (h[t] - mu) + sigma n[t]        corr(e[t], n[t]) = rho

    Today's shock moves tomorrow's variance. Student errors have `nu` degrees of freedom and unit variance.
    """

    leverage: bool = False
    jumps: bool = False
    tails: Literal["normal", "student"] = "normal"
    mean: Literal["constant", "zero"] = "constant"

    presets: ClassVar = {
        "sv": {},
        "svt": {"tails": "student"},
        "svl": {"leverage": True},
        "svtl": {"tails": "student", "leverage": True},
        "svlj": {"leverage": True, "jumps": True},
    }
    meanings: ClassVar = {
        "mean": "drift",
        "mu": "usual log-variance",
        "phi": "persistence",
        "sigma": "volatility of volatility",
        "rho": "leverage",
        "nu": "degrees of freedom",
        "jump_prob": "chance of a jump",
        "jump_mean": "mean jump",
        "jump_scale": "sd of a jump",
    }
    fewest_observations = 30

    def __post_init__(self) -> None:
        check_choice("leverage", self.leverage, (False, True))
        check_choice("jumps", self.jumps, (False, True))
        check_choice("tails", self.tails, ("normal", "student"))
        check_choice("mean", self.mean, ("constant", "zero"))
        if self.jumps and self.tails == "student":
            raise InputError("Student errors and jumps explain the same large returns; choose one of them.")

    def parameters(self, data: Data) -> list[Parameter]:
        sd, typical = data.scale, data.typical_size
        level = 2 * math.log(sd)
        declared = [
            Parameter(
                "mu", Real(), Prior("Normal", mu=level, sigma=3.0), 2 * math.log(typical), origin=level
            ),
            Parameter(
                "phi", Interval(-1, 1, reach=11), Prior("Beta", on="(x+1)/2", alpha=20.0, beta=1.5), 0.95
            ),
            Parameter(
                "sigma", Positive(closed=True, most=_LARGEST_SIGMA), Prior("HalfNormal", sigma=0.5), 0.25
            ),
        ]
        if self.mean == "constant":
            declared.insert(
                0, Parameter("mean", Real(), Prior("Normal", mu=0.0, sigma=sd), 0.0, unit=typical)
            )
        if self.leverage:
            declared.append(
                Parameter(
                    "rho", Interval(-1, 1, reach=7), Prior("Beta", on="(x+1)/2", alpha=4.0, beta=4.0), -0.2
                )
            )
        if self.tails == "student":
            declared.append(
                Parameter(
                    "nu", Positive(2.0, least=1e-3, most=1e4), Prior("Exponential", on="x-2", lam=0.1), 10.0
                )
            )
        if self.jumps:
            declared += [
                Parameter(
                    "jump_prob", Interval(0, 0.5, closed=True), Prior("Beta", alpha=2.0, beta=40.0), 0.05
                ),
                Parameter("jump_mean", Real(), Prior("Normal", mu=0.0, sigma=2 * sd), 0.0, unit=sd),
                Parameter(
                    "jump_scale",
                    Positive(closed=True),
                    Prior("LogNormal", mu=math.log(1.5 * sd), sigma=0.75),
                    sd,
                    unit=sd,
                ),
            ]
        return declared

    def law(self, p: Values, covariates: Values) -> LatentVolatility:
        return LatentVolatility(**{"mean": 0.0} | p)

    def prepare(self, raw: Any) -> Data:
        return treat_zeros(super().prepare(raw))

    def check_estimable(self, data: Data) -> None:
        refuse_mostly_zeros(data)
        super().check_estimable(data)

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """Persistent volatility with frequent small jumps, restless volatility, rare large jumps, and alternation."""
        declared = layout.start
        yield declared
        yield declared | {
            "phi": 0.6,
            "sigma": 0.6,
            "nu": 30.0,
            "jump_prob": 0.2,
            "jump_scale": 0.5 * data.typical_size,
        }
        largest = max(np.abs(data.observed).max() / 2, 3 * data.scale)
        yield declared | {"phi": 0.99, "sigma": 0.12, "nu": 4.0, "jump_prob": 0.005, "jump_scale": largest}
        if len(data) <= _SHORT:
            yield declared | {"phi": -0.7, "sigma": 0.4, "nu": 30.0}

    def search(self, objective: Objective, starts: list[Array]) -> Optimum:
        """The general search, but for ends where the variance collapses onto single returns."""
        for group in (starts, *([start] for start in starts)):
            with suppress(InputError):
                found = maximise(
                    objective.loglik_gradient, group, objective.layout.limits, objective.data.observed.size
                )
                if (
                    "sigma" in self.fixed
                    or objective.layout.constrain(found.free)["sigma"] < 0.99 * _LARGEST_SIGMA
                ):
                    return found
        raise InputError(
            "The likelihood has no peak with sigma below 5: a few returns dwarf the rest, many are equal, "
            "or a fixed value is far off. Use more data, or a posterior."
        )

    def to_pymc(self, data: Any, latent: bool = False) -> "pm.Model":
        """A plain PyMC model. With `latent`, the log-variance `h` is a variable in it, to build on."""
        from calibrant.models._latent_path import latent_model

        return latent_model(self, self.read(data)) if latent else super().to_pymc(data)
