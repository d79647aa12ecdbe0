"""The core on independent normal returns, where every answer is known."""

import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import calibrant as cb
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.objective import Objective
from calibrant.inference.walking import walk_on
from tests.toy import NormalReturns, predictive_law

Y = pd.Series(
    np.random.default_rng(0).normal(0.001, 0.02, 40), pd.bdate_range("2020-01-01", periods=40), name="A"
)
MODEL = NormalReturns()


@pytest.fixture(scope="module")
def posterior():
    return cb.sample(MODEL, Y, seed=1)


def test_mle_and_its_standard_errors():
    point, sd = cb.mle(MODEL, Y), Y.std(ddof=0)
    assert point.params.tolist() == pytest.approx([Y.mean(), sd], rel=1e-4)
    assert point.std_errors.tolist() == pytest.approx([sd / 40**0.5, sd / 80**0.5], rel=1e-4)
    kurtosis = stats.kurtosis(Y, fisher=False)
    assert point.robust_std_errors["sd"] == pytest.approx(sd * ((kurtosis - 1) / 160) ** 0.5, rel=1e-3)
    assert point.loglik == pytest.approx(stats.norm(Y.mean(), sd).logpdf(Y).sum())
    assert point.conf_int().loc["sd"].tolist() == pytest.approx(
        sd * np.exp([-1.96 / 80**0.5, 1.96 / 80**0.5]), rel=1e-4
    )
    assert not point.on_bound.any()


@pytest.mark.parametrize("sampler", ["independence", "nuts"])
def test_posterior_predictive_is_student_t(sampler):
    posterior = cb.sample(MODEL, Y, seed=1, sampler=sampler)
    assert posterior.diagnostics.ok
    assert posterior.forecast().var(0.99) == pytest.approx(-predictive_law(Y).ppf(0.01), rel=0.015)
    variance = stats.invgamma(39 / 2, scale=39 * Y.var() / 2)
    assert stats.kstest(posterior.flat_draws["sd"][::4] ** 2, variance.cdf).pvalue > 0.001


@pytest.mark.parametrize("sampler", ["independence", "nuts"])
def test_a_seed_repeats_on_any_number_of_cores(sampler):
    one, two = (cb.sample(MODEL, Y, draws=500, cores=cores, seed=5, sampler=sampler) for cores in (1, 2))
    assert one.flat_draws.equals(two.flat_draws)


def test_plug_in_forecasts():
    held = cb.fix(MODEL, Y, {"mean": 0.0, "sd": 0.01})
    shortfall = stats.norm.pdf(stats.norm.ppf(0.975)) / 0.025
    assert held.forecast().es(0.975) == pytest.approx(0.01 * shortfall)
    value, error = held.forecast(10, seed=1).estimate_es(0.975)
    assert abs(value - 0.01 * 10**0.5 * shortfall) < 4 * error < 1e-3


def test_es_is_refused_with_too_few_tail_draws(posterior):
    with pytest.raises(cb.InputError, match="tail draws"):
        posterior.forecast(10, seed=1, paths=50).es(0.975)


def test_prior_on_a_transform_is_conjugate():
    prior = cb.Prior("InverseGamma", alpha=10, beta=0.001)
    posterior = cb.sample(NormalReturns(priors={"sd^2": prior}, fixed={"mean": 0.0}), Y, seed=1)
    exact = stats.invgamma(10 + 20, scale=0.001 + (Y**2).sum() / 2)
    assert (posterior.flat_draws["sd"] ** 2).mean() == pytest.approx(exact.mean(), rel=0.015)
    assert posterior.params["mean"] == 0


