"""Array types and conversions shared by the package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.errors import InputError

type Array = NDArray[Any]
type Tensor = Any
"""A PyTensor variable in a declaration; a float or an array once evaluated."""
type Seed = int | np.random.Generator | np.random.SeedSequence | None


def as_floats(values: Any, name: str = "The data") -> Array:
    """A fresh, writable, contiguous float64 copy: the one array type that kernels compile for."""
    try:
        if hasattr(values, "to_numpy"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only ({error}).") from error


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed must be a whole number that is not negative, not {seed!r}.") from error


def whole_seed(seed: Seed) -> int:
    """A number to record, so that a run can be repeated even if it was given no seed."""
    drawn = int(generator(seed).integers(2**31))
    return int(seed) if isinstance(seed, int | np.integer) else drawn
