import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.stats import norm

import calibrant as cb
from calibrant.black import implied_volatility
from calibrant.inference.laws.independent import IndependentNormal
from calibrant.pricing.pricers import heston

TRUTH = {"variance": 0.03, "kappa": 1.5, "theta": 0.05, "vol_of_vol": 0.6, "rho": -0.7}


def real_prices(quotes, parameters):
    """Calls on a forward of 100, by maturity."""
    return np.concatenate(
        [
            heston(spot=100, strike=rows["strike"].to_numpy(), maturity=t, **parameters)
            for t, rows in quotes.groupby("maturity")
        ]
    )


def real_volatilities(quotes, parameters):
    return implied_volatility(real_prices(quotes, parameters), 100.0, quotes["strike"], quotes["maturity"])


@pytest.fixture(scope="module")
def quotes():
    maturity = np.repeat([0.1, 0.25, 0.5, 1.0, 2.0], 9)
    strike = 100 * np.exp(np.tile(np.linspace(-0.4, 0.2, 9), 5) * np.sqrt(maturity))
    table = pd.DataFrame({"maturity": maturity, "strike": strike, "forward": 100.0})
    mid = real_volatilities(table, TRUTH) * np.exp(np.random.default_rng(0).normal(0, 0.01, len(table)))
    return table.assign(bid_iv=0.995 * mid, ask_iv=1.005 * mid)


@pytest.fixture(scope="module")
def point(quotes):
    return cb.mle(cb.Heston(), quotes)


@pytest.fixture(scope="module")
def posterior(point):
    return cb.sample(point.model, point.data, draws=500, seed=1, cores=1)


def test_known_parameters_are_recovered(point, posterior):
    assert posterior.diagnostics.ok
    for name, value in TRUTH.items():
        assert abs(point.params[name] - value) < 3 * point.std_errors[name] < 0.25 * abs(value)
        assert abs(posterior.params[name] - value) < 3 * posterior.summary().loc[name, "sd"]


def test_likelihood_matches_the_real_pricers(point, quotes):
    mean, sd = np.log(real_volatilities(quotes, TRUTH)), np.sqrt(0.01**2 + 0.005**2 / 3)
    exact = norm.logpdf(np.log((quotes["bid_iv"] + quotes["ask_iv"]) / 2), mean, sd).sum()
    assert cb.loglik(point.model, point.data, TRUTH | {"misfit": 0.01}) == pytest.approx(exact, abs=0.02)


def test_surrogate_error_is_in_the_likelihood(point):
    law = point.objective.law(point.layout.read(TRUTH | {"misfit": 0.0}))
    assert (law.scale**2 > point.data.covariates["half_spread"] ** 2 / 3 * (1 + 1e-9)).all()


def test_price_bands_hold_the_true_prices(posterior, quotes):
    options, truth = quotes.assign(call=True)[::-1], real_prices(quotes, TRUTH)[::-1]
    narrow, wide = (posterior.predict(options, level=0.99, noise=noise, draws=200) for noise in (False, True))
    assert narrow.index.equals(options.index)
    assert ((narrow["price_lower"] < truth) & (truth < narrow["price_upper"])).mean() > 0.9
    assert (wide["price_lower"] < narrow["price_lower"]).all() and (wide["sd"] > narrow["sd"]).all()
    assert posterior.plot().axes


@pytest.mark.parametrize("column", ["call", "type"])
def test_a_put_named_in_words_keeps_parity(point, column):
    call, put = point.predict({"maturity": 0.5, "strike": 120, "forward": 100, column: ["call", "put"]})[
        "price"
    ]
    assert put - call == pytest.approx(20)


def test_parameters_beyond_the_surrogate_are_refused(point):
    with pytest.raises(cb.InputError, match="range that the surrogate covers"):
        cb.loglik(point.model, point.data, TRUTH | {"rho": 0.5, "misfit": 0.01})


def test_fixed_parameters_and_bounds_in_another_currency(quotes, tmp_path):
    model = cb.Heston(points=100, bounds={"rho": (-0.65, -0.4)}, fixed={"kappa": 1.5})
    fit = cb.mle(model, quotes.assign(strike=quotes["strike"] * 1e3, forward=1e5))
    assert fit.params["kappa"] == 1.5 and fit.params["variance"] == pytest.approx(0.03, rel=0.05)
    assert any("edge of the surrogate's range: rho" in note for note in fit.notes)
    assert cb.load(fit.save(tmp_path / "fit.nc")).model == model


def test_a_fresh_process_loads_the_fit(point, tmp_path):
    script = "import sys, calibrant as cb; print(cb.load(sys.argv[1]).params['rho'])"
    printed = subprocess.check_output(
        [sys.executable, "-c", script, point.save(tmp_path / "fit.nc")], text=True
    )
    assert float(printed) == point.params["rho"]


def test_symbolic_prices_and_gradients(cache):
    spot = pt.vector()
    price = cache.symbolic(spot=spot, volatility=0.25)
    evaluate = pytensor.function([spot], [*price, pt.grad(price.mean.sum(), spot)], mode="FAST_COMPILE")
    mean, sd, delta = evaluate([80.0, 105.0, 170.0])
    at = {"spot": [80.0, 105.0], "volatility": 0.25}
    assert mean[:2] == pytest.approx(cache.price(**at).mean, abs=1e-6) and np.isnan(mean[2])
    assert delta[:2] == pytest.approx(cache.derivative("spot", **at).mean, abs=1e-6)
    assert np.abs(np.log(sd[:2] / cache.price(**at).sd)).max() < np.log(5)


@dataclass(frozen=True)
class ImpliedVolatility(cb.Model):
    """Repeated quotes of one option, priced by a surrogate."""

    surrogate: Any
    observes = "other"

    def parameters(self, data):
        return [
            cb.Parameter(
                "volatility", cb.supports.Interval(0.1, 0.5), cb.Prior("Uniform", lower=0, upper=1), 0.3
            )
        ]

    def law(self, p, covariates):
        mean, sd = self.surrogate(spot=100.0, volatility=p["volatility"])
        return IndependentNormal(mean, pt.sqrt(0.1**2 + sd**2))


def test_a_users_model_through_a_surrogate(cache, call, tmp_path):
    prices = call(spot=100.0, volatility=0.22) + np.linspace(-0.1, 0.1, 30)
    fit = cb.mle(ImpliedVolatility(cache.symbolic), prices)
    assert fit.params["volatility"] == pytest.approx(0.22, abs=1e-5)
    assert cb.load(fit.save(tmp_path / "fit.nc")).model == fit.model


@pytest.mark.shared
def test_the_real_spx_chain(shared):
    quotes = cb.read_option_chain(shared / "data" / "options" / "cboe_spx_2025")
    point = cb.mle(cb.Heston(), quotes)
    assert cb.sample(point.model, point.data, seed=1).diagnostics.ok and not point.on_bound.any()
    assert -0.9 < point.params["rho"] < -0.5
    assert (
        np.median(np.abs(point.predict(quotes)["mean"] - (quotes["bid_iv"] + quotes["ask_iv"]) / 2)) < 0.005
    )
    assert any("too narrow" in note for note in point.notes)
