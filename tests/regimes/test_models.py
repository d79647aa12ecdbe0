import ast
import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytensor.compile import Mode
from scipy import optimize, special, stats

import calibrant as cb
from calibrant.inference.laws import hidden_markov as hm
from calibrant.inference.laws.hidden_markov.estimation import typical_spread
from calibrant.inference.proposal import Proposal
from calibrant.models.categorical_regimes import CategoricalRegimes
from calibrant.models.multivariate_regimes import MultivariateRegimes
from calibrant.models.regime_supports import FirstColumnOrdered, LastShareOrdered
from calibrant.models.switching_autoregression import SwitchingAutoregression

MODEL = cb.RegimeSwitching()
INTERPRETED = Mode("py", None)
PARAMS = {"mean": [0.0005, -0.001], "sd": [0.006, 0.02], "transition": [[0.98, 0.02], [0.05, 0.95]]}


def test_mle_against_statsmodels(sp500):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    y = 100 * sp500.to_numpy()[-1500:]
    fit, peer = cb.mle(MODEL, y), MarkovRegression(y, 2, switching_variance=True)
    p = fit.values_at(0)
    theirs = peer.smooth([*p["transition"][:, 0], *p["mean"], *p["sd"] ** 2], cov_type="approx")
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-7)
    assert fit.loglik >= peer.fit().llf - 1e-6
    assert_allclose(
        fit.states("filtered")["regime_1"], theirs.filtered_marginal_probabilities[:, 1], atol=1e-9
    )
    assert_allclose(
        fit.states("smoothed")["regime_1"], theirs.smoothed_marginal_probabilities[:, 1], atol=1e-9
    )
    assert_allclose(
        fit.std_errors[["transition[0, 0]", "transition[1, 0]", "mean[0]", "mean[1]"]],
        theirs.bse[:4],
        rtol=0.01,
    )


def gnp():
    # The series lives in a statsmodels test module, which only its own pytest settings can import.
    source = (
        files("statsmodels").joinpath("tsa/regime_switching/tests/test_markov_autoregression.py").read_text()
    )
    return np.array(ast.literal_eval(re.search(r"^rgnp = (\[.*?\])", source, re.DOTALL | re.MULTILINE)[1]))


@pytest.mark.slow
def test_hamiltons_gnp_posterior_agrees_with_importance_sampling():
    """The proposal is wide and fitted to another seed's draws; the weights come from the PyTensor model."""
    other, fit = (cb.sample(SwitchingAutoregression(), gnp(), seed=seed, cores=1) for seed in (0, 1))
    layout, objective, rng = fit.layout, fit.objective, np.random.default_rng(0)
    free = layout.unconstrain(other.draws, other.shape).reshape(-1, layout.size)
    proposal = Proposal.fit(free, np.ones(len(free)), 6, 5.0, rng).defended(0.2)
    points = proposal.draw(40_000, rng)
    densities = [
        prior + objective.loglik(x) if (prior := objective.log_prior(x)) > -np.inf else prior for x in points
    ]
    weights = special.softmax(densities - proposal.log_density(points))
    means, summary = weights @ layout.flatten(layout.constrain(points), (len(points),)), fit.summary()
    assert fit.diagnostics.ok and 1 / (weights @ weights) > 3000
    assert (np.abs(summary["mean"] - means) < 0.1 * summary["sd"]).all()


def test_hamiltons_gnp_model():
    fit = cb.mle(SwitchingAutoregression(lags=4), gnp())
    assert fit.loglik == pytest.approx(-181.263, abs=5e-4)
    published = {"mean[0]": -0.359, "mean[1]": 1.164, "transition[0, 0]": 0.755, "transition[1, 1]": 0.904}
    assert_allclose(fit.params[list(published)], list(published.values()), atol=5e-4)


@pytest.mark.parametrize("unit", [100, 1e4])
def test_the_fit_is_the_same_in_any_unit(unit, sp500, point):
    fit = cb.mle(MODEL, unit * sp500)
    assert_allclose(
        fit.params / np.where(fit.params.index.str.startswith("transition"), 1, unit), point.params, rtol=1e-4
    )
    assert fit.forecast().var() == pytest.approx(unit * point.forecast().var(), rel=1e-5)


