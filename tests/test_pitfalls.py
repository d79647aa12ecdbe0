"""Inputs on which other tools have gone wrong, each run for every model that could meet it.

A pitfall of one engine alone, such as a resampling threshold or Heston at two days, is with that engine's tests.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import calibrant as cb
from calibrant.inference.objective import Objective
from calibrant.models.regime_chain import FlooredRegimeModel, RegimeModel
from tests.cases import CASES, DATES, MARKET, PRESETS, QUOTES, X, each, point_fit, posterior

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")

GAPS = [0, 20, 21, 22, 23, 24, -1]


def of(*classes):
    return lambda case: isinstance(case.model, classes)


def has_states(case):
    return case.y.index.equals(DATES) and not isinstance(case.model, cb.MarketBeta)


def takes_returns(case):
    return case.model.observes == "returns" or case.inputs is MARKET


def has_moving_variance(case):
    return isinstance(case.model, cb.StochasticVolatility | FlooredRegimeModel)


def takes_quotes(case):
    return case.y is QUOTES


def edited(case, rows, value):
    y = case.y.copy()
    y.iloc[rows] = value
    return case.having(y)


def held(case, name):
    """`case` at the parameters fitted to the usual data of `name`."""
    return cb.fix(case.model, case.data, point_fit(name).params)


@each(has_states)
def test_a_later_crash_changes_no_earlier_state_or_forecast(name):
    case = CASES[name]
    crash = 1 - case.y.iloc[200] if name == "categorical" else case.y.iloc[200] - 0.08
    before, after = (held(case.having(edited(case, 200, crash).y[:end]), name) for end in (200, 201))
    for kind in ("predicted", "filtered"):
        pd.testing.assert_frame_equal(before.states(kind), after.states(kind).iloc[:200], rtol=1e-9)
    if name in PRESETS:
        quantile = after.laws(1)[0].predictive(after.data.y).quantile(0.01)[200]
        assert case.model.loss_origin(before.data) - quantile == pytest.approx(before.forecast().var(0.99))


@each(lambda case: has_states(case) and not isinstance(case.model, cb.OrnsteinUhlenbeck))
@pytest.mark.parametrize(
    "labels", [DATES, pd.Index(DATES.date), DATES.astype(str)], ids=["stamps", "dates", "text"]
)
def test_rows_newest_first_are_put_in_order(name, labels):
    case, fit = CASES[name], point_fit(name)
    inputs = None if case.inputs is None else case.inputs.set_axis(labels)[::-1]
    backwards = replace(case, y=case.y.set_axis(labels)[::-1], inputs=inputs)
    assert np.array_equal(case.model.read(backwards.data).y, fit.data.y)


@each(among=PRESETS)
def test_var_is_the_quantile_of_what_the_model_simulates(name):
    fit = point_fit(name)
    forecast = fit.forecast(seed=1, paths=100_000)
    assert np.mean(forecast.outcomes < -forecast.var(0.99)) == pytest.approx(0.01, abs=0.00125)
    one, other = (fit.forecast(10, seed=seed, paths=20_000) for seed in (1, 2))
    assert np.mean(one.outcomes < -other.var(0.99)) == pytest.approx(0.01, abs=0.004)
    with pytest.raises(cb.InputError, match="tail"):
        fit.forecast(10, seed=1, paths=50).es(0.975)


@each(has_moving_variance)
def test_thirty_zeros_in_a_row_collapse_no_variance(name):
    fit = edited(CASES[name], slice(100, 130), 0.0).mle()
    values = fit.values_at(0)
    least = np.min(values["sd"] if "sd" in values else fit.laws(1)[0].predictive(fit.data.y).sd())
    said = any("exactly zero" in note for note in fit.notes)
    assert not fit.diagnostics.problems and least > (0.05 if said else 0.2) * fit.data.typical_size


@each(takes_returns, PRESETS)
def test_one_zero_in_twenty_leaves_the_risk_as_it_was(name):
    case = CASES[name]
    fit = edited(case, [*range(100, 105), *range(10, 220, 30)], 0.0).mle()
    assert fit.forecast().var(0.99) == pytest.approx(point_fit(name).forecast().var(0.99), rel=0.15)
    assert any("exactly zero" in note for note in fit.notes) or not of(cb.StochasticVolatility)(case)


@each(lambda case: isinstance(case.model, FlooredRegimeModel) and case.model.states == 2)
def test_four_regimes_on_sixty_points_stay_a_chain_and_warn_of_an_empty_one(name):
    case = edited(CASES[name].having(CASES[name].y[:60]), -1, -0.2)
    fewer_lags = {"lags": 1} if hasattr(case.model, "lags") else {}
    fit = cb.mle(replace(case.model, states=4, **fewer_lags), case.data)
    transition = fit.values_at(0)["transition"]
    assert (transition >= 0).all() and np.allclose(transition.sum(axis=1), 1)
    assert any("almost empty" in note for note in fit.notes)


@each(of(RegimeModel))
def test_every_draw_numbers_the_regimes_alike(name):
    for fit in (point_fit(name), posterior(name)):
        if "emission" in fit.draws:
            leading = fit.draws["emission"][..., -1]
        else:
            leading = fit.draws["sd" if fit.draws["sd"].ndim > 2 else "mean"]
        assert (np.diff(leading if leading.ndim == 3 else leading[..., 0]) > 0).all()


@each(of(RegimeModel))
def test_separate_sequences_are_independent(name):
    case, params = CASES[name], point_fit(name).params
    parts = [case.y[:100], case.y[100:]]
    apart = sum(cb.loglik(case.model, part, params) for part in parts)
    assert cb.loglik(case.model, parts, params) == pytest.approx(apart)


@each(takes_returns)
def test_a_fall_of_a_hundred_sds_has_a_finite_likelihood_and_gradient(name):
    fit = point_fit(name)
    objective = Objective(fit.model, edited(CASES[name], 120, -2.5).data)
    objective.layout = fit.layout
    loglik, gradient = objective.loglik_gradient(fit.free)
    assert -np.inf < loglik < fit.loglik and np.isfinite(gradient).all() and gradient.any()


@each(takes_returns)
def test_prices_are_refused_as_returns(name):
    case = CASES[name]
    with pytest.raises(cb.InputError, match="levels"):
        case.having(100 * np.exp(case.y.cumsum())).mle()


@each()
def test_every_parameter_may_be_fixed(name):
    case, fit = CASES[name], point_fit(name)
    model = replace(case.model, fixed=fit.values_at(0))
    for found in (cb.mle(model, fit.data), cb.sample(model, fit.data, 10, 1, 1, seed=1)):
        pd.testing.assert_series_equal(found.params, fit.params)
        if has_states(case):
            pd.testing.assert_frame_equal(found.states("smoothed"), fit.states("smoothed"), atol=1e-6)


@each(of(cb.StochasticVolatility))
def test_a_constant_log_variance_of_minus_nine_gives_that_sd(name):
    values = point_fit(name).values_at(0) | {"mu": -9.0, "sigma": 1e-8}
    values |= {"jump_prob": 1e-12} if "jump_prob" in values else {}
    fit = cb.fix(CASES[name].model, CASES[name].data, values)
    assert fit.forecast().sd == pytest.approx(np.exp(-4.5), rel=1e-3)
    assert fit.forecast(4, seed=1, paths=50_000).sd == pytest.approx(2 * np.exp(-4.5), rel=0.02)


@each(has_states)
def test_a_missing_value_is_a_step_without_evidence(name):
    case = edited(CASES[name], GAPS, np.nan)
    fit = held(case, name)
    filtered, predicted = (fit.states(kind).iloc[GAPS[1:]] for kind in ("filtered", "predicted"))
    pd.testing.assert_frame_equal(filtered, predicted, rtol=1e-6)
    terms = fit.laws(1)[0].log_density_terms(fit.data.y)
    assert np.isfinite(terms).all() and np.abs(terms[GAPS]).max() < 1e-9


@each(lambda case: not has_states(case) and not takes_quotes(case))
def test_a_missing_value_is_a_row_left_out(name):
    case, params = CASES[name], point_fit(name).params
    kept = np.delete(np.arange(len(case.y)), GAPS)
    fewer = case.inputs.take(kept, axis=0), case.y.iloc[kept]
    gaps = edited(case, GAPS, np.nan).data
    assert cb.loglik(case.model, gaps, params) == pytest.approx(cb.loglik(case.model, fewer, params))


@each(lambda case: case.model.observes == "levels" or (case.inputs is X and "y" in case.in_unit))
def test_a_level_near_ten_million_changes_nothing(name):
    case = CASES[name]
    far = case.having(case.y + 1e7).mle()
    assert not far.diagnostics.problems and far.loglik == pytest.approx(point_fit(name).loglik, abs=1e-3)


@each(lambda case: case.inputs is X)
def test_collinear_inputs_with_almost_no_noise_give_positive_variances(name):
    case, rng = CASES[name], np.random.default_rng(1)
    inputs = np.column_stack([X[:, 0], X[:, 0] + 4e-4 * rng.standard_normal(len(X))])
    line = inputs @ [0.3, 0.2]
    line = special.expit(line) if of(cb.BetaRegression)(case) else line
    y = (line + 1e-6 * rng.standard_normal(case.y.shape).T).T
    found = cb.mle(case.model, (inputs, y)).predict(inputs)
    assert (found["sd"].to_numpy() > 0).all() and np.abs(found["mean"].to_numpy().T - line).max() < 1e-3


@each(of(cb.GaussianProcess, cb.MultiOutputGaussianProcess))
def test_two_hundred_exact_prices_never_claim_certainty(name):
    case, spots = CASES[name], np.linspace(50, 150, 200)
    prices = [
        cb.pricers.black_scholes(spot=spots, strike=k, maturity=1.0, volatility=0.2) for k in (100, 110)
    ]
    y = prices[0] if case.y.ndim == 1 else np.column_stack(prices)
    found = cb.mle(case.model, (spots, y)).predict(spots)
    assert (found["sd"].to_numpy() > 0).all() and np.abs(found["mean"].to_numpy() - y).max() < 0.01


@each(takes_quotes)
def test_repeated_strikes_are_pooled_if_quoted_with_a_spread_and_refused_if_exact(name):
    again = QUOTES.iloc[[5, 5]] + np.array([[0, 0, 0, 2e-4, 2e-4], [0, 1e-10, 0, -2e-4, -2e-4]])
    quotes, model = pd.concat([QUOTES, again]), CASES[name].model
    found, wanted = (fit.predict(QUOTES)["mean"] for fit in (cb.mle(model, quotes), point_fit(name)))
    assert np.abs(found / wanted - 1).max() < 0.01
    with pytest.raises(cb.InputError, match="two different volatilities"):
        cb.mle(model, quotes.assign(bid_iv=quotes["ask_iv"]))
