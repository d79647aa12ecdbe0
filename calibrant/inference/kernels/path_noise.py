"""Random numbers for many simulated paths at once, several times cheaper than a generator's own.

The generator gives only a key, from which a whole batch follows. A lone path would waste the batch, so it draws
from the generator itself.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, load, log, store, where
from calibrant.inference.kernels.particle_random import fill_noise

BATCH = 64


def normals(rng: np.random.Generator, paths: int, dates: int) -> Array:
    return rng.standard_normal((1, dates)) if paths == 1 else _filled(rng, 1, paths, dates)


def uniforms(rng: np.random.Generator, paths: int, dates: int) -> Array:
    return rng.random((1, dates)) if paths == 1 else _filled(rng, 0, paths, dates)


def students(rng: np.random.Generator, nu: float, paths: int, dates: int) -> Array:
    if paths == 1:
        return rng.standard_t(nu, (1, dates))
    return normals(rng, paths, dates) * np.sqrt(
        nu / 2 / _gammas(rng, nu / 2, paths * dates).reshape(paths, dates)
    )


def _filled(rng: np.random.Generator, normal_rows: int, paths: int, dates: int) -> Array:
    noise = np.empty((1, paths * dates + 1 & -2))
    fill_noise(int(rng.random() * 2**53), normal_rows, noise)
    return noise[0, : paths * dates].reshape(paths, dates)


@helper
def fill_batch(rng: np.random.Generator, normal_rows: int, noise: Array) -> None:
    """Standard normals in the first rows of `noise`, which is `BATCH` wide, and uniforms in the rest."""
    fill_noise(np.int64(rng.random() * 2.0**53), np.int64(normal_rows), noise)


@helper
def make_gammas(rng: np.random.Generator, shape: float, normal: Array, uniform: Array) -> None:
    """Turn a batch of normals into gammas of `shape` above one, by Marsaglia and Tsang's rejection method."""
    centre = shape - 1 / 3
    for i in range(0, BATCH, WIDTH):
        x = load(normal, i)
        root = 1.0 + x * (1 / math.sqrt(9 * centre))
        cube = where(root > 1e-100, root * root * root, 1e-300)
        accepted = log(load(uniform, i)) < 0.5 * x * x + centre * (1.0 - cube + log(cube))
        store(normal, i, where(accepted, centre * cube, 0.0))
    for i in range(BATCH):
        if normal[i] == 0:
            normal[i] = rng.standard_gamma(shape)


@kernel
def _gammas(rng: np.random.Generator, shape: float, count: int) -> Array:
    gammas, noise = np.empty(count + BATCH), np.empty((2, BATCH))
    for first in range(0, count, BATCH):
        fill_batch(rng, 1, noise)
        make_gammas(rng, shape, noise[0], noise[1])
        for i in range(BATCH):
            gammas[first + i] = noise[0, i]
    return gammas[:count]
