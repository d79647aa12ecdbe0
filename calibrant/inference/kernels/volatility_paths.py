"""Simulating stochastic volatility."""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import kernel


@kernel
def simulate(h: Any, horizon: int, dynamics: tuple[float, ...], rng: np.random.Generator) -> Any:
    """Returns of shape (paths, horizon), each path from its own first log-variance in `h`."""
    mean, mu, phi, sigma, rho, nu, jump_prob, jump_mean, jump_scale = dynamics
    returns = np.empty((len(h), horizon))
    own = math.sqrt(1 - rho * rho)
    for path in range(len(h)):
        level = h[path]
        for t in range(horizon):
            shock = rng.standard_normal()
            scale = 1.0 if math.isinf(nu) else math.sqrt((nu - 2) / (2 * rng.standard_gamma(nu / 2)))
            returns[path, t] = mean + math.exp(level / 2) * scale * shock
            if jump_prob > 0 and rng.random() < jump_prob:
                returns[path, t] += jump_mean + jump_scale * rng.standard_normal()
            level = mu + phi * (level - mu) + sigma * (rho * shock + own * rng.standard_normal())
    return returns
