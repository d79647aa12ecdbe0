"""Hamilton's (1989) model of the business cycle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from calibrant.errors import InputError, check_choice, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.kernels import hmm_gibbs_autoregression as gibbs
from calibrant.inference.kernels.hmm_histories import whiten
from calibrant.inference.laws.hidden_markov import AutoregressiveHMM, HiddenMarkov
from calibrant.inference.laws.hidden_markov.autoregression import check_histories
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Real
from calibrant.models.regime_sweeps import Emissions, normal_arguments
from calibrant.models.regime_switching import RegimeSwitching


@dataclass(frozen=True)
class SwitchingAutoregression(RegimeSwitching):
    """y[t] - mean[s[t]] = sum_i ar[i] (y[t - i] - mean[s[t - i]]) + sd e[t], for i from 1 to `lags`.

    With `switching="both"`, sd is that of s[t]. The likelihood is conditional on the first `lags` values.
    """

    switching: Literal["both", "mean"] = "mean"
    lags: int = field(default=4, kw_only=True)

    presets: ClassVar = {"hamilton": {}}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("switching", self.switching, ("mean", "both"))
        check_choice("tails", self.tails, ("normal",))
        check_count("lags", self.lags, 1, 50)
        check_histories(self.states, self.lags)

    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        prior, axes = Prior("Normal", mu=0.0, sigma=0.5), {"lag": range(1, self.lags + 1)}
        return [
            *super().emission_parameters(data),
            Parameter("ar", Real(), prior, np.zeros(self.lags), axes=axes),
        ]

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        return AutoregressiveHMM(mean=p["mean"], ar=p["ar"], sd=p["sd"], **self.chain(p, covariates))

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions:
        plain = super().emissions(data, declared)
        family = gibbs.Family(plain.family, self._scored(data), *normal_arguments(declared["ar"]))
        return Emissions(family, (*plain.names, "ar"), plain.rank, slides=1)

    def check_estimable(self, data: Data) -> None:
        super().check_estimable(data)
        scored = self._scored(data)
        if scored.sum() < 3 * (self.lags + self.states):
            raise InputError(
                f"Only {scored.sum():.0f} values follow {self.lags} others with no gap; use fewer lags."
            )

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """Regimes without autoregression, and then the reverse."""
        yield from super().starts(data, layout, rng)
        windows = np.lib.stride_tricks.sliding_window_view(data.y - data.observed.mean(), self.lags + 1)
        windows = windows[~np.isnan(windows).any(axis=1)]
        ar = np.linalg.lstsq(windows[:, -2::-1], windows[:, -1])[0]
        spread = np.quantile(data.observed, (np.arange(self.states) + 0.5) / self.states)
        yield {p.name: p.start for p in layout.parameters} | {"ar": ar, "mean": spread}

    def _scored(self, data: Data) -> Array:
        """One where a value follows all its lags within its sequence, and zero elsewhere."""
        firsts = np.append(data.covariates.get("first_rows", 0), len(data)).astype(np.int64)
        return 1.0 - np.isnan(whiten(data.y, np.zeros(self.lags), firsts))
