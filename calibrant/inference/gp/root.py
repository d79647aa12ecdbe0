"""Factors that are an exact square root, and so take further rows without starting again."""

from abc import abstractmethod
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import add_diagonal, cholesky, column_squares, log_det, solve_lower
from calibrant.inference.gp.covariance import Wrt
from calibrant.inference.gp.factor import Factor


class RootFactor(Factor):
    """B = L L' exactly, for an L that is cheap to invert."""

    inputs: Array

    @abstractmethod
    def whiten(self, rhs: Array) -> Array:
        """L^-1 rhs."""

    @abstractmethod
    def unwhiten(self, rhs: Array) -> Array:
        """L'^-1 rhs."""

    def solve(self, rhs: Array) -> Array:
        return self.unwhiten(self.whiten(rhs))

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        return self.whiten(self.covariance.matrix(points, self.inputs, wrt).T), np.empty((0, len(points)))

    def inverse_diagonal(self) -> Array:
        return column_squares(self.whiten(np.eye(len(self.inputs))))

    def extend(self, points: Array, noise: Array) -> Factor:
        empty = BorderedFactor(self, points[:0], np.empty((len(self.inputs), 0)), np.empty((0, 0)))
        return empty.extend(points, noise)


class BorderedFactor(RootFactor):
    """A factor with rows added: L = [[base, 0], [bridge', corner]]. The base keeps its speed."""

    def __init__(self, base: RootFactor, added: Array, bridge: Array, corner: Array) -> None:
        self._base, self._added, self._bridge, self._corner = base, added, bridge, corner
        self.method, self.covariance = base.method, base.covariance
        self.inputs = np.concatenate([base.inputs, added])
        self.log_det, self.width = base.log_det + log_det(corner), len(self.inputs)
        self._split = len(base.inputs)

    def extend(self, points: Array, noise: Array) -> Factor:
        links = self.roots(points, ())[0]
        old, size = len(self._added), len(self._added) + len(points)
        corner = np.zeros((size, size))
        corner[:old, :old], corner[old:, :old] = self._corner, links[self._split :].T
        corner[old:, old:] = cholesky(add_diagonal(self.covariance.lower(points) - links.T @ links, noise))
        bridge = np.hstack([self._bridge, links[: self._split]])
        return BorderedFactor(self._base, np.concatenate([self._added, points]), bridge, corner)

    def whiten(self, rhs: Array) -> Array:
        top = self._base.whiten(rhs[: self._split])
        return self._below(top, rhs[self._split :])

    def unwhiten(self, rhs: Array) -> Array:
        bottom = solve_lower(self._corner, rhs[self._split :], transposed=True)
        return np.concatenate([self._base.unwhiten(rhs[: self._split] - self._bridge @ bottom), bottom])

    def represent(self, solved: Array) -> tuple[Any, Array]:
        return self._base.represent(solved[: self._split]), solved[self._split :]

    def evaluate(self, weights: tuple[Any, Array], points: Array, wrt: Wrt) -> Array:
        added = self.covariance.matrix(points, self._added, wrt) @ weights[1]
        return self._base.evaluate(weights[0], points, wrt) + added

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        top, nothing = self._base.roots(points, wrt)
        return self._below(top, self.covariance.matrix(self._added, points, (), wrt)), nothing

    def _below(self, top: Array, rhs: Array) -> Array:
        """The whitened rows `top` of the base, followed by those of the border."""
        if not len(rhs):
            return top
        return np.concatenate([top, solve_lower(self._corner, rhs - self._bridge.T @ top)])
