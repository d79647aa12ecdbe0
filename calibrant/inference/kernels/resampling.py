"""Choosing the ancestors of the next generation of particles.

Each scheme lays sorted points along the cumulative weights, and gives a particle a copy per point in its
stretch. Multinomial points are independent; stratified ones fall one in each equal interval; systematic ones
share their offset. Residual resampling keeps the whole part of each expected count, and draws the rest.

Continuous resampling (Malik and Pitt) sorts scalar particles and interpolates between neighbours, so that
the new particles are continuous functions of the old ones and of their weights, provided that particles in
one place have one weight. Guided particles do not, and two that crossed would shift their neighbours. So
averaged resampling takes the quantile function's mean over each equal interval, instead of its value at
one point, which is continuous whatever the weights.
"""

from typing import Any

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import log
from calibrant.inference.kernels.particle_random import uniform

SCHEMES = ("systematic", "stratified", "multinomial", "residual", "continuous", "averaged")
SYSTEMATIC, STRATIFIED, MULTINOMIAL, RESIDUAL, CONTINUOUS, AVERAGED = range(len(SCHEMES))
UNBIASED_SCHEMES = SCHEMES[:CONTINUOUS]


@helper
def _one_per_interval(ends: Any, key: int, stride: int, ancestors: Any, count: int) -> None:
    """For point k, in (k, k + 1), the number of `ends` below it. There is no branch to mispredict."""
    for k in range(count + 1):
        ancestors[k] = 0
    shared = uniform(key, 0)
    for i in range(count):
        whole = min(int(ends[i]), count)
        offset = uniform(key, whole) if stride else shared
        ancestors[np.uintp(min(whole + (offset < ends[i] - whole), count))] = i + 1
    reached = 0
    for k in range(count):
        reached = max(reached, ancestors[k])
        ancestors[k] = reached


@helper
def _multinomial(weights: Any, count: int, key: int, points: Any, ancestors: Any) -> None:
    """Fill `ancestors`, in rising order: sorted uniforms are the partial sums of exponentials."""
    draws, mass = len(ancestors), 0.0
    for k in range(draws):
        points[k] = -log(uniform(key, k))
    for k in range(1, draws):
        points[k] += points[k - 1]
    for i in range(count):
        mass += weights[i]
    scale = mass / (points[draws - 1] - log(uniform(key, draws)))
    i, reached = 0, weights[0]
    for k in range(draws):
        while reached < points[k] * scale and i < count - 1:
            i += 1
            reached += weights[i]
        ancestors[k] = i


@kernel
def choose(scheme: int, weights: Any, mass: float, count: int, key: int, work: Any, ancestors: Any) -> None:
    """Fill the first `count` of `ancestors`, which needs one place more. The weights are overwritten."""
    scale, placed = count / mass, 0
    if scheme in (SYSTEMATIC, STRATIFIED):
        reached = 0.0
        for i in range(count):
            reached += weights[i]
            work[i] = reached * scale
        _one_per_interval(work, key, scheme == STRATIFIED, ancestors, count)
        for k in range(count):
            ancestors[k] = min(ancestors[k], count - 1)
        return
    if scheme == RESIDUAL:
        for i in range(count):
            copies = min(int(weights[i] * scale), count - placed)
            weights[i] = max(weights[i] * scale - copies, 0.0)
            for k in range(placed, placed + copies):
                ancestors[k] = i
            placed += copies
    if placed < count:
        _multinomial(weights, count, key, work, ancestors[placed:count])


