"""Where a parameter may lie, as a smooth map from free coordinates.

Each map is written once and runs on NumPy arrays and on PyTensor variables. It acts on the last axis,
so leading axes may be draws, or the rows of a matrix.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from calibrant.inference.arrays import Array, Tensor

type Shape = tuple[int, ...]

FAR = 14.0
"""The search stops this far out on a log or logit scale, about a millionth from a bound."""


def namespace(x: Tensor) -> Any:
    return pt if isinstance(x, pt.TensorVariable) else np


@dataclass(frozen=True)
class Support:
    """The whole real line, and the interface of every other support."""

    def constrain(self, free: Tensor) -> Tensor:
        return free

    def unconstrain(self, value: Tensor) -> Tensor:
        return value

    def log_jacobian(self, free: Tensor) -> Tensor:
        """Terms whose sum is log |d constrain / d free|."""
        return 0.0 * free

    def contains(self, value: Array) -> bool:
        """Whether the likelihood is defined at `value`, which may lie on a closed bound."""
        return True

    def free_shape(self, shape: Shape) -> Shape:
        return shape

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        """The free coordinates that stand for the bounds; infinite where there is none."""
        return -np.inf, np.inf


@dataclass(frozen=True)
class Real(Support):
    """Any number."""


@dataclass(frozen=True)
class Positive(Support):
    """Above `lower`; `closed` lets a fixed value sit on it. The search keeps `least` to `most` above it."""

    lower: float = 0.0
    closed: bool = False
    least: float = field(default=math.exp(-FAR), repr=False)
    most: float = field(default=math.exp(FAR), repr=False)

    def constrain(self, free: Tensor) -> Tensor:
        return self.lower + namespace(free).exp(free)

    def unconstrain(self, value: Tensor) -> Tensor:
        return namespace(value).log(value - self.lower)

    def log_jacobian(self, free: Tensor) -> Tensor:
        return free

    def contains(self, value: Array) -> bool:
        return bool((value >= self.lower if self.closed else value > self.lower).all())

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        return math.log(self.least), math.log(self.most)


@dataclass(frozen=True)
class Interval(Support):
    """Between `lower` and `upper`. The search stops `reach` out on the logit scale."""

    lower: float = 0.0
    upper: float = 1.0
    closed: bool = False
    reach: float = field(default=FAR, repr=False)

    def constrain(self, free: Tensor) -> Tensor:
        return self.lower + (self.upper - self.lower) / (1 + namespace(free).exp(-free))

    def unconstrain(self, value: Tensor) -> Tensor:
        return namespace(value).log((value - self.lower) / (self.upper - value))

    def log_jacobian(self, free: Tensor) -> Tensor:
        return np.log(self.upper - self.lower) + free - 2 * namespace(free).logaddexp(0.0, free)

    def contains(self, value: Array) -> bool:
        margin = np.minimum(value - self.lower, self.upper - value)
        return bool((margin >= 0 if self.closed else margin > 0).all())

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        return -self.reach, self.reach


@dataclass(frozen=True)
class Simplex(Support):
    """Probabilities that sum to one along the last axis, by stick breaking."""

    def constrain(self, free: Tensor) -> Tensor:
        xp = namespace(free)
        log_left = -xp.cumsum(xp.logaddexp(0.0, free), axis=-1)
        return xp.exp(xp.concatenate([free + log_left, log_left[..., -1:]], axis=-1))

    def unconstrain(self, value: Tensor) -> Tensor:
        xp = namespace(value)
        later = xp.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return xp.log(value[..., :-1] / later)

    def log_jacobian(self, free: Tensor) -> Tensor:
        return namespace(free).log(self.constrain(free))

    def contains(self, value: Array) -> bool:
        return bool((value >= 0).all() and (abs(value.sum(axis=-1) - 1) < 1e-6).all())

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        return -FAR, FAR


@dataclass(frozen=True)
class Ordered(Support):
    """Rising along the last axis, and above `lower` if given. Fixed values may come in any order."""

    lower: float | None = None

    def constrain(self, free: Tensor) -> Tensor:
        xp = namespace(free)
        first = free[..., :1] if self.lower is None else self.lower + xp.exp(free[..., :1])
        return xp.cumsum(xp.concatenate([first, xp.exp(free[..., 1:])], axis=-1), axis=-1)

    def unconstrain(self, value: Tensor) -> Tensor:
        xp = namespace(value)
        first = value[..., :1] if self.lower is None else xp.log(value[..., :1] - self.lower)
        return xp.concatenate([first, xp.log(value[..., 1:] - value[..., :-1])], axis=-1)

    def log_jacobian(self, free: Tensor) -> Tensor:
        return free[..., 1:] if self.lower is None else free

    def contains(self, value: Array) -> bool:
        return self.lower is None or bool((value > min(self.lower, 0.0)).all())

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        reach = np.full(free_shape, FAR)
        if self.lower is None:
            reach[..., 0] = np.inf
        return -reach, reach
