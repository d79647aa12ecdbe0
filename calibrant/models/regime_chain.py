"""What the regime models share: the chain's parameters, the searches' starts, and their remarks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from calibrant.errors import check_choice, check_count
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.laws.hidden_markov.checks import is_several, join_sequences
from calibrant.inference.laws.hidden_markov.estimation import Estimable, climb, sticky_transition
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Simplex

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_STATES = 30
_ALMOST_EMPTY = 5.0
"""Expected observations in a regime."""
_SEARCHED_ROWS = 20_000
_POLISHED = 3


@dataclass(frozen=True)
class RegimeModel(Model):
    """`transition[i, j]` = P(s[t + 1] = j | s[t] = i). A list of series is fitted as separate sequences."""

    states: int = 2
    initial: Literal["stationary", "uniform", "estimated"] = field(default="stationary", kw_only=True)

    def __post_init__(self) -> None:
        check_count("states", self.states, 1, MOST_STATES)
        check_choice("initial", self.initial, ("stationary", "uniform", "estimated"))

    @abstractmethod
    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        """The parameters of the observations' law in each regime."""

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

    def chain(self, p: Values, covariates: Values) -> Values:
        """The fields that every hidden Markov law has."""
        import pytensor.tensor as pt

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

    def prepare(self, raw: Any, axes: int = 1) -> Data:
        if not is_several(raw, axes):
            return self.prepare_one(raw)
        parts = [self.prepare_one(part) for part in raw]
        y, first_rows = join_sequences([part.y for part in parts], axes)
        index = parts[0].index.append([part.index for part in parts[1:]])
        dated = isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing and index.is_unique
        covariates = {} if first_rows is None else {"first_rows": first_rows.astype(float)}
        return replace(parts[0], y=y, index=index if dated else pd.RangeIndex(len(y)), covariates=covariates)

    def extend(self, data: Data, new: Any) -> Data:
        """New observations continue the last sequence."""
        return replace(super().extend(data, new), covariates=data.covariates)

    def climbed(self, guesses: Iterable[Estimable], data: Data, least_sd: Any) -> Iterator[Estimable]:
        """The best few distinct laws that short runs of Baum-Welch reach from `guesses`."""
        y, first_rows = data.y, data.covariates.get("first_rows")
        steps = 40 if len(y) <= _SEARCHED_ROWS else 15
        found = []
        for guess in guesses:
            law = climb(replace(guess, first_rows=first_rows), y, least_sd, steps, 0.01).law
            # A search that starts on a bound of the simplex cannot leave it.
            law = replace(
                law, transition=_inside(law.transition, 0.1 / len(y)), initial=_inside(law.initial, 0.01)
            )
            given = {"stationary": None, "uniform": np.full(self.states, 1 / self.states)}
            found.append((replace(law, initial=given.get(self.initial, law.initial)).log_density(y), law))
        found.sort(key=lambda pair: -pair[0])
        kept: list[tuple[float, Estimable]] = []
        for loglik, law in found:
            distinct = all(np.abs(law.transition - other.transition).max() > 0.02 for _, other in kept)
            if len(kept) < _POLISHED and (
                not kept or (distinct and loglik > kept[0][0] - 10 - 0.002 * len(y))
            ):
                kept.append((loglik, law))
                yield law

    def attempts(self, data: Data) -> range:
        return range(
            1 if self.states == 1 else min(3 * self.states, 12 if len(data) <= _SEARCHED_ROWS else 4)
        )

    def start_from(self, law: Any, layout: Layout, **others: Any) -> Values:
        """The parameters that `law` has fields for, and `others`."""
        return {p.name: others.get(p.name, getattr(law, p.name, p.start)) for p in layout.parameters}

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


def _inside(probabilities: Any, margin: float) -> Any:
    return (probabilities + margin) / (1 + margin * probabilities.shape[-1])
