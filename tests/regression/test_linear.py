import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn.linear_model import Lasso, Ridge

import calibrant as cb


def test_mle_matches_statsmodels(linear):
    X, y = linear
    fit, ols = cb.mle(cb.LinearRegression(), linear), sm.OLS(y, sm.add_constant(X)).fit()
    assert fit.loglik == pytest.approx(ols.llf, abs=1e-9)
    np.testing.assert_allclose(fit.params[:4], ols.params, rtol=1e-10)
    np.testing.assert_allclose(fit.std_errors[:4], ols.bse * np.sqrt(56 / 60), rtol=1e-6)
    np.testing.assert_allclose(fit.robust_std_errors[:4], ols.HC0_se, rtol=1e-6)
    table = cb.against_ols(fit)
    np.testing.assert_allclose(table[["ols_lower", "ols_upper"]], ols.conf_int(), rtol=1e-10)


def test_vague_priors_give_the_classical_student_laws(linear):
    X, y = (part[:10] for part in linear)
    wide = cb.Prior("Normal", mu=0.0, sigma=1e4)
    model = cb.LinearRegression(priors={"intercept": wide, "coefficient": wide, "log(sigma)": wide})
    posterior, ols = cb.sample(model, (X, y), draws=5000, seed=1), sm.OLS(y, sm.add_constant(X)).fit()
    draws = posterior.flat_draws.to_numpy()
    for column, law in enumerate(map(stats.t, [6] * 4, ols.params, ols.bse)):
        assert stats.kstest(draws[:, column], law.cdf).pvalue > 0.002
    assert stats.kstest(ols.ssr / draws[:, 4] ** 2, stats.chi2(6).cdf).pvalue > 0.002
    classical, binomial_sd = ols.get_prediction(), np.sqrt(0.05 * 0.95 / len(draws))
    for noise, scale in ((True, classical.se_obs), (False, classical.se_mean)):
        ours = posterior.predict(X, level=0.9, noise=noise, draws=len(draws))
        for end, share in (("lower", 0.05), ("upper", 0.95)):
            shares = stats.t.cdf(ours[end], 6, classical.predicted_mean, scale)
            np.testing.assert_allclose(shares, share, atol=3.5 * binomial_sd)


def test_known_noise_matches_the_closed_form_with_more_inputs_than_rows(linear):
    few = linear[0][:3], linear[1][:3]
    prior = cb.Prior("Normal", mu=0.2, sigma=0.8)
    model = cb.LinearRegression(priors={"intercept": prior, "coefficient": prior}, fixed={"sigma": 0.5})
    posterior = cb.sample(model, few, draws=10_000, seed=1)
    exact = cb.ConjugateRegression([0.2] * 4, 0.8, 0.5).update(few)
    np.testing.assert_allclose(posterior.params[:4], exact.params, atol=0.015)
    np.testing.assert_allclose(posterior.flat_draws.cov().iloc[:4, :4], exact.covariance, atol=0.015)
    assert "outnumber" in posterior.notes[0]


def penalised(prior):
    return cb.LinearRegression(
        priors={"intercept": cb.Prior("Flat"), "coefficient": prior}, fixed={"sigma": 0.5}
    )


def test_map_under_a_normal_prior_is_ridge(linear):
    fit = cb.map_estimate(penalised(cb.Prior("Normal", mu=0.0, sigma=0.1)), linear)
    ridge = Ridge((0.5 / 0.1) ** 2).fit(*linear)
    np.testing.assert_allclose(fit.params[:4], [ridge.intercept_, *ridge.coef_], atol=1e-7)


@pytest.mark.parametrize("b", [1e-3, 0.02, 1.0])
def test_map_under_a_laplace_prior_is_the_lasso_with_exact_zeros(linear, b):
    fit = cb.map_estimate(penalised(cb.Prior("Laplace", mu=0.0, b=b)), linear)
    lasso = Lasso(0.5**2 / (60 * b), tol=1e-14).fit(*linear)
    np.testing.assert_allclose(fit.params[:4], [lasso.intercept_, *lasso.coef_], atol=1e-7)
    np.testing.assert_array_equal(fit.params[1:4] == 0, lasso.coef_ == 0)


