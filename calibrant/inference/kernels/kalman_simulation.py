"""Forward simulation of a linear Gaussian model."""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_algebra import padded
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
from calibrant.inference.kernels.lanes import WIDTH, broadcast, load, store
from calibrant.inference.kernels.path_noise import BATCH, fill_batch


@entry
def simulate(system: System, start: int, states: Array, horizon: int, rng: np.random.Generator) -> Array:
    """Observations of shape (paths, horizon, p) from date `start`, given a state per path on that date."""
    (paths, m), p = states.shape, system.design.shape[1]
    offsets = joint_offsets(system.state_intercept, system.observation_intercept, m + p)
    effects, noise, scratch = padded(m, m + p), padded(m + p, m + p), padded(m + p, m + p)
    # A row per variable, and a column per path.
    before, joint, shocks = padded(m + p, BATCH), padded(m + p, BATCH), padded(m + p, BATCH)
    y, rank = np.empty((paths, horizon, p)), 0
    for first in range(0, paths, BATCH):
        count = min(BATCH, paths - first)
        for path in range(count):
            for k in range(m):
                before[k, path] = states[first + path, k]
        for t in range(start, start + horizon):
            if t == start or matrices_vary(system):
                write_effects(effects, system.transition, system.design, t)
            if t == start or noise_varies(system):
                rank = write_noise(noise, system.state_cov, system.observation_cov, t, scratch)
            if paths > 1:
                fill_batch(rng, rank, shocks[:rank])
            else:
                for k in range(rank):
                    shocks[k, 0] = rng.standard_normal()
            for j in range(m + p):
                for path in range(0, count, WIDTH):
                    value = broadcast(offsets[row(offsets, t), j])
                    for k in range(m):
                        value += effects[k, j] * load(before, k * BATCH + path)
                    for k in range(rank):
                        value += noise[k, j] * load(shocks, k * BATCH + path)
                    store(joint, j * BATCH + path, value)
            for i in range(p):
                for path in range(count):
                    y[first + path, t - start, i] = joint[m + i, path]
            before, joint = joint, before
    return y
