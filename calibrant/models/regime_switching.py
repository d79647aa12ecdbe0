"""Markov regime switching in the mean and the volatility of returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from calibrant.errors import InputError, check_choice, check_level
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.laws.hidden_markov import GaussianHMM, HiddenMarkov, StudentHMM
from calibrant.inference.laws.hidden_markov.estimation import FLOOR, typical_spread
from calibrant.inference.laws.hidden_markov.gaussian import NU_RANGE
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Ordered, Positive, Real
from calibrant.models.regime_chain import RegimeModel


@dataclass(frozen=True)
class RegimeSwitching(RegimeModel):
    """y[t] = mean[s[t]] + sd[s[t]] e[t], where the regime s is a Markov chain.

    e has unit variance, and is normal or Student-t on `nu` degrees of freedom. `switching` says what
    differs between regimes. They are numbered by rising sd, or by rising mean where only that switches.
    No sd is estimated under `floor` times the data's typical spread: without a floor, a regime that shrinks
    onto equal values has an unbounded likelihood.
    """

    switching: Literal["both", "variance", "mean"] = "both"
    tails: Literal["normal", "student"] = "normal"
    floor: float = FLOOR

    presets: ClassVar = {
        "regimes": {},
        "regimes3": {"states": 3},
        "regimes4": {"states": 4},
        "regimest": {"tails": "student"},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("switching", self.switching, ("both", "variance", "mean"))
        check_choice("tails", self.tails, ("normal", "student"))
        check_level(self.floor, "floor")

    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        observed, steps = data.observed, np.arange(self.states) - (self.states - 1) / 2
        centre, spread = (
            (observed.sum() / observed.size, typical_spread(observed)) if observed.size else (0, 1.0)
        )
        mean_prior = Prior("Normal", mu=centre, sigma=data.scale)
        sd_prior = Prior("LogNormal", mu=np.log(data.scale), sigma=0.75)
        if self.switching == "variance":
            mean = Parameter("mean", Real(), mean_prior, centre, spread, centre)
        else:
            support = Ordered() if self.switching == "mean" else Real()
            mean = Parameter(
                "mean", support, mean_prior, centre + 0.1 * spread * steps, spread, centre, self.by_regime
            )
        if self.switching == "mean":
            sd = Parameter("sd", Floored(self.floor), sd_prior, 1.1 * spread, spread)
        else:
            start = spread * (self.floor + 2 ** (2 * steps / self.states))
            sd = Parameter("sd", Ordered(self.floor), sd_prior, start, spread, axes=self.by_regime)
        if self.tails == "normal":
            return [mean, sd]
        return [mean, sd, Parameter("nu", Interval(*NU_RANGE), Prior("Exponential", on="x-2", lam=0.1), 8.0)]

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        if self.tails == "student":
            return StudentHMM(mean=p["mean"], sd=p["sd"], nu=p["nu"], **self.chain(p, covariates))
        return GaussianHMM(mean=p["mean"], sd=p["sd"], **self.chain(p, covariates))

    def check_estimable(self, data: Data) -> None:
        super().check_estimable(data)
        if data.observed.size < 5 * self.states:
            raise InputError(f"{data.observed.size} values are too few for {self.states} regimes.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        family = StudentHMM if self.tails == "student" else GaussianHMM
        shared = {"both": "", "variance": "mean", "mean": "sd"}[self.switching]
        guesses = (family.guess(data.y, self.states, attempt, rng, shared) for attempt in self.attempts(data))
        least = self.floor * typical_spread(data.y)
        for law in self.climbed(guesses, data, 1.01 * least):
            yield self.start_from(law, layout)
        if self.fixed:
            yield from super().starts(data, layout, rng)

    def remarks(self, fit: Fit) -> Sequence[str]:
        return [*floor_remarks(fit, self.floor), *super().remarks(fit)]


@dataclass(frozen=True)
class Floored(Positive):
    """Estimated above `lower`, though any positive value may be given."""

    def contains(self, value: np.ndarray) -> bool:
        return bool((value > 0).all())


def floor_remarks(fit: Fit, floor: float) -> list[str]:
    """A sentence for each estimated sd that rests on its floor."""
    if "sd" in fit.layout.fixed or fit.record["method"] == "fixed":
        return []
    sd = next(p for p in fit.layout.parameters if p.name == "sd")
    least, estimates = np.broadcast_to(floor * sd.unit, sd.shape).ravel(), fit.params[sd.labels]
    zeros = int((fit.data.observed == 0).sum())
    cause = f"{zeros:,} values are exactly zero" if zeros > 2 else "some values are nearly equal"
    return [
        f"The floor binds on {label}: {cause}, and it is held near {bound:.3g}, "
        f"{floor:g} of the typical spread, where it would otherwise shrink further."
        for label, estimate, bound in zip(sd.labels, estimates, least, strict=True)
        if estimate < 1.1 * bound
    ]
