"""The warp, on a skewed funnel whose density is known."""

import numpy as np
import pytest
from scipy import stats

from calibrant.inference.proposal import Proposal, effective_size
from calibrant.inference.warp import Warp, fit_warped


def funnel(count, rng):
    neck = np.log(rng.gamma(3.0, size=count))
    return np.column_stack([5 + np.exp(neck) * rng.standard_normal(count), neck, rng.standard_normal(count)])


def log_density(points):
    wide, neck, plain = points.T
    return (
        stats.norm.logpdf(wide, 5, np.exp(neck)) + stats.loggamma.logpdf(neck, 3) + stats.norm.logpdf(plain)
    )


def test_inverse_and_determinant_agree_with_the_map():
    rng = np.random.default_rng(0)
    warp, points = Warp(funnel(500, rng), rng.random(500)), 6 * rng.standard_normal((20, 3))
    warped, log_determinant = warp.forward(points)
    assert warp.inverse(warped) == pytest.approx(points)
    slopes = [
        (warp.forward(points + step)[0] - warp.forward(points - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)
    ]
    assert np.linalg.slogdet(np.stack(slopes, axis=-1))[1] == pytest.approx(log_determinant, abs=1e-5)


def test_a_warped_mixture_is_a_density_and_fits_a_funnel():
    rng = np.random.default_rng(1)
    points, weights = funnel(1000, rng), np.ones(1000)

    def log_weights(proposal):
        drawn = proposal.draw(40_000, rng)
        with np.errstate(all="ignore"):
            return np.nan_to_num(log_density(drawn) - proposal.log_density(drawn), nan=-np.inf)

    warped = log_weights(fit_warped(points, weights, 1, 20.0, 0.05, rng))
    plain = log_weights(Proposal.fit(points, weights, 1, 20.0, rng).defended(0.05))
    assert np.exp(warped).mean() == pytest.approx(1, abs=0.01)
    assert effective_size(warped) > 0.85 * 40_000 > 0.7 * 40_000 > effective_size(plain)
