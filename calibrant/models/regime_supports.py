"""Supports that keep regimes in one order, and their sds off zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.supports import FAR, Ordered, Positive, Shape, Simplex, Support, namespace


@dataclass(frozen=True)
class Floored(Positive):
    """Estimated above `lower`, though any positive value may be given."""

    def contains(self, value: Array) -> bool:
        return bool((value > 0).all())


@dataclass(frozen=True)
class FirstColumnOrdered(Floored):
    """A matrix above `lower` whose first column rises."""

    def constrain(self, free: Tensor) -> Tensor:
        return _join(Ordered(self.lower).constrain(free[..., 0])[..., None], super().constrain(free[..., 1:]))

    def unconstrain(self, value: Tensor) -> Tensor:
        first = Ordered(self.lower).unconstrain(value[..., 0])
        return _join(first[..., None], super().unconstrain(value[..., 1:]))


@dataclass(frozen=True)
class LastShareOrdered(Support):
    """Rows of probabilities whose last column rises.

    The last column of free coordinates orders its logits, and the others split the rest of each row.
    """

    def constrain(self, free: Tensor) -> Tensor:
        xp, logit = namespace(free), Ordered().constrain(free[..., -1])[..., None]
        rest = Simplex().constrain(free[..., :-1]) if _columns(free) > 1 else 1.0
        return _join(rest / (1 + xp.exp(logit)), 1 / (1 + xp.exp(-logit)))

    def unconstrain(self, value: Tensor) -> Tensor:
        last = Ordered().unconstrain(namespace(value).log(value[..., -1] / value[..., :-1].sum(axis=-1)))
        return _join(Simplex().unconstrain(value[..., :-1]), last[..., None])

    def log_jacobian(self, free: Tensor) -> Tensor:
        return namespace(free).log(self.constrain(free)).sum(axis=(-2, -1)) + free[..., 1:, -1].sum(axis=-1)

    def contains(self, value: Array) -> bool:
        return Simplex().contains(value)

    def free_shape(self, shape: Shape) -> Shape:
        return Simplex().free_shape(shape)

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        upper = np.full(free_shape, FAR)
        upper[1:, -1] = np.log(2 * FAR)
        return -np.full(free_shape, FAR), upper


def _join(left: Tensor, right: Tensor) -> Tensor:
    return namespace(left).concatenate([left, right], axis=-1)


def _columns(x: Tensor) -> int:
    return x.shape[-1] if isinstance(x, np.ndarray) else x.type.shape[-1]
