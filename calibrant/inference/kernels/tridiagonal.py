"""From white noise to a Gaussian path with tridiagonal precision, and the adjoint of that map."""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import log


@kernel
def colour(diagonal: Any, beside: Any, linear: Any, noise: Any) -> Any:
    """path = Q^-1 linear + L^-T noise, where Q = L L' has `diagonal`, and `beside` next to it.

    Also returns log |d path / d noise|, and the elimination's inverse pivots and right-hand side.
    """
    n = len(diagonal)
    path, inverse, reduced = np.empty(n), np.empty(n), np.empty(n)
    pivot, right = diagonal[0], linear[0]
    for t in range(n - 1):
        inverse[t], reduced[t] = 1 / pivot, right
        pivot = diagonal[t + 1] - beside[t] * beside[t] * inverse[t]
        right = linear[t + 1] - beside[t] * inverse[t] * right
    inverse[n - 1], reduced[n - 1] = 1 / pivot, right
    log_jacobian = 0.0
    for t in range(n):
        path[t] = reduced[t] * inverse[t] + noise[t] * math.sqrt(inverse[t])
        log_jacobian += 0.5 * log(inverse[t])
    for t in range(n - 2, -1, -1):
        path[t] -= beside[t] * inverse[t] * path[t + 1]
    return path, log_jacobian, inverse, reduced


@kernel
def colour_adjoint(
    beside: Any, noise: Any, path: Any, inverse: Any, reduced: Any, by_path: Any, by_log_jacobian: float
) -> Any:
    """The slopes for `colour`'s four inputs, from those for its path and log-Jacobian."""
    n = len(path)
    by_diagonal, by_beside, by_linear, by_noise = np.empty(n), np.empty(n - 1), np.empty(n), np.empty(n)
    swept = by_path.copy()
    for t in range(1, n):
        swept[t] -= beside[t - 1] * inverse[t - 1] * swept[t - 1]
    for t in range(n):
        by_noise[t], by_linear[t] = swept[t] * math.sqrt(inverse[t]), swept[t] * inverse[t]
        by_diagonal[t] = (
            -(by_linear[t] * reduced[t] + 0.5 * (by_noise[t] * noise[t] + by_log_jacobian)) * inverse[t]
        )
    for t in range(n - 2, -1, -1):
        ratio = beside[t] * inverse[t]
        through_path = -(swept[t] * path[t + 1] + reduced[t] * by_linear[t + 1]) * inverse[t]
        by_linear[t] -= ratio * by_linear[t + 1]
        by_beside[t] = through_path - 2 * ratio * by_diagonal[t + 1]
        by_diagonal[t] += ratio * (ratio * by_diagonal[t + 1] - through_path)
    return by_diagonal, by_beside, by_linear, by_noise
