"""The grid filter: stochastic volatility's likelihood by quadrature over the log-variance h.

Node i of an endless lattice stands for h = mu + spacing * i. The spacing is at most the sd of one step of h,
which makes the trapezoid rule exact to about 1e-8 a date. Only a window of nodes is held: those whose
predicted weight exceeds exp(-depth). It follows the data, so no output depends on a later date.

Given h and today's return, tomorrow's node is normal on each *branch*: the diffusion (one branch, or two
for the scale of a Student error), and the jump. Eight nodes at a time spread their weight over a band
by a running product, at two exponentials per node.

A crash can make the discarded tail matter. The filter tracks how much the data have lifted each edge
of the window, and stops when that passes a tolerance, so that the caller can run it deeper.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import (
    WIDTH,
    Lanes,
    accumulate,
    broadcast,
    exp,
    lane_numbers,
    largest,
    load,
    log,
    smallest,
    sqrt,
    stagger,
    store,
    total,
    where,
)

FINISHED, TOO_SHALLOW, OUT_OF_ROOM = 0, 1, 2
DEPTH, FIRST_NODE, LOW_LIFT, HIGH_LIFT, HEADER = range(5)
"""A state is these four numbers, and then the window's predicted weights."""

_LOG_TOLERANCE = math.log(1e-6)
_LONGEST_MOVE = 2**24
_ROOT_2_PI = math.sqrt(2 * math.pi)


class Lattice(NamedTuple):
    """The model in node units: from node i, with shock e, the next node is N(phi i + lever e, step_variance)."""

    mean: float
    mu: float
    spacing: float
    phi: float
    lever: float
    step_variance: float
    nu: float
    height: float
    """The error's density at zero, times the probability of no jump."""
    jump_prob: float
    jump_mean: float
    jump_scale: float


@helper
def count_branches(y: float, lattice: Lattice, shocks: Any) -> int:
    return 1 if math.isnan(y) else len(shocks) + (lattice.jump_prob > 0)


@helper
def inverse_volatility(nodes: Lanes, lattice: Lattice) -> Lanes:
    half = -0.5 * lattice.mu - (0.5 * lattice.spacing) * nodes
    return exp(where(half > 150.0, 150.0, where(half < -150.0, -150.0, half)))


@helper
def weigh(y: float, nodes: Lanes, branch: int, lattice: Lattice, shocks: Any) -> tuple[Lanes, Lanes, Lanes]:
    """On one branch: the density of y, and the mean and variance of the Gaussian shock e given y.

    Given y, the Gaussian part of a Student shock has a chi-distributed scale. `shocks` has a row per diffusion
    branch: its share, the mean and variance of that scale on it, and their slopes in nu.
    """
    if math.isnan(y):
        return broadcast(1.0), broadcast(0.0), broadcast(1.0)
    precision = inverse_volatility(nodes, lattice)
    if branch == len(shocks):
        z = (y - lattice.mean - lattice.jump_mean) * precision
        size = lattice.jump_scale * precision
        diffusive = 1.0 / (1.0 + size * size)
        density = (
            (lattice.jump_prob / _ROOT_2_PI) * precision * sqrt(diffusive) * exp(-0.5 * z * z * diffusive)
        )
        return density, z * diffusive, 1.0 - diffusive
    z = (y - lattice.mean) * precision
    if math.isinf(lattice.nu):
        return lattice.height * precision * exp(-0.5 * z * z), z, broadcast(0.0)
    spread = (lattice.nu - 2.0) + z * z
    tail = exp((-0.5 * (lattice.nu + 1.0)) * log(spread * (1.0 / (lattice.nu - 2.0))))
    bounded = z / sqrt(spread)
    density = (lattice.height * shocks[branch, 0]) * precision * tail
    return density, bounded * shocks[branch, 1], bounded * bounded * shocks[branch, 2]


