"""Made-up option markets with known answers, and checks that see a fit only through `predict`."""

import numpy as np
import pandas as pd
from scipy import stats

from calibrant.black import black_price, implied_volatility

SPOT, RATE, DIVIDEND_YIELD = 100.0, 0.04, 0.015
DAYS = (30, 91, 182, 365)


def true_forward(maturity):
    return SPOT * np.exp((RATE - DIVIDEND_YIELD) * maturity)


def true_price(maturity, strike, call):
    """Merton's model: volatility 0.15, and 0.8 jumps a year whose logs have mean -0.12 and sd 0.15."""
    jumps = np.arange(25)[:, None]
    growth = np.exp(-0.12 + 0.15**2 / 2)
    forward = true_forward(maturity) * growth**jumps * np.exp(-0.8 * maturity * (growth - 1))
    prices = black_price(forward, strike, maturity, 0.15 * np.sqrt(1 + jumps / maturity), call)
    return np.exp(-RATE * maturity) * (stats.poisson.pmf(jumps, 0.8 * maturity) * prices).sum(axis=0)


def true_volatility(maturity, strike):
    forward = true_forward(maturity)
    price = true_price(maturity, strike, strike >= forward)
    return implied_volatility(price, forward, strike, maturity, strike >= forward, np.exp(-RATE * maturity))


def simulated_chain():
    """The table in data/simulated_chain.csv: noisy bids and asks, rounded outwards to a cent."""
    rng = np.random.default_rng(1)
    options = [
        (days, kind, strike)
        for days in DAYS
        for kind in ("call", "put")
        for strike in np.arange(60, 141, 2.5)
    ]
    days, kind, strike = map(np.array, zip(*options, strict=True))
    price = true_price(days / 365, strike, kind == "call")
    half_spread = 0.01 + 0.008 * price
    mid = price + 0.3 * half_spread * rng.standard_normal(len(price))
    date = pd.Timestamp("2025-01-15")
    return pd.DataFrame(
        {
            "date": date,
            "expiry": date + pd.to_timedelta(days, "D"),
            "type": kind,
            "strike": strike,
            "bid": np.maximum(np.floor(100 * (mid - half_spread)), 0) / 100,
            "ask": np.ceil(100 * (mid + half_spread)) / 100,
            "spot": SPOT,
        }
    )


def volatility_quotes(maturity, k, volatility, half_spread=0.002):
    table = {"maturity": maturity, "forward": 100.0, "strike": 100 * np.exp(k)}
    return pd.DataFrame(table | {"bid_iv": volatility - half_spread, "ask_iv": volatility + half_spread})


def worst_breaches(fit, k, **options):
    """The least butterfly term, the least rise of w in time, and the steepest slope, on an even grid of k."""
    expiries = np.unique(fit.data.covariates["maturity"])
    ends = np.concatenate([[expiries[0] / 5], expiries, [3 * expiries[-1]]])
    years = np.interp(np.arange(5 * len(ends) - 4) / 5, np.arange(len(ends)), ends)[:, None]
    grid = {"maturity": np.repeat(years, len(k)), "moneyness": np.tile(np.exp(k), len(years))}
    w = fit.predict(grid, **options)["mean"].to_numpy().reshape(len(years), -1) ** 2 * years
    step, mid = k[1] - k[0], w[:, 1:-1]
    slope, bend = (w[:, 2:] - w[:, :-2]) / (2 * step), np.diff(w, 2) / step**2
    g = (1 - k[1:-1] * slope / (2 * mid)) ** 2 - slope**2 / 4 * (1 / mid + 1 / 4) + bend / 2
    return g.min(), np.diff(w, axis=0).min(), np.abs(slope).max()


def assert_no_arbitrage(fit, *reaches):
    for reach in reaches:
        butterfly, calendar, slope = worst_breaches(fit, np.linspace(-reach, reach, 1201))
        assert butterfly >= 0 and calendar >= 0 and slope <= 2, (reach, butterfly, calendar, slope)
