"""Backward passes over the grid filter's history: the gradient, state probabilities and sampled paths."""

import math
from typing import Any

import numpy as np

from calibrant.inference.kernels.grid import (
    Lattice,
    band,
    count_branches,
    gaussian_row,
    inverse_volatility,
    weigh,
)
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
    sqrt,
    store,
    total,
    where,
)

SLOPES = ("mean", "mu", "spacing", "phi", "lever", "nu", "jump_prob", "jump_mean", "jump_scale")
_MEAN, _MU, _SPACING, _PHI, _LEVER, _NU, _JUMP_PROB, _JUMP_MEAN, _JUMP_SCALE = range(len(SLOPES))


@helper
def _add(slopes: Any, which: int, amount: Lanes) -> None:
    accumulate(slopes, which * WIDTH, amount)


@helper
def _pull_back(
    slopes: Any,
    y: float,
    nodes: Lanes,
    branch: int,
    lattice: Lattice,
    shocks: Any,
    by_log_density: Lanes,
    by_shock: Lanes,
    by_doubt: Lanes,
) -> None:
    """The adjoint of `weigh`, but for the constant `height`."""
    precision = inverse_volatility(nodes, lattice)
    if branch == len(shocks):
        z = (y - lattice.mean - lattice.jump_mean) * precision
        size = lattice.jump_scale * precision
        diffusive = 1.0 / (1.0 + size * size)
        by_z = (by_shock - by_log_density * z) * diffusive
        by_log_diffusive = (
            0.5 * by_log_density * (1.0 - z * z * diffusive) + (by_shock * z - by_doubt) * diffusive
        )
        by_size = -2.0 * by_log_diffusive * diffusive * size
        by_log_precision = by_log_density + by_z * z + by_size * size
        _add(slopes, _JUMP_PROB, by_log_density * (1.0 / (lattice.jump_prob * (1.0 - lattice.jump_prob))))
        _add(slopes, _JUMP_MEAN, -1.0 * by_z * precision)
        _add(slopes, _JUMP_SCALE, by_size * precision)
    else:
        z = (y - lattice.mean) * precision
        if math.isinf(lattice.nu):
            by_z = by_shock - by_log_density * z
        else:
            excess = lattice.nu - 2.0
            inverse = 1.0 / (excess + z * z)
            root = sqrt(inverse)
            bounded = z * root
            by_bounded = by_shock * shocks[branch, 1] + by_doubt * bounded * (2.0 * shocks[branch, 2])
            pull = by_log_density * (lattice.nu + 1.0) * z * inverse
            by_z = by_bounded * root * inverse * excess - pull
            by_nu = pull * z * (0.5 / excess) + 0.5 * by_log_density * log(excess * inverse)
            by_scale = by_shock * shocks[branch, 3] + by_doubt * bounded * shocks[branch, 4]
            _add(slopes, _NU, by_nu + bounded * (by_scale - 0.5 * by_bounded * inverse))
        by_log_precision = by_log_density + by_z * z
    _add(slopes, _MEAN, -1.0 * by_z * precision)
    _add(slopes, _MU, -0.5 * by_log_precision)
    _add(slopes, _SPACING, -0.5 * by_log_precision * nodes)


@helper
def _ahead(later: Any, position: int) -> Lanes:
    # `later` is zero for a full vector at each end.
    return load(later, min(max(position, 0), len(later) - WIDTH))


