"""What a fitted smile says about European options: prices, the implied density, and arbitrage."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibrant.black import black_price
from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import Array, Seed
from calibrant.inference.fit import Fit
from calibrant.models.smile.arbitrage import STEEPEST_WING, butterfly
from calibrant.models.smile.queries import as_query, strike_grid, surface_of, volatilities
from calibrant.models.smile.quotes import call_column, positive_column
from calibrant.models.smile.surface import Surface

PRUDENCE = 0.9

_DIFFERENCE_STEP = 1e-3
_ROUNDING = 1e-6


def smile_prices(fit: Fit, options: Any, level: float = 0.9, noise: bool = True) -> pd.DataFrame:
    """Discounted prices for rows as `predict` takes them, which may add `call` (or `type`) and `discount`.

    Without a type, a row is its out-of-the-money option. `lower` and `upper` bound the band at `level`;
    `prudent_long` is the price's 10% quantile and `prudent_short` its 90% quantile.
    """
    check_level(level)
    surface = surface_of(fit)
    query = as_query(surface, options)
    found, table = volatilities(surface, query, noise), query.table
    call = call_column(table, query.strike, query.forward)
    discount = positive_column(table, "discount") if "discount" in table else surface.discount(query.maturity)
    # A price rises with volatility, so its quantiles are the prices at the volatility's.
    probabilities = {
        "price": 0.5,
        "lower": 0.5 - level / 2,
        "upper": 0.5 + level / 2,
        "prudent_long": 1 - PRUDENCE,
        "prudent_short": PRUDENCE,
    }
    prices = {
        name: black_price(
            query.forward, query.strike, query.maturity, found.quantile(probability), call, discount
        )
        for name, probability in probabilities.items()
    }
    extrapolated = surface.extrapolated(query.k, query.maturity)
    return pd.DataFrame({"call": call, **prices, "extrapolated": extrapolated}, table.index)


def implied_density(fit: Fit, maturity: float | None = None, strikes: Any = None) -> pd.DataFrame:
    """The risk-neutral density of the underlying at `maturity`, per unit of its price.

    By default it is given at 1,000 strikes that reach well beyond the quotes.
    """
    surface = surface_of(fit)
    when = {} if maturity is None else {"maturity": maturity}
    if strikes is None:
        money = as_query(surface, when | {"moneyness": 1.0})
        if len(money.table) != 1:
            raise InputError("A density takes one maturity, in years.")
        strikes = money.forward * np.exp(strike_grid(surface, money.maturity[0], 1000, 3.0))
    query = as_query(surface, when | {"strike": strikes})
    w, slope, bend = _derivatives(surface, query.k, query.maturity)
    flat = np.exp(-((query.k + w / 2) ** 2) / (2 * w)) / (query.strike * np.sqrt(2 * np.pi * w))
    columns = {
        "strike": query.strike,
        "density": flat * butterfly(query.k, w, slope, bend),
        "extrapolated": surface.extrapolated(query.k, query.maturity),
    }
    return pd.DataFrame(columns, query.table.index)


class ArbitrageCheck(NamedTuple):
    table: pd.DataFrame
    """By maturity: the least butterfly term, the least relative rise of w, and its steepest slope in k."""
    draws_among_quotes: float
    draws_anywhere: float
    """The shares of unconstrained posterior draws that have arbitrage."""

    @property
    def free(self) -> bool:
        """Whether the fitted surface passes everywhere."""
        least = self.table[["butterfly", "calendar"]].to_numpy()
        return bool((least >= -_ROUNDING).all() and (self.table["slope"] <= STEEPEST_WING).all())


def check_arbitrage(
    fit: Fit, strikes: int = 1000, draws: int = 200, seed: Seed = 0, arbitrage_free: bool = True
) -> ArbitrageCheck:
    """Check the surface by finite differences: at each expiry, twice between each two, and outside them.

    The strikes reach far beyond the quotes. With `arbitrage_free=False` the plain posterior mean is checked.
    """
    check_count("strikes", strikes, 10, 100_000)
    check_count("draws", draws, 1, 100_000)
    surface = surface_of(fit)
    expiries = surface.maturities
    between = np.interp(np.arange(3 * len(expiries) - 2) / 3, np.arange(len(expiries)), expiries)
    maturities = np.concatenate([[expiries[0] / 4, expiries[0] / 2], between, [1.5 * expiries[-1]]])
    rows = []
    for before, maturity in pairwise(maturities):
        k = strike_grid(surface, maturity, strikes, 4.0)
        w, slope, bend = _derivatives(surface, k, np.full(strikes, maturity), arbitrage_free)
        rise = w / surface.total_variance(k, np.full(strikes, before), arbitrage_free) - 1
        rows.append((maturity, butterfly(k, w, slope, bend).min(), rise.min(), np.abs(slope).max()))
    table = pd.DataFrame(rows, columns=["maturity", "butterfly", "calendar", "slope"])
    shares = surface.draws_with_arbitrage(draws, seed)
    return ArbitrageCheck(table, shares["among_quotes"], shares["anywhere"])


def _derivatives(
    surface: Surface, k: Array, maturity: Array, arbitrage_free: bool = True
) -> tuple[Array, ...]:
    """Total variance and its first two derivatives in k."""
    w = surface.total_variance(k, maturity, arbitrage_free)
    step = _DIFFERENCE_STEP * np.sqrt(w + (k / 10) ** 2)
    left, right = (surface.total_variance(k + side * step, maturity, arbitrage_free) for side in (-1, 1))
    return w, (right - left) / (2 * step), (right - 2 * w + left) / step**2
