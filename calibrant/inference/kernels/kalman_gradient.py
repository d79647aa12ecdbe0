"""The gradient of the Kalman log-likelihood for every system array, by one backward pass.

For a Gaussian vector, let the score r be the gradient for its mean and the information N be minus its
Hessian. The gradient for its covariance is then (r r' - N) / 2, and nothing needs inverting. Both are
carried back through each date's joint vector. While a direction is flat, with prior variance k, they also
have terms in 1 / k, which count where they meet that variance.
"""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman import SETTLED, Tape
from calibrant.inference.kernels.kalman_algebra import add_rows, clear, multiply, padded
from calibrant.inference.kernels.kalman_compile import entry, step
from calibrant.inference.kernels.kalman_runs import carry_scores
from calibrant.inference.kernels.kalman_step import System, matrices_vary, row, write_effects
from calibrant.inference.kernels.lanes import WIDTH, broadcast, load, store, total


@entry
def run_backward(
    system: System, y: Array, expected: Array, variances: Array, tape: Tape, slopes: System
) -> tuple[Array, Array]:
    """Add the gradient to `slopes`, and return those for the initial mean and covariance."""
    _, p, m = system.design.shape
    size, d = m + p, len(tape.states) // len(y) - 1 - m
    effects, turned, work = padded(m, size), padded(size, size), padded(size, size)
    # Row 0 is a score and the rest its information: of the state, and of the joint vector.
    state, joint = padded(1 + m, size), padded(1 + size, size)
    flat_state, flat_joint = padded(1 + m, size), padded(1 + size, size)
    previous, curvature, by_effects = padded(1 + m, size), padded(size, size), padded(m, size)
    by_offsets = padded(max(len(system.state_intercept), len(system.observation_intercept)), size)
    runs, pinned = len(tape.starts) - 1, len(tape.corrections)

    for run in range(runs - 1, -1, -1):
        begin, stop, first = tape.starts[run], tape.starts[run + 1], run * (1 + m + d)
        if run == runs - 1 or matrices_vary(system):
            write_effects(effects, system.transition, system.design, begin)
            for k in range(m):
                for j in range(size):
                    turned[j, k] = effects[k, j]
        clear(curvature)
        clear(by_effects)
        carry_scores(
            y, begin, stop, expected, variances, tape.means, tape.gains, run * p,
            turned, state, joint, curvature, by_effects, by_offsets, work,
        )  # fmt: skip

        pinning = False
        for i in range(p):
            pinning |= variances[begin, i] < 0 and not math.isnan(y[begin, i])
        diffuse = pinning or pinned < len(tape.corrections)
        if diffuse:
            _widen(flat_joint, flat_state, 0)
        for t in range(stop - 1, begin - 1, -1):
            _widen(joint, state, 1)
            for i in range(p - 1, -1, -1):
                if math.isnan(y[t, i]):
                    continue
                variance, gain = variances[t, i], run * p + i
                if diffuse:
                    _absorb(flat_joint, tape.gains, gain, m + i, max(-1 / variance, 0.0), work)
                    flat_joint[0, m + i] = -_dot(flat_joint, 0, tape.gains, gain)
                if variance < 0:
                    pinned -= 1
                    flat_joint[0, m + i] += (expected[t, i] - y[t, i]) / variance
                    _correct(flat_joint, joint, tape.gains, gain, tape.corrections, pinned, m + i, work)
                _absorb(joint, tape.gains, gain, m + i, max(1 / variance, 0.0), work)
            add_rows(previous, 1, 0.0, state, 1, m, 1.0)
            _narrow(state, joint, effects, turned, work)
            settled = t > begin and _same_information(state, previous)
            add_rows(curvature, 0, 1.0, joint, 1, size, begin - t - 1.0 if settled else -1.0)
            if settled:
                break

        multiply(work, effects, 0, m, curvature, size)
        _add_through_root(by_effects, tape.states, first + 1, m, work, previous)
        if diffuse:
            multiply(flat_state, flat_joint, 0, 1, turned, size)
            multiply(work, effects, 0, m, flat_joint[1:], size)
            for k in range(m):
                add_rows(work, k, -1.0, joint, 0, 1, flat_state[0, k])
            _add_through_root(by_effects, tape.states, first + 1 + m, d, work, previous)
            _narrow(flat_state, flat_joint, effects, turned, work)
        _add_block(slopes.transition, begin, by_effects, 0, 0, 1.0)
        _add_block(slopes.design, begin, by_effects, 0, m, 1.0)
        _add_block(slopes.state_cov, begin, curvature, 0, 0, 0.5)
        _add_block(slopes.observation_cov, begin, curvature, m, m, 0.5)

    for t in range(len(by_offsets)):
        for i in range(m):
            slopes.state_intercept[row(slopes.state_intercept, t), i] += by_offsets[t, i]
        for i in range(p):
            slopes.observation_intercept[row(slopes.observation_intercept, t), i] += by_offsets[t, m + i]
    by_mean, by_cov = np.zeros(m), np.zeros((m, m))
    for i in range(m):
        by_mean[i] = state[0, i]
        for j in range(m):
            by_cov[i, j] = 0.5 * (state[0, i] * state[0, j] - state[1 + i, j])
    return by_mean, by_cov


