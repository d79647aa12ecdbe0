from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import calibrant as cb
from calibrant.pricing.pricers import black_scholes
from calibrant.pricing.scenarios import forecast_paths, lognormal_paths
from tests.toy import NormalReturns

TIMES = np.arange(1, 11) / 5
price = partial(black_scholes, volatility=0.3)


def options(**market):
    return {
        "call": price(**market, strike=110),
        "put": price(**market, strike=90, call=False),
        "twin": price(**market, strike=110.1),
    }


def true_value(spot, maturity):
    prices = options(spot=spot, maturity=maturity)
    return 2 * prices["call"] - prices["put"]


@pytest.fixture(scope="module")
def legs():
    bounds = {"spot": (20, 500), "maturity": (0.2, 2)}
    return cb.Surrogate(options, bounds, {"spot": 50, "maturity": 15}, outside="pricer", vectorised=True)


@pytest.fixture(scope="module")
def book(legs):
    return cb.Portfolio(legs, {"call": 2, "put": -1}, maturity=2.0)


def test_exposure_profile_at_normal_quantiles(book):
    """Evenly spaced quantiles in place of random paths leave almost no Monte Carlo error."""
    times, z = np.array([0.2, 1.0, 2.0]), norm.ppf((np.arange(50_000) + 0.5) / 50_000)[:, None]
    spots = 100 * np.exp(0.3 * np.sqrt(times) * z - 0.045 * times)
    profile = book.exposure(times, {"spot": spots}).profile(0.95)
    assert profile["epe"].to_numpy() == pytest.approx([16.189, 22.292, 26.152], abs=2e-3)
    assert (profile["epe"] + profile["ene"]).to_numpy() == pytest.approx(true_value(100, 2.0), abs=2e-3)
    upper = 100 * np.exp(0.3 * np.sqrt(times) * norm.ppf(0.95) - 0.045 * times)
    assert profile["pfe"].to_numpy() == pytest.approx(true_value(upper, 2 - times), abs=0.03)


def test_a_row_of_a_table_can_be_today(book):
    history = pd.DataFrame({"spot": [90.0, 110.0, 100.0]})
    gains = book.revalue(history.iloc[-1], history).gains.mean
    assert gains == pytest.approx(true_value(history["spot"], 2.0) - true_value(100, 2.0), abs=1e-3)


def test_cva_with_its_two_errors(book):
    spots = lognormal_paths(100, 0.3, TIMES, paths=40_000, seed=1)
    exposure, intensity = book.exposure(TIMES, {"spot": spots}), 0.01 * (100 / spots) ** 1.2
    cva = exposure.cva(intensity, recovery=0.4)
    assert abs(cva.value - 0.173) < 0.0005 + 3 * cva.monte_carlo_error and cva.monte_carlo_error < 0.001

    survival = np.exp(-0.2 * np.cumsum(intensity, axis=1))
    defaults = np.hstack([np.ones((len(spots), 1)), survival[:, :-1]]) - survival
    same_paths = 0.6 * (np.maximum(true_value(spots, 2 - TIMES), 0) * defaults).sum(axis=1).mean()
    assert abs(cva.value - same_paths) < 3 * cva.surrogate_error < cva.monte_carlo_error
    assert len(exposure.plot().axes) == 2


def test_discounting_and_expiry(legs):
    """A discounted call is a martingale, so its CVA has a closed form; it is worth nothing once expired."""
    call = cb.Portfolio(legs, {"call": 1}, maturity=1.0)
    spots = lognormal_paths(100, 0.3, [0.5, 1.0, 1.5], paths=20_000, seed=2)
    exposure = call.exposure([0.5, 1.0, 1.5], {"spot": spots}, rate=0.1)
    assert exposure.profile().loc[1.5, "epe"] == 0
    cva, weights = exposure.cva(0.05, recovery=0.25), -np.expm1(-0.025) * np.exp([-0.05, -0.125])
    assert (
        abs(cva.value - 0.75 * price(spot=100, strike=110, maturity=1) * weights.sum())
        < 3 * cva.monte_carlo_error
    )


