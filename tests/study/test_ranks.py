from itertools import product

import numpy as np
import pytest
from scipy import stats

from calibrant.risk.study_ranks import running_counts, uniform_band, uniform_shares, uniformity_p_value


def test_p_values_match_an_enumeration_of_all_ranks():
    every = np.array(list(product(range(4), repeat=5)))
    counts, law = (every[:, :, None] <= np.arange(3)).sum(axis=1), stats.binom(5, uniform_shares(3))
    least = np.minimum(law.cdf(counts), law.sf(counts - 1)).min(axis=1).round(12)
    for ranks, observed in zip(every[::7], least[::7], strict=True):
        assert uniformity_p_value(ranks, 3) == pytest.approx((least <= observed).mean(), abs=1e-12)


def test_the_band_holds_whole_curves_at_its_level():
    lower, upper = uniform_band(200, 50)
    ranks = np.random.default_rng(0).integers(51, size=(20_000, 200))
    counts = np.array([running_counts(each, 50) for each in ranks])
    inside = ((lower <= counts) & (counts <= upper)).all(axis=1)
    assert inside.mean() == pytest.approx(0.95, abs=0.006)
    assert [uniformity_p_value(each, 50) > 0.05 for each in ranks[:200]] == list(inside[:200])


@pytest.mark.parametrize(("shift", "width"), [(0.4, 1.0), (0.0, 0.6), (0.0, 1.8)])
def test_a_shifted_narrow_or_wide_posterior_is_rejected(shift, width):
    rng = np.random.default_rng(1)
    ranks = (rng.normal(shift, width, (200, 50)) < rng.standard_normal((200, 1))).sum(axis=1)
    assert uniformity_p_value(ranks, 50) < 0.01


def test_the_fewest_and_the_most_ranks():
    assert np.isnan(uniformity_p_value(np.array([]), 9))
    assert uniformity_p_value(np.array([0]), 9) == pytest.approx(0.2)
    assert uniformity_p_value(np.arange(10_000) % 100, 99) == pytest.approx(1)
    assert uniformity_p_value(np.zeros(10_000), 99) == 0
    assert [list(limit) for limit in uniform_band(1, 1)] == [[0], [1]]
