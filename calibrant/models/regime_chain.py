"""What the regime models share: the chain's parameters, the searches' starts, and their remarks."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from calibrant.errors import InputError, check_choice, check_count, check_level
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.laws.hidden_markov.checks import is_several, join_sequences
from calibrant.inference.laws.hidden_markov.estimation import (
    FLOOR,
    Estimable,
    climb,
    sticky_transition,
    typical_spread,
)
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.samplers.sweeps import Sweep, is_usual
from calibrant.inference.supports import Simplex
from calibrant.models.regime_sweeps import Emissions, RegimeSweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_STATES = 30
_ALMOST_EMPTY = 5.0
"""Expected observations in a regime."""
_LONG_SERIES = 20_000


@dataclass(frozen=True)
class RegimeModel(Model):
    """`transition[i, j]` = P(s[t + 1] = j | s[t] = i). A list of series is fitted as separate sequences."""

    states: int = 2
    initial: Literal["stationary", "uniform", "estimated"] = field(default="stationary", kw_only=True)

    meanings: ClassVar = {
        "mean": "mean return in the regime",
        "sd": "volatility in the regime",
        "nu": "degrees of freedom of the tails",
        "transition": "chance of this move",
        "initial": "chance of starting in the regime",
        "ar": "weight of the deviation at this lag",
    }
    sampler: ClassVar = "sweeps"
    data_axes: ClassVar[int] = 1

    def __post_init__(self) -> None:
        check_count("states", self.states, 1, MOST_STATES)
        check_choice("initial", self.initial, ("stationary", "uniform", "estimated"))

    @abstractmethod
    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        """The parameters of the observations' law in each regime."""

    @abstractmethod
    def guess(self, data: Data, attempt: int, rng: np.random.Generator) -> Estimable:
        """A law for Baum-Welch to start from."""

    @abstractmethod
    def start_from(self, law: Any) -> Values:
        """The emission parameters of a law like `guess`."""

    def least_sd(self, data: Data) -> Any:
        return 0.0

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions | None:
        """The Gibbs steps for this class's own law, if it has any."""
        return None

    def sweep(self, objective: Objective) -> Sweep | None:
        """None with fixed values, with unusual priors, and for a subclass that may have changed the law."""
        if self.states == 1 or "emissions" not in vars(type(self)) or not is_usual(objective):
            return None
        emissions = self.emissions(objective.data, {p.name: p for p in objective.layout.parameters})
        return emissions and RegimeSweep(objective, emissions, self.initial)

    def parameters(self, data: Data) -> Sequence[Parameter]:
        size, regimes = self.states, range(self.states)
        chain = []
        if size > 1:
            sticky = Prior("Dirichlet", a=1 + (9 * size - 10) * np.eye(size))
            axes = {"from_regime": regimes, "to_regime": regimes}
            chain.append(Parameter("transition", Simplex(), sticky, sticky_transition(size, 0.9), axes=axes))
        if size > 1 and self.initial == "estimated":
            flat = Prior("Dirichlet", a=np.ones(size))
            chain.append(Parameter("initial", Simplex(), flat, np.full(size, 1 / size), axes=self.by_regime))
        return [*self.emission_parameters(data), *chain]

    @property
    def by_regime(self) -> dict[str, Sequence[Any]]:
        return {"regime": range(self.states)}

    @property
    def riskiest(self) -> int:
        """The regime that a risk-off signal watches by default."""
        return self.states - 1

    def chain(self, p: Values, covariates: Values) -> Values:
        """The fields that every hidden Markov law has."""
        uniform = (
            pt.full(self.states, 1 / self.states, dtype="float64") if self.initial == "uniform" else None
        )
        return {
            "transition": p.get("transition", pt.ones((1, 1), dtype="float64")),
            "initial": p.get("initial", uniform),
            "first_rows": covariates.get("first_rows"),
        }

    def prepare_one(self, raw: Any) -> Data:
        """Check one sequence."""
        return super().prepare(raw)

    def prepare(self, raw: Any) -> Data:
        if not is_several(raw, self.data_axes):
            return self.prepare_one(raw)
        parts = [self.prepare_one(part) for part in raw]
        y, first_rows = join_sequences([part.y for part in parts], self.data_axes)
        index = parts[0].index.append([part.index for part in parts[1:]])
        dated = isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing and index.is_unique
        covariates = {} if first_rows is None else {"first_rows": first_rows.astype(float)}
        return replace(parts[0], y=y, index=index if dated else pd.RangeIndex(len(y)), covariates=covariates)

    def extend(self, data: Data, new: Any) -> Data:
        """New observations continue the last sequence."""
        return replace(super().extend(data, new), covariates=data.covariates)

    def check_estimable(self, data: Data) -> None:
        super().check_estimable(data)
        if data.observed.size < 5 * self.states:
            raise InputError(f"{data.observed.size} values are too few for {self.states} regimes.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """The best few distinct ends of short Baum-Welch runs, which know nothing of fixed values."""
        attempts = 1 if self.states == 1 else min(3 * self.states, 12 if len(data) <= _LONG_SERIES else 4)
        found = [self._climb(self.guess(data, attempt, rng), data) for attempt in range(attempts)]
        found.sort(key=lambda pair: -pair[0])
        kept: list[Estimable] = []
        for loglik, law in found:
            distinct = all(np.abs(law.transition - other.transition).max() > 0.02 for other in kept)
            if distinct and len(kept) <= self.states and loglik > found[0][0] - 10 - 0.002 * len(data):
                kept.append(law)
                chain = {"transition": law.transition, "initial": law.initial}
                yield layout.start | chain | self.start_from(law)
        if self.fixed:
            yield from super().starts(data, layout, rng)

    def _climb(self, guess: Estimable, data: Data) -> tuple[float, Estimable]:
        guess = replace(guess, first_rows=data.covariates.get("first_rows"))
        steps = 40 if len(data) <= _LONG_SERIES else 15
        law = climb(guess, data.y, 1.01 * self.least_sd(data), steps, 0.01).law
        transition = off_the_bounds(law.transition, 0.1 / len(data))
        law = replace(law, transition=transition, initial=off_the_bounds(law.initial, 0.01))
        given = {"stationary": None, "uniform": np.full(self.states, 1 / self.states)}
        return replace(law, initial=given.get(self.initial, law.initial)).log_density(data.y), law

    def remarks(self, fit: Fit) -> Sequence[str]:
        seen = ~np.isnan(fit.data.y.reshape(len(fit.data), -1)).all(axis=1)
        smoothed = fit.states("smoothed", draws=20)
        counts = [smoothed[f"regime_{regime}"].to_numpy()[seen].sum() for regime in range(self.states)]
        return [
            f"Regime {regime} is almost empty: it holds about {count:.1f} observations, "
            "which say little about its parameters. Try fewer states."
            for regime, count in enumerate(counts)
            if count < _ALMOST_EMPTY
        ]

    def plot(self, fit: Fit) -> "Figure":
        from calibrant.plots.regimes import plot_regimes

        return plot_regimes(fit.data.to_pandas(), fit.states("filtered"))


@dataclass(frozen=True)
class FlooredRegimeModel(RegimeModel):
    """A model with a parameter `sd`, estimated above `floor` times the data's typical spread.

    Without a floor, a regime that shrinks onto equal values has an unbounded likelihood.
    """

    floor: float = field(default=FLOOR, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_level(self.floor, "floor")

    def least_sd(self, data: Data) -> Any:
        return self.floor * typical_spread(data.y)

    def remarks(self, fit: Fit) -> Sequence[str]:
        if "sd" in self.fixed or fit.record["method"] == "fixed":
            return super().remarks(fit)
        sd = next(p for p in fit.layout.parameters if p.name == "sd")
        floors = np.broadcast_to(self.floor * sd.unit, sd.shape).ravel()
        zeros = int((fit.data.observed == 0).sum())
        values = f"the {zeros:,} that are exactly zero" if zeros > 2 else "a few nearly equal ones"
        binding = [
            f"The floor binds on {label}: it is held near {floor:.3g}, {self.floor:g} of the typical spread, "
            f"or its regime would shrink further onto values such as {values}."
            for (label, estimate), floor in zip(fit.params[sd.labels].items(), floors, strict=True)
            if estimate < 1.1 * floor
        ]
        return [*binding, *super().remarks(fit)]


def off_the_bounds(probabilities: Any, margin: float) -> Any:
    """A search that starts on a bound of the simplex cannot leave it."""
    return (probabilities + margin) / (1 + margin * probabilities.shape[-1])
