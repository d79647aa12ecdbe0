import sys

import numpy as np
import pytest
import QuantLib as ql

import calibrant as cb
from calibrant.pricing.pricers import black_scholes, digital, heston
from calibrant.pricing.slow_pricers import american, asian

OPTION = {"spot": 100.0, "strike": 105.0, "maturity": 0.7, "rate": 0.03, "dividend": 0.01}


def quantlib_heston(strike, days, call, parameters):
    today = ql.Settings.instance().evaluationDate
    curves = [
        ql.YieldTermStructureHandle(ql.FlatForward(today, r, ql.Actual365Fixed())) for r in (0.03, 0.01)
    ]
    model = ql.HestonModel(ql.HestonProcess(*curves, ql.QuoteHandle(ql.SimpleQuote(100.0)), *parameters))
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(1 if call else -1, strike), ql.EuropeanExercise(today + days)
    )
    option.setPricingEngine(ql.AnalyticHestonEngine(model, 1e-12, 1_000_000))
    return option.NPV()


def test_black_scholes_matches_quantlib():
    for call in (True, False):
        peer = ql.blackFormula(1 if call else -1, 105.0, 100 * np.exp(0.014), 0.2 * 0.7**0.5, np.exp(-0.021))
        assert black_scholes(**OPTION, volatility=0.2, call=call) == pytest.approx(peer, abs=1e-12)


@pytest.mark.parametrize("pricer", [black_scholes, digital])
@pytest.mark.parametrize("name", [*OPTION, "volatility"])
def test_a_list_broadcasts(pricer, name):
    option = OPTION | {"volatility": 0.2}
    values = [option[name], 1.1 * option[name]]
    assert pricer(**option | {name: values}) == pytest.approx([pricer(**option | {name: x}) for x in values])
    with pytest.raises(cb.InputError, match="do not broadcast"):
        pricer(**option | {name: values}, call=[True] * 3)


@pytest.mark.parametrize("pricer", [black_scholes, digital, american, asian])
@pytest.mark.parametrize("call", ["put", -1])
def test_another_word_for_a_put_is_not_priced_as_a_call(pricer, call):
    with pytest.raises(cb.InputError, match="False for a put"):
        pricer(**OPTION, volatility=0.2, call=call)


def test_a_digital_is_the_slope_of_a_call_in_its_strike():
    low, high = (black_scholes(**OPTION | {"strike": 105 + h}, volatility=0.2) for h in (-1e-4, 1e-4))
    assert digital(**OPTION, volatility=0.2) == pytest.approx((low - high) / 2e-4, abs=1e-8)


@pytest.mark.parametrize("days", [7, 365, 3650])
@pytest.mark.parametrize(
    "parameters", [(0.04, 1.5, 0.06, 0.5, -0.7), (0.2, 0.1, 0.02, 2.0, -0.95), (0.01, 8.0, 0.1, 1.0, 0.5)]
)
def test_heston_matches_quantlib(days, parameters):
    named = dict(zip(("variance", "kappa", "theta", "vol_of_vol", "rho"), parameters, strict=True))
    strikes = np.array([60.0, 95.0, 100.0, 130.0])
    for call in (True, False):
        ours = heston(**OPTION | {"strike": strikes, "maturity": days / 365}, **named, call=call)
        assert ours == pytest.approx([quantlib_heston(k, days, call, parameters) for k in strikes], abs=1e-7)


def test_heston_without_vol_of_vol_is_black_scholes():
    ours = heston(**OPTION, variance=0.04, kappa=1.0, theta=0.04, vol_of_vol=1e-9, rho=-0.5)
    assert ours == pytest.approx(black_scholes(**OPTION, volatility=0.2), abs=1e-8)


def test_heston_at_two_days_keeps_its_no_arbitrage_bounds():
    strike = np.linspace(70, 140, 141)
    calls = heston(
        spot=100,
        strike=strike,
        maturity=2 / 365,
        variance=0.0025,
        kappa=2,
        theta=0.04,
        vol_of_vol=1,
        rho=-0.8,
    )
    time_value = calls - np.maximum(100 - strike, 0)
    assert (time_value >= 0).all() and (calls <= 100).all()
    assert (np.diff(calls, 2) > -1e-11).all()
    assert time_value[np.abs(strike - 100) > 10].max() < 1e-11


def test_american_options():
    inputs = OPTION | {"volatility": 0.25, "dividend": 0.0}
    assert american(**inputs, call=True) == pytest.approx(black_scholes(**inputs), abs=2e-3)
    steps = 2000
    up, growth = np.exp(0.25 * np.sqrt(0.7 / steps)), np.exp(0.03 * 0.7 / steps)
    chance, tree = (growth - 1 / up) / (up - 1 / up), np.zeros(steps + 2)
    for step in range(steps, -1, -1):
        held = (chance * tree[1:] + (1 - chance) * tree[:-1]) / growth
        tree = np.maximum(held, 105 - 100 * up ** np.arange(-step, step + 1, 2))
    assert american(**inputs) == pytest.approx(tree[0], abs=5e-3)


def test_asian_price_repeats_and_reports_its_error():
    price = asian(**OPTION, volatility=0.3)
    assert price.mean == asian(**OPTION, volatility=0.3).mean != asian(**OPTION, volatility=0.3, seed=1).mean
    paths = cb.scenarios.lognormal_paths(100, 0.3, np.arange(1, 13) * 0.7 / 12, 0.02, 200_000, seed=1)
    payoffs = np.exp(-0.021) * np.maximum(paths.mean(axis=1) - 105, 0)
    assert abs(price.mean - payoffs.mean()) < 3 * price.sd
    assert price.sd == pytest.approx(payoffs.std() / 100, rel=0.1)


def test_a_rate_in_percent_is_refused():
    with pytest.raises(cb.InputError, match=r"rate must be a decimal.*4\.5"):
        black_scholes(**OPTION | {"rate": 4.5}, volatility=0.2)


def test_without_quantlib_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "QuantLib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[quantlib\]"'):
        american(**OPTION, volatility=0.2)