@pytest.mark.parametrize("options", [{"priors": {"sigma": cb.Prior("Normal")}}, {"fixed": {"sigma": 1}}])
def test_unknown_names_are_refused(options):
    with pytest.raises(cb.InputError, match="parameters are mean, sd"):
        cb.mle(NormalReturns(**options), Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"mu": 0, "sd": 1}, "argument of Normal"), ({"mu": [1, 2], "sigma": 1}, "shape")],
)
def test_a_prior_with_wrong_arguments_is_refused(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.sample(NormalReturns(priors={"mean": cb.Prior("Normal", **arguments)}), Y)


def test_too_few_draws_are_never_presented_as_good():
    with pytest.warns(cb.ConvergenceWarning):
        posterior = cb.sample(MODEL, Y, draws=20, seed=1)
    assert repr(posterior).startswith("FAILED")


def test_pymc_model_has_the_same_likelihood_and_posterior(posterior):
    with MODEL.to_pymc(Y) as model:
        observed = model.compile_fn(model.logp(vars=model.observed_RVs, jacobian=False))(
            model.initial_point()
        )
        assert observed == pytest.approx(cb.loglik(MODEL, Y, {"mean": 0, "sd": Y.std(ddof=0)}))
        trace = pm.sample(chains=2, random_seed=1, progressbar=False)
        replicas = pm.sample_posterior_predictive(trace.sel(draw=slice(20)), random_seed=1, progressbar=False)
    assert float(trace.posterior["sd"].mean()) == pytest.approx(posterior.params["sd"], rel=0.015)
    assert float(replicas.posterior_predictive["y"].std()) == pytest.approx(Y.std(), rel=0.15)


def test_saved_fits_reload_whole(posterior, tmp_path):
    zoned = Y.tz_localize("America/New_York")
    for fit in (
        posterior,
        cb.mle(NormalReturns(fixed={"mean": 0}), zoned),
        cb.fix(MODEL, Y.to_numpy(), posterior.params),
    ):
        loaded = cb.load(fit.save(tmp_path / "fit.nc"))
        assert (type(loaded), loaded.model, repr(loaded)) == (type(fit), fit.model, repr(fit))
        pd.testing.assert_series_equal(
            loaded.data.to_pandas(), fit.data.to_pandas(), check_freq=False, check_index_type=False
        )
        assert loaded.forecast(5, seed=1).var() == fit.forecast(5, seed=1).var()
    with xr.open_datatree(posterior.save(tmp_path / "posterior.nc")) as tree:
        assert arviz_base.extract(tree)["sd"].size == 4000


def test_the_random_walk_is_the_same_on_threads(monkeypatch):
    monkeypatch.setattr("calibrant.inference.walking._WORTH_THREADS", 0.0)
    earlier = Chains(np.random.default_rng(0).normal(0.2, 0.08, (3, 100, 2)), {}, {})
    alone, threaded = (
        walk_on(earlier, Objective(MODEL, Y), Settings(30, 3, cores, np.random.default_rng(1))).free
        for cores in (1, 2)
    )
    np.testing.assert_array_equal(alone, threaded)


def test_the_random_walk_keeps_the_posterior():
    objective, settings = Objective(MODEL, Y), Settings(1000, 4, 1, np.random.default_rng(1))
    misplaced = Chains(settings.rng.normal(0.2, 0.08, (4, 100, 2)), {}, {})
    sd = objective.layout.constrain(walk_on(misplaced, objective, settings).free)["sd"]
    assert (
        stats.kstest(sd.ravel()[::8] ** 2, stats.invgamma(39 / 2, scale=39 * Y.var() / 2).cdf).pvalue > 0.001
    )


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (cb.Prior("StudentT", nu=4, mu=0.1, sigma=2), stats.t(4, 0.1, 2)),
        (cb.Prior("ChiSquared", nu=3), stats.chi2(3)),
        (cb.Prior("TruncatedNormal", mu=0, sigma=1, lower=0, upper=3), stats.truncnorm(0, 3)),
        (cb.Prior("Weibull", alpha=2, beta=0.5), stats.weibull_min(2, scale=0.5)),
    ],
)
def test_a_prior_has_scipys_density(prior, law):
    objective = Objective(NormalReturns(priors={"sd": prior}, fixed={"mean": 0}), Y)
    points = np.array([[-1.0], [0.5]])
    sd = objective.layout.constrain(points)["sd"]
    low, high = law.logpdf(sd) + np.log(sd)
    assert objective.log_prior(points[1]) - objective.log_prior(points[0]) == pytest.approx(high - low)
