"""Sequential importance resampling, with weights held as logarithms.

On each date the particles are resampled if their effective sample size (ESS) has fallen to a threshold,
moved, and weighted by the observation. The weighted mean of the new factors estimates that observation's
predictive density, and the product of these means is an unbiased estimate of the likelihood.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, broadcast, exp, largest, load, store, total, where
from calibrant.inference.kernels.particle_program import Program, call
from calibrant.inference.kernels.particle_random import fill_noise, subkey, turn_lattice
from calibrant.inference.kernels.resampling import resample


class Plan(NamedTuple):
    particles: int
    key: int
    scheme: int
    threshold: float
    """Resample when the ESS is at most this share of the particles."""
    lattice: Any
    """The noise that every date deals out, a row per source; if empty, noise is independent."""


@kernel
def exponentiate(log_weights: Any, weights: Any) -> tuple[float, float, float]:
    """Shift the largest log-weight to zero, and exponentiate. Returns the shift, the sum and the ESS.

    A weight that is NaN or infinite becomes zero.
    """
    peak = broadcast(-np.inf)
    for i in range(0, len(weights), WIDTH):
        value = load(log_weights, i)
        value = where(value < np.inf, value, -np.inf)
        peak = where(value > peak, value, peak)
    shift, mass, squares = largest(peak), broadcast(0.0), broadcast(0.0)
    for i in range(0, len(weights), WIDTH):
        value = load(log_weights, i)
        value = where(value < np.inf, value - shift, -np.inf)
        # The floor keeps the squares clear of denormal numbers, which are slow.
        weight = where(value > -300.0, exp(value), 0.0)
        store(log_weights, i, value)
        store(weights, i, weight)
        mass += weight
        squares += weight * weight
    return shift, total(mass), total(mass) ** 2 / total(squares)


@helper
def equalise(log_weights: Any, count: int) -> None:
    """Equal weights for the particles, and none for the padding."""
    for i in range(len(log_weights)):
        log_weights[i] = 0.0 if i < count else -np.inf


@helper
def snapshot(cloud: Any, log_weights: Any, history: Any, row: int) -> None:
    for state in range(len(cloud)):
        for i in range(len(log_weights)):
            history[row, state, i] = cloud[state, i]
    for i in range(len(log_weights)):
        history[row, len(cloud), i] = log_weights[i]


@kernel
def forward(
    program: Program,
    plan: Plan,
    start: int,
    cloud: Any,
    log_weights: Any,
    terms: Any,
    ess: Any,
    history: Any,
    predicted: bool,
) -> int:
    """Carry the cloud over `len(terms)` dates from `start`, in place. Returns how many kept some weight.

    Unless `history` is empty, it gets each date's cloud with the log-weights as a last row: before the
    date's observation if `predicted`, and otherwise after.
    """
    count, width = plan.particles, len(log_weights)
    noise, work = np.zeros((program.normals + program.forks, width)), np.empty((4, width))
    weights, ancestors = np.empty(width), np.empty(width + 1, np.intp)
    _, mass, effective = exponentiate(log_weights, weights)
    for row in range(len(terms)):
        t = start + row
        if t and (plan.threshold >= 1 or effective <= plan.threshold * count):
            resample(plan.scheme, cloud, weights, mass, count, subkey(plan.key, 2 * t + 1), work, ancestors)
            equalise(log_weights, count)
            mass = float(count)
        if len(plan.lattice):
            turn_lattice(subkey(plan.key, 2 * t), program.normals, plan.lattice, noise)
        else:
            fill_noise(subkey(plan.key, 2 * t), program.normals, noise)
        call(program.move, program, t, cloud, noise, log_weights)
        if len(history) and predicted:
            snapshot(cloud, log_weights, history, row)
        call(program.weigh, program, t, cloud, noise, log_weights)
        before = mass
        shift, mass, effective = exponentiate(log_weights, weights)
        if not mass > 0:
            return row
        terms[row], ess[row] = shift + math.log(mass / before), effective
        if len(history) and not predicted:
            snapshot(cloud, log_weights, history, row)
    return len(terms)