@kernel
def backward(
    y: Any, terms: Any, depth: float, lattice: Lattice, shocks: Any, history: Any, windows: Any, smooth: bool
) -> Any:
    """Turn the predicted weights in `history` into smoothed ones, or filtered ones, in place.

    Returns each date's jump probability and, when smoothing, the log-likelihood's slopes in `SLOPES`.
    """
    cutoff, capacity = math.exp(-depth), 0
    for t in range(len(windows)):
        capacity = max(capacity, windows[t, 1] + 3 * WIDTH)
    later, now = np.zeros(capacity), np.zeros(capacity)
    jumps, slopes = np.zeros(len(y)), np.zeros((len(SLOPES), WIDTH))
    for i in range(windows[len(y), 1]):
        later[WIDTH + i] = 1.0

    for t in range(len(y) - 1, -1, -1):
        first, size, at = windows[t, 0], windows[t, 1], windows[t, 2]
        scale, shift = math.exp(-terms[t]), first - windows[t + 1, 0] + WIDTH
        jumped = broadcast(0.0)
        for i in range(0, size, WIDTH):
            nodes, predicted = lane_numbers() + (first + i), load(history, at + i)
            ratio = broadcast(0.0)
            for branch in range(count_branches(y[t], lattice, shocks)):
                density, shock, doubt = weigh(y[t], nodes, branch, lattice, shocks)
                weight, mass = predicted * density * scale, broadcast(1.0)
                if not largest(weight) > cutoff:
                    continue
                if smooth:
                    variance = lattice.step_variance + lattice.lever**2 * doubt
                    move = (lattice.phi - 1.0) * nodes + lattice.lever * shock
                    centre, reach, offset = band(weight, move, variance, depth, cutoff)
                    middle, up, down, decay = gaussian_row(offset, variance)
                    above = below = where(weight > cutoff, middle, 0.0)
                    position = i + centre + shift
                    mass, moment, square = above * _ahead(later, position), broadcast(0.0), broadcast(0.0)
                    for step in range(1, reach + 1):
                        above, below = above * up, below * down
                        up, down = up * decay, down * decay
                        high, low = (
                            above * _ahead(later, position + step),
                            below * _ahead(later, position - step),
                        )
                        mass += high + low
                        moment += (high - low) * step
                        square += (high + low) * (step * step)
                    inverse = 1.0 / variance
                    by_move = weight * (moment - offset * mass) * inverse
                    spread = (square - 2.0 * offset * moment + offset * offset * mass) * inverse
                    by_variance = 0.5 * weight * (spread - mass) * inverse
                    _add(slopes, _PHI, by_move * nodes)
                    _add(slopes, _LEVER, by_move * shock + by_variance * doubt * (2.0 * lattice.lever))
                    if not math.isnan(y[t]):
                        by_shock, by_doubt = by_move * lattice.lever, by_variance * lattice.lever**2
                        _pull_back(
                            slopes, y[t], nodes, branch, lattice, shocks, weight * mass, by_shock, by_doubt
                        )
                ratio += where(weight > cutoff, density * scale * mass, 0.0)
                if branch == len(shocks):
                    jumped += weight * mass
            store(now, WIDTH + i, ratio)
            store(history, at + i, predicted * ratio)
        jumps[t] = lattice.jump_prob if math.isnan(y[t]) else total(jumped)
        now, later = later, now
        for i in range(WIDTH, min(windows[t + 1, 1] + WIDTH, capacity - WIDTH), WIDTH):
            store(now, i, 0.0)

    totals = np.empty(len(SLOPES))
    for which in range(len(SLOPES)):
        totals[which] = total(load(slopes, which * WIDTH))
    return jumps, totals


@kernel
def moments(lattice: Lattice, history: Any, windows: Any) -> Any:
    """By date: the means of the volatility, of its square, and of h to the powers one to four."""
    found = np.empty((6, len(windows)))
    for t in range(len(windows)):
        volatility = variance = first = second = third = fourth = broadcast(0.0)
        for i in range(0, windows[t, 1], WIDTH):
            weight = load(history, windows[t, 2] + i)
            h = lattice.mu + lattice.spacing * (lane_numbers() + (windows[t, 0] + i))
            sd, square = exp(0.5 * h), h * h
            volatility, variance = volatility + weight * sd, variance + weight * sd * sd
            first, second = first + weight * h, second + weight * square
            third, fourth = third + weight * square * h, fourth + weight * square * square
        for row, value in enumerate((volatility, variance, first, second, third, fourth)):
            found[row, t] = total(value)
    return found


@kernel
def sample_path(y: Any, lattice: Lattice, shocks: Any, history: Any, windows: Any, uniforms: Any) -> Any:
    """One path of h by backward sampling, from `uniforms` of shape (dates, 2).

    Each date's draw is from a lattice shifted at random, with the log predicted weights interpolated to it.
    That makes the path continuous, where the filter's own nodes would make it a staircase.
    """
    path, later = np.empty(len(y)), 0.0
    for t in range(len(y) - 1, -1, -1):
        first, size, at = windows[t, 0] + 1, windows[t, 1] - 2, windows[t, 2]
        u = uniforms[t, 0] - 0.5
        chances, mass = np.empty(size + WIDTH), broadcast(0.0)
        for i in range(0, size, WIDTH):
            nodes = lane_numbers() + (first + i + u)
            below, here = log(load(history, at + i) + 1e-300), log(load(history, at + i + 1) + 1e-300)
            above = log(load(history, at + i + 2) + 1e-300)
            predicted = exp(here + (0.5 * u) * (above - below) + (0.5 * u * u) * (above + below - 2.0 * here))
            chance = broadcast(0.0)
            for branch in range(count_branches(y[t], lattice, shocks)):
                density, shock, doubt = weigh(y[t], nodes, branch, lattice, shocks)
                if t + 1 < len(y):
                    variance = lattice.step_variance + lattice.lever**2 * doubt
                    miss = later - lattice.phi * nodes - lattice.lever * shock
                    density = density * exp(-0.5 * miss * miss / variance) / sqrt(variance)
                chance += density
            chance = where(lane_numbers() < size - i, predicted * chance, 0.0)
            store(chances, i, chance)
            mass += chance
        remaining, chosen = uniforms[t, 1] * total(mass) - chances[0], 0
        while remaining > 0 and chosen < size - 1:
            chosen += 1
            remaining -= chances[chosen]
        later = first + chosen + u
        path[t] = lattice.mu + lattice.spacing * later
    return path