@kernel
def sort(values: Any, weights: Any, count: int, starts: Any, ordered: Any) -> None:
    """Write values, their weights and their places to the rows of `ordered`, by rising value.

    The values are dealt into `count` buckets, which leaves little for a Shell sort to do.
    """
    low, high = np.inf, -np.inf
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    scale = (count - 1) / (high - low) if 1e-300 < high - low < np.inf else 0.0
    buckets = ordered[3]
    for i in range(count + 1):
        starts[i] = 0
    for i in range(count):
        place = (values[i] - low) * scale
        buckets[i] = place if place > 0 else 0.0
        starts[int(buckets[i]) + 1] += 1
    fullest = 0
    for i in range(count):
        fullest = max(fullest, starts[i + 1])
        starts[i + 1] += starts[i]
    for i in range(count):
        slot = starts[int(buckets[i])]
        starts[int(buckets[i])] = slot + 1
        ordered[0, slot], ordered[2, slot] = values[i], i
    gap = fullest // 16
    while True:
        gap = gap // 3 + 1
        for i in range(gap, count):
            value, source, j = ordered[0, i], ordered[2, i], i
            while j >= gap and ordered[0, j - gap] > value:
                ordered[0, j], ordered[2, j] = ordered[0, j - gap], ordered[2, j - gap]
                j -= gap
            ordered[0, j], ordered[2, j] = value, source
        if gap == 1:
            break
    for i in range(count):
        ordered[1, i] = weights[int(ordered[2, i])]


@kernel
def interpolate(ordered: Any, mass: float, count: int, key: int, ancestors: Any, values: Any) -> None:
    """Invert, at systematic points, the distribution function that joins the middles of the sorted steps."""
    middles, reached, offset = ordered[3], 0.0, uniform(key, 0)
    for i in range(count):
        middles[i] = (reached + 0.5 * ordered[1, i]) * (count / mass)
        reached += ordered[1, i]
    _one_per_interval(middles, key, False, ancestors, count)
    for k in range(count):
        below, above = np.uintp(max(ancestors[k] - 1, 0)), np.uintp(min(ancestors[k], count - 1))
        share = min(max((k + offset - middles[below]) / (middles[above] - middles[below] + 1e-300), 0.0), 1.0)
        values[k] = ordered[0, below] + share * (ordered[0, above] - ordered[0, below])


@kernel
def average(ordered: Any, mass: float, count: int, ancestors: Any, values: Any) -> None:
    """The mean of the sorted particles' quantile function over each of `count` equal intervals."""
    areas, ends, origin = ordered[2], ordered[3], ordered[0, count // 2]
    reached = area = 0.0
    for k in range(count + 1):
        ancestors[k] = 0
    for i in range(count):
        share = ordered[1, i] * (count / mass)
        reached += share
        area += share * (ordered[0, i] - origin) if share else 0.0
        ends[i], areas[i] = reached, area
        ancestors[np.uintp(min(int(reached), count))] = i + 1
    passed, before = 0, 0.0
    for k in range(count):
        passed = max(passed, ancestors[k])
        last = np.uintp(min(passed, count - 1))
        upto = areas[last] - (ends[last] - (k + 1)) * (ordered[0, last] - origin)
        values[k], before = origin + (upto - before), upto


@kernel
def resample(
    scheme: int, cloud: Any, weights: Any, mass: float, count: int, key: int, work: Any, ancestors: Any
) -> None:
    """Replace the cloud by equally weighted particles. `work` has four rows as wide as the cloud.

    Vector states cannot be interpolated, so the continuous schemes only sort them by their first entry.
    """
    if scheme < CONTINUOUS:
        choose(scheme, weights, mass, count, key, work[0], ancestors)
    else:
        sort(cloud[0], weights, count, ancestors, work)
        if len(cloud) == 1:
            if scheme == AVERAGED:
                average(work, mass, count, ancestors, cloud[0])
            else:
                interpolate(work, mass, count, key, ancestors, cloud[0])
            return
        choose(np.intp(SYSTEMATIC), work[1], mass, count, key, work[0], ancestors)
        for k in range(count):
            ancestors[k] = int(work[2, ancestors[k]])
    inherit(cloud, ancestors, count, work[0])


@helper
def inherit(cloud: Any, ancestors: Any, count: int, spare: Any) -> None:
    for row in range(len(cloud)):
        for k in range(count):
            spare[k] = cloud[row, np.uintp(ancestors[k])]
        for k in range(count):
            cloud[row, k] = spare[k]
