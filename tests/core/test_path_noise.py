"""Many paths at once take other random numbers than a lone path, and must have the same law."""

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant.inference.kernels import path_noise, volatility_paths


def test_bulk_numbers_have_their_laws():
    rng = np.random.default_rng(0)
    normals, uniforms = path_noise.normals(rng, 20_001, 5), path_noise.uniforms(rng, 20_001, 5)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(path_noise.students(rng, 2.5, 20_001, 5).ravel(), stats.t(2.5).cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([normals, uniforms]).T) - np.eye(10)).max() < 0.03


@pytest.mark.parametrize(("nu", "jump_prob"), [(np.inf, 0.0), (2.2, 0.0), (9.0, 0.0), (np.inf, 0.2)])
def test_volatility_paths_match_their_equations(nu, jump_prob):
    mean, mu, phi, sigma, rho, count = 0.1, -1.0, 0.8, 0.9, -0.7, 100_003
    rng = np.random.default_rng(1)
    dynamics = (mean, mu, phi, sigma, rho, nu, jump_prob, -2.0, 0.5)
    ours = volatility_paths.simulate(np.zeros(count), 3, dynamics, rng)
    h, expected = np.zeros(count), np.empty((count, 3))
    for t in range(3):
        shock, own, size = rng.standard_normal((3, count))
        scale = np.sqrt((nu - 2) / rng.chisquare(nu, count)) if nu < np.inf else 1.0
        jump = (rng.random(count) < jump_prob) * (0.5 * size - 2)
        expected[:, t] = mean + np.exp(h / 2) * scale * shock + jump
        h = mu + phi * (h - mu) + sigma * (rho * shock + np.sqrt(1 - rho**2) * own)
    for statistic in (lambda y: y[:, 0], lambda y: y.sum(axis=1), lambda y: y[:, 0] * abs(y[:, 1])):
        assert stats.ks_2samp(statistic(ours), statistic(expected)).pvalue > 0.001


def test_outcomes_are_those_of_the_paths():
    fit = cb.fix(cb.StochasticVolatility(), np.full(5, 0.01), {"mean": 0, "mu": -9, "phi": 0.9, "sigma": 0.2})
    forecast = fit.forecast(10, seed=1, paths=12_001)
    assert len(np.unique(forecast.outcomes)) == 12_001
    np.testing.assert_array_equal(forecast.outcomes, forecast.paths.sum(axis=1))
