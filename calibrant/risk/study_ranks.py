"""An exact test that ranks are uniform.

If each of n ranks is uniform on 0, ..., draws, the number that are at most k is binomial. The statistic is
the smallest tail probability over all k, so it sees a shift, a wrong width and a wrong tail alike. Its
p-value is the chance that uniform ranks reach such a tail at any k.
"""

from functools import cache

import numpy as np
from scipy import optimize, special

from calibrant.inference.arrays import Array

_ROUNDING = 1e-9


def uniform_shares(draws: int) -> Array:
    """The expected share of ranks that are at most k, for k below `draws`."""
    return np.arange(1, draws + 1) / (draws + 1)


def running_counts(ranks: Array, draws: int) -> Array:
    """How many ranks are at most k, for k below `draws`."""
    return np.bincount(np.asarray(ranks, int), minlength=draws + 1).cumsum()[:-1]


def uniformity_p_value(ranks: Array, draws: int) -> float:
    """Accurate to about 1e-12, and NaN without ranks."""
    if not len(ranks):
        return np.nan
    tails = _tails(len(ranks), draws)
    least = tails[np.arange(draws), running_counts(ranks, draws)].min()
    return _chance_of_leaving(tails > least * (1 + _ROUNDING))


@cache
def uniform_band(count: int, draws: int, level: float = 0.95) -> tuple[Array, Array]:
    """Limits that hold all the `running_counts` of `count` uniform ranks, with at least this chance."""
    tails = _tails(count, draws)
    cut = optimize.bisect(lambda cut: _chance_of_leaving(tails > cut) - (1 - level), 0, 1, xtol=1e-8)
    inside = tails > cut - 2e-8
    return inside.argmax(axis=1), count - inside[:, ::-1].argmax(axis=1)


def _tails(count: int, draws: int) -> Array:
    """The smaller binomial tail at each k and each running count, shape (draws, count + 1)."""
    counts, shares = np.arange(count + 1), uniform_shares(draws)[:, None]
    return np.minimum(special.bdtr(counts, count, shares), special.bdtrc(counts - 1, count, shares))


def _chance_of_leaving(inside: Array) -> float:
    """The counts of each rank are independent Poisson variables, given their total."""
    draws, count = len(inside), inside.shape[1] - 1
    step, paths = np.trim_zeros(_poisson(count, count / (draws + 1)), "b"), np.eye(1, count + 1)[0]
    for allowed in inside:
        paths = np.convolve(paths, step)[: count + 1] * allowed
    return float(np.clip(1 - np.convolve(paths, step)[count] / _poisson(count, count)[count], 0, 1))


def _poisson(most: int, mean: float) -> Array:
    counts = np.arange(most + 1)
    return np.exp(counts * np.log(mean) - mean - special.gammaln(counts + 1))
