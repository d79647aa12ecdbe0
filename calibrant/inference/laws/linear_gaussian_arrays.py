"""From the fields of a LinearGaussian, however written, to the arrays its kernels take, and back."""

from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_step import System

MOST_VARIABLES = 500
MOST_STORED_VALUES = 500_000_000


def read_system(law: Any) -> System:
    """The six system arrays, each with a leading time axis."""
    design, transition = law.design, law.transition
    m = _axis(design, -1) or _axis(transition, -1) or _axis(law.state_cov, -1) or 1
    p = _axis(design, -2) or m
    if m + p > MOST_VARIABLES:
        raise InputError(f"The model has {m} states and {p} series; the limit is {MOST_VARIABLES} in all.")
    return System(
        read_field("design", design, (p, m)),
        read_field("observation_intercept", law.observation_intercept, (p,)),
        read_field("observation_cov", law.observation_cov, (p, p)),
        read_field("transition", transition, (m, m)),
        read_field("state_intercept", law.state_intercept, (m,)),
        read_field("state_cov", law.state_cov, (m, m)),
    )


def _axis(matrix: Any, axis: int) -> int:
    return matrix.shape[axis] if getattr(matrix, "ndim", 0) > 1 else 0


def read_field(name: str, given: Any, shape: tuple[int, ...], by_date: bool = True) -> Array:
    """An array of shape (dates, *shape). A number fills a vector, or the diagonal of a matrix."""
    array, rank = np.array(given, np.float64, order="C", ndmin=len(shape) + 1), getattr(given, "ndim", 0)
    if rank == 0:
        if array.shape[1:] == shape:
            return array
        return array * (np.ones(shape) if len(shape) == 1 else np.eye(shape[0], shape[1]))
    if array.shape[1:] != shape or not len(shape) <= rank <= len(shape) + by_date or not array.size:
        dated = f" or (dates, {', '.join(map(str, shape))})" if by_date else ""
        raise InputError(f"{name} must be a number or have shape {shape}{dated}, not {given.shape}.")
    return array


def shaped_like(given: Any, slope: Array) -> Any:
    """The gradient for a field as it was written, from that for `read_field`'s array."""
    rank = getattr(given, "ndim", 0)
    if rank:
        return slope if rank == slope.ndim else slope[0]
    if slope.size == 1:
        return slope.item()
    return float(slope[0].trace() if slope.ndim == 3 else slope.sum())


def on_date(system: System, date: int) -> System:
    """The constant system that holds on `date`."""
    return System(*(array if len(array) == 1 else array[min(date, len(array) - 1)][None] for array in system))


def over_draws(system: System, fields: dict[str, Array], start: int, dates: int) -> System:
    """Arrays of shape (draws, dates, ...) from date `start`: of `fields`, by draw, and otherwise of `system`."""
    arrays = []
    for name, own in zip(System._fields, system, strict=True):
        shape, array = own.shape[1:], fields.get(name, own[None])
        if array.ndim == 1:
            array = np.multiply.outer(array, np.ones(shape) if len(shape) == 1 else np.eye(*shape))
        array = array.reshape(len(array), -1, *shape)
        first = start if array.shape[1] > dates else 0
        arrays.append(array.take(first + np.arange(dates), axis=1, mode="clip"))
    return System(*arrays)


def uncovered(system: System, dates: int, steps: int = 0) -> str | None:
    """The name of a time-varying array too short for `dates` observations or `steps` transitions."""
    for position, array in enumerate(system):
        if 1 < len(array) < (dates if position < 3 else steps):
            return System._fields[position]
    return None


def check_storage(dates: int, per_date: int) -> None:
    if dates * per_date > MOST_STORED_VALUES:
        raise InputError(
            f"{dates:,} dates of this model need {dates * per_date * 8e-9:.0f} GB of working memory; "
            f"the limit is {MOST_STORED_VALUES // per_date:,} dates."
        )
