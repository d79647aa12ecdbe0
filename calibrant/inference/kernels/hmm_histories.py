"""Passes over the regime histories of a switching autoregression, at a cost linear in their number.

With K regimes and p lags, a history is (s[t - p], ..., s[t]) as digits, oldest first, and its group is its last
p digits. A date's histories each extend one group of the date before, and merge K at a time into its own.

One outlier can make a history less likely than any float, and later lags can bring it back. So a group's
probability is mass * exp(offset), where the offset follows the best path into the group. Nothing that matters
underflows, and no exponential waits for another.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm_emissions import HALF_LOG_TWO_PI
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    exp,
    largest,
    load,
    log,
    store,
    total,
    where,
)

LONGEST_STRIDE = 64
"""A mass grows at most K-fold a date, so it cannot overflow in this many."""
_NEVER = -1e300


class Forward(NamedTuple):
    """Groups are padded to whole lanes. `terms` and `log_groups` are filled only where a stride ends."""

    terms: Array
    """The log predictive density of the stride, and zero on other dates."""
    log_groups: Array
    """Filtered log-probabilities, shape (dates, groups)."""
    origins: Array
    """The odds of the oldest regime given the group, shape (dates, regimes, groups)."""


@kernel
def whiten(y: Array, ar: Array, edges: Array) -> Array:
    """y[t] - sum_i ar[i - 1] y[t - i], or NaN unless the lags are all present in the same sequence."""
    whitened = y.copy()
    for lag in range(1, len(ar) + 1):
        later = whitened[lag:]
        for t in range(len(later)):
            later[t] -= ar[lag - 1] * y[t]
    for first in edges[:-1]:
        for t in range(first, min(first + len(ar), len(y))):
            whitened[t] = np.nan
    return whitened


@helper
def _of_parents(values: Array, first: int, rank: Lanes) -> Lanes:
    """values[first + rank], where eight neighbouring histories have at most four parents."""
    low = where(rank < 0.5, values[np.uint64(first)], values[np.uint64(first + 1)])
    return where(
        rank < 1.5, low, where(rank < 2.5, values[np.uint64(first + 2)], values[np.uint64(first + 3)])
    )


@helper
def _normalise(offset: Array, mass: Array, groups: int, width: int) -> float:
    """Move the masses into the offsets, and take out the log of their total, which is returned."""
    for group in range(groups, width):
        offset[group] = _NEVER
    top, weight = broadcast(_NEVER), broadcast(0.0)
    for at in range(0, width, WIDTH):
        logs = load(offset, at) + log(load(mass, at))
        top = where(logs > top, logs, top)
        store(offset, at, logs)
    peak = largest(top)
    for at in range(0, width, WIDTH):
        weight += exp(load(offset, at) - peak)
    removed = peak + log(total(weight))
    for at in range(0, width, WIDTH):
        store(offset, at, where(load(offset, at) > _NEVER, load(offset, at) - removed, _NEVER))
        store(mass, at, 1.0)
    return removed if peak > _NEVER else -np.inf


@kernel
def forward(
    whitened: Array,
    mean: Array,
    ar: Array,
    sd: Array,
    starts: Array,
    transition: Array,
    edges: Array,
    stride: int,
) -> Forward:
    """The first sequence's first history has the law `starts[0]`, and the other sequences' `starts[1]`."""
    size, dates, groups = len(mean), len(whitened), starts.shape[1] // len(mean)
    width = -(-groups // WIDTH) * WIDTH
    cells = size * width
    centre, precision, peak, rank = np.zeros(cells), np.zeros(cells), np.zeros(cells), np.zeros(cells)
    # Rows: the log-probabilities of the two starts, and of each history's last move.
    log_entries, parents = np.zeros((3, cells)), np.zeros(cells // WIDTH, np.int64)
    for history in range(size * groups):
        at, parent, now = history // groups * width + history % groups, history // size, history % size
        if at % WIDTH == 0:
            parents[at // WIDTH] = parent
        rank[at], centre[at], digits = parent - parents[at // WIDTH], mean[now], parent
        for weight in ar:
            centre[at] -= weight * mean[digits % size]
            digits //= size
        precision[at], peak[at] = math.sqrt(0.5) / sd[now], -math.log(sd[now]) - HALF_LOG_TWO_PI
        for row, chance in enumerate(
            (starts[0, history], starts[1, history], transition[parent % size, now])
        ):
            log_entries[row, at] = max(math.log(chance), _NEVER)

    terms, log_groups, origins = np.zeros(dates), np.empty((dates, width)), np.empty((dates, size, width))
    offset, mass = np.empty(width + WIDTH), np.empty(width + WIDTH)
    scores, carried = np.empty(cells), np.empty(cells)
    for sequence in range(len(edges) - 1):
        for at in range(0, len(offset), WIDTH):
            store(offset, at, 0.0)
            store(mass, at, 1.0)
        entry, left = min(sequence, 1) * cells, stride
        for t in range(edges[sequence], edges[sequence + 1]):
            value, row = whitened[np.uint64(t)], t * cells
            for block in range(len(parents)):
                at, first = block * WIDTH, parents[np.uint64(block)]
                score, ranks = load(log_entries, entry + at), load(rank, at)
                if value == value:
                    z = (value - load(centre, at)) * load(precision, at)
                    score += load(peak, at) - z * z
                store(scores, at, score + _of_parents(offset, first, ranks))
                store(carried, at, _of_parents(mass, first, ranks))
            for group in range(0, width, WIDTH):
                if size == 2:
                    # The better of two needs no exponential.
                    top, other = load(scores, group), load(scores, width + group)
                    behind, lead = other > top, top - other
                    ratio = exp(where(behind, lead, 0.0 - lead))
                    odds = load(carried, group) * where(behind, ratio, 1.0)
                    rest = load(carried, width + group) * where(behind, 1.0, ratio)
                    store(origins, row + group, odds)
                    store(origins, row + width + group, rest)
                    top, merged = where(behind, other, top), odds + rest
                else:
                    top, merged = load(scores, group), broadcast(0.0)
                    for oldest in range(1, size):
                        other = load(scores, oldest * width + group)
                        top = where(other > top, other, top)
                    for oldest in range(size):
                        at = oldest * width + group
                        odds = load(carried, at) * exp(load(scores, at) - top)
                        store(origins, row + at, odds)
                        merged += odds
                store(offset, group, top)
                store(mass, group, merged)
            entry, left = 2 * cells, left - 1
            if left == 0 or t == edges[sequence + 1] - 1:
                terms[t], left = _normalise(offset, mass, groups, width), stride
                for at in range(0, width, WIDTH):
                    store(log_groups, t * width + at, load(offset, at))
    return Forward(terms, log_groups, origins)


@kernel
def smooth(passed: Forward, edges: Array, rows: Array) -> Array:
    """Each history's probability given all the data, in its row of `rows`, with a column per date."""
    dates, size, _ = passed.origins.shape
    origins, groups = passed.origins, len(rows) // size
    weights, later, histories = np.empty((len(rows), dates)), np.empty(groups), np.empty(len(rows))
    for sequence in range(len(edges) - 1):
        for group in range(groups):
            later[group] = math.exp(passed.log_groups[edges[sequence + 1] - 1, group])
        for t in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
            for group in range(groups):
                odds = 1e-300
                for oldest in range(size):
                    odds += origins[t, oldest, group]
                for oldest in range(size):
                    histories[oldest * groups + group] = later[group] * (origins[t, oldest, group] / odds)
            for parent in range(groups):
                later[parent] = 0.0
                for history in range(parent * size, (parent + 1) * size):
                    weights[rows[history], t] = histories[history]
                    later[parent] += histories[history]
    return weights


@kernel
def newest_first(size: int, lags: int) -> Array:
    """Each history's number with its digits reversed."""
    numbers = np.zeros(size ** (lags + 1), np.int64)
    for history in range(len(numbers)):
        digits = history
        for _ in range(lags + 1):
            numbers[history] = numbers[history] * size + digits % size
            digits //= size
    return numbers
