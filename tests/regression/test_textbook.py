import numpy as np
import pytest

import calibrant as cb

pytestmark = pytest.mark.shared


def test_market_beta(textbook):
    example = textbook["market_beta"]
    mean, sd, noise = example["prior_mean"], example["prior_sd"], example["noise_sd"]
    priors = {name: cb.Prior("Normal", mu=mean[i], sigma=sd[i]) for i, name in enumerate(["alpha", "beta"])}
    model = cb.MarketBeta(priors=priors, fixed={"sigma": noise})
    for case in example["cases"]:
        data = example["market"][: case["n"]], example["asset"][: case["n"]]
        expected = [case["beta_mean"], case["beta_sd"]]
        exact = cb.ConjugateRegression(mean, sd, noise).update(data).summary()
        assert exact.iloc[1, :2].tolist() == pytest.approx(expected, abs=5e-4)
        sampled = cb.sample(model, data, draws=10_000, seed=1).summary()
        assert sampled.loc["beta", ["mean", "sd"]].tolist() == pytest.approx(expected, abs=5e-3)
        assert cb.mle(model, data).params["beta"] == pytest.approx(case["ols"], abs=5e-4)


def test_ridge_is_map(textbook):
    example = textbook["ridge_is_map"]
    data, sd, noise = (example["x"], example["y"]), example["prior_sd"], example["noise_sd"]
    priors = {"coefficient": cb.Prior("Normal", mu=0.0, sigma=sd)}
    fit = cb.map_estimate(cb.LinearRegression(intercept=False, priors=priors, fixed={"sigma": noise}), data)
    np.testing.assert_allclose(fit.params[:3], example["coefficients"], atol=1e-8)
    exact = cb.ConjugateRegression(np.zeros(3), sd, noise, intercept=False).update(data)
    np.testing.assert_allclose(exact.params, example["coefficients"], atol=1e-12)
