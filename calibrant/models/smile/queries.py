"""Questions put to a fitted smile."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from calibrant.errors import InputError, check_level
from calibrant.inference.arrays import Array
from calibrant.inference.fit import Fit
from calibrant.io.chain_terms import check_years
from calibrant.models.smile.quotes import as_table, positive_column
from calibrant.models.smile.surface import Surface

_surfaces: WeakKeyDictionary[Fit, Surface] = WeakKeyDictionary()


def surface_of(fit: Fit) -> Surface:
    """Built on first use, and kept for as long as the fit is."""
    if not (isinstance(fit, Fit) and "knots" in fit.data.covariates):
        raise InputError("This needs a fitted smile, such as cb.mle(cb.VolatilitySmile(), quotes).")
    if fit not in _surfaces:
        _surfaces[fit] = Surface(fit)
    return _surfaces[fit]


class Query(NamedTuple):
    table: pd.DataFrame
    maturity: Array
    strike: Array
    forward: Array

    @property
    def k(self) -> Array:
        return np.log(self.strike / self.forward)


def as_query(surface: Surface, raw: Any) -> Query:
    """The forward defaults to the surface's, and the maturity to a lone expiry's."""
    table = as_table(raw, "options")
    if "maturity" not in table and len(surface.maturities) == 1:
        table = table.assign(maturity=surface.maturities[0])
    maturity = positive_column(table, "maturity")
    check_years(maturity.max(initial=0.0))
    forward = positive_column(table, "forward") if "forward" in table else surface.forward(maturity)
    if "moneyness" in table and "strike" not in table:
        return Query(table, maturity, forward * positive_column(table, "moneyness"), forward)
    return Query(table, maturity, positive_column(table, "strike"), forward)


class Volatilities(NamedTuple):
    """A lognormal law for each volatility, centred on the surface."""

    centre: Array
    log_sd: Array

    def quantile(self, probability: float) -> Array:
        return self.centre * np.exp(special.ndtri(probability) * self.log_sd)


def volatilities(surface: Surface, query: Query, noise: bool, arbitrage_free: bool = True) -> Volatilities:
    variance = surface.total_variance(query.k, query.maturity, arbitrage_free) / query.maturity
    return Volatilities(np.sqrt(variance), surface.log_sd(query.k, query.maturity, noise))


def strike_grid(surface: Surface, maturity: float, points: int, reach: float) -> Array:
    """Log-moneyness, even in u, over the strikes quoted near `maturity` and `reach` beyond them."""
    years = np.array([maturity])
    theta = surface.total_variance(np.zeros(1), years)
    lowest, highest = (surface.basis.position(end, theta)[0] for end in surface.quoted_ends(years))
    return surface.basis.log_moneyness(np.linspace(lowest - reach, highest + reach, points), theta)


def smile_curves(fit: Fit, level: float = 0.9) -> pd.DataFrame:
    """`predict` along each expiry, a little beyond its quotes, beside the maturity, strike and forward."""
    surface = surface_of(fit)
    k = np.concatenate([strike_grid(surface, maturity, 200, 0.3) for maturity in surface.maturities])
    maturity = np.repeat(surface.maturities, 200)
    forward = surface.forward(maturity)
    grid = pd.DataFrame({"maturity": maturity, "strike": forward * np.exp(k), "forward": forward})
    return grid.join(predict(fit, grid, level))


def predict(
    fit: Fit, raw: Any, level: float = 0.9, noise: bool = True, arbitrage_free: bool = True
) -> pd.DataFrame:
    check_level(level)
    surface = surface_of(fit)
    query = as_query(surface, raw)
    found = volatilities(surface, query, noise, arbitrage_free)
    columns = {
        "mean": found.centre,
        "sd": found.centre * found.log_sd,
        "lower": found.quantile(0.5 - level / 2),
        "upper": found.quantile(0.5 + level / 2),
        "extrapolated": surface.extrapolated(query.k, query.maturity),
    }
    return pd.DataFrame(columns, query.table.index)
