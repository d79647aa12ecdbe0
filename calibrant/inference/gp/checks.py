"""Checks on what a GP is given."""

from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.gp.factor import Noise
from calibrant.inference.gp.kernel import column_spread

_SAME_INPUT = 1e-9
"""In sds of each column."""
_SAME_OUTPUT = 1e-6
"""As a share of the largest output."""


def as_points(values: Any, columns: int | None = None) -> Array:
    """Finite inputs, a row per point. A flat array is one column, or one point if `columns` is more."""
    points = as_floats(values, "The inputs")
    if points.ndim < 2:
        points = points.reshape((-1, 1) if columns in (None, 1) else (1, -1))
    if points.ndim != 2 or not points.shape[1] or columns not in (None, points.shape[1]):
        raise InputError(
            f"The inputs must have a row per point and {columns or 'one or more'} column(s), "
            f"not shape {np.shape(values)}."
        )
    if np.count_nonzero(np.isfinite(points)) < points.size:
        raise InputError(
            f"The inputs are missing or infinite in row {np.argwhere(~np.isfinite(points))[0, 0]}."
        )
    return points


def as_rows(inputs: Any, y: Any, noise: Any, columns: int | None = None) -> tuple[Array, Array, Noise]:
    """Training rows: inputs, one finite output or several for each, and noise variances."""
    inputs, y, noise = (
        as_points(inputs, columns),
        np.atleast_1d(as_floats(y, "y")),
        as_floats(noise, "The noise"),
    )
    if y.ndim > 2 or len(y) != len(inputs) or not y.size:
        raise InputError(f"y must have a row for each of the {len(inputs):,} inputs, not shape {y.shape}.")
    if not np.isfinite(y).all():
        raise InputError(f"y is missing or infinite in row {np.argwhere(~np.isfinite(y))[0, 0]}.")
    if noise.shape not in ((), y.shape[:1]) or not ((noise >= 0) & (noise < np.inf)).all():
        raise InputError("The noise must be finite and not negative: one number, or one for each row.")
    return inputs, y, noise if noise.ndim else float(noise)


def as_weights(values: Any, outputs: int) -> Array:
    weights = as_floats(values, "The weights")
    if weights.shape != (outputs,) or not np.isfinite(weights).all():
        raise InputError(f"There must be a finite weight for each of the {outputs} outputs.")
    return weights


def refuse_conflicts(inputs: Array, y: Array, noise: Noise) -> None:
    """Refuse rows without noise that give one input two values. A GP pools noisy duplicates by itself."""
    exact = np.flatnonzero(np.broadcast_to(np.equal(noise, 0), len(inputs)))
    if len(exact) < 2:
        return
    from scipy.spatial import KDTree

    scaled = inputs[exact] / column_spread(inputs)
    distances, neighbours = KDTree(scaled).query(scaled, k=2, distance_upper_bound=_SAME_INPUT)
    for found, neighbour in zip(np.isfinite(distances.T), neighbours.T, strict=True):
        first, second = exact[found], exact[neighbour[found]]
        clashes = np.argwhere(np.abs(y[first] - y[second]) > _SAME_OUTPUT * np.abs(y).max(axis=0))
        if len(clashes):
            one, other = sorted((first[clashes[0, 0]], second[clashes[0, 0]]))
            raise InputError(
                f"Rows {one} and {other} have no noise and the same input, {inputs[one].tolist()}, but "
                f"different values, {y[one]} and {y[other]}; drop one or allow noise."
            )
