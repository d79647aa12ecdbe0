"""What a law must implement.

A law is a frozen dataclass. In a declaration its array fields are PyTensor variables; at given parameters
they are floats and contiguous arrays, and its methods run kernels on them. Any other field is a setting.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.mixture import Mixture

type StateKind = Literal["predicted", "filtered", "smoothed"]
type Gradient = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Law(ABC):
    """The joint distribution of the observations."""

    @abstractmethod
    def log_density_terms(self, y: Array) -> Array:
        """Each row's log-density given the earlier rows; zero where the row is missing."""

    @abstractmethod
    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        """The log-density, and its gradient for each field that may depend on parameters."""

    @abstractmethod
    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        """One data set of `n` rows."""

    def log_density(self, y: Array) -> float:
        """All constants included. Where it cannot be computed it is -inf or NaN, never an exception."""
        return float(self.log_density_terms(y).sum())

    def logp(self, y: Tensor) -> Tensor:
        """The log-density as a differentiable PyTensor scalar, for any PyMC model."""
        from calibrant.inference.ops import log_density

        return log_density(self, y)


class Filtered(NamedTuple):
    terms: Array
    """The log predictive density of each row filtered."""
    state: Array
    """A flat vector, in the law's own layout, that describes the hidden state on the next date."""


@dataclass(frozen=True, eq=False)
class SeriesLaw(Law):
    """A law of a time series with a hidden state.

    Methods take the whole series. Given the `state` that filtering `y[:start]` returned, they resume
    there instead of passing over those rows again. No output for a date depends on a later row.
    """

    @abstractmethod
    def filter(self, y: Array, start: int = 0, state: Array | None = None) -> Filtered:
        """The terms of `y[start:]`, and the state after them."""

    @abstractmethod
    def predictive(self, y: Array, start: int = 0, state: Array | None = None) -> Mixture:
        """The one-step forecast of each row from `start`, and last that of the date after `y` ends."""

    @abstractmethod
    def simulate_ahead(
        self, y: Array, state: Array, horizon: int, paths: int, rng: np.random.Generator
    ) -> Array:
        """Continuations of `y`, shape (paths, horizon), given the state after it."""

    @abstractmethod
    def reveal(self, state: Array, rng: np.random.Generator) -> Array:
        """`state` with its hidden value drawn and then known: what a forecast would be without state risk."""

    @abstractmethod
    def states(self, y: Array, kind: StateKind) -> dict[str, Array]:
        """Per-date summaries of the hidden state, for `pool_states`."""

    @classmethod
    @abstractmethod
    def pool_states(cls, draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
        """Table columns from the `states` of one or more parameter draws, with bands at `level`."""

    def draw_path(self, y: Array, rng: np.random.Generator) -> Array:
        """One path of the hidden state given all of `y`, with a row per date."""
        raise InputError(f"{type(self).__name__} cannot draw state paths.")

    def log_density_terms(self, y: Array) -> Array:
        return self.filter(y).terms
