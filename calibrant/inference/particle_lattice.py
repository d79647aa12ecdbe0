"""Evenly spread noise for sorted particles: sequential quasi-Monte Carlo, after Gerber and Chopin.

Particle k of n gets the quantile at (k g mod n) / n, with a generator g for each source of noise. Ranks and
noise then cover their cube far more evenly than random points do, and errors fall about as 1 / n, not as
its root. A rotation by date keeps the errors of different dates apart.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.particle_program import LEAVE, TAKE

_MOST_WORK = 2_000_000


@lru_cache(maxsize=16)
def noise_lattice(count: int, normals: int, forks: int) -> Array:
    """A row per source and a column per particle. At a fork, neighbours share their normals and part ways."""
    if forks:
        shared = noise_lattice(-(-count // 2), normals, 0).repeat(2, axis=1)[:, :count]
        return np.vstack([shared, np.resize([TAKE, LEAVE], count)]).copy(order="C")
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    return (scores / (scores.std() or 1.0))[np.array(_places(count, normals))]


def _places(count: int, sources: int) -> list[Array]:
    """Each generator in turn is the one that leaves the least worst-case error for smooth integrands."""
    ranks = np.arange(count)
    coprime = ranks[(np.gcd(ranks, count) == 1) & (2 * ranks <= count)]
    generators = np.random.default_rng(0).permutation(coprime)[: max(_MOST_WORK // count, 4)]
    candidates = np.outer(generators, ranks) % count
    kernel = 2 - 6 * ranks / count * (1 - ranks / count)
    product, factors, places = kernel, kernel[candidates], []
    for _ in range(sources):
        best = np.argmin((factors @ (product / product.mean()) / count).round(12))
        product = product / product.mean() * factors[best]
        places.append(candidates[best])
    return places
