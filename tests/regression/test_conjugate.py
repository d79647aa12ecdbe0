import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import calibrant as cb

MEAN = np.array([1.0, 0.5, 0.0, 0.0])
COVARIANCE = 0.7 * np.eye(4) + 0.2


def joint_law(X, dof):
    design = sm.add_constant(X.to_numpy())
    return stats.multivariate_t(design @ MEAN, design @ COVARIANCE @ design.T + 0.4**2 * np.eye(len(X)), dof)


@pytest.mark.parametrize("dof", [np.inf, 5])
def test_evidence_and_prediction_match_the_joint_law(linear, dof):
    X, y = linear
    posterior = cb.ConjugateRegression(MEAN, COVARIANCE, 0.4, dof).update((X[:-1], y[:-1]))
    before = joint_law(X[:-1], dof).logpdf(y[:-1])
    assert posterior.log_evidence == pytest.approx(before, abs=1e-8)
    mean, sd, lower, upper = posterior.predict(X[-1:], level=0.9).iloc[0]
    law = stats.t(posterior.dof, mean, sd * np.sqrt(1 - 2 / posterior.dof))
    assert law.logpdf(y.iloc[-1]) == pytest.approx(joint_law(X, dof).logpdf(y) - before, abs=1e-8)
    assert (lower, upper) == pytest.approx(law.interval(0.9))


@pytest.mark.parametrize("dof", [np.inf, 5])
def test_batches_in_any_order_equal_one_update(linear, dof):
    X, y = linear
    prior = cb.ConjugateRegression(MEAN, 2.0, 0.4, dof)
    once = prior.update(linear)
    batched = prior.update((X[30:], y[30:])).update((X.iloc[0], y[0])).update((X.iloc[1:30, ::-1], y[1:30]))
    np.testing.assert_allclose(batched.summary(), once.summary(), rtol=1e-10)
    assert batched.log_evidence == pytest.approx(once.log_evidence)
    assert (prior.observations, batched.observations) == (0, 60)


def test_a_flat_prior_gives_classical_intervals(linear):
    X, y = linear
    prior = cb.ConjugateRegression(np.zeros(4), np.inf, 1.0, dof=0)
    posterior, ols = prior.update(linear), sm.OLS(y, sm.add_constant(X)).fit()
    np.testing.assert_allclose(posterior.summary()[["lower", "upper"]], ols.conf_int(), rtol=1e-10)
    predicted = ols.get_prediction()
    for noise in (True, False):
        ours = posterior.predict(X, noise=noise)[["lower", "upper"]]
        np.testing.assert_allclose(ours, predicted.conf_int(obs=noise), rtol=1e-9)
    with pytest.raises(cb.InputError, match="not yet determined"):
        prior.update((X[:2], y[:2])).summary()


def test_draws_have_the_stated_moments(linear):
    posterior = cb.ConjugateRegression(MEAN, COVARIANCE, 0.4, 5).update((linear[0][:8], linear[1][:8]))
    draws = posterior.draw(200_000, seed=1).drop(columns="sigma")
    np.testing.assert_allclose(draws.mean(), posterior.params, atol=0.005)
    np.testing.assert_allclose(draws.cov(), posterior.covariance, rtol=0.02, atol=0.002)


def test_nearly_collinear_inputs_with_tiny_noise():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.999999], [0.999999, 1]], 200)
    y = X @ [2.0, -1.0] + rng.normal(0, 1e-6, 200)
    posterior = cb.ConjugateRegression([0, 0], 10.0, 1e-6, intercept=False)
    for row in zip(X, y, strict=True):
        posterior = posterior.update(row)
        assert np.diag(posterior.covariance).min() > 0
    assert np.linalg.eigvalsh(posterior.covariance).min() > 0
    ols = sm.OLS(y, X).fit(method="qr")
    np.testing.assert_allclose(posterior.params, ols.params, rtol=1e-8)
    np.testing.assert_allclose(posterior.covariance, 1e-12 * ols.normalized_cov_params, rtol=1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        (0, 1, 1),
        ([0, 1], -1, 1),
        ([0, 1], [1, 1, 1], 1),
        ([0, 1], [[1, 2], [2, 1]], 1),
        ([0, 1], 1, 0),
        ([0, 1], 1, 1, -1),
    ],
)
def test_impossible_priors_are_refused(arguments):
    with pytest.raises(cb.InputError):
        cb.ConjugateRegression(*arguments)
