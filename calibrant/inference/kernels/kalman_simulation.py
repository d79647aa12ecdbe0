"""Forward simulation of a linear Gaussian model."""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_algebra import multiply, padded
from calibrant.inference.kernels.kalman_compile import entry
from calibrant.inference.kernels.kalman_step import (
    System,
    joint_offsets,
    matrices_vary,
    noise_varies,
    row,
    write_effects,
    write_noise,
)
from calibrant.inference.kernels.lanes import WIDTH, load, store

_BATCH = 64


@entry
def simulate(system: System, start: int, states: Array, horizon: int, rng: np.random.Generator) -> Array:
    """Observations of shape (paths, horizon, p) from date `start`, given a state per path on that date."""
    (paths, m), p = states.shape, system.design.shape[1]
    offsets = joint_offsets(system.state_intercept, system.observation_intercept, m + p)
    effects, noise, scratch = padded(m, m + p), padded(m + p, m + p), padded(m + p, m + p)
    before, joint = padded(_BATCH, m + p), padded(_BATCH, m + p)
    y, width, rank = np.empty((paths, horizon, p)), joint.shape[1], 0
    for first in range(0, paths, _BATCH):
        count = min(_BATCH, paths - first)
        for path in range(count):
            for k in range(m):
                before[path, k] = states[first + path, k]
        for t in range(start, start + horizon):
            if t == start or matrices_vary(system):
                write_effects(effects, system.transition, system.design, t)
            if t == start or noise_varies(system):
                rank = write_noise(noise, system.state_cov, system.observation_cov, t, scratch)
            multiply(joint, before, 0, count, effects, m)
            for path in range(count):
                for k in range(rank):
                    shock = rng.standard_normal()
                    for chunk in range(0, width, WIDTH):
                        at = path * width + chunk
                        store(joint, at, load(joint, at) + shock * load(noise, k * width + chunk))
                for chunk in range(0, width, WIDTH):
                    at = path * width + chunk
                    store(before, at, load(joint, at) + load(offsets, row(offsets, t) * width + chunk))
                for i in range(p):
                    y[first + path, t - start, i] = before[path, m + i]
    return y
