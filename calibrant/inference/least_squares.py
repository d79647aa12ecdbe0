"""Least squares by QR, which keeps its accuracy when inputs are nearly collinear."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array

_RANK_TOLERANCE = 1e-12


def triangular_factor(matrix: Array) -> Array:
    """The square upper-triangular R with R'R = matrix'matrix, whatever the number of rows."""
    factor = np.zeros((matrix.shape[1],) * 2)
    factor[: len(matrix)] = np.linalg.qr(matrix, mode="r")
    return factor


def apply(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector; leading axes broadcast."""
    return np.einsum("...ij,...j->...i", matrices, vectors)


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """All that normal regressions of several series on one design Z need to know of their data.

    For each series, |y - Z w|^2 = |rotated - root w|^2 + remainder, over its `count` observed rows.
    Every array here has the series on its first axis.
    """

    root: Array
    rotated: Array
    remainder: Array
    count: Array

    @staticmethod
    def of(design: Array, y: Array) -> "LeastSquares":
        """`y` has shape (rows,) or (rows, series), with NaN where a value is missing."""
        series = y.reshape(len(y), -1).T
        seen = ~np.isnan(series)
        factors = np.array(
            [
                triangular_factor(np.column_stack([design[rows], values[rows]]))
                for values, rows in zip(series, seen, strict=True)
            ]
        )
        return LeastSquares(
            factors[:, :-1, :-1], factors[:, :-1, -1], factors[:, -1, -1] ** 2, seen.sum(axis=1)
        )

    def squared_error(self, coefficients: Array) -> Array:
        return ((self.rotated - apply(self.root, coefficients)) ** 2).sum(axis=-1) + self.remainder

    @cached_property
    def coefficients(self) -> Array:
        """The solution; where there are many, the shortest one for columns of equal length."""
        return apply(self._inverse, self.rotated)

    @cached_property
    def identified(self) -> Array:
        """Per coefficient, whether the data determine it."""
        return np.einsum("sij,sji->si", self._inverse, self.root) > 1 - 1e-3

    @cached_property
    def dof(self) -> Array:
        """Observations less the rank of the design."""
        return self.count - np.rint(np.einsum("sij,sji->s", self._inverse, self.root))

    @cached_property
    def noise(self) -> Array:
        """The residual sd on `dof` degrees of freedom; NaN if there are none."""
        return np.sqrt(self.squared_error(self.coefficients) / np.where(self.dof > 0, self.dof, np.nan))

    @cached_property
    def unit_errors(self) -> Array:
        """The standard errors for a noise sd of one."""
        return np.where(self.identified, np.linalg.norm(self._inverse, axis=-1), np.nan)

    @property
    def std_errors(self) -> Array:
        return self.noise[:, None] * self.unit_errors

    def half_widths(self, level: float) -> Array:
        """Of the classical Student-t intervals."""
        return special.stdtrit(self.dof, 0.5 + level / 2)[:, None] * self.std_errors

    @cached_property
    def _inverse(self) -> Array:
        lengths = np.linalg.norm(self.root, axis=1, keepdims=True)
        lengths[lengths == 0] = 1.0
        return np.linalg.pinv(self.root / lengths, rtol=_RANK_TOLERANCE) / lengths.mT
