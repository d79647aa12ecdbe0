"""State moments and paths, by a smoother that inverts nothing.

The predicted state is x[t] = mean + u[t] @ basis, where u[t] holds m standard normals and d flat
variables. The filter only mixes such variables, so by carrying u[t] along as extra columns it finds

    u[t] = shift + u[t+1] @ carry + fresh @ spread,

with `fresh` standard normal and independent of every later date. Run backwards, this gives smoothed
means, roots of their covariances and exact draws, also when covariances are singular.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_algebra import add_rows, multiply, multiply_flat, padded
from calibrant.inference.kernels.kalman_compile import entry
from calibrant.inference.kernels.kalman_step import (
    System,
    column_variance,
    compress,
    condition,
    copy_block,
    joint_offsets,
    matrices_vary,
    noise_varies,
    pin,
    row,
    write_effects,
    write_noise,
)

PREDICTED, FILTERED, SMOOTHED = range(3)


@entry
def link_dates(system: System, y: Array, initial: Array) -> tuple[Array, Array]:
    """Each date's predicted state, and its link: a row of shift, k = m + d of carry and k of spread."""
    (n, p), m, k = y.shape, initial.shape[1], len(initial) - 1
    d, size = k - m, m + p
    offsets = joint_offsets(system.state_intercept, system.observation_intercept, size + k)
    effects, noise, root = padded(m, size + k), padded(size, size + k), padded(m + size + k, size + k)
    flat, mean, gain = padded(d, size + k), padded(1, size + k), padded(1, size + k)
    scratch = padded(size, m + size)
    states, links = np.zeros((n + 1, 1 + k, m)), np.zeros((n, 1 + 2 * k, k))
    copy_block(states[0], 0, initial, 0, 0, 1 + k, m)
    rank, diffuse = 0, d > 0
    for t in range(n):
        state, after, link = states[t], states[t + 1], links[t]
        if t == 0 or matrices_vary(system):
            write_effects(effects, system.transition, system.design, t)
        if t == 0 or noise_varies(system):
            rank = write_noise(noise, system.state_cov, system.observation_cov, t, scratch)
        multiply(mean, state, 0, 1, effects, m)
        add_rows(mean, 0, 1.0, offsets, row(offsets, t), 1, 1.0)
        multiply(root, state, 1, m, effects, m)
        add_rows(root, m, 0.0, noise, 0, rank, 1.0)
        for j in range(m):
            root[j, size + j] = 1.0
        diffuse = diffuse and multiply_flat(flat, state, 1 + m, d, effects, m)
        for j in range(d):
            flat[j, size + m + j] = 1.0

        top, end = 0, m + rank
        for i in range(p):
            if not math.isnan(y[t, i]):
                if diffuse and column_variance(flat, 0, d, m + i) > 0:
                    pin(root, top, end, flat, m + i, gain, 0)
                else:
                    condition(root, top, end, m + i, gain, 0, scratch)
                    top = min(top + 1, end)
                add_rows(mean, 0, 1.0, gain, 0, 1, y[t, i] - mean[0, m + i])
        compress(root, top, end, 0, m, size + k, scratch)
        compress(root, top + m, end, size, k, size + k, scratch)

        copy_block(after, 0, mean, 0, 0, 1, m)
        copy_block(after, 1, root, top, 0, m, m)
        copy_block(link, 0, mean, 0, size, 1, k)
        copy_block(link, 1, root, top, size, m, k)
        copy_block(link, 1 + k, root, top + m, size, k, k)
        copy_block(after, 1 + m, flat, 0, 0, d, m)
        copy_block(link, 1 + m, flat, 0, size, d, k)
    return states, links


@entry
def state_means(states: Array, links: Array, kind: int, shocks: Array) -> Array:
    """Means of shape (n, m). Standard normal `shocks` of shape (n + 1, k) make the smoothed ones a draw."""
    (n, _, k), m = links.shape, states.shape[2]
    later, now, means = np.zeros(k), np.zeros(k), np.zeros((n, m))
    for j in range(m):
        later[j] = shocks[row(shocks, n), j]
    for t in range(n - 1, -1, -1):
        for j in range(k):
            value = 0.0 if kind == PREDICTED else links[t, 0, j]
            for i in range(k if kind == SMOOTHED else 0):
                value += later[i] * links[t, 1 + i, j] + shocks[row(shocks, t), i] * links[t, 1 + k + i, j]
            now[j] = value
        for j in range(m):
            value = states[t, 0, j]
            for i in range(k):
                value += now[i] * states[t, 1 + i, j]
            means[t, j] = value
        later, now = now, later
    return means


@entry
def state_covariances(states: Array, links: Array, kind: int) -> Array:
    """Covariances of shape (n, m, m). A state that is still flat has an infinite variance."""
    (n, _, k), m = links.shape, states.shape[2]
    d = k - m
    carry, basis, scratch = padded(k, k), padded(k, m), padded(2, 2 * k)
    root, earlier, in_state = padded(2 * k, k), padded(2 * k, k), padded(2 * k, m)
    flat, earlier_flat, flat_in_state = padded(d, k), padded(d, k), padded(d, m)
    covariances, diffuse = np.zeros((n, m, m)), False
    for t in range(n - 1, -1, -1):
        if kind != SMOOTHED or t == n - 1:
            for i in range(k):
                for j in range(k):
                    root[i, j] = i == j and i < m
                    if i >= m:
                        flat[i - m, j] = i == j
            diffuse = d > 0
        if kind != PREDICTED:
            copy_block(carry, 0, links[t], 1, 0, k, k)
            multiply(earlier, root, 0, k, carry, k)
            copy_block(earlier, k, links[t], 1 + k, 0, k, k)
            compress(earlier, 0, 2 * k, 0, k, k, scratch)
            diffuse = diffuse and multiply_flat(earlier_flat, flat, 0, d, carry, k)
            root, earlier, flat, earlier_flat = earlier, root, earlier_flat, flat
        copy_block(basis, 0, states[t], 1, 0, k, m)
        multiply(in_state, root, 0, k, basis, k)
        for i in range(m):
            for j in range(i + 1):
                value = 0.0
                for r in range(k):
                    value += in_state[r, i] * in_state[r, j]
                covariances[t, i, j] = covariances[t, j, i] = value
        if diffuse and multiply_flat(flat_in_state, flat, 0, d, basis, k):
            for i in range(m):
                if column_variance(flat_in_state, 0, d, i) > 0:
                    covariances[t, i, i] = np.inf
    return covariances
