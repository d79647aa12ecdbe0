"""Gaussian stand-ins for the observations of a scalar state, folded backwards in time.

The guide for date t is log psi(x) = slope (x - centre) - curvature (x - centre)^2 / 2. It stands in for the
log-likelihood of that date and all later ones, and is fitted by least squares at Gauss-Hermite nodes around a
pilot: the state's rough mean and sd given all the data. A normal transition times psi is again normal, and
close to the transition given all the data. A poor guide costs efficiency, never correctness.
"""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, Lanes, broadcast, exp, load, log, store, total, where
from calibrant.inference.kernels.particle_program import LEAVE, TAKE, Program, call

CENTRE, SLOPE, CURVATURE, COLUMNS = range(4)
INTERCEPT, PERSISTENCE, SPREAD = range(3)

_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(WIDTH)
_SHARES /= _SHARES.sum()


@helper
def log_mean_guide(offset: Lanes, variance: Lanes, slope: float, curvature: float) -> Lanes:
    """log E psi(x), for normal x with this variance, and a mean `offset` from the centre."""
    shrink = 1.0 / (1.0 + curvature * variance)
    exponent = offset * (slope - 0.5 * curvature * offset) + 0.5 * slope * slope * variance
    return 0.5 * log(shrink) + shrink * exponent


@helper
def _branch(cloud: Any, gains: Any, first: int, probes: int, guide: Any) -> tuple[Lanes, Lanes, Lanes]:
    """From each node, along one branch: log E psi, and the twisted step's mean offset and variance."""
    offset, variance = broadcast(0.0), broadcast(0.0)
    for probe in range(first, first + probes):
        offset += (load(cloud, probe * WIDTH) - guide[CENTRE]) * (1.0 / probes)
    for probe in range(first, first + probes):
        deviation = load(cloud, probe * WIDTH) - guide[CENTRE] - offset
        variance += deviation * deviation * (1.0 / probes)
    ahead = load(gains, first * WIDTH) + log_mean_guide(offset, variance, guide[SLOPE], guide[CURVATURE])
    shrink = 1.0 / (1.0 + guide[CURVATURE] * variance)
    return ahead, shrink * (offset + guide[SLOPE] * variance), shrink * variance


@kernel
def fit_guide(program: Program, pilot: Any) -> tuple[Any, Any]:
    """The guide, with a last row of zeros, and the Gaussian chain that it implies for the state.

    `pilot` has a mean and an sd per date. In the chain, x[t] = intercept + persistence x[t-1] + spread z[t].
    A step's moments are probed by moving each node with noise one sd either side of its mean, on each branch.
    """
    dates, probes = len(pilot), 2 if program.normals == 1 else 4
    width = probes * WIDTH * (1 + program.forks)
    noise, cloud = np.empty((program.normals + program.forks, width)), np.zeros((1, width))
    for row in range(len(noise)):
        for i in range(width):
            sign = 1.0 - 2.0 * ((i // WIDTH >> min(row, 1)) & 1)
            noise[row, i] = sign if row < program.normals else TAKE if 2 * i < width else LEAVE
    points, density, gains = np.empty((1, WIDTH)), np.empty(WIDTH), np.empty(width)
    guide, chain = np.zeros((dates + 1, COLUMNS)), np.empty((dates, 3))
    nodes, shares = load(_NODES, 0), load(_SHARES, 0)

    for t in range(dates - 1, -2, -1):
        centre, sd = pilot[max(t, 0), 0], pilot[max(t, 0), 1]
        ahead = broadcast(0.0)
        if t < dates - 1:
            for i in range(0, width, WIDTH):
                store(cloud, i, centre + sd * nodes)
                store(gains, i, 0.0)
            call(program.move, program, t + 1, cloud, noise, gains)
            ahead, offset, variance = _branch(cloud, gains, 0, probes, guide[t + 1])
            if program.forks:
                other, other_offset, other_variance = _branch(cloud, gains, probes, probes, guide[t + 1])
                peak = where(other > ahead, other, ahead)
                ahead = peak + log(exp(ahead - peak) + exp(other - peak))
                share, gap = exp(other - ahead), other_offset - offset
                offset += share * gap
                variance += share * (other_variance - variance + (1.0 - share) * gap * gap)

            persistence = total(shares * nodes * offset) / sd if t >= 0 else 0.0
            middle = guide[t + 1, CENTRE] + total(shares * offset)
            chain[t + 1, INTERCEPT], chain[t + 1, PERSISTENCE] = middle - persistence * centre, persistence
            chain[t + 1, SPREAD] = math.sqrt(total(shares * variance))
        if t >= 0:
            store(points, 0, centre + sd * nodes)
            store(density, 0, 0.0)
            call(program.weigh, program, t, points, noise, density)
            weighted = shares * (load(density, 0) + ahead)
            slope, curvature = total(weighted * nodes) / sd, total(weighted * (1.0 - nodes * nodes)) / sd**2
            guide[t, CENTRE] = centre
            if math.isfinite(slope + curvature):
                guide[t, SLOPE], guide[t, CURVATURE] = slope, max(curvature, 0.0)
    return guide, chain


@kernel
def chain_moments(chain: Any) -> Any:
    """The chain's mean and sd on each date."""
    moments, mean, variance = np.empty((len(chain), 2)), 0.0, 0.0
    for t in range(len(chain)):
        mean = chain[t, INTERCEPT] + chain[t, PERSISTENCE] * mean
        variance = chain[t, PERSISTENCE] ** 2 * variance + chain[t, SPREAD] ** 2
        moments[t, 0], moments[t, 1] = mean, math.sqrt(variance)
    return moments


@kernel
def carry_path(path: Any, old: Any, new: Any) -> Any:
    """The path that has the same innovations z under the chain `new` as `path` has under `old`."""
    carried, before, after = np.empty_like(path), 0.0, 0.0
    for t in range(len(path)):
        innovation = (path[t, 0] - old[t, INTERCEPT] - old[t, PERSISTENCE] * before) / old[t, SPREAD]
        before, after = (
            path[t, 0],
            new[t, INTERCEPT] + new[t, PERSISTENCE] * after + new[t, SPREAD] * innovation,
        )
        carried[t, 0] = after
    return carried
