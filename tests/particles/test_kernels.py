import numpy as np
import pytest
from scipy import integrate, stats

from calibrant.inference.kernels import resampling
from calibrant.inference.kernels.particle_paths import joint_log_density
from calibrant.inference.kernels.particle_random import fill_noise
from calibrant.inference.laws.latent_volatility import LatentVolatility
from calibrant.inference.particle_dynamics import bootstrap
from calibrant.inference.particle_lattice import noise_lattice


def test_noise_is_normal_uniform_and_independent():
    noise, other = np.empty((2, 3, 200_000))
    fill_noise(1, 2, noise)
    fill_noise(2, 2, other)
    for row, law in zip(noise, ("norm", "norm", "uniform"), strict=True):
        assert stats.kstest(row, law).pvalue > 1e-3
    halves = np.vstack([noise, other]).reshape(12, -1)
    for series in (halves, halves**2):
        assert np.abs(np.corrcoef(series) - np.eye(12)).max() < 4.5 / np.sqrt(100_000)


def resampled(scheme, values, weights, key):
    cloud, count = values[None].copy(), len(values)
    work = np.empty((4, count)), np.empty(count + 1, np.intp)
    resampling.resample(
        resampling.SCHEMES.index(scheme), cloud, weights.copy(), weights.sum(), count, key, *work
    )
    return cloud[0]


@pytest.mark.parametrize("scheme", resampling.UNBIASED_SCHEMES)
def test_each_particle_gets_its_expected_copies(scheme):
    weights = np.array([0.0, 3.0, 0.2, 0.0, 1.3, 0.05, 2.0, 0.0])
    expected = 8 * weights / weights.sum()
    drawn = [resampled(scheme, np.arange(8.0), weights, key).astype(int) for key in range(5000)]
    copies = np.array([np.bincount(ancestors, minlength=8) for ancestors in drawn])
    multinomial = expected * (1 - expected / 8)
    assert (abs(copies.mean(axis=0) - expected) <= 4 * np.sqrt(multinomial / 5000)).all()
    if scheme == "multinomial":
        assert copies.var(axis=0) == pytest.approx(multinomial, rel=0.2)
    else:
        assert (abs(copies - expected) < {"systematic": 1, "stratified": 2, "residual": 3}[scheme]).all()
        assert scheme == "stratified" or (copies >= np.floor(expected)).all()


@pytest.mark.parametrize("law", [stats.norm, stats.cauchy, stats.bernoulli(0.5)])
def test_continuous_resampling_interpolates_the_sorted_particles(law):
    values = law.rvs(size=1000, random_state=1).astype(float)
    weights = np.exp(-np.abs(values)) + 1e-3
    order = np.argsort(values)
    middles = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    drawn = resampled("continuous", values, weights, 5)
    low, high = (np.interp((np.arange(1000) + end) / 1000, middles, values[order]) for end in (0, 1))
    assert ((low - 1e-9 <= drawn) & (drawn <= high + 1e-9)).all()


def test_averaged_resampling_averages_the_quantile_function():
    rng = np.random.default_rng(1)
    values, copies = rng.standard_normal(50), rng.multinomial(50 * 7, rng.dirichlet(np.full(50, 0.2)))
    wanted = np.sort(np.repeat(values, copies)).reshape(50, 7).mean(axis=1)
    assert resampled("averaged", values, copies.astype(float), 5) == pytest.approx(wanted)


@pytest.mark.parametrize("count", [256, 1000])
def test_a_lattice_integrates_far_better_than_random_points(count):
    first, second = noise_lattice(count, 2, 0)
    ranks = (np.arange(count) + 0.5) / count
    for turn in (0, 17, 101):
        values = np.cos(first + np.roll(second, turn)) * ranks
        assert abs(values.mean() - 0.5 / np.e) < 0.3 * values.std() / np.sqrt(count)


@pytest.mark.parametrize("extra", [{}, {"nu": 3.0}, {"jump_prob": 0.2, "jump_mean": -0.5, "jump_scale": 2.0}])
def test_a_paths_density_matches_the_equations(extra):
    law = LatentVolatility(0.1, -0.3, 0.9, 0.4, -0.9, **extra)
    h, y = np.array([0.2, 0.9]), np.array([-2.5, np.nan])

    def joint(scale, jump_mean=0.0, jump_scale=0.0):
        sd = np.exp(h[0] / 2) * scale
        cross = law.rho * law.sigma * sd
        mean = [law.mean + jump_mean, law.mu + law.phi * (h[0] - law.mu)]
        return stats.multivariate_normal.pdf(
            [y[0], h[1]], mean, [[sd**2 + jump_scale**2, cross], [cross, law.sigma**2]]
        )

    if "nu" in extra:
        mixing = stats.invgamma(law.nu / 2, scale=law.nu / 2 - 1)
        density = integrate.quad(lambda v: joint(np.sqrt(v)) * mixing.pdf(v), 0, 500, points=[1, 5, 20])[0]
    else:
        density = (1 - law.jump_prob) * joint(1.0) + law.jump_prob * joint(1.0, law.jump_mean, law.jump_scale)
    exact = np.log(density) + stats.norm.logpdf(h[0], law.mu, law.sigma / np.sqrt(1 - law.phi**2))
    assert joint_log_density(bootstrap(law, y).program(linked=True), h[:, None]) == pytest.approx(
        exact, abs=1e-5
    )
