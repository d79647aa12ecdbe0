"""Reference answers by independent quadrature, and Kim, Shephard and Chib's (1998) posterior."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arch.data import sp500

import calibrant as cb

pytestmark = pytest.mark.shared


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference" / "stochastic_volatility.json").read_text())


@pytest.fixture(scope="module")
def y():
    returns = np.log(sp500.load()["Adj Close"]).diff().dropna()
    return returns - returns.mean()


def model_of(name, **options):
    return cb.StochasticVolatility(**cb.StochasticVolatility.presets[name], mean="zero", **options)


@pytest.mark.parametrize("name", ["sv", "svt", "svl", "svlj"])
def test_log_likelihood(name, reference, y):
    entry = reference["sp500"][name]
    assert cb.loglik(model_of(name), y, entry["at"]) == pytest.approx(entry["loglik"], abs=1e-3)


def test_jumps_with_a_mean(reference, y):
    entry, model = reference["sp500"]["svlj_with_mean"], cb.StochasticVolatility(leverage=True, jumps=True)
    assert cb.loglik(model, y, entry["at"]) == pytest.approx(entry["loglik"], abs=1e-3)
    assert cb.mle(model, y).loglik >= entry["mle_loglik_at_least"]


@pytest.mark.parametrize("name", ["sv", "svt", "svl"])
def test_mle(name, reference, y):
    entry, fit = reference["sp500"][name], cb.mle(model_of(name), y)
    errors = pd.Series(entry["mle_se"])
    assert ((fit.params - pd.Series(entry["mle"])).abs() < 0.05 * errors).all()
    assert fit.std_errors.to_dict() == pytest.approx(entry["mle_se"], rel=0.02)


@pytest.mark.parametrize("route", ["marginal", "latent"])
@pytest.mark.parametrize("name", ["sv", "svt", "svl"])
def test_posterior(name, route, reference, y):
    entry, model = (
        reference["sp500"][name],
        model_of(name, priors={"mu": cb.Prior("Normal", mu=-9.0, sigma=3.0)}),
    )
    if route == "marginal":
        draws = cb.sample(model, y, seed=1).idata.posterior
    else:
        with model.to_pymc(y, latent=True):
            draws = pm.sample(
                2000, chains=2, random_seed=1, progressbar=False, var_names=list(entry["at"])
            ).posterior
    for label, sd in entry["posterior_sd"].items():
        assert float(draws[label].mean()) == pytest.approx(entry["posterior_mean"][label], abs=0.1 * sd)
        assert float(draws[label].std()) == pytest.approx(sd, rel=0.1)


def test_pound_dollar(reference, shared):
    entry = reference["pound_dollar"]
    y = 100 * np.log(pd.read_csv(shared / "data" / "hrs_xrates_levels.csv")["USXUK"]).diff().dropna()
    priors = {
        "mu": cb.Prior("Normal", mu=0.0, sigma=10**0.5),
        "sigma^2": cb.Prior("InverseGamma", alpha=2.5, beta=0.025),
    }
    model = model_of("sv", priors=priors)
    assert cb.mle(model, y - y.mean()).loglik == pytest.approx(entry["mle_loglik"], abs=1e-3)
    draws = cb.sample(model, y - y.mean(), seed=1).flat_draws
    draws["beta"] = np.exp(draws["mu"] / 2)
    for label, published in entry["published"].items():
        assert draws[label].mean() == pytest.approx(published, abs=0.1 * draws[label].std())
    assert draws[["phi", "sigma"]].std().to_dict() == pytest.approx(entry["posterior_sd"], rel=0.1)