def test_var_is_the_quantile_of_the_predictive_mixture(sp500):
    fit = cb.fix(MODEL, sp500.iloc[:4700], PARAMS)
    transition, mean, sd = (np.array(PARAMS[name]) for name in ("transition", "mean", "sd"))
    first = fit.states("filtered")[["regime_0", "regime_1"]].to_numpy()[-1] @ transition
    for horizon, tolerance in ((1, 1e-8), (10, 0.015)):
        paths = np.indices([2] * horizon).reshape(horizon, -1).T
        weights = first[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        laws = stats.norm(mean[paths].sum(axis=1), np.sqrt((sd[paths] ** 2).sum(axis=1)))
        exact = -optimize.brentq(lambda x, w=weights, laws=laws: w @ laws.cdf(x) - 0.01, -1, 0)
        assert fit.forecast(horizon, seed=1).var(0.99) == pytest.approx(exact, rel=tolerance)


def test_a_run_of_zeros_rests_on_the_floor_and_says_so():
    y = np.random.default_rng(1).normal(0, 0.01, 300)
    y[100:130] = 0
    fit = cb.mle(cb.RegimeSwitching(3), y)
    assert fit.params["sd[0]"] == pytest.approx(0.1 * typical_spread(y), rel=1e-3)
    assert any("floor binds on sd[0]" in note and "30 that are exactly zero" in note for note in fit.notes)


def test_missing_values_are_steps_without_evidence(sp500):
    y = sp500.iloc[:300].copy()
    y.iloc[[0, 100, 101, 102, 103, 104, 299]] = np.nan
    fit = cb.fix(MODEL, y, PARAMS)
    assert_allclose(fit.states("filtered")[y.isna()], fit.states("predicted")[y.isna()])
    assert cb.loglik(MODEL, y, PARAMS) == pytest.approx(cb.loglik(MODEL, y.iloc[1:-1], PARAMS))


def test_several_sequences_fit_update_and_reload(sp500, tmp_path):
    parts = [sp500.iloc[:600], sp500.iloc[2000:2600]]
    fit = cb.mle(MODEL, parts).update(sp500.iloc[2600:2700])
    separate = cb.loglik(MODEL, parts[0], fit.params) + cb.loglik(MODEL, sp500.iloc[2000:2700], fit.params)
    assert fit.loglik == pytest.approx(separate)
    pd.testing.assert_frame_equal(
        cb.load(fit.save(tmp_path / "fit.nc")).states(), fit.states(), check_freq=False
    )


def test_refusals(sp500):
    with pytest.raises(cb.InputError, match="look like price levels"):
        cb.mle(MODEL, np.exp(sp500.cumsum()))
    with pytest.raises(cb.InputError, match="too few for 6 regimes"):
        cb.mle(cb.RegimeSwitching(6), sp500.iloc[:25])
    with pytest.raises(cb.InputError, match="histories"):
        SwitchingAutoregression(3, lags=8)


@pytest.mark.parametrize(
    ("support", "shape"),
    [(LastShareOrdered(), (3, 3)), (LastShareOrdered(), (2, 1)), (FirstColumnOrdered(0.1), (3, 2))],
)
def test_supports_invert_and_know_their_jacobian(support, shape):
    free = np.random.default_rng(3).normal(size=shape)
    assert_allclose(support.unconstrain(support.constrain(free)), free)
    steps = 1e-6 * np.eye(free.size).reshape(-1, *shape)
    slopes = (support.constrain(free + steps) - support.constrain(free - steps))[..., : shape[1]] / 2e-6
    assert np.sum(support.log_jacobian(free)) == pytest.approx(
        np.linalg.slogdet(slopes.reshape(free.size, -1))[1], abs=1e-6
    )


def test_the_casino_mle_is_where_baum_welch_ends():
    model = CategoricalRegimes(symbols=6, initial="estimated")
    truth = {
        "transition": [[0.95, 0.05], [0.1, 0.9]],
        "emission": [[1 / 6] * 6, [0.1] * 5 + [0.5]],
        "initial": [1, 0],
    }
    rolls = cb.simulate(model, truth, 3000, seed=1)
    fit, other = cb.mle(model, rolls), hm.baum_welch(hm.CategoricalHMM, rolls)
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-2)
    assert_allclose(fit.values_at(0)["emission"], other.law.emission, atol=2e-3)


