"""Every built-in model, with made-up data of the kind that it takes, in any size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import calibrant as cb
from calibrant.black import implied_volatility
from calibrant.models.catalog import named_model, presets


class Example(NamedTuple):
    model: cb.Model
    data: Callable[[int], Any]
    """From a number of rows."""
    usual_rows: int = 2500


def examples() -> dict[str, Example]:
    named = {
        name: Example(named_model(name), levels if cls.observes == "levels" else returns)
        for name, cls in presets().items()
    }
    return named | {
        "categorical-regimes": Example(
            cb.CategoricalRegimes(), lambda rows: 1.0 * (abs(returns(rows)) > 0.01)
        ),
        "multivariate-regimes": Example(cb.MultivariateRegimes(), lambda rows: assets(rows, 2)[1]),
        "moving-beta": Example(cb.TimeVaryingBeta(), assets),
        "market-beta": Example(cb.MarketBeta(), assets),
        "student-beta": Example(cb.MarketBeta(tails="student"), assets),
        "pooled-beta": Example(cb.MarketBeta(), partial(assets, count=3)),
        "regression": Example(cb.LinearRegression(), curves),
        "beta-regression": Example(cb.BetaRegression(), rates),
        "gp": Example(cb.GaussianProcess(), curves, 100),
        "multi-output-gp": Example(cb.MultiOutputGaussianProcess(), partial(curves, count=2), 50),
        "smile": Example(cb.VolatilitySmile(), quotes, 200),
        "heston": Example(cb.Heston(), quotes, 200),
    }


def returns(rows: int) -> np.ndarray:
    params = {"mean": 3e-4, "mu": -9.2, "phi": 0.96, "sigma": 0.25, "rho": -0.45, "nu": 9.0}
    return cb.simulate(named_model("svtl"), params, rows, seed=rows)


def levels(rows: int) -> np.ndarray:
    params = {"level_sd": 0.01, "noise_sd": 0.02}
    return cb.simulate(cb.LocalLevel(), params, rows, seed=rows)


def assets(rows: int, count: int = 1) -> tuple[np.ndarray, Any]:
    market, noise = returns(rows), 0.01 * np.random.default_rng(0).standard_t(8, (rows, count))
    table = pd.DataFrame(market[:, None] * np.linspace(1.2, 0.7, count) + noise).add_prefix("asset ")
    return market, table.squeeze(axis=1)


def curves(rows: int, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (rows, 1))
    return x, np.squeeze(np.sin(4 * x + np.arange(count)) + 0.2 * rng.standard_normal((rows, count)))


def rates(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = curves(rows)
    return x, 1 / (1 + np.exp(-y))


def quotes(rows: int) -> pd.DataFrame:
    """Heston's volatilities with 1% of noise, on more expiries as there are more rows."""
    expiries = np.geomspace(0.1, 2, round(rows**0.5 / 2))
    parameters = {"variance": 0.04, "kappa": 2.0, "theta": 0.06, "vol_of_vol": 0.7, "rho": -0.6}
    tables = []
    for maturity, part in zip(expiries, np.array_split(range(rows), len(expiries)), strict=True):
        strike = 100 * np.exp(np.linspace(-0.4, 0.2, len(part)) * maturity**0.5)
        price = cb.pricers.heston(spot=100, strike=strike, maturity=maturity, **parameters)
        volatility = implied_volatility(price, 100.0, strike, maturity)
        tables.append(
            pd.DataFrame({"maturity": maturity, "strike": strike, "forward": 100.0, "mid": volatility})
        )
    table = pd.concat(tables, ignore_index=True)
    mid = table.pop("mid") * np.exp(np.random.default_rng(0).normal(0, 0.01, rows))
    return table.assign(bid_iv=0.99 * mid, ask_iv=1.01 * mid)
