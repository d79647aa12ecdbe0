"""A Markov chain on its own. Row i of a transition matrix is the law of the state that follows i."""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel

EMPTY = 1e-200
"""A regime with less weight than this keeps its parameters."""
_LEAK = 1e-300
_NEGLIGIBLE = 1e-30
"""A move that dies out stops here, before it slows the passes by underflowing."""


@kernel(fastmath=False)
def stationary(transition: Array) -> Array:
    """The long-run probabilities, by Grassmann-Taksar-Heyman elimination, which never subtracts.

    A vanishing leak between all states picks one answer where the chain has several.
    """
    size = len(transition)
    flow, leaving, shares = np.empty((size, size)), np.zeros(size), np.ones(size)
    for i in range(size):
        for j in range(size):
            flow[i, j] = transition[i, j] + _LEAK
    for last in range(size - 1, 0, -1):
        for j in range(last):
            leaving[last] += flow[last, j]
        for i in range(last):
            for j in range(last):
                flow[i, j] += flow[i, last] * (flow[last, j] / leaving[last])
    for last in range(1, size):
        entering = 0.0
        for i in range(last):
            entering += shares[i] * flow[i, last]
        for i in range(last):
            shares[i] *= leaving[last] / (entering + leaving[last])
        shares[last] = entering / (entering + leaving[last])
    return shares


@kernel
def reestimate(
    initial: Array, transition: Array, by_initial: Array, by_transition: Array
) -> tuple[Array, Array]:
    """Baum-Welch's next chain. A probability times its gradient is an expected count."""
    size = len(initial)
    firsts, moves, sequences = np.empty(size), np.empty((size, size)), 0.0
    for i in range(size):
        sequences += initial[i] * by_initial[i]
    for i in range(size):
        firsts[i], visits = initial[i] * by_initial[i] / sequences, 0.0
        for j in range(size):
            visits += transition[i, j] * by_transition[i, j]
        for j in range(size):
            share = transition[i, j] * (by_transition[i, j] / visits if visits > EMPTY else 1.0)
            moves[i, j] = max(share, min(transition[i, j], _NEGLIGIBLE))
    return firsts, moves


@kernel
def walk(first: Array, transition: Array, uniforms: Array) -> Array:
    """A path for each row of `uniforms`, whose first state has the probabilities `first`."""
    size = len(first)
    paths = np.empty(uniforms.shape, np.int64)
    for row in range(len(paths)):
        before = -1
        for t in range(paths.shape[1]):
            left, state = uniforms[row, t], 0
            for j in range(size):
                chance = first[j] if before < 0 else transition[before, j]
                if chance > 0:
                    state, left = j, left - chance
                    if left < 0:
                        break
            paths[row, t] = before = state
    return paths