def test_the_multivariate_mle_is_where_baum_welch_ends():
    rng = np.random.default_rng(4)
    covariance = [0.8 * np.eye(3) + 0.2, np.eye(3) + 3]
    y = hm.MultivariateHMM(PARAMS["transition"], np.zeros((2, 3)), covariance).simulate(800, rng)
    y[rng.random(y.shape) < 0.02] = np.nan
    fit, other = (
        cb.mle(MultivariateRegimes(initial="estimated"), y),
        hm.baum_welch(hm.MultivariateHMM, y, starts=2),
    )
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-2)
    assert_allclose(fit.laws(1)[0].covariance, other.law.covariance, atol=5e-3)
    assert fit.forecast(5, seed=1, paths=10).paths.shape == (10, 5, 3)


def test_the_pymc_model_has_the_same_likelihood(sp500):
    model = MODEL.to_pymc(sp500)
    start = {p.name: p.start for p in MODEL.layout(MODEL.read(sp500)).parameters}
    logp = model.compile_logp(model.observed_RVs, jacobian=False, mode=INTERPRETED)
    point = {f"{p.name}_free__": p.unconstrain(p.start) for p in MODEL.layout(MODEL.read(sp500)).parameters}
    assert logp(point) == pytest.approx(cb.loglik(MODEL, sp500, start))


def test_the_op_differentiates_a_users_own_emissions(sp500):
    import pytensor
    import pytensor.tensor as pt

    y, scale = sp500.to_numpy()[:200], pt.dvector()
    laplace = -np.abs(y)[:, None] / scale - pt.log(2 * scale)
    logp = hm.TabulatedHMM(PARAMS["transition"], laplace).logp(y)
    function = pytensor.function([scale], [logp, pytensor.grad(logp, scale)], mode=INTERPRETED)
    at = np.array([0.005, 0.015])
    assert_allclose(function(at)[1], optimize.approx_fprime(at, lambda x: function(x)[0], 1e-9), rtol=1e-4)


def test_student_tails_are_refused_on_a_peg():
    y = np.random.default_rng(0).normal(0, 0.01, 300) * (np.arange(300) % 4 == 0)
    with pytest.raises(cb.InputError, match="pegged"):
        cb.sample(cb.RegimeSwitching(tails="student"), y)


def test_a_probability_on_its_bound_takes_its_complement_along():
    rng = np.random.default_rng(0)
    y = 0.01 * rng.standard_normal(300)
    y[10::20] = 0.5 + 0.02 * rng.standard_normal(15)
    fit = cb.mle(cb.RegimeSwitching(), y)
    row = ["transition[1, 0]", "transition[1, 1]"]
    assert list(fit.on_bound[fit.on_bound].index) == row and fit.std_errors[row].isna().all()
    leaves, stays = fit.conf_int().loc[row].to_numpy()
    assert_allclose(leaves, 1 - stays[::-1])
    # No stay in 15 visits: the profile is 15 log(1 - p).
    assert stays[1] == pytest.approx(1 - np.exp(-stats.chi2.ppf(0.95, 1) / 30), rel=0.01)


@pytest.mark.parametrize("currency", ["USD", "GBP"])
def test_intervals_beside_a_bound_hold_their_estimates(currency):
    y = cb.read_returns(Path(__file__).parents[2] / "data" / "ecb_rates.csv", column=currency)
    table = cb.mle(cb.RegimeSwitching(3), y.iloc[-250:]).summary()
    assert table["estimate"].between(table["lower"] - 1e-9, table["upper"] + 1e-9).all()
