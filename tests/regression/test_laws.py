from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from calibrant.inference.laws.independent import IndependentBeta, IndependentNormal, IndependentStudent

LOC = np.linspace(-1, 1, 12).reshape(6, 2)
SCALE = np.array([0.5, 2.0])
MEAN = special.expit(LOC)
CASES = [
    (IndependentNormal(LOC, SCALE), stats.norm(LOC, SCALE)),
    (IndependentStudent(LOC, SCALE, 7.5), stats.t(7.5, LOC, SCALE)),
    (IndependentBeta(LOC, 9.0), stats.beta(9 * MEAN, 9 * (1 - MEAN))),
]
each_law = pytest.mark.parametrize(("law", "peer"), CASES, ids=["normal", "student", "beta"])


def with_gaps(law):
    y = law.simulate(6, np.random.default_rng(0))
    y[0], y[3, 1] = np.nan, np.nan
    return y


@each_law
def test_density_and_moments_match_scipy(law, peer):
    y = with_gaps(law)
    np.testing.assert_allclose(law.log_density_terms(y), np.nansum(peer.logpdf(y), axis=1), rtol=1e-12)
    np.testing.assert_allclose(law.cdf(y), peer.cdf(y), rtol=1e-12)
    np.testing.assert_allclose(np.broadcast_arrays(*law.moments()), peer.stats(), rtol=1e-12)


@each_law
def test_gradient_matches_differences(law, peer):
    y = with_gaps(law)
    for name, slope in law.log_density_gradient(y)[1].items():
        field = getattr(law, name)
        step = 1e-6 * np.random.default_rng(1).normal(size=np.shape(field))
        up, down = (replace(law, **{name: field + sign * step}).log_density(y) for sign in (1, -1))
        assert np.shape(slope) == np.shape(field)
        assert np.sum(slope * step) == pytest.approx((up - down) / 2, rel=1e-6)


@each_law
def test_simulations_follow_the_law(law, peer):
    rng = np.random.default_rng(2)
    assert (
        stats.kstest(np.ravel([peer.cdf(law.simulate(6, rng)) for _ in range(300)]), "uniform").pvalue > 0.01
    )


def test_student_tends_to_normal():
    y = np.array([-2.0, 0.3])
    normal = IndependentNormal(0.0, 1.0).log_density(y)
    assert IndependentStudent(0.0, 1.0, 1e12).log_density(y) == pytest.approx(normal, abs=1e-10)