@helper
def _dot(left: Array, i: int, right: Array, j: int) -> float:
    value, width = broadcast(0.0), left.shape[1]
    for chunk in range(0, width, WIDTH):
        value += load(left, i * width + chunk) * load(right, j * width + chunk)
    return total(value)


@step
def _widen(joint: Array, state: Array, first: int) -> None:
    """From the next state to the joint vector, whose observations are yet to be absorbed."""
    width = joint.shape[1]
    for offset in range(first * width, joint.size, WIDTH):
        store(joint, offset, load(state, offset) if offset < state.size else broadcast(0.0))


@step
def _absorb(joint: Array, gains: Array, gain: int, column: int, precision: float, work: Array) -> None:
    """Fill in one observation's row and column of the information."""
    size = len(joint) - 1
    multiply(work, gains, gain, 1, joint[1:], size)
    own = precision + _dot(work, 0, gains, gain)
    for j in range(size):
        joint[1 + column, j] = joint[1 + j, column] = -work[0, j]
    joint[1 + column, column] = own


@step
def _correct(
    flat_joint: Array,
    joint: Array,
    gains: Array,
    gain: int,
    corrections: Array,
    at: int,
    column: int,
    work: Array,
) -> None:
    """Add what the correction to a pinning gain contributes to the terms in 1 / k."""
    size = len(joint) - 1
    flat_joint[0, column] -= _dot(joint, 0, corrections, at)
    multiply(work, corrections, at, 1, joint[1:], size)
    for j in range(size):
        flat_joint[1 + column, j] -= work[0, j]
        flat_joint[1 + j, column] -= work[0, j]
    flat_joint[1 + column, column] += 2 * _dot(work, 0, gains, gain)


@step
def _narrow(state: Array, joint: Array, effects: Array, turned: Array, work: Array) -> None:
    """From the joint vector's information to the state's."""
    multiply(work, effects, 0, len(effects), joint[1:], len(turned))
    multiply(state[1:], work, 0, len(effects), turned, len(turned))


@step
def _same_information(state: Array, previous: Array) -> bool:
    for i in range(len(state) - 1):
        for j in range(i + 1):
            change = state[1 + i, j] - previous[1 + i, j]
            if not change * change <= SETTLED**2 * state[1 + i, i] * state[1 + j, j]:
                return False
    return True


@step
def _add_through_root(out: Array, states: Array, first: int, count: int, right: Array, work: Array) -> None:
    """out += root' root right, for the root in states[first:][:count]."""
    m, width = out.shape
    multiply(work, states, first, count, right, m)
    for k in range(m):
        for chunk in range(0, width, WIDTH):
            value = load(out, k * width + chunk)
            for j in range(count):
                value += states[first + j, k] * load(work, j * width + chunk)
            store(out, k * width + chunk, value)


@step
def _add_block(slope: Array, date: int, source: Array, top: int, left: int, weight: float) -> None:
    """Add a transposed block of `source` to the row of `slope` that `date` reads."""
    for i in range(slope.shape[1]):
        for k in range(slope.shape[2]):
            slope[row(slope, date), i, k] += weight * source[top + k, left + i]