@helper
def band(weight: Lanes, move: Lanes, variance: Lanes, depth: float, cutoff: float) -> tuple[int, int, Lanes]:
    """The moves worth making from eight nodes: their centre, their reach, and each mean move from the centre."""
    live = weight > cutoff
    least, most = smallest(where(live, move, np.inf)), largest(where(live, move, -np.inf))
    centre = math.floor(0.5 * (least + most) + 0.5)
    reach, slack = WIDTH, 1.5 - 0.5 * (most - least)
    if not (slack > -WIDTH and (reach + slack) ** 2 > 2.0 * depth * largest(variance)):
        needed = math.sqrt(2.0 * largest(variance * (depth + log(weight + cutoff)))) - slack
        reach = WIDTH * math.ceil(max(needed, 1.0) / WIDTH) if needed < _LONGEST_MOVE else _LONGEST_MOVE
    return centre, reach, where(live, move - centre, 0.0)


@helper
def gaussian_row(offset: Lanes, variance: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """N(0; offset, variance), the ratios to the next values up and down, and the ratio of ratios."""
    if largest(variance) == 1.0:
        precision = root = broadcast(1.0)
        decay = broadcast(math.exp(-1.0))
    else:
        precision = 1.0 / variance
        root, decay = sqrt(precision), exp(0.0 - precision)
    up = exp((offset - 0.5) * precision)
    return exp(-0.5 * offset * offset * precision) * root * (1 / _ROOT_2_PI), up, decay / up, decay


@helper
def _eight_terms(first: Lanes, ratio: Lanes, decay: Lanes) -> tuple[tuple[Lanes, ...], Lanes, Lanes]:
    """Eight values along a Gaussian row, and then the next value and its ratio."""
    decay2 = decay * decay
    decay4 = decay2 * decay2
    second = first * ratio
    stride = ratio * ratio * decay
    third, fourth = first * stride, second * (stride * decay2)
    stride = stride * decay4
    fifth, sixth = third * stride, fourth * (stride * decay2)
    stride = stride * decay4
    seventh, eighth = fifth * stride, sixth * (stride * decay2)
    terms = (first, second, third, fourth, fifth, sixth, seventh, eighth)
    return terms, seventh * (stride * decay4), ratio * (decay4 * decay4)


@helper
def _spread(
    target: Any, position: int, reach: int, middle: Lanes, up: Lanes, down: Lanes, decay: Lanes
) -> None:
    """Add eight nodes' Gaussian rows to `target`, each centred one place after the last."""
    above, below, down = middle, middle * down, down * decay
    rising, above, up = _eight_terms(above, up, decay)
    falling, below, down = _eight_terms(below, down, decay)
    (centre, high), (low, spill) = stagger(rising), stagger(falling[::-1])
    accumulate(target, position, centre + spill)
    for distance in range(WIDTH, reach, WIDTH):
        rising, above, up = _eight_terms(above, up, decay)
        falling, below, down = _eight_terms(below, down, decay)
        (near, next_high), (next_low, spill) = stagger(rising), stagger(falling[::-1])
        accumulate(target, position + distance, high + near)
        accumulate(target, position - distance, low + spill)
        high, low = next_high, next_low
    accumulate(target, position + reach, high + above)
    accumulate(target, position - reach, low)


@helper
def _pack(rows: Any, block: int, values: tuple[Lanes, ...]) -> None:
    for part in range(4):
        store(rows, (4 * block + part) * WIDTH, values[part])


@helper
def _unpack(rows: Any, block: int) -> tuple[Lanes, ...]:
    at = 4 * block * WIDTH
    return load(rows, at), load(rows, at + WIDTH), load(rows, at + 2 * WIDTH), load(rows, at + 3 * WIDTH)


@kernel
def forward(
    y: Any, state: Any, lattice: Lattice, shocks: Any, capacity: int, history: Any, windows: Any
) -> Any:
    """Filter y from `state`. Returns a status, the number of dates done, their terms, and the next state.

    Unless `windows` is empty, row t gets (first node, size, start in `history`) of date t's predicted weights.
    """
    depth, first, size = state[DEPTH], int(state[FIRST_NODE]), len(state) - HEADER
    low_lift, high_lift, cutoff = state[LOW_LIFT], state[HIGH_LIFT], math.exp(-state[DEPTH])
    weights, ahead = np.zeros(capacity + WIDTH), np.zeros(capacity + WIDTH)
    branches = np.empty((len(shocks) + 1, 3, capacity))
    places = np.empty((len(branches) * capacity // WIDTH, 2), np.int64)
    rows, terms = np.empty((len(places), 4, WIDTH)), np.zeros(len(y))
    at, used, filled_from, filled_to = 0, 0, 0, size
    for i in range(size):
        weights[i] = state[HEADER + i]

    for t in range(len(y) + 1):
        store(weights, at + size, 0.0)
        if len(windows):
            if used + size + WIDTH > len(history):
                return OUT_OF_ROOM, t, terms, state
            windows[t, 0], windows[t, 1], windows[t, 2] = first, size, used
            for i in range(0, size, WIDTH):
                store(history, used + i, load(weights, at + i))
            used += (size + WIDTH - 1) // WIDTH * WIDTH
        if t == len(y):
            break

        count, mass = count_branches(y[t], lattice, shocks), broadcast(0.0)
        low_edge = high_edge = 0.0
        for branch in range(count):
            row = 3 * branch * capacity
            for i in range(0, size, WIDTH):
                nodes = lane_numbers() + (first + i)
                density, shock, doubt = weigh(y[t], nodes, branch, lattice, shocks)
                joint = load(weights, at + i) * density
                mass += joint
                store(branches, row + i, joint)
                store(branches, row + capacity + i, (lattice.phi - 1.0) * nodes + lattice.lever * shock)
                store(branches, row + 2 * capacity + i, lattice.step_variance + lattice.lever**2 * doubt)
            low_edge += branches[branch, 0, 0]
            high_edge += branches[branch, 0, size - 1]
        evidence = total(mass)
        if not 1e-300 < evidence < np.inf:
            return TOO_SHALLOW, t, terms, state
        scale = 1.0 / evidence
        low_lift = max(abs(lattice.phi) * low_lift + log(low_edge * scale / weights[at] + 1e-300), 0.0)
        high_lift = max(
            abs(lattice.phi) * high_lift + log(high_edge * scale / weights[at + size - 1] + 1e-300), 0.0
        )
        if max(low_lift, high_lift) > depth + _LOG_TOLERANCE:
            return TOO_SHALLOW, t, terms, state
        if not math.isnan(y[t]):
            terms[t] = log(evidence)

        # Three short loops overlap in the processor, where one long one would wait on itself.
        origin, lowest, highest, blocks = (size - capacity) // 2, capacity, 0, 0
        for branch in range(count):
            row = 3 * branch * capacity
            for i in range(0, size, WIDTH):
                weight, variance = load(branches, row + i) * scale, load(branches, row + 2 * capacity + i)
                if largest(weight) > cutoff:
                    centre, reach, offset = band(
                        weight, load(branches, row + capacity + i), variance, depth, cutoff
                    )
                    position = i + centre - origin
                    lowest, highest = (
                        min(lowest, position - reach),
                        max(highest, position + reach + WIDTH - 1),
                    )
                    places[blocks, 0], places[blocks, 1] = position, reach
                    _pack(rows, blocks, (where(weight > cutoff, weight, 0.0), offset, variance, variance))
                    blocks += 1
        if lowest < 0 or highest >= capacity:
            return OUT_OF_ROOM, t, terms, state
        for block in range(blocks):
            weight, offset, variance, _ = _unpack(rows, block)
            middle, up, down, decay = gaussian_row(offset, variance)
            _pack(rows, block, (weight * middle, up, down, decay))
        for block in range(blocks):
            middle, up, down, decay = _unpack(rows, block)
            _spread(ahead, places[block, 0], places[block, 1], middle, up, down, decay)

        for i in range(filled_from, filled_to + 1, WIDTH):
            store(weights, i, 0.0)
        weights, ahead, filled_from, filled_to = ahead, weights, lowest, highest
        while lowest < highest and not weights[lowest] > cutoff:
            lowest += 1
        while lowest < highest and not weights[highest] > cutoff:
            highest -= 1
        first, at, size = first + origin + lowest, lowest, highest - lowest + 1

    final = np.empty(HEADER + size)
    final[DEPTH], final[FIRST_NODE], final[LOW_LIFT], final[HIGH_LIFT] = depth, first, low_lift, high_lift
    for i in range(size):
        final[HEADER + i] = weights[at + i]
    return FINISHED, len(y), terms, final
