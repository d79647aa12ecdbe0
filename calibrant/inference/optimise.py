"""Maximising a log-density in a box, and its curvature there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.objective import ValueAndGradient


class Optimum(NamedTuple):
    free: Array
    value: float
    converged: bool


class _JoinedEarlierSearch(Exception):
    pass


def maximise(
    function: ValueAndGradient, starts: Sequence[Array], limits: Array, observations: int
) -> Optimum:
    """The best of the searches from `starts`. One that runs into an earlier optimum stops there."""
    found: list[Optimum] = []
    for start in starts:
        try:
            found.append(_climb(function, start, limits, observations, found))
        except _JoinedEarlierSearch:
            continue
    best = max(found, key=lambda optimum: optimum.value)
    if not np.isfinite(best.value):
        raise InputError(
            "The model gives these data no probability at any start; check its priors and fixed values."
        )
    return best


def _climb(
    function: ValueAndGradient, start: Array, limits: Array, observations: int, found: list[Optimum]
) -> Optimum:
    # In these coordinates the curvature is of order one, as L-BFGS assumes at first.
    stretch = np.sqrt(max(observations, 10) / 10)
    best_value, best_free, best_slope = -np.inf, start, np.zeros_like(start)

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best_value, best_free, best_slope
        free = np.clip(x / stretch, limits[0], limits[1])
        value, slope = function(free)
        if value > best_value:
            best_value, best_free, best_slope = value, free, slope
            if any(
                0 <= other.value - value < 0.5 and np.abs(other.free - free).max() < 0.05 for other in found
            ):
                raise _JoinedEarlierSearch
        if value == -np.inf:
            # A finite wall, which the line search can step back from.
            return (1e3 - best_value if np.isfinite(best_value) else 0.0), slope
        return -value, -slope / stretch

    # The relative test of L-BFGS-B would depend on the data's unit, so only the gradient stops it.
    options = {"gtol": 1e-5, "ftol": 1e-14, "maxcor": 30, "maxiter": 1000}
    bounds = optimize.Bounds(*(limits * stretch))
    for _ in range(4):
        before = best_value
        optimize.minimize(
            loss, best_free * stretch, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        step = np.clip(best_free + best_slope, limits[0], limits[1]) - best_free
        if np.abs(np.where(step == 0, 0.0, best_slope)).max() < 1e-2 * stretch or best_value - before < 1e-6:
            return Optimum(best_free, best_value, bool(np.isfinite(best_value)))
    return Optimum(best_free, best_value, False)


def curvature(
    function: ValueAndGradient, free: Array, moving: Array | None = None, step: float = 1e-4
) -> Array:
    """Minus the Hessian in the coordinates `moving`, by central differences of the gradient."""
    coordinates = np.arange(len(free)) if moving is None else np.flatnonzero(moving)
    rows = np.empty((len(coordinates), len(coordinates)))
    for row, coordinate in zip(rows, coordinates, strict=True):
        shift = np.zeros_like(free)
        shift[coordinate] = step
        row[:] = (function(free - shift)[1] - function(free + shift)[1])[coordinates] / (2 * step)
    return (rows + rows.T) / 2
