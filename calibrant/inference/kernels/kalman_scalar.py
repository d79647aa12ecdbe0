"""The Kalman filter, its gradient and the smoother for one state and one series, where everything fits in registers.

Arguments and results mean what they do in the general filter.
"""

import math
from functools import partial

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman_compile import entry, step
from calibrant.inference.kernels.kalman_smoother import PREDICTED, SMOOTHED
from calibrant.inference.kernels.kalman_step import LOG_2_PI, TOTAL, System, matrices_vary, row
from calibrant.inference.kernels.lanes import log


@helper
def _matrix(array: Array, date: int) -> float:
    return array[row(array, date), 0, 0]


@helper
def _vector(array: Array, date: int) -> float:
    return array[row(array, date), 0]


@entry
def run_filter(
    system: System, y: Array, start: int, state: Array, keep: int
) -> tuple[float, Array, Array, Array]:
    """The tape holds each date's predicted mean and variance of the state."""
    design, observation_intercept, observation_cov, transition, state_intercept, state_cov = system
    n, kept = len(y), 1 if keep == TOTAL else len(y) - start
    expected, variances, tape = np.empty((kept, 1)), np.empty((kept, 1)), np.empty((kept, 2))
    constant = not matrices_vary(system) and len(observation_intercept) + len(state_intercept) == 2
    mean, variance, flat = state[0, 0], state[1, 0] ** 2, state[2, 0] if len(state) > 2 else 0.0
    twice, t = 0.0, start
    while t < n:
        z, d, h = _matrix(design, t), _vector(observation_intercept, t), _matrix(observation_cov, t)
        phi, c, q = _matrix(transition, t), _vector(state_intercept, t), _matrix(state_cov, t)
        slot, before, total = 0 if keep == TOTAL else t - start, variance, z * z * variance + h
        pins, observed = flat * z != 0, not math.isnan(y[t, 0])
        expected[slot, 0], variances[slot, 0] = d + z * mean, -((flat * z) ** 2) if pins else total
        tape[slot, 0], tape[slot, 1] = mean, variance
        gain = precision = log_total = 0.0
        if observed and pins:
            twice += LOG_2_PI + 2 * math.log(abs(flat * z))
            mean, variance, flat = (y[t, 0] - d) / z, h / (z * z), 0.0
        elif observed:
            error, precision, log_total = y[t, 0] - d - z * mean, 1 / total, LOG_2_PI + log(total)
            gain = variance * z * precision
            twice += log_total + error * error * precision + (0.0 if total > 0 else np.nan)
            mean, variance = mean + gain * error, variance * precision * h
        mean, variance, flat = c + phi * mean, phi * phi * variance + q, phi * flat
        if h < 0 or q < 0:
            twice = mean = variance = np.nan
        t += 1

        if constant and precision > 0 and abs(variance - before) <= 1e-15 * variance:
            # Settled. Measured from here, a level far from zero loses no digits.
            origin, shift, centre, first, squares = mean, 0.0, d + z * mean, t, 0.0
            drift, push, decay = c + (phi - 1) * mean, phi * gain, phi * h * precision
            while t < n and not math.isnan(y[t, 0]):
                if keep != TOTAL:
                    expected[t - start, 0], variances[t - start, 0] = centre + z * shift, total
                    tape[t - start, 0], tape[t - start, 1] = origin + shift, variance
                squares += (y[t, 0] - centre - z * shift) ** 2
                shift = _carry(decay, shift, drift + push * (y[t, 0] - centre))
                t += 1
            mean = origin + shift
            twice += (t - first) * log_total + squares * precision
    state[0, 0], state[1, 0] = mean, math.sqrt(variance)
    if len(state) > 2:
        state[2, 0] = flat
    return -0.5 * twice, expected, variances, tape


@partial(step, fastmath={"contract"})
def _carry(decay: float, value: float, added: float) -> float:
    """One fused operation, which the compiler may not regroup into a longer chain."""
    return decay * value + added