def test_ridge_on_noise_free_and_nearly_collinear_data(linear):
    X = linear[0].assign(b=linear[0]["a"] + 1e-4 * linear[0]["b"])
    y = X @ [1.0, 2.0, 3.0]
    fit = cb.map_estimate(penalised(cb.Prior("Normal", mu=0.0, sigma=0.1)), (X, y))
    np.testing.assert_allclose(fit.params[1:4], Ridge(25).fit(X, y).coef_, atol=1e-7)


def test_map_has_no_jacobian_and_can_be_saved(linear, tmp_path):
    wide = cb.Prior("Normal", mu=0.0, sigma=1e6)
    priors = {"intercept": wide, "coefficient": wide, "sigma": cb.Prior("HalfNormal", sigma=1e6)}
    fit = cb.map_estimate(cb.LinearRegression(priors=priors), linear)
    np.testing.assert_allclose(fit.params, cb.mle(cb.LinearRegression(), linear).params, atol=1e-7)
    assert repr(cb.load(fit.save(tmp_path / "map.nc"))) == repr(fit)


def test_student_errors_shrug_off_outliers(linear):
    X, y = linear[0], linear[1] + 6.0 * (np.arange(60) < 3)
    model, design = cb.LinearRegression(tails="student", fixed={"nu": 3.0}), sm.add_constant(X.to_numpy())
    peer = optimize.minimize(
        lambda p: -stats.t.logpdf(y, 3, design @ p[:4], np.exp(p[4])).sum(), np.zeros(5), tol=1e-10
    )
    fit = cb.mle(model, (X, y))
    assert fit.loglik == pytest.approx(-peer.fun, abs=1e-7)
    np.testing.assert_allclose(fit.params[:4], peer.x[:4], atol=1e-4)
    posterior = cb.sample(cb.LinearRegression(tails="student"), (X, y), seed=1)
    table = posterior.summary()
    assert posterior.diagnostics.ok and table.loc["nu", "upper"] < 8
    assert (abs(table["mean"][:4] - [2, 1, 0, -0.5]) < 3 * table["sd"][:4]).all()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_fits_are_the_same_in_any_units(linear, unit):
    X, y = linear
    columns = np.array([1e5, 1.0, 1e-5])
    factors = unit / np.array([1.0, *columns, 1.0])
    for fit in (cb.mle, cb.map_estimate, lambda *given: cb.sample(*given, seed=1)):
        base, scaled = (fit(cb.LinearRegression(), data).params for data in (linear, (X * columns, y * unit)))
        np.testing.assert_allclose(scaled / factors, base, atol=1e-6)


def test_nearly_collinear_inputs_with_tiny_noise():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(3), [[1, 0.999999, 0], [0.999999, 1, 0], [0, 0, 1]], 200)
    y = X @ [2.0, -1.0, 0.5] + rng.normal(0, 1e-6, 200)
    ols = sm.OLS(y, sm.add_constant(X)).fit(method="qr")
    point, posterior = cb.mle(cb.LinearRegression(), (X, y)), cb.sample(cb.LinearRegression(), (X, y), seed=1)
    np.testing.assert_allclose(point.std_errors[:4], ols.bse * np.sqrt(196 / 200), rtol=0.01)
    np.testing.assert_allclose(posterior.summary()["sd"][:4], ols.bse, rtol=0.05)
    assert not point.on_bound.any()


def test_a_repeated_input_is_flagged(linear):
    X, y = linear
    fit = cb.mle(cb.LinearRegression(), (X.assign(b=X["a"]), y))
    assert fit.std_errors.isna().tolist() == [False, True, True, False, False]
    assert "collinear" in fit.notes[0]


def test_update_save_simulate_and_plot(linear, tmp_path):
    X, y = linear
    model = cb.LinearRegression()
    whole = cb.mle(model, linear)
    updated = cb.mle(model, (X[:40], y[:40])).update((X[40:], y[40:]))
    np.testing.assert_allclose(updated.params, whole.params, atol=1e-5)
    posterior = cb.sample(model, (X[:40], y[:40]), seed=1).update((X[40:], y[40:]), seed=1)
    assert (abs(posterior.params - whole.params)[:4] < 0.15 * whole.std_errors[:4]).all()
    assert cb.load(posterior.save(tmp_path / "fit.nc")).predict(X).equals(posterior.predict(X))
    simulated = cb.simulate(model, whole.params, like=linear, seed=1)
    assert np.std(simulated - whole.predict(X)["mean"]) == pytest.approx(whole.params["sigma"], rel=0.3)
    assert len(posterior.plot().axes) == 2
