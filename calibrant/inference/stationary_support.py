"""The coefficients of a stable lag polynomial."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.supports import FAR, Shape, Support, namespace


@dataclass(frozen=True)
class Stationary(Support):
    """Autoregressive coefficients c with all roots of 1 - c[0] z - c[1] z^2 - ... outside the unit circle.

    The free coordinates are the partial autocorrelations on a logit scale; the Durbin-Levinson recursion
    maps them one to one onto the whole region.
    """

    order: int

    def constrain(self, free: Tensor) -> Tensor:
        xp = namespace(free)
        partials = xp.tanh(free / 2)
        coefficients = partials[..., :1]
        for lag in range(1, self.order):
            partial = partials[..., lag : lag + 1]
            coefficients = xp.concatenate(
                [coefficients - partial * coefficients[..., ::-1], partial], axis=-1
            )
        return coefficients

    def unconstrain(self, value: Tensor) -> Tensor:
        return 2 * namespace(value).arctanh(self._partials(value))

    def log_jacobian(self, free: Tensor) -> Tensor:
        xp, lags = namespace(free), np.arange(1, self.order + 1)
        log_below_one, log_above_minus_one = (np.log(2) - xp.logaddexp(0.0, x) for x in (free, -free))
        return (1 + lags // 2) * log_below_one + ((lags + 1) // 2) * log_above_minus_one - np.log(2)

    def contains(self, value: Array) -> bool:
        if (abs(value).sum(axis=-1) < 1).all():
            return True
        with np.errstate(divide="ignore", invalid="ignore"):
            return bool((abs(self._partials(value)) < 1).all())

    def search_limits(self, free_shape: Shape) -> tuple[Any, Any]:
        return -FAR, FAR

    def _partials(self, coefficients: Tensor) -> Tensor:
        partials = [coefficients[..., -1:]]
        for _ in range(1, self.order):
            shorter = coefficients[..., :-1]
            coefficients = (shorter + partials[-1] * shorter[..., ::-1]) / (1 - partials[-1] ** 2)
            partials.append(coefficients[..., -1:])
        return namespace(coefficients).concatenate(partials[::-1], axis=-1)


@dataclass(frozen=True)
class Invertible(Stationary):
    """Moving-average coefficients c with all roots of 1 + c[0] z + ... outside the unit circle.

    Fixed values may be any: a polynomial that is not invertible has a likelihood too.
    """

    def constrain(self, free: Tensor) -> Tensor:
        return -super().constrain(free)

    def unconstrain(self, value: Tensor) -> Tensor:
        return super().unconstrain(-value)

    def contains(self, value: Array) -> bool:
        return True
