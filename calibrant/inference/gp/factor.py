"""What every solver gives: a factorisation of B = K + diag(noise) on the training inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.codec import Storable
from calibrant.inference.gp.algebra import column_squares
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt

type Noise = float | Array
"""A variance: one for all rows, or one for each."""

type Shortcut = Callable[[Array, Array, Array], None]
"""Given points, it fills an array of means, and one of sds unless that is empty."""

RESOLUTION = 16 * float(np.finfo(float).eps)
"""A posterior variance is a difference, so it cannot be known to less than this share of the prior's."""
MOST_ENTRIES = 400_000_000
"""Of any one matrix, so 3.2 GB."""


class Factor(ABC):
    """Right-hand sides have a row per training input, and any number of columns."""

    method: str
    covariance: Covariance
    log_det: float
    width: int
    """How many numbers a prediction holds per point."""

    @property
    def caveats(self) -> list[str]:
        """Where an approximation falls short at these hyperparameters, in sentences."""
        return []

    @abstractmethod
    def solve(self, rhs: Array) -> Array:
        """B^-1 rhs."""

    @abstractmethod
    def represent(self, solved: Array) -> Any:
        """What `evaluate` needs of `solved`, prepared once for all predictions."""

    @abstractmethod
    def evaluate(self, weights: Any, points: Array, wrt: Wrt) -> Array:
        """k(points, inputs) solved, with a row per point."""

    @abstractmethod
    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        """U and V, with a column per point, such that the posterior covariance is k - U'U + V'V."""

    def explained(self, points: Array, wrt: Wrt) -> Array:
        """How much the data lower the variance at each point."""
        removed, added = self.roots(points, wrt)
        return column_squares(removed) - column_squares(added)

    def gradient(self, solved: Array, copies: int) -> tuple[Array, Noise]:
        """The gradient of (tr(solved' B solved) - copies log det B) / 2 in theta and in the noise."""
        raise InputError("An updated GP has no gradient; build it anew from all of its rows.")

    def inverse_diagonal(self) -> Array:
        raise InputError(
            f"The {self.method} solver has no leave-one-out residuals; hold some rows out instead."
        )

    def shortcut(self, solved: Array, planes: Array) -> Shortcut | None:
        """A compiled prediction, if this solver has one.

        A column of `solved` and a row of `planes`, its slopes and then its intercept, define a function.
        The first are the outputs' means, and the squares of the rest add to the variance.
        """
        return None

    def extend(self, points: Array, noise: Array) -> "Factor | None":
        """The factor with further rows, if there is a cheaper way than starting again."""
        return None


@dataclass(frozen=True)
class Solver(Storable):
    """A way to factorise, with its settings."""

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> "Solver":
        """The solver that does the work. One that cannot take this problem refuses it at once."""
        return self

    def factor(self, covariance: Covariance, inputs: Array, noise: Noise) -> Factor:
        raise NotImplementedError


def is_common(noise: Noise) -> bool:
    return not isinstance(noise, np.ndarray) or bool((noise == noise[0]).all())


def remember_last[R](prepare: Callable[..., R]) -> Callable[..., R]:
    """Keep the last result of `prepare(inputs, *settings)`, as a search repeats its inputs."""
    last: tuple[Array, tuple[Any, ...], R] | None = None

    @wraps(prepare)
    def remembered(inputs: Array, *settings: Any) -> R:
        nonlocal last
        known = last
        if known is None or known[1] != settings or not np.array_equal(known[0], inputs):
            last = known = inputs.copy(), settings, prepare(inputs, *settings)
        return known[2]

    return remembered
