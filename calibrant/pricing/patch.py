"""Prices learned after the fit, as a local correction to its GP.

A smooth kernel cannot follow the detail that made a band wide. Given such a price it rings, and its
variance collapses far from where it learned anything. So these prices go to a second, rougher GP of the
first one's errors, which are zero on the design. Each price borders its Cholesky factor.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp import GP
from calibrant.inference.gp.covariance import Wrt
from calibrant.pricing.training import rough_kernel

_SHORTER = 0.5
_NOISE = 1e-8
_POWER = 1.5
"""Two would take the rough GP at its word. Beside a kink, errors fall more slowly than it expects."""


@dataclass(frozen=True, eq=False)
class Patch:
    """The rough GP `before` and `after` the learned errors."""

    before: GP
    after: GP

    @staticmethod
    def of(gp: GP) -> "Patch":
        dimensions = gp.X.shape[1]
        theta = np.append(1.0, _SHORTER * gp.theta[-dimensions:])
        blank = GP(rough_kernel(2.5, dimensions), theta, gp.X, np.zeros_like(gp.y), _NOISE)
        return Patch(blank, blank)

    def add(self, cube: Array, errors: Array) -> "Patch":
        return replace(self, after=self.after.update(cube, errors, _NOISE))

    @property
    def learned(self) -> tuple[Array, Array]:
        return self.after.X[len(self.before.X) :], self.after.y[len(self.before.X) :]

    def predict(self, cube: Array, wrt: Wrt) -> tuple[Array, Array]:
        """The correction, and the share of the variance that remains."""
        correction, sd = self.after.predict(cube, wrt)
        return correction, (sd / self.before.predict(cube, wrt)[1]) ** _POWER
