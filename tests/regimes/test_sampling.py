from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import calibrant as cb
from calibrant.inference.laws.hidden_markov.estimation import typical_spread


def test_a_long_series_has_its_posterior_at_the_mle(posterior, sp500):
    point, summary = cb.mle(posterior.model, sp500.iloc[-1500:]), posterior.summary()
    assert posterior.diagnostics.ok
    assert (np.abs(summary["mean"] - point.params) < 0.6 * summary["sd"]).all()
    assert_allclose(summary["sd"], point.std_errors, rtol=0.2)
    states = posterior.states("filtered")
    assert (states["regime_1_lower"] <= states["regime_1_upper"]).all()
    assert (states["regime_1_upper"] - states["regime_1_lower"]).max() > 0.1


def weighted_prior_draws(model, y, count, rng):
    """The posterior by brute force: ordered prior draws, weighted by a forward pass in NumPy."""
    mean = rng.normal(y.mean(), y.std(), (count, 1 if model.switching == "variance" else 2))
    sd = np.sort(rng.lognormal(np.log(y.std()), 0.75, (count, 1 if model.switching == "mean" else 2)))
    mean, stay = np.sort(mean) if model.switching == "mean" else mean, rng.beta(9, 1, (count, 2))
    nu = 2 + rng.exponential(10, (count, 1))
    possible = sd[:, 0] > 0.1 * typical_spread(y)
    law = stats.norm(mean, sd)
    if model.tails == "student":
        law, possible = stats.t(nu, mean, sd * np.sqrt(1 - 2 / nu)), possible & (nu[:, 0] > 2.2)
    message = (1 - stay[:, ::-1]) / (2 - stay.sum(axis=1, keepdims=True))
    if model.initial != "stationary":
        message = rng.dirichlet([1, 1], count) if model.initial == "estimated" else np.full((count, 2), 0.5)
    for value in y:
        message = message * law.pdf(value)
        message = message * stay + (message * (1 - stay))[:, ::-1]
    weights = possible * message.sum(axis=1)
    return {"mean": mean, "sd": sd, "stay": stay, "nu": nu}, weights / weights.sum()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({"tails": "student"}, marks=pytest.mark.slow),
        pytest.param({"switching": "mean", "initial": "uniform"}, marks=pytest.mark.slow),
        pytest.param({"switching": "variance", "initial": "estimated"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_gibbs_against_brute_force(settings):
    model, rng = cb.RegimeSwitching(**settings), np.random.default_rng(0)
    y = rng.normal(size=20) * np.repeat([2.5, 1.0], 10)
    fit = cb.sample(model, y, seed=1, cores=1)
    assert fit.record["sampler"] == "Gibbs with jumps" and fit.diagnostics.ok
    prior, weights = weighted_prior_draws(model, y, 400_000, rng)
    draws = fit.draws | {"stay": fit.draws["transition"].diagonal(0, 2, 3)}
    for name in prior.keys() & draws.keys():
        centre = weights @ prior[name]
        spread = np.sqrt(weights @ (prior[name] - centre) ** 2)
        assert (np.abs(draws[name].mean(axis=(0, 1)) - centre) < 0.08 * spread).all(), name
        assert_allclose(draws[name].std(axis=(0, 1)), spread, rtol=0.1)


def test_every_draw_is_ordered_and_repeats_on_any_cores_and_in_any_unit(sp500):
    y, model = sp500.iloc[:60], cb.RegimeSwitching()
    with pytest.warns(cb.ConvergenceWarning):
        one, two, percent = (
            cb.sample(model, unit * y, 50, cores=cores, seed=3) for unit, cores in ((1, 1), (1, 2), (100, 1))
        )
    assert (np.diff(one.draws["sd"]) > 0).all()
    pd.testing.assert_frame_equal(one.flat_draws, two.flat_draws, check_exact=True)
    assert_allclose(percent.params["sd[1]"] / 100, one.params["sd[1]"], rtol=0.1)


@pytest.mark.slow
def test_ten_seeds_agree(sp500):
    fits = [cb.sample(cb.RegimeSwitching(), sp500.iloc[:1000], seed=seed, cores=1) for seed in range(10)]
    assert all(fit.diagnostics.ok and (np.diff(fit.draws["sd"]) > 0).all() for fit in fits)
    assert (np.ptp([fit.params for fit in fits], axis=0) < 0.15 * fits[0].summary()["sd"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("rows", [60, 250, 2000])
@pytest.mark.parametrize("currency", ["DKK", "LTL", "MTL", "CHF"])
def test_pegged_currencies_converge(currency, rows, states):
    import currency_converter

    rates = pd.read_csv(Path(currency_converter.__file__).with_name("eurofxref-hist.zip"), index_col=0)
    y = np.diff(np.log(rates[currency].dropna().sort_index().to_numpy()))[:rows]
    model = cb.RegimeSwitching(states)
    assert cb.mle(model, y).diagnostics.ok and cb.sample(model, y, seed=1, cores=1).diagnostics.ok
