"""Hamilton's (1989) model of the business cycle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from calibrant.inference.stationary_support import Stationary
from calibrant.models.regime_sweeps import Emissions, normal_arguments
from calibrant.models.regime_switching import RegimeSwitching


@dataclass(frozen=True)
class SwitchingAutoregression(RegimeSwitching):
    """y[t] - mean[s[t]] = sum_i ar[i] (y[t - i] - mean[s[t - i]]) + sd e[t], for i from 1 to `lags`.

    With `switching="both"`, sd is that of s[t]. The lag weights are stationary,
    and the likelihood is conditional on the first `lags` values.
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
        # The floor is on the shocks, which in a persistent series are far smaller than its spread.
        (mean, sd), share = super().emission_parameters(data), self._regression(data)[1]
        return [
            mean,
            replace(sd, start=share * sd.start, unit=share * sd.unit),
            Parameter("ar", Stationary(self.lags), prior, np.zeros(self.lags), axes=axes),
        ]

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        return AutoregressiveHMM(mean=p["mean"], ar=p["ar"], sd=p["sd"], **self.chain(p, covariates))

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions:
        plain = super().emissions(data, declared)
        family = gibbs.Family(plain.family, self._scored(data), *normal_arguments(declared["ar"]))
        return Emissions(family, (*plain.names, "ar"), plain.rank, 1, plain.starts)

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
        ar = self._regression(data)[0]
        while not Stationary(self.lags).contains(ar):
            ar = ar * 0.98 ** np.arange(1, self.lags + 1)
        spread = np.quantile(data.observed, (np.arange(self.states) + 0.5) / self.states)
        yield layout.start | {"ar": ar, "mean": spread}

    def _regression(self, data: Data) -> tuple[Array, float]:
        """The least-squares lag weights, and the share of the series' sd that they leave."""
        dates = np.flatnonzero(self._scored(data))
        windows = data.y[dates[:, None] - np.arange(self.lags + 1)]
        if len(dates) <= 2 * self.lags or not windows[:, 0].std() > 0:
            return np.zeros(self.lags), 1.0
        windows = windows - windows.mean(axis=0)
        ar = np.linalg.lstsq(windows[:, 1:], windows[:, 0])[0]
        return ar, max(float((windows[:, 0] - windows[:, 1:] @ ar).std() / windows[:, 0].std()), 0.01)

    def _scored(self, data: Data) -> Array:
        """One where a value follows all its lags within its sequence, and zero elsewhere."""
        firsts = np.append(data.covariates.get("first_rows", 0), len(data)).astype(np.int64)
        return 1.0 - np.isnan(whiten(data.y, np.zeros(self.lags), firsts))
