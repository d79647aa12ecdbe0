"""The three figures and their split, on normal returns, where each has a closed form."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import calibrant as cb
from calibrant.inference.mixture import Mixture
from calibrant.inference.supports import Interval, Ordered, Positive, Simplex
from tests.toy import NormalReturns, predictive_law


def test_risk_table():
    y, model = np.random.default_rng(0).normal(0, 0.01, 250), NormalReturns()
    risk = cb.compare(cb.mle(model, y), cb.sample(model, y, seed=1)).risk
    one, ten = risk.loc["1-day VaR 99%"], risk.loc["10-day ES 97.5%"]
    assert one.plug_in == pytest.approx(-stats.norm(y.mean(), y.std()).ppf(0.01), rel=1e-5)
    assert abs(one.predictive + predictive_law(y).ppf(0.01)) < 4 * one.predictive_error
    assert one.distinguishable and one.difference / one.plug_in == pytest.approx(0.0085, abs=0.003)

    rng = np.random.default_rng(1)
    sd = np.sqrt(249 * y.var(ddof=1) / rng.chisquare(249, 200_000))
    mean = rng.normal(y.mean(), sd / 250**0.5)
    for row, by_draw in ((one, 2.3263 * sd - mean), (ten, 2.3378 * 10**0.5 * sd - 10 * mean)):
        assert abs(row.draws_90 - np.quantile(by_draw, 0.9)) < 4 * row.draws_90_error
        assert row.parameter_sd == pytest.approx(by_draw.std(), rel=0.15)
        assert row.state_sd < 0.03 * row.plug_in


@given(st.integers(0, 1000), st.sampled_from([None, 4.0]), st.floats(1e-4, 0.9))
def test_mixture_quantile_and_tail_mean(seed, nu, chance):
    rng = np.random.default_rng(seed)
    weights, loc, scale = rng.dirichlet(np.ones(3)), rng.normal(0, 3, 3), np.exp(rng.normal(0, 1, 3))
    mixture, parts = Mixture(weights[None], loc, scale, nu), stats.t(nu or np.inf, loc, scale)
    quantile = mixture.quantile(chance)[0]
    assert weights @ parts.cdf(quantile) == pytest.approx(chance, rel=1e-8)
    area = integrate.tanhsinh(
        lambda x: parts.cdf(x[..., None]) @ weights, -np.inf, quantile, minlevel=6
    ).integral
    assert mixture.partial_mean(quantile)[0] == pytest.approx(quantile * chance - area, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("support", [Positive(2.0), Interval(-1, 3), Simplex(), Ordered(), Ordered(0.5)])
def test_supports_invert_and_know_their_jacobians(support):
    free = np.array([0.3, -1.2, 2.0])
    assert support.unconstrain(support.constrain(free)) == pytest.approx(free)
    jacobian = [
        (support.constrain(free + step) - support.constrain(free - step))[:3] / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    assert support.log_jacobian(free).sum() == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
