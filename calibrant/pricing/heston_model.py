"""Heston's model, calibrated to an option chain through a surrogate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from calibrant.errors import InputError, check_choice, check_count
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.laws.independent import IndependentNormal
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Positive
from calibrant.models.smile.quotes import COLUMNS, as_quotes, joined_quotes, quote_table
from calibrant.pricing import heston_results, symbolic
from calibrant.pricing.domain import Domain
from calibrant.pricing.heston_chain import NAMES, SCALES, WIDEST, chain_surrogate, quote_variance
from calibrant.pricing.pricers import check_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PRICES = 20_000_000
_SHARED_WITH_SMILE = (*COLUMNS, "k", "half_spread", "stray")


class WithinSurrogate(Interval):
    def __str__(self) -> str:
        return "the range that the surrogate covers; choose that with Heston(bounds=...)"


@dataclass(frozen=True)
class Heston(Model):
    """Heston's parameters from the quotes that `cb.read_option_chain` gives.

        log mid_iv ~ N(m, misfit^2 + half_spread^2 / 3 + s^2), independently

    m and s are the mean and sd of a surrogate for log Heston volatility, fitted at `points` sets of
    (variance, kappa, theta, vol_of_vol, rho). It covers a box around a rough first fit, or the `bounds`
    given by name, and no parameter leaves that box. `half_spread` is relative to the mid.
    """

    points: int = 256
    bounds: Any = ()

    observes = "other"
    fewest_observations = 8

    def __post_init__(self) -> None:
        check_count("points", self.points, 32, 3000)
        given = dict(self.bounds)
        for name in given:
            check_choice("A name in bounds", name, NAMES)
        checked = Domain({**WIDEST, **given}, SCALES).bounds
        check_inputs(**checked)
        object.__setattr__(self, "bounds", tuple((name, checked[name]) for name in NAMES if name in given))

    def parameters(self, data: Data) -> Sequence[Parameter]:
        level, (*pilot, misfit) = 2 * float(np.median(data.y)), data.covariates["pilot"]
        priors = {
            "variance": Prior("LogNormal", mu=level, sigma=1.5),
            "kappa": Prior("LogNormal", mu=np.log(2.0), sigma=1.0),
            "theta": Prior("LogNormal", mu=level, sigma=1.0),
            "vol_of_vol": Prior("LogNormal", mu=np.log(0.7), sigma=1.0),
            "rho": Prior("Uniform", lower=-1.0, upper=1.0),
        }
        parameters = []
        for name, start, (lower, upper) in zip(NAMES, pilot, data.covariates["box"], strict=True):
            width = upper - lower
            inner = np.clip(start, lower + width / 1000, upper - width / 1000)
            parameters.append(
                Parameter(name, WithinSurrogate(closed=True), priors[name], inner, width, lower)
            )
        return [
            *parameters,
            Parameter("misfit", Positive(closed=True), Prior("HalfNormal", sigma=0.2), misfit, misfit),
        ]

    def law(self, p: Values, covariates: Values) -> IndependentNormal:
        def warped(values: Any) -> Any:
            return pt.concatenate([pt.log(values[:4]), values[4:]])

        lower, upper = (warped(covariates["box"][:, side]) for side in (0, 1))
        cube = 2 * (warped(pt.stack([p[name] for name in NAMES])) - lower) / (upper - lower) - 1
        mean, variance = symbolic.evaluate(
            {name.removeprefix("surrogate_"): x for name, x in covariates.items()}, cube
        )
        return IndependentNormal(mean, pt.sqrt(p["misfit"] ** 2 + quote_variance(covariates) + variance))

    def prepare(self, raw: Any) -> Data:
        quotes = as_quotes(raw)
        if len(quotes) * self.points > MOST_PRICES:
            raise InputError(
                f"{len(quotes):,} quotes at {self.points:,} points need over {MOST_PRICES:,} prices."
            )
        fixed = {name: self.fixed[name] for name in NAMES if name in self.fixed}
        check_inputs(**fixed)
        kept = {name: quotes.covariates[name] for name in _SHARED_WITH_SMILE}
        return replace(
            quotes, covariates=kept | chain_surrogate(quotes, dict(self.bounds), fixed, self.points)
        )

    def predict(self, fit: Fit, inputs: Any, **options: Any) -> pd.DataFrame:
        """Implied volatilities and prices, with bands, at rows of `maturity`, `strike` and `forward`."""
        return heston_results.bands(fit, inputs, **options)

    def remarks(self, fit: Fit) -> Sequence[str]:
        return heston_results.remarks(fit)

    def plot(self, fit: Fit) -> "Figure":
        from calibrant.plots.surrogate import plot_chain_fit

        return plot_chain_fit(quote_table(fit.data), fit.predict(quote_table(fit.data), draws=50))

    def extend(self, data: Data, new: Any) -> Data:
        return self.prepare(joined_quotes(data, new))

    def check_estimable(self, data: Data) -> None:
        if len(data) < self.fewest_observations:
            raise InputError(f"Heston needs at least {self.fewest_observations} quotes, not {len(data)}.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        yield layout.start

    def blank(self, n: int) -> Data:
        raise InputError("Heston is simulated at given strikes and spreads: pass quotes as like=.")
