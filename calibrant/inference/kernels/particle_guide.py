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
from calibrant.inference.kernels.lanes import WIDTH, Lanes, broadcast, load, log, store, total
from calibrant.inference.kernels.particle_program import Program, call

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


@kernel
def fit_guide(program: Program, pilot: Any) -> tuple[Any, Any]:
    """The guide, with a last row of zeros, and the Gaussian chain that it implies for the state.

    `pilot` has a mean and an sd per date. In the chain, x[t] = intercept + persistence x[t-1] + spread z[t].
    A transition's moments are probed by moving each node with noise one sd either side of its mean.
    """
    dates, rows = len(pilot), program.normals + program.uniforms
    probes = 2 if rows == 1 else 4
    noise, cloud = np.empty((rows, probes * WIDTH)), np.zeros((1, probes * WIDTH))
    for row in range(rows):
        for i in range(probes * WIDTH):
            sign = 1.0 - 2.0 * ((i // WIDTH >> min(row, 1)) & 1)
            noise[row, i] = sign if row < program.normals else 0.5 + 0.25 * sign
    points, density, unused = np.empty((1, WIDTH)), np.empty(WIDTH), np.zeros(probes * WIDTH)
    guide, chain = np.zeros((dates + 1, COLUMNS)), np.empty((dates, 3))
    nodes, shares = load(_NODES, 0), load(_SHARES, 0)

    for t in range(dates - 1, -2, -1):
        centre, sd = pilot[max(t, 0), 0], pilot[max(t, 0), 1]
        ahead = broadcast(0.0)
        if t < dates - 1:
            for probe in range(probes):
                store(cloud, probe * WIDTH, centre + sd * nodes)
            call(program.move, program, t + 1, cloud, noise, unused)
            following, slope, curvature = guide[t + 1, CENTRE], guide[t + 1, SLOPE], guide[t + 1, CURVATURE]
            offset, variance = broadcast(0.0), broadcast(0.0)
            for probe in range(probes):
                offset += (load(cloud, probe * WIDTH) - following) * (1.0 / probes)
            for probe in range(probes):
                deviation = load(cloud, probe * WIDTH) - following - offset
                variance += deviation * deviation * (1.0 / probes)
            ahead = log_mean_guide(offset, variance, slope, curvature)

            typical = total(shares * variance)
            shrink = 1.0 / (1.0 + curvature * typical)
            persistence = shrink * total(shares * nodes * offset) / sd if t >= 0 else 0.0
            middle = following + shrink * (total(shares * offset) + slope * typical)
            chain[t + 1, INTERCEPT], chain[t + 1, PERSISTENCE] = middle - persistence * centre, persistence
            chain[t + 1, SPREAD] = math.sqrt(shrink * typical)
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
