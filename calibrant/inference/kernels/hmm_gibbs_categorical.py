"""Gibbs steps for symbols. A regime's row is the probability of each."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm_draws import draw_dirichlet, spread
from calibrant.inference.kernels.hmm_emissions import symbol_table
from calibrant.inference.kernels.jit import kernel


class Family(NamedTuple):
    """Dirichlet rows."""

    y: Array
    concentration: Array


@kernel
def log_table(family: Family, emission: Array) -> Array:
    return symbol_table(family.y, np.log(emission))


@kernel
def slide(family: Family, emission: Array, shares: Array, new_shares: Array, stretch: float) -> float:
    """Rows still sum to one, so the last symbol adds nothing to the Jacobian."""
    before, gain = emission.copy(), 0.0
    for symbol in range(emission.shape[1]):
        jacobian = spread(emission, symbol, shares, new_shares, stretch)
        gain += jacobian if symbol else 0.0
        for i in range(len(emission)):
            if emission[i, symbol] <= 0:
                return -np.inf
            gain += (family.concentration[i, symbol] - 1) * math.log(emission[i, symbol] / before[i, symbol])
    return gain


@kernel
def draw(family: Family, path: Array, emission: Array, rng: np.random.Generator) -> None:
    y = family.y
    for i in range(len(emission)):
        for symbol in range(emission.shape[1]):
            emission[i, symbol] = family.concentration[i, symbol]
    for t in range(len(y)):
        if y[t] == y[t]:
            emission[np.uint64(path[t]), np.uint64(y[t])] += 1
    draw_dirichlet(emission, rng)