@entry
def run_backward(
    system: System, y: Array, expected: Array, variances: Array, tape: Array, slopes: System
) -> tuple[Array, Array]:
    design, observation_intercept, observation_cov, transition, _, _ = system
    by_z, by_d, by_h, by_phi, by_c, by_q = slopes
    by_mean, by_variance, pinned = 0.0, 0.0, False
    for t in range(len(y) - 1, -1, -1):
        z, h, phi = _matrix(design, t), _matrix(observation_cov, t), _matrix(transition, t)
        mean, variance, observed = tape[t, 0], tape[t, 1], not math.isnan(y[t, 0])
        by_c[row(by_c, t), 0] += by_mean
        by_q[row(by_q, t), 0, 0] += by_variance
        # Before the pinning date, the flat prior's scale carries a factor of phi.
        to_phi, to_z, to_d, to_h = -1 / phi if pinned else 0.0, 0.0, 0.0, 0.0
        by_next_mean, by_next_variance = by_mean, by_variance
        by_mean, by_variance = phi * by_mean, phi * phi * by_variance
        if observed and variances[t, 0] < 0:
            mean, variance = (y[t, 0] - _vector(observation_intercept, t)) / z, h / (z * z)
            to_z = -(by_mean * mean + 2 * by_variance * variance + 1) / z
            to_d, to_h = -by_mean / z, by_variance / (z * z)
            by_mean, by_variance, pinned = 0.0, 0.0, True
        elif observed:
            precision = 1 / variances[t, 0]
            score, gain, left = (
                (y[t, 0] - expected[t, 0]) * precision,
                variance * z * precision,
                h * precision,
            )
            by_total = 0.5 * (score * score - precision)
            to_d = score - by_mean * gain
            to_h = by_total + gain * (by_variance * gain - by_mean * score)
            to_z = to_d * mean + variance * (
                by_mean * score + 2 * z * (by_total - by_mean * gain * score) - 2 * by_variance * gain * left
            )
            by_variance = by_variance * left * left + z * (by_mean * score * left + z * by_total)
            by_mean = by_mean * left + z * score
            mean, variance = mean + variance * z * score, variance * left
        by_phi[row(by_phi, t), 0, 0] += to_phi + by_next_mean * mean + 2 * by_next_variance * phi * variance
        by_z[row(by_z, t), 0, 0] += to_z
        by_d[row(by_d, t), 0] += to_d
        by_h[row(by_h, t), 0, 0] += to_h
    by_initial_mean, by_initial_cov = np.empty(1), np.empty((1, 1))
    by_initial_mean[0], by_initial_cov[0, 0] = by_mean, by_variance
    return by_initial_mean, by_initial_cov


@entry
def state_moments(
    system: System, y: Array, expected: Array, variances: Array, tape: Array, flat: bool, kind: int
) -> None:
    """Turn the tape's predicted means and variances into those of `kind`. A flat state's variance is infinite."""
    design, _, observation_cov, transition, state_intercept, state_cov = system
    for t in range(len(y)):
        z, h = _matrix(design, t), _matrix(observation_cov, t)
        if flat:
            tape[t, 1] = np.inf
        observed = not math.isnan(y[t, 0])
        if observed and kind != PREDICTED:
            error = y[t, 0] - expected[t, 0]
            if variances[t, 0] < 0:
                tape[t, 0], tape[t, 1] = tape[t, 0] + error / z, h / (z * z)
            elif not flat:
                share = tape[t, 1] / variances[t, 0]
                tape[t, 0], tape[t, 1] = tape[t, 0] + share * z * error, share * h
        flat = flat and _matrix(transition, t) != 0 and not (observed and z != 0)
    for t in range(len(y) - 2 if kind == SMOOTHED else -1, -1, -1):
        phi, c, q = _matrix(transition, t), _vector(state_intercept, t), _matrix(state_cov, t)
        mean, variance = tape[t, 0], tape[t, 1]
        if phi != 0 and math.isinf(variance):
            tape[t, 0], tape[t, 1] = (tape[t + 1, 0] - c) / phi, (tape[t + 1, 1] + q) / (phi * phi)
        elif phi * phi * variance > 0:
            share = variance / (phi * phi * variance + q)
            tape[t, 0] = mean + share * phi * (tape[t + 1, 0] - c - phi * mean)
            tape[t, 1] = share * (q + share * phi * phi * tape[t + 1, 1])
