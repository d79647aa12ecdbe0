"""Stochastic volatility through the public calls."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import calibrant as cb

SVL = cb.StochasticVolatility(leverage=True)
TRUTH = {"mean": 2e-4, "mu": -9.0, "phi": 0.95, "sigma": 0.3, "rho": -0.5}


@pytest.fixture(scope="module")
def y():
    return pd.Series(cb.simulate(SVL, TRUTH, n=500, seed=1), pd.bdate_range("2020-01-01", periods=500))


@pytest.fixture(scope="module")
def comparison(y):
    return cb.compare(cb.mle(SVL, y), cb.sample(SVL, y, seed=1))


def test_both_calibrations_hold_the_truth(comparison):
    table, truth = comparison.table, pd.Series(TRUTH)
    assert not comparison.problems
    assert ((table["mle"] - truth).abs() < 3 * table["std_error"]).all()
    assert ((table["posterior_mean"] - truth).abs() < 3 * table["posterior_sd"]).all()
    assert table["share_inside"].between(0.8, 1).all()
    assert len(comparison.plot().axes) >= 5


def test_one_day_closed_form_matches_simulation(comparison):
    forecast = comparison.posterior.forecast(seed=1)
    assert np.mean(forecast.outcomes < -forecast.var(0.99)) == pytest.approx(0.01, abs=6e-4)
    assert -forecast.outcomes[forecast.outcomes < -forecast.var(0.975)].mean() == pytest.approx(
        forecast.es(0.975), rel=0.015
    )
    assert comparison.risk.loc["1-day VaR 99%", "predictive"] == forecast.var(0.99)


def test_a_tight_prior_is_named_as_the_cause(y, comparison):
    tight = cb.StochasticVolatility(
        leverage=True, priors={"(rho+1)/2": cb.Prior("Beta", alpha=200.0, beta=200.0)}
    )
    assert cb.mle(tight, y).params.equals(comparison.point.params)
    assert (
        cb.compare(comparison.point, cb.sample(tight, y, seed=1)).table.loc["rho", "disagreement"] == "prior"
    )


def test_stale_prices_leave_the_fit_stable(y, comparison):
    stale = y.copy()
    stale.iloc[100:110] = 0
    stale.iloc[200:500:20] = 0
    fit = cb.mle(SVL, stale)
    assert ((fit.params - comparison.point.params).abs() < 1.5 * comparison.point.std_errors).all()
    assert "exactly zero: 25" in fit.notes[0]


def test_jumps_fitted_to_calm_data_are_flagged_with_a_profile_interval():
    y = np.random.default_rng(1).uniform(-0.02, 0.02, 400)
    fixed = {"phi": 0.9, "sigma": 0.1, "jump_mean": 0.0, "jump_scale": 0.05, "rho": 0.0}
    model = cb.StochasticVolatility(leverage=True, jumps=True, fixed=fixed)
    fit = cb.mle(model, y)
    assert fit.on_bound["jump_prob"] and np.isnan(fit.std_errors["jump_prob"])
    upper = fit.conf_int().loc["jump_prob", "upper"]
    held = cb.mle(cb.StochasticVolatility(leverage=True, jumps=True, fixed=fixed | {"jump_prob": upper}), y)
    assert fit.loglik - held.loglik == pytest.approx(1.92, abs=0.02)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full(100, 0.0), "constant"),
        (np.full(100, 0.01), "constant"),
        (np.array([0.01, -0.02, 0.005]), "too short"),
        (np.r_[np.tile([0.01, -0.01], 50), np.inf], "infinite at position 100"),
        (100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 300).cumsum()), "levels"),
        (1 + np.random.default_rng(0).normal(0, 0.01, 300), "levels"),
        (np.tile([0.01, 0, 0, -0.01, 0], 40), "pegged"),
        (["a"] * 50, "numbers"),
        (np.zeros((50, 2)), "one series"),
    ],
)
def test_bad_data_are_refused(bad, message):
    with pytest.raises(cb.InputError, match=message):
        cb.mle(SVL, bad)


def test_bad_arguments_are_refused(y):
    with pytest.raises(cb.InputError, match="choose one"):
        cb.StochasticVolatility(jumps=True, tails="student")
    with pytest.raises(cb.InputError, match="outside its support"):
        cb.loglik(SVL, y, TRUTH | {"phi": 1.0})
    with pytest.raises(cb.InputError, match="no parameter nu"):
        cb.loglik(SVL, y, TRUTH | {"nu": 5})


@pytest.mark.parametrize(
    "name", ["svl", *(pytest.param(name, marks=pytest.mark.slow) for name in ("sv", "svt", "svtl", "svlj"))]
)
def test_latent_route_agrees_with_the_marginal_one(name, y):
    model = cb.StochasticVolatility(**cb.StochasticVolatility.presets[name])
    y = y.mask(y.index == y.index[40])
    marginal = cb.sample(model, y, seed=1)
    with model.to_pymc(y, latent=True):
        latent = pm.sample(2000, chains=2, random_seed=1, progressbar=False, target_accept=0.9).posterior
    for label, row in marginal.summary().iterrows():
        assert float(latent[label].mean()) == pytest.approx(row["mean"], abs=0.15 * row["sd"]), label
    smoothed = marginal.states("smoothed")["log_variance"].to_numpy()
    assert latent["h"].mean(("chain", "draw")).to_numpy() == pytest.approx(smoothed, abs=0.08)
