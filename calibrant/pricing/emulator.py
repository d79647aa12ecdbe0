"""A GP of prices on the cube, whose sd is stretched to the errors that it has been seen to make nearby.

One stationary kernel cannot know that an option is harder to fit at its strike than in its wings.
So the GP's variance is multiplied by a local average of its squared held-out errors, in its own sds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp import GP, MultiOutputGP
from calibrant.inference.gp.covariance import Wrt
from calibrant.inference.kernels.local_average import local_average
from calibrant.pricing import training
from calibrant.pricing.designs import spacing
from calibrant.pricing.patch import Patch
from calibrant.pricing.price import Price

_MOST_ANCHORS = 2_500
_LEAST_STRETCH = 0.01
_LEAST_NOISE = 0.1
"""As a share of the typical noise sd. An option that no path reached reports an error of zero."""


@dataclass(frozen=True, eq=False)
class Emulator:
    """Immutable. Prices are `centre + scale * y`, with a column per output and `gp` fitted to y.

    With `noisy`, the pricer states its noise and the sd is that of the price beneath it. Otherwise any
    noise that the fit finds is detail that it cannot follow, and counts as error. `added` prices came
    after the fit: noisy ones joined `gp`, and exact ones `patch`.
    """

    gp: GP
    misses: Array
    centre: Array
    scale: Array
    noisy: bool
    added: int = 0
    patch: Patch | None = None

    @staticmethod
    def fit(kernel: str, cube: Array, prices: Price, shape: Sequence[int] | None = None) -> "Emulator":
        """`prices` has arrays of shape (points, outputs). `shape` is the grid's, if there is one."""
        centre, size = prices.mean.mean(axis=0), np.abs(prices.mean).max(axis=0)
        scale = np.where(size > 0, np.maximum(prices.mean.std(axis=0), 1e-9 * size), 1.0)
        y, noise = (prices.mean - centre) / scale, ((prices.sd / scale) ** 2).mean(axis=1)
        if noise.any():
            trained = training.train_noisy(kernel, cube, y, np.maximum(noise, _LEAST_NOISE**2 * noise.mean()))
        elif shape:
            trained = training.train_on_grid(kernel, cube, y, shape)
        else:
            trained = training.train_scattered(kernel, cube, y)
        return Emulator(*trained, centre, scale, bool(noise.any()))

    def add(self, cube: Array, prices: Price) -> "Emulator":
        """With further prices, in O(n^2). How far each was missed is one more held-out error."""
        y, noise = (prices.mean - self.centre) / self.scale, np.zeros(len(cube))
        mean, variance = self.predict(cube)
        if self.noisy:
            noise = np.maximum(((prices.sd / self.scale) ** 2).mean(axis=1), np.min(self.gp.noise))
            grown = replace(self, gp=self.gp.update(cube, y, noise))
        else:
            grown = replace(self, patch=(self.patch or Patch.of(self.gp)).add(cube, y - self.gp.mean(cube)))
        checks = len(self.misses)
        misses = np.tile((y - mean) / np.sqrt(checks * (variance + noise))[:, None], (checks, 1, 1))
        return replace(
            grown, misses=np.concatenate([self.misses, misses], axis=1), added=self.added + len(cube)
        )

    def unpatched(self) -> "Emulator":
        return replace(self, patch=None, misses=self.misses[:, : len(self.gp.X)])

    @property
    def points(self) -> Array:
        return self.patch.after.X if self.patch else self.gp.X

    def mean(self, cube: Array, wrt: Wrt = ()) -> Array:
        """Of y."""
        mean = self.gp.mean(cube, wrt)
        return mean + self.patch.after.mean(cube, wrt) if self.patch else mean

    def predict(self, cube: Array, wrt: Wrt = ()) -> tuple[Array, Array]:
        """The mean of y, and the variance that all outputs share before it is stretched."""
        mean, sd = self.gp.predict(cube, wrt)
        variance = sd * sd + (self._unresolved * self._roughness(wrt) if wrt else self._unresolved)
        if not self.patch:
            return mean, variance
        correction, remaining = self.patch.predict(cube, wrt)
        return mean + correction, variance * remaining

    @cached_property
    def _unresolved(self) -> float:
        return 0.0 if self.noisy else float(np.min(self.gp.evidence.noise))

    def _roughness(self, wrt: Wrt) -> float:
        """Detail that the GP cannot follow varies within a length scale, so each derivative magnifies it."""
        return float(np.prod((2 * np.pi / self.gp.theta[-self.gp.X.shape[1] :][list(wrt)]) ** 2))

    @cached_property
    def task_covariance(self) -> Array:
        return MultiOutputGP(self.gp).task_covariance


class View:
    """An emulator's outputs or, given `weights` of shape (outputs,), their weighted sum as the one column."""

    def __init__(self, emulator: Emulator, weights: Array | None = None) -> None:
        self.emulator, self._weights = emulator, weights

    def mean(self, cube: Array, wrt: Wrt = ()) -> Array:
        return self._prices(self.emulator.mean(cube, wrt), wrt)

    def predict(self, cube: Array, wrt: Wrt = ()) -> tuple[Array, Array]:
        """The mean and the variance, each of shape (points, columns)."""
        mean, variance = self.emulator.predict(cube, wrt)
        return self._prices(mean, wrt), local_average(cube, *self._stretch) * variance[:, None]

    def _prices(self, y: Array, wrt: Wrt) -> Array:
        prices = y * self.emulator.scale if wrt else y * self.emulator.scale + self.emulator.centre
        return self._combine(prices)

    def _combine(self, values: Array) -> Array:
        return values if self._weights is None else values @ self._weights[:, None]

    @cached_property
    def _stretch(self) -> tuple[Array, Array, float]:
        """The arguments of `local_average`: anchors, the squared stretch at each, and the reach."""
        emulator, scale, anchors = self.emulator, self.emulator.scale, self.emulator.points
        squares = (self._combine(emulator.misses * scale) ** 2).sum(axis=0)
        if self._weights is None:
            # The task covariance's diagonal alone, since a chain has thousands of outputs.
            own = np.abs((emulator.gp.y * emulator.gp.evidence.solved).mean(axis=0)) * scale**2
        else:
            held, tasks = self._weights * scale, emulator.task_covariance
            own = np.maximum(held @ tasks @ held, np.finfo(float).eps * held**2 @ tasks.diagonal())
        rounding = np.finfo(float).eps * self._combine(scale) ** 2
        squares = (squares + own) / 2 if emulator.noisy else squares + _LEAST_STRETCH**2 * own
        if len(anchors) > _MOST_ANCHORS:
            anchors, squares = _pooled(anchors, squares)
        return anchors.T.copy(), (squares + rounding).T.copy(), spacing(anchors)


def _pooled(anchors: Array, values: Array) -> tuple[Array, Array]:
    """The means over coarse cells, so that the cost of an sd does not grow with a large grid."""
    side = max(2, int(_MOST_ANCHORS ** (1 / anchors.shape[1])))
    places = np.minimum((anchors + 1) / 2 * side, side - 1).astype(int)
    _, cells, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    means = np.column_stack(
        [np.bincount(cells, column) / counts for column in np.hstack([anchors, values]).T]
    )
    return means[:, : anchors.shape[1]], means[:, anchors.shape[1] :]