def test_a_hedge_narrows_the_band(legs):
    at = {"spot": np.linspace(60, 160, 500), "maturity": 0.3}
    hedge = (cb.Portfolio(legs, {"call": 1}) - cb.Portfolio(legs, {"twin": 1})).value(**at)
    alone, truth = legs.price(**at), options(**at)
    assert alone.mean.shape == (500, 3) and np.median(hedge.sd / alone.sd[:, 0]) < 0.1
    assert np.mean(np.abs(hedge.mean - truth["call"] + truth["twin"]) <= 3 * hedge.sd) >= 0.95


def test_var_and_es_from_a_fitted_model(book):
    returns = np.random.default_rng(0).normal(0, 0.02, 300)
    fit = cb.fix(NormalReturns(), returns, {"mean": 0.0, "sd": 0.02})
    spots = forecast_paths(fit, 100.0, 10, paths=50_000, seed=1)[:, -1]
    risk = book.revalue({"spot": 100.0}, pd.DataFrame({"spot": spots}), elapsed=10 / 252)

    def loss(tail):
        return true_value(100, 2.0) - true_value(100 * np.exp(0.02 * 10**0.5 * norm.ppf(tail)), 2 - 10 / 252)

    var, es = risk.var(0.99), risk.es(0.975)
    assert abs(var.value - loss(0.01)) < 3 * var.monte_carlo_error
    assert abs(es.value - loss(0.025 * (np.arange(2000) + 0.5) / 2000).mean()) < 3 * es.monte_carlo_error
    same_scenarios = true_value(100, 2.0) - np.quantile(true_value(spots, 2 - 10 / 252), 0.01)
    assert abs(var.value - same_scenarios) < 3 * var.surrogate_error < var.monte_carlo_error
    assert list(risk.table().index) == ["VaR 97.5%", "VaR 99%", "ES 97.5%", "ES 99%"] and risk.plot().axes


def test_returns_in_percent_need_their_unit():
    fit = cb.fix(NormalReturns(), np.random.default_rng(0).normal(0, 2, 300), {"mean": 0.0, "sd": 2.0})
    with pytest.raises(cb.InputError, match=r"unit=0\.01"):
        forecast_paths(fit, 100.0, 1)
    assert np.log(forecast_paths(fit, 100.0, 1, seed=0, unit=0.01)).std() == pytest.approx(0.02, rel=0.02)


def test_positions_on_two_underlyings(cache, call):
    book = cb.Portfolio(cache, 3, spot="oil", volatility=0.3) - cb.Portfolio(cache, 1, spot="gas")
    expected = 3 * call(spot=90, volatility=0.3) - call(spot=110, volatility=0.2)
    assert book.value(oil=90.0, gas=110.0, volatility=0.2).mean == pytest.approx(expected, abs=1e-4)


def test_refusals(book, legs):
    few = {"spot": np.linspace(90, 110, 50)}
    refused = {
        "tail draws": lambda: book.revalue({"spot": 100}, few).es(0.975),
        "expires within": lambda: book.revalue({"spot": 100}, few, elapsed=10),
        "market inputs are spot": lambda: book.revalue({"spot": 100}, {"price": few["spot"]}),
        "column per time": lambda: book.exposure(TIMES, {"spot": np.full((10, 50), 100.0)}),
        "rising": lambda: book.exposure([1.0, 0.5], {"spot": np.full((5, 2), 100.0)}),
        "recovery": lambda: book.exposure([1.0], {"spot": np.full((5, 1), 100.0)}).cva(0.01, 40),
        "instrument must be": lambda: cb.Portfolio(legs, {"cap": 1}),
    }
    for message, attempt in refused.items():
        with pytest.raises(cb.InputError, match=message):
            attempt()
