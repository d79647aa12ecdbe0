"""The grid filter: stochastic volatility's likelihood by quadrature over the log-variance h.

Node i of an endless lattice stands for h = mu + spacing * i. The spacing is at most the sd of one step of h,
which makes the trapezoid rule exact to about 1e-8 a date. Only a window of nodes is held: those whose
predicted weight exceeds exp(-depth). It follows the data, so no output depends on a later date.

Given h and today's return, tomorrow's node is normal on each *branch*: the diffusion (one branch, or a
few for the scale of a Student error), and the jump. Eight nodes at a time spread their weight over a band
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
    broadcast,
    exp,
    lane_numbers,
    largest,
    load,
    log,
    smallest,
    sqrt,
    store,
    total,
    where,
)

FINISHED, TOO_SHALLOW, OUT_OF_ROOM = 0, 1, 2
DEPTH, FIRST_NODE, LOW_LIFT, HIGH_LIFT, HEADER = range(5)
"""A state is these four numbers, and then the window's predicted weights."""

_LOG_TOLERANCE = math.log(1e-6)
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

    `shocks` has a row per diffusion branch: its share, and for Student errors its chi-distributed scale.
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
    shock = z * shocks[branch, 1] / sqrt(spread)
    return (lattice.height * shocks[branch, 0]) * precision * tail, shock, broadcast(0.0)


@helper
def band(weight: Lanes, move: Lanes, variance: Lanes, depth: float, cutoff: float) -> tuple[int, int, Lanes]:
    """The moves worth making from eight nodes: their centre, their reach, and each mean move from the centre."""
    live = weight > cutoff
    least, most = smallest(where(live, move, np.inf)), largest(where(live, move, -np.inf))
    centre = math.floor(0.5 * (least + most) + 0.5)
    room = 2.0 * largest(variance) * max(depth + log(largest(weight)), 0.0)
    reach = int(math.sqrt(room) + max(most - centre, centre - least))
    return centre, reach, where(live, move - centre, 0.0)


@helper
def gaussian_row(offset: Lanes, variance: Lanes, uniform: bool) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """N(0; offset, variance), the ratios to the next values up and down, and the ratio of ratios."""
    if uniform:
        shared = 1.0 / largest(variance)
        precision, root, decay = broadcast(shared), broadcast(math.sqrt(shared)), broadcast(exp(-shared))
    else:
        precision = 1.0 / variance
        root, decay = sqrt(precision), exp(0.0 - precision)
    up = exp((offset - 0.5) * precision)
    return exp(-0.5 * offset * offset * precision) * root * (1 / _ROOT_2_PI), up, decay / up, decay


@helper
def _deposit(scratch: Any, stride: int, position: int, weight: Lanes) -> None:
    # One row per position modulo eight, so that no load straddles a recent store.
    index = (position & (WIDTH - 1)) * stride + position
    store(scratch, index, load(scratch, index) + weight)


@kernel
def forward(
    y: Any, state: Any, lattice: Lattice, shocks: Any, capacity: int, history: Any, windows: Any
) -> Any:
    """Filter y from `state`. Returns a status, the number of dates done, their terms, and the next state.

    Unless `windows` is empty, row t gets (first node, size, start in `history`) of date t's predicted weights.
    """
    depth, first, size = state[DEPTH], int(state[FIRST_NODE]), len(state) - HEADER
    low_lift, high_lift, cutoff = state[LOW_LIFT], state[HIGH_LIFT], math.exp(-state[DEPTH])
    stride = capacity + 2 * WIDTH - 1
    weights, scratch = np.zeros(capacity + 2 * WIDTH), np.zeros(WIDTH * (stride + 1))
    branches = np.empty((len(shocks) + 1, 3, capacity))
    terms = np.zeros(len(y))
    at, used = 0, 0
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

        least, most, widest = broadcast(np.inf), broadcast(-np.inf), broadcast(0.0)
        for branch in range(count):
            row = 3 * branch * capacity
            for i in range(0, size, WIDTH):
                live = load(branches, row + i) * scale > cutoff
                move, variance = load(branches, row + capacity + i), load(branches, row + 2 * capacity + i)
                least = where(live, where(move < least, move, least), least)
                most = where(live, where(move > most, move, most), most)
                widest = where(variance > widest, variance, widest)
        margin = math.sqrt(2.0 * depth * largest(widest)) + 3.0
        if not size + largest(most) - smallest(least) + 2 * margin + 2 * WIDTH < capacity:
            return OUT_OF_ROOM, t, terms, state
        origin = math.floor(smallest(least) - margin)

        lowest, highest = capacity, 0
        for branch in range(count):
            row, uniform = 3 * branch * capacity, branch < len(shocks)
            for i in range(0, size, WIDTH):
                weight, variance = load(branches, row + i) * scale, load(branches, row + 2 * capacity + i)
                if not largest(weight) > cutoff:
                    continue
                centre, reach, offset = band(
                    weight, load(branches, row + capacity + i), variance, depth, cutoff
                )
                middle, up, down, decay = gaussian_row(offset, variance, uniform)
                above = below = where(weight > cutoff, weight, 0.0) * middle
                position = i + centre - origin
                _deposit(scratch, stride, position, above)
                for step in range(1, reach + 1):
                    above, below = above * up, below * down
                    up, down = up * decay, down * decay
                    _deposit(scratch, stride, position + step, above)
                    _deposit(scratch, stride, position - step, below)
                lowest, highest = min(lowest, position - reach), max(highest, position + reach + WIDTH - 1)

        for i in range(lowest, highest + 1, WIDTH):
            gathered = broadcast(0.0)
            for lane in range(WIDTH):
                gathered += load(scratch, lane * stride + i)
                store(scratch, lane * stride + i, 0.0)
            store(weights, i, gathered)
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
