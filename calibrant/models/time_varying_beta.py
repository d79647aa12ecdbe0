"""A market beta that drifts as a random walk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_level
from calibrant.inference.arrays import Array, Seed
from calibrant.inference.data import Data
from calibrant.inference.forecast import Forecast, Origin
from calibrant.inference.inputs import as_pair, extended_pair, new_inputs
from calibrant.inference.laws.independent import IndependentNormal
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.regression import mix
from calibrant.inference.supports import Positive, Real

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit


@dataclass(frozen=True)
class TimeVaryingBeta(Model):
    """The data are `(market_returns, asset_returns)`. Beta starts from a flat prior.

    asset[t]  = alpha + beta[t] market[t] + noise_sd e[t]
    beta[t+1] = beta[t] + beta_sd w[t]
    """

    observes = "other"

    def parameters(self, data: Data) -> Sequence[Parameter]:
        sd = data.scale
        ratio = sd / (float(np.sqrt(np.mean(_market(data) ** 2))) or sd) if data.observed.size else 1.0
        drift = Prior("HalfNormal", sigma=0.1 * ratio)
        return [
            Parameter("alpha", Real(), Prior("Normal", mu=0.0, sigma=sd), 0.0, unit=sd),
            Parameter("beta_sd", Positive(closed=True), drift, 0.01 * ratio, unit=0.1 * ratio),
            Parameter(
                "noise_sd", Positive(closed=True), Prior("HalfNormal", sigma=2 * sd), 0.7 * sd, unit=sd
            ),
        ]

    def law(self, p: Values, covariates: Values) -> LinearGaussian:
        return LinearGaussian(
            observation_intercept=p["alpha"],
            design=covariates["X"][:, None],
            observation_cov=p["noise_sd"] ** 2,
            transition=1.0,
            state_cov=p["beta_sd"] ** 2,
            diffuse=(0,),
            names=("beta",),
        )

    def prepare(self, raw: Any) -> Data:
        data = as_pair(raw, keep_missing=True, returns=True)
        if data.covariates["X"].shape[1] != 1:
            raise InputError("TimeVaryingBeta takes one market series, as (market_returns, asset_returns).")
        return data

    def check_estimable(self, data: Data) -> None:
        super().check_estimable(data)
        if np.ptp(_market(data)) == 0:
            raise InputError("The market's return never changes, so there is no beta to fit.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """A slow and a fast beta can each be a maximum."""
        for speed in (1.0, 20.0, 0.1):
            yield layout.start | {"beta_sd": speed * layout.start["beta_sd"]}

    def blank(self, n: int) -> Data:
        raise InputError("Simulating needs the market's returns: pass like=(market_returns, asset_returns).")

    def extend(self, data: Data, new: Any) -> Data:
        return self.prepare(extended_pair(data, new, keep_missing=True, returns=True))

    def predict(self, fit: "Fit", inputs: Any, **options: Any) -> pd.DataFrame:
        """The asset's return on the next date, in each scenario for the market's. `level` adds an interval."""
        return _predict(fit, inputs, **options)

    def forecast(
        self, fit: "Fit", market: Any, seed: Seed = None, paths: int | None = None, short: bool = False
    ) -> Forecast:
        """The asset's gain over the next dates, given the market's return on each. Beta goes on drifting."""
        data, future = fit.data, new_inputs(market, fit.data)[0]
        # Each origin holds all that the past says, so the forecast needs only the last date.
        last = replace(
            data, y=data.y[-1:], index=data.index[-1:], covariates={"X": data.covariates["X"][-1:]}
        )
        design = np.vstack([last.covariates["X"], future])[:, None]
        origins = [Origin(replace(cast(LinearGaussian, law), design=design), x) for law, x in fit.origins]
        return Forecast(Objective(self, last), origins, len(future), paths, seed, short)


def _market(data: Data) -> Array:
    """The market's returns on the dates that have the asset's."""
    return data.covariates["X"][~np.isnan(data.y), 0]


def _predict(fit: "Fit", inputs: Any, *, level: float | None = None) -> pd.DataFrame:
    if level is not None:
        check_level(level)
    market, index = new_inputs(inputs, fit.data)
    if not _market(fit.data).any():
        raise InputError("The market never moved in the data, so beta is undetermined.")
    draws = np.array([_next_date(*origin) for origin in fit.origins])
    alpha, noise_variance, beta, beta_variance = draws.T[..., None]
    law = IndependentNormal(alpha + beta * market.T, np.sqrt(noise_variance + beta_variance * market.T**2))
    return pd.DataFrame(mix(law, level), index)


def _next_date(law: Any, filtered: Array) -> tuple[float, float, float, float]:
    """Alpha, the noise variance, and the mean and variance of beta."""
    beta, sd, _ = filtered
    return law.observation_intercept, law.observation_cov, beta, sd**2 + law.state_cov
