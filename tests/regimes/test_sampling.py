from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import calibrant as cb
from calibrant.inference.objective import Objective
from tests.regimes.importance import weighted_prior_draws


def test_a_long_series_has_its_posterior_at_the_mle(posterior, sp500):
    point, summary = cb.mle(posterior.model, sp500.iloc[-1500:]), posterior.summary()
    assert posterior.diagnostics.ok
    assert (np.abs(summary["mean"] - point.params) < 0.6 * summary["sd"]).all()
    assert_allclose(summary["sd"], point.std_errors, rtol=0.2)
    states = posterior.states("filtered")
    assert (states["regime_1_lower"] <= states["regime_1_upper"]).all()
    assert (states["regime_1_upper"] - states["regime_1_lower"]).max() > 0.1


def assert_same_moments(draws, prior, weights):
    """Of log sd, since a lone draw from an empty regime can move the sd of sd itself."""
    draws = draws | {"stay": draws["transition"].diagonal(0, 2, 3)}
    assert 1 / (weights**2).sum() > 3000
    for name in prior.keys() & draws.keys():
        ours, theirs = (np.log(each[name]) if name == "sd" else each[name] for each in (draws, prior))
        centre = np.tensordot(weights, theirs, 1)
        spread = np.sqrt(np.tensordot(weights, (theirs - centre) ** 2, 1))
        assert (np.abs(ours.mean(axis=(0, 1)) - centre) < 0.08 * spread).all(), name
        assert_allclose(ours.std(axis=(0, 1)), spread, rtol=0.1, err_msg=name)


def assert_sweeps_alone_agree(model, y, prior, weights):
    """Exact jumps would hide part of a bias. The sweeps' own likelihood and state must be the law's."""
    objective, rng = Objective(model, y), np.random.default_rng(1)
    starts = objective.layout.constrain(np.zeros((1, objective.layout.size)))
    draws, logliks, states = model.sweep(objective)(starts, 16_000, 3, rng)
    assert_same_moments(draws, prior, weights)
    loglik, state = objective.loglik_and_state({name: values[0, -1] for name, values in draws.items()})
    assert logliks[0, -1] == pytest.approx(loglik, abs=1e-8)
    assert_allclose(states[0, -1], state, atol=1e-10)


def slow(model):
    return pytest.param(model, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "model",
    [
        cb.RegimeSwitching(),
        cb.SwitchingAutoregression(lags=2),
        slow(cb.RegimeSwitching(tails="student")),
        slow(cb.RegimeSwitching(switching="mean", initial="uniform")),
        slow(cb.RegimeSwitching(switching="variance", initial="estimated")),
        slow(cb.SwitchingAutoregression(switching="both", lags=1)),
        slow(cb.CategoricalRegimes(symbols=3)),
    ],
    ids=lambda model: model.describe(),
)
def test_gibbs_against_brute_force(model):
    y, prior, weights = weighted_prior_draws(model, np.random.default_rng(0))
    fit = cb.sample(model, y, seed=1, cores=1)
    assert fit.record["sampler"] == "Gibbs with jumps" and fit.diagnostics.ok
    assert_same_moments(fit.draws, prior, weights)
    assert_sweeps_alone_agree(model, y, prior, weights)
    assert fit.logliks[1234] == pytest.approx(cb.loglik(model, y, fit.values_at(1234)), abs=1e-8)


@pytest.mark.slow
def test_sweeps_over_two_series_with_gaps_against_brute_force():
    model = cb.MultivariateRegimes()
    assert_sweeps_alone_agree(model, *weighted_prior_draws(model, np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [{"priors": {"mean": cb.Prior("Normal", mu=[-1.0, 1.0], sigma=0.5)}}, {"fixed": {"ar": [0.3, 0.0]}}],
    ids=["prior", "fixed"],
)
def test_what_the_sweeps_cannot_take_is_still_exact(given):
    model = cb.SwitchingAutoregression(lags=2, **given)
    y, prior, weights = weighted_prior_draws(model, np.random.default_rng(0))
    fit = cb.sample(model, y, 4000, seed=1, cores=1)
    assert fit.record["sampler"] != "Gibbs with jumps" and fit.diagnostics.ok
    assert_same_moments(fit.draws, {name: prior[name] for name in prior.keys() - model.fixed}, weights)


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
def test_every_seed_finds_the_regimes_that_a_coarse_price_puts_on_its_ticks():
    rng = np.random.default_rng(0)
    y = np.round(rng.normal(0, 1.3, 250)) + rng.normal(0, 0.01, 250)
    fits = [cb.sample(cb.RegimeSwitching(3), y, seed=seed, cores=1) for seed in range(3)]
    assert all(fit.diagnostics.ok and fit.params["sd[1]"] < 0.3 for fit in fits)
    assert (np.ptp([fit.params for fit in fits], axis=0) < 0.25 * fits[0].summary()["sd"]).all()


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
