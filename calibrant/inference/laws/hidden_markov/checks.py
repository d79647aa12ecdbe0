"""Checks on the arrays that reach the kernels, which test no bounds themselves."""

from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor, as_floats

_AXES = {"k": "regimes", "m": "symbols", "d": "series", "p": "lags", "t": "dates"}


def read_field(name: str, value: Any, shapes: tuple[str, ...], sizes: dict[str, int]) -> Tensor:
    """`value` as a float or an array in one of `shapes`, whose letters `sizes` holds to one length each."""
    if isinstance(value, float) and "" in shapes:
        return value
    if not (type(value) is np.ndarray and value.dtype == np.float64 and value.flags.carray):
        if hasattr(value, "owner"):  # A PyTensor variable: it is checked when it has a value.
            return value
        value = as_floats(value, name)
    for letters in shapes if value.size else ():
        if len(letters) == value.ndim and value.shape == tuple(map(sizes.setdefault, letters, value.shape)):
            return value if letters else float(value)
    wanted = (f"({', '.join(_AXES[letter] for letter in letters)})" for letters in shapes)
    raise InputError(f"{name} must have shape {' or '.join(wanted)}, not {value.shape}.")


def check_probabilities(name: str, values: Array) -> None:
    if not (values.min() >= 0 and np.abs(values.sum(axis=-1) - 1).max() < 1e-6):
        rows = " along each row" if values.ndim > 1 else ""
        raise InputError(f"{name} must hold probabilities that sum to one{rows}.")


def check_above(name: str, values: Tensor, least: float = -np.inf) -> None:
    if not all(least < value < np.inf for value in np.ravel(values).tolist()):
        raise InputError(f"{name} must be finite{f' and above {least:g}' if least > -np.inf else ''}.")


def is_several(y: Any, axes: int) -> bool:
    """Whether `y` is a list of sequences, each with `axes` axes."""
    return isinstance(y, list | tuple) and len(y) > 0 and np.ndim(y[0]) >= axes


def join_sequences(y: Any, axes: int) -> tuple[Array, Array | None]:
    """One sequence or a list of them as one array, and where each begins if there are several."""
    parts = [as_floats(part) for part in (y if is_several(y, axes) else [y])]
    if axes == 1:
        parts = [part[:, 0] if part.shape[1:] == (1,) else part for part in parts]
    if not all(part.ndim == axes and part.size and part.shape[1:] == parts[0].shape[1:] for part in parts):
        expected = "a series" if axes == 1 else "a table with a column per series"
        raise InputError(f"The data must be {expected} that is not empty, or a list of such sequences.")
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if np.isinf(values).any():
        raise InputError(f"The data are infinite at position {np.argwhere(np.isinf(values))[0, 0]}.")
    return values, None if len(parts) == 1 else np.cumsum([0, *map(len, parts[:-1])])
