"""Implied volatility across strikes and expiries: a Gaussian process around SSVI."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from calibrant.errors import InputError
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.gp.kernel import Matern
from calibrant.inference.laws.linked_curves import LinkedCurves
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Positive
from calibrant.models.smile import queries
from calibrant.models.smile.quotes import as_quotes, joined_quotes, quote_table
from calibrant.models.smile.shape import ssvi

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KERNEL = Matern(2.5)
EXPIRY_GAP = 0.02
"""Added to each gap in log maturity, since even expiries hours apart are quoted apart."""
ROUNDING = 1e-5
"""The least noise of a quote, relative to its volatility."""


@dataclass(frozen=True)
class VolatilitySmile(Model):
    """One expiry's smile or a whole surface, fitted to the quotes that `cb.read_option_chain` gives.

        log mid_iv = log sqrt(ssvi(k; theta, rho, eta) / T) + f(u, T) + noise,    k = log(strike / forward)
        cov(f, f') = amplitude^2 matern52(|u - u'| / length_scale) exp(-|log T - log T'| / maturity_scale)
        var(noise) = (spread_noise half_spread)^2 + (tick_noise tick)^2

    theta is each expiry's total variance at the money, read off its quotes, and u is k in units of
    sqrt(theta), compressed in the wings. `tick` is the chain's tightest half-spread in price, as a
    volatility. The observations, and so `loglik` and `simulate`, are log volatilities.
    """

    observes = "other"
    fewest_observations = 3

    def parameters(self, data: Data) -> Sequence[Parameter]:
        def scale(name: str, typical: float, doubt: float, floor: float = 0.0) -> Parameter:
            prior = Prior("LogNormal", mu=np.log(typical), sigma=doubt)
            return Parameter(name, Positive(), prior, floor + typical, unit=typical, origin=floor)

        # A handful of quotes cannot show that SSVI is exact, or that mids are better than their spreads.
        scarcity = 1 / (1 + len(data) / 10)
        spreads = (data.covariates["ask_iv"] > data.covariates["bid_iv"]).any()
        parameters = [
            Parameter("rho", Interval(-0.99, 0.99), Prior("Normal", mu=-0.2, sigma=0.6), -0.4),
            Parameter("eta", Interval(0.0, 4.0), Prior("Gamma", alpha=3.0, beta=3.0), 1.0),
            scale("amplitude", 0.07, 1.0, floor=0.05 * scarcity),
            Parameter("length_scale", Interval(0.3, 8.0), Prior("LogNormal", mu=0.3, sigma=0.6), 1.3),
            scale("spread_noise", 0.2, 1.5, floor=1.5 * scarcity**2 * spreads),
            scale("tick_noise", 0.2, 1.5),
        ]
        if len(data.covariates["theta"]) > 1:
            parameters.append(scale("maturity_scale", 10.0, 1.5))
        return parameters

    def law(self, p: Values, covariates: Values) -> LinkedCurves:
        c = covariates
        variance = ssvi(c["k"], c["theta"][c["expiry"]], p["rho"], p["eta"]) / c["maturity"]
        noise = (p["spread_noise"] * c["half_spread"]) ** 2 + (p["tick_noise"] * c["tick"]) ** 2
        return LinkedCurves(
            kernel=KERNEL,
            theta=KERNEL.pack(p),
            nodes=c["nodes"],
            persistence=pt.exp(-(c["log_gap"] + EXPIRY_GAP) / p.get("maturity_scale", 1.0)),
            curve=c["expiry"],
            design=c["design"],
            mean=pt.log(variance) / 2,
            noise=noise + c["stray"] ** 2 + ROUNDING**2,
        )

    def predict(self, fit: Fit, inputs: Any, **options: Any) -> pd.DataFrame:
        """Implied volatility at rows of `maturity` and `strike` (or `moneyness`), and `forward` if given.

        `mean` is the most probable surface without arbitrage. `sd`, `lower` and `upper` describe a quote's
        mid at `level=0.9`, or with `noise=False` the surface itself. `extrapolated` marks rows outside the
        quotes. `arbitrage_free=False` gives the plain posterior mean.
        """
        return queries.predict(fit, inputs, **options)

    def remarks(self, fit: Fit) -> Sequence[str]:
        shares = queries.surface_of(fit).draws_with_arbitrage(100, seed=0)
        return [
            f"The fitted surface is held free of arbitrage. Of 100 unconstrained posterior draws, "
            f"{shares['among_quotes']:.0%} have some among the quotes and {shares['anywhere']:.0%} anywhere."
        ]

    def plot(self, fit: Fit) -> "Figure":
        from calibrant.plots.smile import plot_smiles

        return plot_smiles(quote_table(fit.data), queries.smile_curves(fit))

    def prepare(self, raw: Any) -> Data:
        return as_quotes(raw)

    def extend(self, data: Data, new: Any) -> Data:
        return as_quotes(joined_quotes(data, new))

    def check_estimable(self, data: Data) -> None:
        if len(data) < self.fewest_observations:
            raise InputError(f"A smile needs at least {self.fewest_observations} quotes, not {len(data)}.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        yield layout.start
        yield layout.start | {"rho": 0.3, "eta": 0.6, "length_scale": 2.5}

    def blank(self, n: int) -> Data:
        raise InputError("A smile is simulated at given strikes and spreads: pass quotes as like=.")
