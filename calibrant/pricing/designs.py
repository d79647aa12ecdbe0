"""Where to pay for prices, as points of the cube [-1, 1]."""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array, Seed, generator

MOST_GRID_POINTS = 250_000
MOST_GRID_SIDE = 1_000
MOST_SCATTERED_POINTS = 5_000
FEWEST_GRID_SIDE = 3
_CROWDING = 0.9


def suits_grid(points: object, dimensions: int) -> bool:
    """From three inputs up, scattered points are more accurate, while an exact GP can hold them."""
    if not isinstance(points, int | np.integer):
        return True
    count = int(points)
    return count > MOST_SCATTERED_POINTS or (dimensions <= 2 and 0 < count <= MOST_GRID_SIDE**dimensions)


def grid_shape(points: int | Mapping[str, int], names: Sequence[str]) -> list[int]:
    """The nodes along each input: those asked for, or the most even split of at most `points`."""
    if isinstance(points, Mapping):
        if set(points) != set(names):
            raise InputError(f"points must give a number of nodes for each of {', '.join(names)}.")
        shape = [points[name] for name in names]
    else:
        check_count(
            "points",
            points,
            FEWEST_GRID_SIDE ** len(names),
            min(MOST_GRID_POINTS, MOST_GRID_SIDE ** len(names)),
        )
        shape = []
        for remaining in range(len(names), 0, -1):
            shape.insert(0, int((points / np.prod(shape)) ** (1 / remaining) + 1e-9))
    for name, side in zip(names, shape, strict=True):
        check_count(f"The number of nodes for {name}", side, FEWEST_GRID_SIDE, MOST_GRID_SIDE)
    check_count("The number of grid points", int(np.prod(shape, dtype=float)), 1, MOST_GRID_POINTS)
    return shape


def grid(shape: Sequence[int]) -> Array:
    axes = [_crowd_edges(np.linspace(-1, 1, side)) for side in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(shape))


def sobol(count: int, dimensions: int, seed: Seed) -> Array:
    from scipy.stats import qmc

    sequence = qmc.Sobol(dimensions, rng=generator(seed)).random_base2(int(count).bit_length())
    return _crowd_edges(2 * sequence[:count] - 1)


def spacing(cube: Array) -> float:
    """The gap between neighbours, were the points spread evenly."""
    return 2 / len(cube) ** (1 / cube.shape[1])


def most_doubtful(candidates: Array, sd: Array, count: int, reach: float) -> list[int]:
    """Up to `count` distinct rows with large `sd`. Each pick lowers the claim of those within `reach`."""
    claim, picked = sd.copy(), list[int]()
    while len(picked) < count and claim.max() > 0:
        picked.append(int(claim.argmax()))
        claim *= -np.expm1(-((candidates - candidates[picked[-1]]) ** 2).sum(axis=1) / reach**2)
    return picked


def _crowd_edges(even: Array) -> Array:
    """Move points part of the way to Chebyshev's spacing, since an interpolant is worst at its edges."""
    return np.sin(_CROWDING * np.pi / 2 * even) / np.sin(_CROWDING * np.pi / 2)
