"""Counter-based random numbers: each is a hash of a key and a position, so there is no generator state.

Loops over them vectorise, a filter can resume on any date, and two runs with one key share their numbers
whatever their parameters. The hash is the SplitMix64 finaliser, and normals come by Box and Muller's method.
"""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import log, sqrt

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def _bits(key: int, position: int) -> Any:
    z = np.uint64(key) + np.uint64(position + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@helper
def subkey(key: int, position: int) -> Any:
    """The key of an independent stream."""
    return np.int64(_bits(key, position))


@helper
def uniform(key: int, position: int) -> float:
    """Strictly between 0 and 1."""
    return (np.int64(_bits(key, position) >> np.uint64(14)) + 0.5) * 2.0**-50


@helper
def _direction(half_angle: float) -> tuple[float, float]:
    """The cosine and sine of twice an angle within pi / 2 of zero, to 1e-10."""
    square, sine, cosine = half_angle * half_angle, 1.0, 1.0
    for order in range(14, 0, -2):
        sine = 1.0 - sine * square * (1.0 / (order * (order + 1)))
        cosine = 1.0 - cosine * square * (1.0 / (order * (order - 1)))
    sine *= half_angle
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine


@kernel
def fill_noise(key: int, normals: int, noise: Any) -> None:
    """Standard normals in the first rows of `noise`, of even width, and uniforms in the rest."""
    half = noise.shape[1] // 2
    for row in range(normals):
        first, second = noise[row, :half], noise[row, half:]
        for i in range(half):
            bits = _bits(key, row * half + i)
            # 38 bits of radius reach 7.3 standard deviations.
            radius = sqrt(-2.0 * log((np.int64(bits >> np.uint64(26)) + 0.5) * 2.0**-38))
            turn = (np.int64(bits & np.uint64(2**26 - 1)) + 0.5) * 2.0**-26 - 0.5
            cosine, sine = _direction(math.pi * turn)
            first[i], second[i] = radius * cosine, radius * sine
    for row in range(normals, len(noise)):
        for i in range(2 * half):
            noise[row, i] = uniform(key, 2 * row * half + i)


@kernel
def turn_lattice(key: int, normals: int, lattice: Any, noise: Any) -> None:
    """Each row of `lattice` into `noise`, rotated at random. Normals keep their pairs together."""
    count = lattice.shape[1]
    for row in range(len(lattice)):
        stride = 2 if row < normals else 1
        turn = stride * int(uniform(key, row) * (count // stride))
        for i in range(count - turn):
            noise[row, np.uintp(i)] = lattice[row, np.uintp(turn + i)]
        for i in range(turn):
            noise[row, np.uintp(count - turn + i)] = lattice[row, np.uintp(i)]
