"""Searching and sampling an AR(1) seen through noise. A point is (mean, phi, state_sd, noise_sd).

The data fix the total variance far better than how it splits between the state and the noise. On the logs of
the two sds that is a thin, bent ridge, which the coordinates used here make straight.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import kalman_scalar
from calibrant.inference.kernels.hmm_draws import accepts, log_normal_kernel
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.kalman_step import TOTAL, System
from calibrant.inference.kernels.lanes import log

_MEAN, _SIZE, _SPLIT, _PHI, _PHI_ALONE = range(5)


class Priors(NamedTuple):
    """A normal mean and half-normal sds. `lower` and `upper` bound the point, and phi is uniform."""

    mean_centre: float
    mean_width: float
    state_width: float
    noise_width: float
    lower: Array
    upper: Array


@kernel
def _profile(y: Array, slant: float, angle: float) -> tuple[float, tuple[float, float, float, float]]:
    """The best point with this phi and ratio of sds, and its log-likelihood up to a constant."""
    phi, state, noise = math.sin(slant), math.sin(angle) ** 2, math.cos(angle) ** 2
    variance = state / max(1 - phi * phi, 1e-12)
    # The filter runs on the data and on a series of ones, whose errors the mean multiplies.
    level = unit = count = logs = squares = products = units = 0.0
    for value in y:
        if value == value:
            precision = 1 / (variance + noise)
            error, rest, gain = value - level, 1 - unit, variance * precision
            count, logs, squares = count + 1, logs + log(precision), squares + precision * error * error
            products, units = products + precision * error * rest, units + precision * rest * rest
            level, unit, variance = level + gain * error, unit + gain * rest, gain * noise
        level, unit, variance = phi * level, phi * unit, phi * phi * variance + state
    scale = max(squares - products * products / units, 1e-300) / count
    point = (products / units, phi, math.sqrt(scale * state), math.sqrt(scale * noise))
    return 0.5 * (logs - count * math.log(scale)), point


@helper
def _vertex(y: Array, z: complex) -> tuple[float, complex]:
    return _profile(y, z.real, z.imag)[0], z


@kernel
def climb(y: Array, phi: float, state_sd: float, noise_sd: float) -> tuple[float, tuple[float, ...]]:
    """Nelder-Mead on `_profile`, for centred data. In its angles, a maximum on a bound is like any other."""
    start = complex(math.asin(phi), math.atan2(state_sd, noise_sd))
    best, middle, worst = (
        _vertex(y, start),
        _vertex(y, start + 0.2 * math.cos(start.real)),
        _vertex(y, start + 0.1j),
    )
    for _ in range(300):
        for _ in range(2):
            if worst[0] > middle[0]:
                middle, worst = worst, middle
            if middle[0] > best[0]:
                best, middle = middle, best
        if best[0] - worst[0] < 1e-10:
            break
        centre = (best[1] + middle[1]) / 2
        mirrored = _vertex(y, 2 * centre - worst[1])
        if mirrored[0] > best[0]:
            further = _vertex(y, 3 * centre - 2 * worst[1])
            worst = further if further[0] > mirrored[0] else mirrored
        elif mirrored[0] > middle[0]:
            worst = mirrored
        else:
            nearer = _vertex(y, (centre + worst[1]) / 2)
            if nearer[0] > worst[0]:
                worst = nearer
            else:
                middle, worst = _vertex(y, centre), _vertex(y, (best[1] + worst[1]) / 2)
    return _profile(y, best[1].real, best[1].imag)


@helper
def _matrix(value: float) -> Array:
    return np.full((1, 1, 1), value)


@kernel
def _filter(y: Array, point: Array, state: Array) -> float:
    """The log-likelihood. `state` becomes the last date's filtered mean and sd, as the law keeps them."""
    mean, phi, state_sd, noise_sd = point[0], point[1], point[2], point[3]
    one, zero, noise = _matrix(1.0), _matrix(0.0), _matrix(noise_sd**2)
    moving = System(one, zero[0], noise, _matrix(phi), _matrix(mean * (1 - phi))[0], _matrix(state_sd**2))
    state[0, 0], state[1, 0] = mean, state_sd / math.sqrt((1 - phi) * (1 + phi))
    first, keep, held = np.int64(0), np.int64(TOTAL), System(one, zero[0], noise, one, zero[0], zero)
    earlier = kalman_scalar.run_filter(moving, y[:-1], first, state, keep)[0]
    return earlier + kalman_scalar.run_filter(held, y[-1:], first, state, keep)[0]


@kernel
def _log_prior(priors: Priors, point: Array) -> float:
    """Of the mean, the logit of phi and the logs of the sds."""
    for i in range(4):
        if not priors.lower[i] <= point[i] <= priors.upper[i]:
            return -np.inf
    value = log_normal_kernel(point[0], priors.mean_centre, priors.mean_width)
    value -= 0.5 * ((point[2] / priors.state_width) ** 2 + (point[3] / priors.noise_width) ** 2)
    return value + math.log((1 - point[1] ** 2) * point[2] * point[3])


@kernel
def _moved(point: Array, move: int, dates: int, rng: np.random.Generator) -> Array:
    """A symmetric step that keeps volume in the coordinates of `_log_prior`."""
    mean, phi, state_sd, noise_sd = point[0], point[1], point[2], point[3]
    normal, left = rng.standard_normal(), (1 - phi) * (1 + phi)
    step = 3 * normal * dates ** (-0.5 * rng.random() ** 2)
    if move == _MEAN:
        long_run = (state_sd / (1 - phi)) ** 2 + noise_sd**2
        mean += 2 * normal * math.sqrt(min(long_run / dates, state_sd**2 / left + noise_sd**2))
    elif move == _SIZE:
        growth = math.exp(1.7 * normal / math.sqrt(dates))
        state_sd, noise_sd = growth * state_sd, growth * noise_sd
    elif move == _SPLIT:
        signal, growth = state_sd**2 / left, math.exp(step)
        kept = math.sqrt((signal + noise_sd**2) / (signal * growth**2 + noise_sd**2))
        state_sd, noise_sd = kept * growth * state_sd, kept * noise_sd
    else:
        phi = math.tanh(math.atanh(phi) + step / 2)
        state_sd *= math.sqrt((1 - phi) * (1 + phi) / left) if move == _PHI else 1.0
    return np.array((mean, phi, state_sd, noise_sd))


@kernel
def sweep(
    y: Array, priors: Priors, starts: Array, draws: int, thin: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Every `thin`th round of Metropolis steps from each start, with its log-likelihood and last state."""
    count, state, spare = len(starts), np.empty((2, 1)), np.empty((2, 1))
    points, logliks, states = (
        np.empty((count, draws, 4)),
        np.empty((count, draws)),
        np.empty((count, draws, 2)),
    )
    for chain in range(count):
        point = starts[chain].copy()
        loglik, prior = _filter(y, point, state), _log_prior(priors, point)
        for draw in range(draws):
            for step in range(thin * (_PHI_ALONE + 1)):
                trial = _moved(point, step % (_PHI_ALONE + 1), len(y), rng)
                trial_prior = _log_prior(priors, trial)
                if trial_prior > -np.inf:
                    value = _filter(y, trial, spare)
                    if accepts(value + trial_prior - loglik - prior, rng):
                        point, loglik, prior, state, spare = trial, value, trial_prior, spare, state
            for i in range(4):
                points[chain, draw, i] = point[i]
            logliks[chain, draw], states[chain, draw, 0], states[chain, draw, 1] = (
                loglik,
                state[0, 0],
                state[1, 0],
            )
    return points, logliks, states
