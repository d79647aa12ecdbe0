"""Emissions of any family, given as a table."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.laws.base import Gradient
from calibrant.inference.laws.hidden_markov.base import HiddenMarkov


@dataclass(frozen=True, eq=False)
class TabulatedHMM(HiddenMarkov):
    """log p(y[t] | s[t] = k) = log_densities[t, k]. The data only say which dates are missing."""

    log_densities: Tensor

    shapes: ClassVar = {"log_densities": ("tk",)}

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        if len(y) > len(self.log_densities):
            raise InputError(
                f"There are {len(y):,} observations and {len(self.log_densities):,} rows of log-densities."
            )
        return np.ascontiguousarray(np.where(np.isnan(y[start:]), 0.0, self.log_densities[start : len(y)].T))

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        slope = np.zeros(self.log_densities.shape)
        slope[: len(y)] = (weights * ~np.isnan(y)).T
        return {"log_densities": slope}

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        raise InputError("A table of log-densities cannot simulate observations.")

    def check_emissions(self, y: Array) -> None:
        if not (self.log_emissions(y) < np.inf).all():
            raise InputError("A log-density is NaN or +inf on a date that is not missing.")
