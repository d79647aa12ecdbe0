"""Every model, each with a small data set that it fits, for the tests that run over them all."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.models.catalog import named_model, presets
from tests.smile.markets import true_forward, true_volatility

RNG = np.random.default_rng(0)
DATES = pd.bdate_range("2020-01-01", periods=240)
RETURNS = pd.Series(0.01 * RNG.standard_t(6, 240) * np.repeat([1, 2.5, 0.7, 2, 1, 0.6], 40), DATES)
RETURNS += 0.3 * RETURNS.shift(fill_value=0.0)
LEVELS = 5 + RETURNS.ewm(alpha=0.1).mean() * 10 + RNG.normal(0, 0.01, 240)
MARKET = pd.Series(RNG.normal(0, 0.01, 240), DATES)
X = RNG.uniform(0, 1, (40, 2))
PLANE = pd.Series(X @ [1, -2] + RNG.normal(0, 0.3, 40))
WAVE = pd.Series(np.sin(4 * X).sum(axis=1) + RNG.normal(0, 0.1, 40))
SECOND_WAVE = 0.6 * WAVE + np.cos(3 * X[:, 0]) + RNG.normal(0, 0.1, 40)
RATES = pd.Series(RNG.beta(4 + 8 * X[:, 0], 10))
STOCKS = pd.DataFrame({f"S{k}": (0.6 + 0.3 * k) * MARKET + RNG.normal(0, 0.01, 240) for k in range(4)})
SYMBOLS = pd.Series(RNG.uniform(size=240) < np.repeat([0.15, 0.8] * 4, 30), DATES).astype(float)


def _quotes():
    maturity = np.repeat([0.25, 0.5, 1.0], 9)
    strike = 100 * np.exp(np.tile(np.linspace(-0.4, 0.2, 9), 3) * np.sqrt(maturity))
    mid = true_volatility(maturity, strike) * np.exp(RNG.normal(0, 0.005, 27))
    terms = {"maturity": maturity, "strike": strike, "forward": true_forward(maturity)}
    return pd.DataFrame(terms | {"bid_iv": 0.99 * mid, "ask_iv": 1.01 * mid})


QUOTES = _quotes()


@dataclass(frozen=True, eq=False)
class Case:
    """`in_unit` names what a change of unit scales: `y`, the `inputs`, both, or an option's `currency`."""

    model: cb.Model
    y: pd.Series | pd.DataFrame
    inputs: object = None
    in_unit: tuple[str, ...] = ("y",)

    @property
    def data(self):
        return self.y if self.inputs is None else (self.inputs, self.y)

    def scaled(self, unit):
        if self.in_unit == ("currency",):
            return self.having(
                self.y.assign(strike=unit * self.y["strike"], forward=unit * self.y["forward"])
            )
        return replace(self, **{name: unit * getattr(self, name) for name in self.in_unit})

    def having(self, y):
        """The same model on other observations, which may end sooner."""
        return replace(self, y=y, inputs=None if self.inputs is None else self.inputs[: len(y)])

    def mle(self):
        return cb.mle(self.model, self.data)


BOTH = ("y", "inputs")
PRESETS = {
    name: Case(named_model(name), LEVELS if cls.observes == "levels" else RETURNS)
    for name, cls in presets().items()
}
CASES = PRESETS | {
    "categorical": Case(cb.CategoricalRegimes(), SYMBOLS, in_unit=()),
    "multivariate": Case(cb.MultivariateRegimes(), pd.DataFrame({"A": RETURNS, "B": MARKET + RETURNS / 2})),
    "moving-beta": Case(cb.TimeVaryingBeta(), np.linspace(0, 2, 240) * MARKET + RETURNS / 4, MARKET, BOTH),
    "market-beta": Case(cb.MarketBeta(), 1.2 * MARKET + RETURNS / 2, MARKET, BOTH),
    "pooled-beta": Case(cb.MarketBeta(), STOCKS, MARKET, BOTH),
    "regression": Case(cb.LinearRegression(), PLANE, X),
    "rates": Case(cb.BetaRegression(), RATES, X, ("inputs",)),
    "gp": Case(cb.GaussianProcess(kernel="rbf"), WAVE, X, BOTH),
    "multi-output-gp": Case(
        cb.MultiOutputGaussianProcess(), pd.DataFrame({"a": WAVE, "b": SECOND_WAVE}), X, BOTH
    ),
    "smile": Case(cb.VolatilitySmile(), QUOTES, in_unit=("currency",)),
    "heston": Case(cb.Heston(points=64), QUOTES, in_unit=("currency",)),
}


def each(applies=lambda case: True, among=CASES):
    """Run a test for the `name` of every case that it applies to."""
    names = [name for name, case in among.items() if applies(case)]
    assert names
    return pytest.mark.parametrize("name", names)


@cache
def point_fit(name):
    return CASES[name].mle()


@cache
def posterior(name, cores=1):
    """Too few draws to pass any check."""
    return cb.sample(CASES[name].model, point_fit(name).data, 20, 2, cores, seed=1)
