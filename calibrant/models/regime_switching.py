"""Markov regime switching in the mean and the volatility of returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal

import numpy as np

from calibrant.errors import check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.kernels import hmm_gibbs_gaussian as gibbs
from calibrant.inference.kernels.hmm_draws import SdPrior
from calibrant.inference.laws.hidden_markov import GaussianHMM, HiddenMarkov, StudentHMM
from calibrant.inference.laws.hidden_markov.estimation import sticky_transition, typical_spread
from calibrant.inference.laws.hidden_markov.gaussian import NU_RANGE
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Ordered, Real
from calibrant.inference.zeros import refuse_mostly_zeros
from calibrant.models.regime_chain import FlooredRegimeModel
from calibrant.models.regime_supports import Floored
from calibrant.models.regime_sweeps import Emissions, normal_arguments


@dataclass(frozen=True)
class RegimeSwitching(FlooredRegimeModel):
    """y[t] = mean[s[t]] + sd[s[t]] e[t], where the regime s is a Markov chain.

    e has unit variance, and is normal or Student-t on `nu` degrees of freedom. `switching` says what
    differs between regimes. They are numbered by rising sd, or by rising mean where only that switches.
    """

    switching: Literal["both", "variance", "mean"] = "both"
    tails: Literal["normal", "student"] = "normal"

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

    @property
    def riskiest(self) -> int:
        """The most volatile regime or, if only the mean switches, the lowest."""
        return 0 if self.switching == "mean" else super().riskiest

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

    def check_estimable(self, data: Data) -> None:
        """Zeros pile up in one Gaussian regime, but they would drag the `nu` that all regimes share to its bound."""
        if self.tails == "student":
            refuse_mostly_zeros(data)
        super().check_estimable(data)

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        if self.tails == "student":
            return StudentHMM(mean=p["mean"], sd=p["sd"], nu=p["nu"], **self.chain(p, covariates))
        return GaussianHMM(mean=p["mean"], sd=p["sd"], **self.chain(p, covariates))

    def outline(self, data: Data) -> Layout:
        return self._outline

    @cached_property
    def _outline(self) -> Layout:
        return self.layout(self.blank(1))

    def guess(self, data: Data, attempt: int, rng: np.random.Generator) -> GaussianHMM:
        family = StudentHMM if self.tails == "student" else GaussianHMM
        shared = {"both": "", "variance": "mean", "mean": "sd"}[self.switching]
        return family.guess(data.y, self.states, attempt, rng, shared)

    def start_from(self, law: Any) -> Values:
        return {name: getattr(law, name) for name in law.shapes}

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions:
        mean, sd, student = declared["mean"], declared["sd"], self.tails == "student"
        family = gibbs.Family(
            data.y,
            not mean.shape,
            not sd.shape,
            *normal_arguments(mean),
            SdPrior(*normal_arguments(sd), self.floor * sd.unit),
            float(declared["nu"].prior.arguments["lam"]) if student else 0.0,
            *NU_RANGE,
        )
        names = ("mean", "sd", "nu") if student else ("mean", "sd")
        if not sd.shape:
            return Emissions(family, names, gibbs.MEAN, slides=int(self.states == 2))
        return Emissions(family, names, gibbs.SD, int(self.states == 2), self._collapsed(data, declared))

    def _collapsed(self, data: Data, declared: Mapping[str, Parameter]) -> list[Values]:
        """Each spike in the data, such as a peg's zero or a coarse price's tick, can hold a regime at the floor."""
        least, starts = self.floor * declared["sd"].unit, []
        usual = {name: p.start for name, p in declared.items()} | {
            "transition": sticky_transition(self.states, 0)
        }
        spikes = _spikes(data.observed, least)
        for held in range(1, self.states):
            for centres in combinations(spikes, held):
                mean = np.append(centres, np.full(self.states - held, data.observed.mean()))
                sd = np.append(least * (1.02 + 0.02 * np.arange(held)), usual["sd"][held:])
                starts.append(usual | {"sd": sd, "mean": mean if declared["mean"].shape else mean[0]})
        return starts


def _spikes(values: Array, width: float) -> list[float]:
    """The three fullest places that hold most of the values within four widths of them inside one."""
    values = np.sort(values)
    near, around = (
        np.searchsorted(values, values + reach) - np.searchsorted(values, values - reach)
        for reach in (width, 4 * width)
    )
    counts = np.where(2 * near > around, near, 0)
    found: list[float] = []
    while len(found) < 3 and counts.max(initial=0) >= max(4, 0.02 * len(values)):
        found.append(float(values[counts.argmax()]))
        counts[np.abs(values - found[-1]) < 3 * width] = 0
    return found
