import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.othermod.betareg import BetaModel

import calibrant as cb


def simulated_rates(level, precision):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(150, 2))
    mean = special.expit(level + X @ [0.6, -0.3])
    return X, rng.beta(mean * precision, (1 - mean) * precision)


@pytest.mark.parametrize(("level", "precision"), [(-4.5, 300.0), (0.3, 2.0)], ids=["defaults", "recoveries"])
def test_mle_matches_statsmodels(level, precision):
    X, y = simulated_rates(level, precision)
    fit = cb.mle(cb.BetaRegression(), (X, y))
    peer = BetaModel(y, sm.add_constant(X)).fit(gtol=1e-7, disp=False)
    found = np.exp(peer.params[-1])
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
    np.testing.assert_allclose(fit.params, [*peer.params[:-1], found], rtol=1e-5)
    np.testing.assert_allclose(fit.std_errors, peer.bse * [1, 1, 1, found], rtol=1e-4)
    predicted, mean = fit.predict(X, level=0.9), peer.predict()
    law = stats.beta(mean * found, (1 - mean) * found)
    np.testing.assert_allclose(predicted.T, [mean, law.std(), *law.interval(0.9)], rtol=1e-4)


def test_posterior_is_near_the_mle_and_predicts_its_mixture():
    X, y = simulated_rates(-4.5, 300.0)
    point, posterior = cb.mle(cb.BetaRegression(), (X, y)), cb.sample(cb.BetaRegression(), (X, y), seed=1)
    assert (abs(posterior.params - point.params) < 0.3 * point.std_errors).all()
    np.testing.assert_allclose(posterior.summary()["sd"], point.std_errors, rtol=0.1)
    intercept, slope, _, precision = posterior.flat_draws.to_numpy().T
    mean = special.expit(intercept + 3 * slope)
    ends = posterior.predict([3.0, 0.0], level=0.98)[["lower", "upper"]].to_numpy().T
    shares = stats.beta.cdf(ends, mean * precision, (1 - mean) * precision).mean(axis=1)
    np.testing.assert_allclose(shares, [0.01, 0.99], atol=1e-8)


def test_rates_on_and_past_the_ends():
    X, y = simulated_rates(-4.5, 300.0)
    with pytest.raises(cb.InputError, match="divide percentages"):
        cb.mle(cb.BetaRegression(), (X, 100 * y))
    with pytest.raises(cb.InputError, match="outcomes"):
        cb.mle(cb.BetaRegression(squeeze=True), (X, y > 0.01))
    y[:3] = 0.0
    with pytest.raises(cb.InputError, match="squeeze=True"):
        cb.mle(cb.BetaRegression(), (X, y))
    data = cb.BetaRegression(squeeze=True).prepare((X, y))
    assert (data.y[:3] == y[3:].min() / 2).all() and (data.y[3:] == y[3:]).all()
    assert (data.given == y).all() and "3 rates" in data.notes[0]
