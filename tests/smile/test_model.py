import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from tests.smile.markets import assert_no_arbitrage, true_volatility, volatility_quotes

MODEL = cb.VolatilitySmile()
K = np.linspace(-0.3, 0.3, 13)


@pytest.fixture(scope="module")
def posterior(quotes):
    return cb.sample(MODEL, quotes, draws=400, chains=4, cores=1, seed=1)


@pytest.mark.parametrize("which", ["point", "posterior"])
def test_bands_hold_the_true_surface(which, request):
    fit = request.getfixturevalue(which)
    maturity, strike = (
        a.ravel() for a in np.meshgrid(np.array([30, 60, 91, 182, 270, 365]) / 365, np.arange(81, 110, 2.0))
    )
    found = fit.predict({"maturity": maturity, "strike": strike}, noise=False)
    error = found["mean"] - true_volatility(maturity, strike)
    assert (error.abs() < 2 * found["sd"]).mean() > 0.85
    assert error[np.isin(np.round(365 * maturity), [91, 182, 365])].abs().max() < 0.002
    assert fit.diagnostics.ok
    assert_no_arbitrage(fit, 0.5, 3)


def test_rows_keep_their_order_and_the_currency_does_not_matter(quotes, point):
    shuffled = quotes.sample(frac=1, random_state=0)
    cents = shuffled.assign(strike=100 * shuffled["strike"], forward=100 * shuffled["forward"])
    expected = point.predict(quotes).loc[shuffled.index]
    pd.testing.assert_frame_equal(cb.mle(MODEL, cents).predict(cents), expected, rtol=1e-3)
    assert point.predict(quotes.iloc[:0]).empty
    assert point.predict(quotes.iloc[5])["mean"].item() == pytest.approx(expected["mean"][5])


def test_far_queries_are_marked_and_uncertain(point):
    found = point.predict({"maturity": [0.4, 0.4, 0.4, 0.005, 5.0], "strike": [100, 20, 400, 100, 100]})
    assert found["extrapolated"].tolist() == [False, True, True, True, True]
    assert (found["sd"][1:] > 2 * found["sd"][0]).all()


def test_the_surface_is_continuous_in_maturity(point):
    for expiry in (30 / 365, 182 / 365, 1.0):
        found = point.predict({"maturity": expiry + np.array([-1e-8, 0, 1e-8]), "moneyness": 0.8})
        np.testing.assert_allclose(found["mean"], found["mean"][1], rtol=1e-6)


def test_saved_fits_predict_the_same(quotes, posterior, tmp_path):
    loaded = cb.load(posterior.save(tmp_path / "smile.nc"))
    pd.testing.assert_frame_equal(loaded.predict(quotes), posterior.predict(quotes))


def test_update_simulate_and_fix(quotes, point):
    updated = cb.mle(MODEL, quotes.iloc[::2]).update(quotes.iloc[1::2])
    assert updated.loglik == pytest.approx(point.loglik, abs=1e-2)
    assert cb.simulate(MODEL, point.params, like=quotes, seed=1).shape == (len(quotes),)
    pd.testing.assert_frame_equal(cb.fix(MODEL, quotes, point.params).predict(quotes), point.predict(quotes))


@pytest.mark.slow
def test_pymc_model_has_the_same_likelihood(quotes, point):
    model = MODEL.to_pymc(quotes)
    value = model.compile_logp(vars=model.observed_RVs, jacobian=False)(model.initial_point())
    starts = {p.name: p.start for p in point.layout.parameters}
    assert value == pytest.approx(cb.loglik(MODEL, quotes, starts))


def test_exact_quotes_are_reproduced_with_a_band_above_zero():
    k = np.linspace(-0.4, 0.3, 200)
    exact = volatility_quotes(0.5, k, true_volatility(0.5, 100 * np.exp(k)), 0.0).assign(
        forward=100 * np.exp(0.0125)
    )
    found = cb.mle(MODEL, exact).predict(exact)
    np.testing.assert_allclose(found["mean"], exact["bid_iv"], atol=2e-5)
    assert (found["sd"] > 0).all()


def test_repeated_strikes_are_pooled_unless_exact():
    k, volatility = np.append(K, [0, 1e-12]), np.append(0.2 + K**2, [0.199, 0.201])
    found = cb.mle(MODEL, volatility_quotes(0.5, k, volatility)).predict({"strike": 100})
    assert found["mean"].item() == pytest.approx(0.2, abs=5e-4)
    with pytest.raises(cb.InputError, match="two different volatilities"):
        cb.mle(MODEL, volatility_quotes(0.5, k, volatility, 0.0))


def test_one_stale_quote_does_not_bend_the_smile():
    k = np.linspace(-0.3, 0.3, 41)
    truth = 0.2 - 0.1 * k + 0.3 * k**2
    stale = volatility_quotes(0.5, k, truth + 0.05 * (np.arange(41) == 20))
    fit = cb.mle(MODEL, stale)
    np.testing.assert_allclose(fit.predict(stale)["mean"], truth, atol=1e-3)
    assert "little weight: 1" in fit.data.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(bid_iv=20.0, ask_iv=21.0), "percentage"),
        (lambda t: t.assign(maturity=90), "looks like days"),
        (lambda t: t.assign(strike=-t["strike"]), "strike must be a positive"),
        (lambda t: t.drop(columns="forward"), "no forward column"),
        (lambda t: t.drop(columns="ask_iv"), "bid_iv and ask_iv"),
        (lambda t: t.iloc[:2], "at least 3"),
        (lambda t: "chain.csv", "read_option_chain"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(cb.InputError, match=message):
        cb.mle(MODEL, change(volatility_quotes(0.5, K, 0.2)))
