"""A surrogate's current belief in the user's units: prices, derivatives and extrapolation."""

from collections.abc import Sequence

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Wrt
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator, View

_MOST_KEPT = 64


class Surface:
    """The sum of `layers`: the first fit, then the change at each recalibration. Immutable.

    Results have shape (points, outputs), or one column if `weights` combine the outputs.
    """

    def __init__(self, domain: Domain, layers: Sequence[Emulator], weights: Array | None = None) -> None:
        self._domain, self.layers = domain, tuple(layers)
        self._weighted: dict[bytes, Surface] = {}
        self._first, *self._later = (View(layer, weights) for layer in layers)

    def weighted(self, weights: Array | None) -> "Surface":
        """The surface of a weighted sum of the outputs. The last few are kept for reuse."""
        if weights is None:
            return self
        if (surface := self._weighted.get(key := weights.tobytes())) is None:
            surface = Surface(self._domain, self.layers, weights)
            self._weighted = dict(list(self._weighted.items())[-_MOST_KEPT:]) | {key: surface}
        return surface

    def mean(self, cube: Array, wrt: Wrt = ()) -> Array:
        return sum((view.mean(cube, wrt) for view in self._later), self._first.mean(cube, wrt))

    def predict(self, cube: Array, wrt: Wrt = ()) -> tuple[Array, Array]:
        """The mean and the sd."""
        mean, variance = self._first.predict(cube, wrt)
        for view in self._later:
            change, doubt = view.predict(cube, wrt)
            mean, variance = mean + change, variance + doubt
        return mean, np.sqrt(variance)

    def derivative(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        """By the chain rule. The sds of its two terms are added, which cannot understate their sum's."""
        cube, axes = self._domain.to_cube(points), self._domain.axes
        factor = np.ones((len(points), 1))
        for column in wrt:
            factor = factor * axes[column].slope(points[:, [column]])
        mean, sd = (factor * part for part in self.predict(cube, wrt))
        if len(wrt) == 2 and wrt[0] == wrt[1] and axes[wrt[0]].scale != "linear":
            bend, (slope, slope_sd) = axes[wrt[0]].bend(points[:, wrt[:1]]), self.predict(cube, wrt[:1])
            mean, sd = mean + bend * slope, sd + np.abs(bend) * slope_sd
        return mean, sd

    def extrapolate(self, points: Array) -> tuple[Array, Array]:
        """The tangent at the nearest point inside. The sd allows for the curvature there carrying on."""
        edge = self._domain.nearest(points)
        mean, sd = self.derivative(edge, ())
        for column in np.flatnonzero((points != edge).any(axis=0)).tolist():
            step = (points - edge)[:, [column]]
            slope, slope_sd = self.derivative(edge, (column,))
            curvature = np.hypot(*self.derivative(edge, (column, column)))
            mean, sd = mean + step * slope, sd + np.abs(step) * slope_sd + step**2 * curvature / 2
        return mean, sd
