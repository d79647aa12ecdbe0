"""The square-root Kalman filter, with an exact diffuse start and partly missing rows.

Gains depend on which values are missing, never on the values. So once the covariance of a constant
system has settled, a whole run of dates with the same gaps shares its gains and updates the mean alone.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_algebra import add_rows, aligned, multiply, multiply_flat, padded
from calibrant.inference.kernels.kalman_compile import entry, step
from calibrant.inference.kernels.kalman_runs import carry_means
from calibrant.inference.kernels.kalman_step import (
    FORECASTS,
    LOG_2_PI,
    TAPE,
    System,
    column_variance,
    compress,
    condition,
    copy_block,
    joint_offsets,
    matrices_vary,
    noise_varies,
    pin,
    write_effects,
    write_noise,
)

SETTLED = 1e-14
"""A relative change between dates below which a covariance has stopped moving."""


class Tape(NamedTuple):
    """What the gradient reads. Arrays by run are flattened: run r owns a fixed number of rows."""

    starts: Array
    """The first date of each run, and last the end."""
    means: Array
    """The predicted state by date."""
    states: Array
    """The state at the start of each run."""
    gains: Array
    """A row per series in each run."""
    corrections: Array
    """A row per pinning observation, in order: the gain's term in one over the flat prior's variance."""


@entry
def run_filter(
    system: System, y: Array, start: int, state: Array, keep: int
) -> tuple[float, Array, Array, Tape]:
    """The log-likelihood of y[start:], forecast means and variances, and the tape. `state` is advanced.

    A forecast is given the earlier dates and the row's earlier series. A variance that is infinite is
    reported as minus its multiple of the flat prior's.
    """
    n, p = y.shape
    m, dates = state.shape[1], n - start
    d = len(state) - 1 - m
    kept, taped = dates if keep >= FORECASTS else 1, dates if keep == TAPE else 1
    offsets = joint_offsets(system.state_intercept, system.observation_intercept, m + p)
    effects, noise, root = padded(m, m + p), padded(m + p, m + p), padded(2 * m + p, m + p)
    flat, corrections, scratch = padded(d, m + p), padded(d, m + p), padded(m + p, 2 * m + p)
    means, gains = aligned(taped + 1, m + p), aligned(taped * p, m + p)
    states, starts = np.empty((taped * len(state), m)), np.empty(taped + 1, np.int64)
    expected, variances, precisions = np.empty((kept, p)), np.empty((kept, p)), np.zeros(p)
    copy_block(means, 0, state, 0, 0, 1, m)

    varies, diffuse = matrices_vary(system), d > 0
    total, t, run, rank, pinned = 0.0, start, 0, 0, 0
    while t < n:
        if varies or t == start:
            write_effects(effects, system.transition, system.design, t)
        if noise_varies(system) or t == start:
            rank = write_noise(noise, system.state_cov, system.observation_cov, t, scratch)
        if keep == TAPE:
            starts[run] = t
            copy_block(states, run * len(state), state, 0, 0, len(state), m)
        multiply(root, state, 1, m, effects, m)
        add_rows(root, m, 0.0, noise, 0, rank, 1.0)
        diffuse = diffuse and multiply_flat(flat, state, 1 + m, d, effects, m)

        top, end, log_variances, slot = 0, m + rank, 0.0, t - start if keep >= FORECASTS else 0
        for i in range(p):
            infinite = column_variance(flat, 0, d, m + i) if diffuse else 0.0
            if math.isnan(y[t, i]):
                variance = column_variance(root, top, end, m + i) if keep == FORECASTS else 0.0
            elif infinite > 0:
                for k in range(top, end):
                    scratch[0, k] = root[k, m + i] / infinite
                pin(root, top, end, flat, m + i, gains, run * p + i)
                for k in range(top, end):
                    add_rows(corrections, pinned, 1.0, root, k, 1, scratch[0, k])
                variance, precisions[i], pinned = infinite, 0.0, pinned + 1
                log_variances += LOG_2_PI + math.log(variance)
            else:
                variance = condition(root, top, end, m + i, gains, run * p + i, scratch)
                precisions[i], top = 1 / variance, min(top + 1, end)
                log_variances += LOG_2_PI + math.log(variance)
            variances[slot, i] = -infinite if infinite > 0 else variance
        compress(root, top, end, 0, m, m, scratch)

        stop = t + 1
        # The test costs a good part of a step, so most dates skip it.
        if t % 4 == 3 and not (varies or diffuse) and _settled(state, root, top, effects, scratch):
            stop = _end_of_run(y.reshape(n * p), p, t)
        copy_block(state, 1, root, top, 0, m, m)
        copy_block(state, 1 + m, flat, 0, 0, d, m)
        if keep >= FORECASTS:
            for later in range(slot + 1, stop - start):
                for i in range(p):
                    variances[later, i] = variances[slot, i]
        squares = carry_means(
            y, start, t, stop, keep, offsets, effects, gains, run * p, precisions, means, expected, scratch
        )
        total -= 0.5 * (squares + (stop - t) * log_variances)
        t, run = stop, run + (keep == TAPE)
    starts[run] = n
    copy_block(state, 0, means, dates if keep == TAPE else dates & 1, 0, 1, m)
    return total, expected, variances, Tape(starts[: run + 1], means, states, gains, corrections[:pinned])


@step
def _settled(state: Array, root: Array, top: int, effects: Array, scratch: Array) -> bool:
    """Whether the new covariance is the old one, each state judged by the size of what flows into it."""
    m = state.shape[1]
    for j in range(m):
        scratch[1, j] = math.sqrt(column_variance(root, top, top + j + 1, j))
    for i in range(m):
        size = scratch[1, i]
        for j in range(m):
            size += abs(effects[j, i]) * scratch[1, j]
        scratch[0, i] = size
        for j in range(i + 1):
            change = 0.0
            for k in range(m):
                change += root[top + k, i] * root[top + k, j] - state[1 + k, i] * state[1 + k, j]
            if not abs(change) <= SETTLED * size * scratch[0, j]:
                return False
    return True


@step
def _end_of_run(values: Array, p: int, date: int) -> int:
    """The first later date whose missing values are not those of `date`."""
    for index in range(date * p, len(values) - p):
        if math.isnan(values[index]) != math.isnan(values[index + p]):
            return index // p + 1
    return len(values) // p
