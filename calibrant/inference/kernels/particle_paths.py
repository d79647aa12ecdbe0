"""Whole paths of the state: backward sampling, the conditional filter, and a path's joint density."""

from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH
from calibrant.inference.kernels.particle_forward import equalise, exponentiate
from calibrant.inference.kernels.particle_program import Program, call
from calibrant.inference.kernels.particle_random import fill_noise, subkey, uniform
from calibrant.inference.kernels.resampling import inherit


@kernel
def _pick(log_weights: Any, weights: Any, chance: float) -> int:
    """The particle at `chance` along the cumulative weights, or -1 if none has any."""
    left, last = chance * exponentiate(log_weights, weights)[1], -1
    for i in range(len(weights)):
        last = i if weights[i] > 0 else last
        left -= weights[i]
        if left < 0:
            break
    return last


@helper
def _draw_parents(weights: Any, key: int, points: Any, parents: Any) -> None:
    """Independent draws, by binary searches that run in step, so that no branch is mispredicted."""
    width = len(weights)
    for i in range(1, width):
        weights[i] += weights[i - 1]
    for k in range(width):
        points[k], parents[k] = uniform(key, k) * weights[width - 1], 0
    left = width
    while left > 1:
        half = left // 2
        for k in range(width):
            parents[k] += half * (weights[np.uintp(parents[k] + half - 1)] < points[k])
        left -= half


@kernel
def sample_backward(program: Program, history: Any, key: int, paths: Any) -> int:
    """Fill `paths`, (paths, dates, states), from the filter's history. Returns -1, or a dead end's date.

    A path steps back to a particle in proportion to its weight times the density of the step.
    """
    dates, size, width = len(history), program.size, history.shape[2]
    log_weights, weights, target = np.empty(width), np.empty(width), np.empty((size, 1))
    for t in range(dates - 1, -1, -1):
        cloud = history[t, :size]
        for path in range(len(paths)):
            for i in range(width):
                log_weights[i] = history[t, size, i]
            if t < dates - 1:
                for state in range(size):
                    target[state, 0] = paths[path, t + 1, state]
                call(program.link, program, t + 1, cloud, target, log_weights)
            chosen = _pick(log_weights, weights, uniform(key, path * dates + t))
            if chosen < 0:
                return t
            for state in range(size):
                paths[path, t, state] = cloud[state, chosen]
    return -1


@kernel
def renew_path(program: Program, width: int, key: int, path: Any) -> None:
    """One sweep of the conditional filter with ancestor sampling (Lindsten, Jordan and Schon), in place.

    The last particle is held to `path`, (dates, states), but its ancestor is drawn afresh on each date.
    The sweep leaves the path's posterior unchanged, whatever the number of particles.
    """
    dates, size, held = len(path), program.size, width - 1
    clouds, parents = np.empty((dates, size, width)), np.empty((dates, width), np.intp)
    cloud, noise = np.zeros((size, width)), np.empty((program.normals + program.forks, width))
    log_weights, weights, spare = np.zeros(width), np.empty(width), np.empty(width)
    target = np.empty((size, 1))
    for t in range(dates):
        for state in range(size):
            target[state, 0] = path[t, state]
        if t:
            exponentiate(log_weights, weights)
            _draw_parents(weights, subkey(key, 3 * t + 1), spare, parents[t])
            call(program.link, program, t, cloud, target, log_weights)
            chosen = _pick(log_weights, weights, uniform(key, 3 * t + 2))
            parents[t, held] = held if chosen < 0 else chosen
            inherit(cloud, parents[t], width, spare)
            equalise(log_weights, width)
        fill_noise(subkey(key, 3 * t), program.normals, noise)
        call(program.move, program, t, cloud, noise, log_weights)
        for state in range(size):
            cloud[state, held] = path[t, state]
            for i in range(width):
                clouds[t, state, i] = cloud[state, i]
        call(program.weigh, program, t, cloud, noise, log_weights)
    chosen = _pick(log_weights, weights, uniform(key, 2))
    for t in range(dates - 1 if chosen >= 0 else -1, -1, -1):
        for state in range(size):
            path[t, state] = clouds[t, state, chosen]
        chosen = parents[t, chosen]


@kernel
def joint_log_density(program: Program, path: Any) -> float:
    """log p(path, observations)."""
    width = WIDTH
    cloud, target, sums = np.zeros((program.size, width)), np.empty((program.size, 1)), np.zeros(width)
    for t in range(len(path)):
        for state in range(program.size):
            target[state, 0] = path[t, state]
        call(program.link, program, t, cloud, target, sums)
        for state in range(program.size):
            for i in range(width):
                cloud[state, i] = path[t, state]
        call(program.weigh, program, t, cloud, target, sums)
    return sums[0]
