"""The grid filter against brute force, closed forms and its own derivative."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from calibrant.inference.laws.latent_volatility import LatentVolatility
from tests.volatility.oracle import brute_force

BASE = {"mean": 3e-4, "mu": -9.0, "phi": 0.9, "sigma": 0.4}
JUMPS = {"jump_prob": 0.05, "jump_mean": -0.01, "jump_scale": 0.03}
VARIANTS = {
    "sv": BASE,
    "svt": BASE | {"nu": 6.0},
    "svl": BASE | {"rho": -0.7},
    "svtl": BASE | {"rho": -0.7, "nu": 5.0},
    "svj": BASE | JUMPS,
    "svlj": BASE | JUMPS | {"rho": -0.7},
    "restless": BASE | {"phi": -0.5, "sigma": 1.1, "rho": 0.4},
}
GRID = np.linspace(-17, -1, 110)


def sample(p, n=25):
    y = LatentVolatility(**p).simulate(n, np.random.default_rng(1))
    y[[0, 7, 8, 9, 10, 11, -1]] = np.nan
    y[15] = -0.08
    return y


@pytest.mark.parametrize("p", VARIANTS.values(), ids=VARIANTS)
def test_likelihood_and_states_match_brute_force(p):
    y, law = sample(p), LatentVolatility(**p)
    loglik, exact = brute_force(y, GRID, **p)
    assert law.log_density(y) == pytest.approx(loglik, abs=1e-4)
    for kind in ("predicted", "filtered", "smoothed"):
        states = law.pool_states([law.states(y, kind)], 0.9)
        assert states["volatility"] == pytest.approx(exact[kind] @ np.exp(GRID / 2), rel=1e-3)
        below = [
            np.interp(2 * np.log(upper), GRID, np.cumsum(w) - w / 2)
            for upper, w in zip(states["volatility_upper"], exact[kind], strict=True)
        ]
        assert below == pytest.approx(np.full(len(y), 0.95), abs=0.015)
    if "jump_prob" in p:
        assert states["jump_prob"][~np.isnan(y)] == pytest.approx(exact["jump_prob"][~np.isnan(y)], abs=1e-5)


@pytest.mark.parametrize("sigma", [0.08, 0.3, 0.9])
def test_a_broken_peg_matches_brute_force(sigma):
    y = np.random.default_rng(2).normal(0, 3e-4, 60)
    y[50:] = [-0.156, 0.03, -0.02, 0.01, 0.0, 0.02, -0.01, 0.005, 0.01, -0.004]
    p = {"mean": 0.0, "mu": -15.0, "phi": 0.98, "sigma": sigma, "rho": -0.3}
    law = LatentVolatility(**p)
    grid = np.arange(-21 - 6 * sigma, 3 + 6 * sigma, min(0.9 * sigma, 0.25))
    assert law.log_density(y) == pytest.approx(brute_force(y, grid, **p)[0], abs=1e-3)
    assert np.array_equal(law.log_density_terms(y)[:50], law.log_density_terms(y[:50]))


@pytest.mark.parametrize("p", VARIANTS.values(), ids=VARIANTS)
def test_gradient_matches_differences(p):
    y = sample(p, 200)
    _, gradient = LatentVolatility(**p).log_density_gradient(y)
    for name, value in p.items():
        up, down = (LatentVolatility(**p | {name: value + step}).log_density(y) for step in (1e-6, -1e-6))
        assert gradient[name] == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-4), name


@given(st.sampled_from(list(VARIANTS)), st.integers(0, 60), st.floats(0.01, 0.6))
def test_resuming_and_later_data_change_nothing(variant, cut, crash):
    law = LatentVolatility(**VARIANTS[variant] | {"sigma": 0.1})
    y = sample(VARIANTS[variant], 60)
    y[40] = -crash
    whole, early = law.filter(y), law.filter(y[:cut])
    assert np.array_equal(early.terms, whole.terms[:cut])
    assert np.array_equal(law.filter(y, cut, early.state).terms, whole.terms[cut:])
    for kind in ("predicted", "filtered"):
        assert np.array_equal(law.states(y[:cut], kind)["moments"], law.states(y, kind)["moments"][:, :cut])
    density = law.predictive(y, cut, early.state).pdf(np.append(y[cut:], 0))[:-1]
    seen = ~np.isnan(y[cut:]) & (np.arange(cut, 60) < 40)
    assert np.log(density[seen]) == pytest.approx(whole.terms[cut:][seen], abs=1e-8)


@pytest.mark.parametrize(
    "extreme", [{"sigma": 0.0}, {"sigma": 1e-9, "phi": 0.99999}, {"sigma": 1e-9, "rho": -0.9999}]
)
def test_without_volatility_of_volatility_returns_are_normal(extreme):
    y = np.random.default_rng(3).normal(0, np.exp(-4.5), 300)
    law = LatentVolatility(**BASE | extreme)
    assert law.log_density(y) == pytest.approx(stats.norm(3e-4, np.exp(-4.5)).logpdf(y).sum(), abs=1e-4)
    assert law.predictive(y).sd()[-1] == pytest.approx(np.exp(-4.5))


def test_near_a_unit_root_and_near_perfect_leverage():
    y = sample(BASE)[1:]
    p = BASE | {"phi": 0.99999, "sigma": 0.3}
    assert LatentVolatility(**p).log_density(y) == pytest.approx(
        brute_force(y, np.linspace(-45, 30, 330), **p)[0], abs=1e-3
    )
    p = BASE | {"rho": -0.995}
    assert LatentVolatility(**p).log_density(y) == pytest.approx(
        brute_force(y, np.linspace(-15, -3, 420), **p)[0], abs=1e-3
    )


def test_sampled_paths_have_the_smoothed_moments():
    p = VARIANTS["svlj"]
    y, law, rng = sample(p), LatentVolatility(**p), np.random.default_rng(4)
    paths = np.array([law.draw_path(y, rng) for _ in range(3000)])
    smoothed = brute_force(y, GRID, **p)[1]["smoothed"]
    mean = smoothed @ GRID
    assert paths.mean(axis=0) == pytest.approx(mean, abs=0.06)
    assert paths.std(axis=0) == pytest.approx(np.sqrt(smoothed @ GRID**2 - mean**2), rel=0.06)
    assert len(np.unique(paths[:, 5])) == 3000


@pytest.mark.parametrize("p", VARIANTS.values(), ids=VARIANTS)
def test_simulator_and_filter_agree(p):
    law = LatentVolatility(**p)
    y = law.simulate(4000, np.random.default_rng(5))
    pit = law.predictive(y).cdf(np.append(y, 0))[:-1]
    assert stats.kstest(pit, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(pit[:-1], abs(pit[1:] - 0.5))[0, 1]) < 0.05
