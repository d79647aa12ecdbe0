"""A covariance function at given hyperparameters."""

from functools import cache, cached_property

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import gp_covariance as core
from calibrant.inference.kernels import gp_low_rank
from calibrant.inference.kernels.gp_covariance import AMPLITUDE, KIND, SCALES

type Wrt = tuple[int, ...]
"""The input columns to differentiate in: () for the value, (0,) for a slope, (0, 1) for a cross term."""


class Terms:
    """A kernel's terms on a given number of columns, as the table that the compiled code reads."""

    def __init__(self, table: Array) -> None:
        self.table = np.ascontiguousarray(table)
        self.columns = (table.shape[1] - SCALES) // 2
        self.amplitudes = np.unique(table[:, AMPLITUDE])
        self._scales = table[:, SCALES : SCALES + self.columns]

    def split_trend(self) -> tuple["Terms", Array]:
        """The terms that are not purely linear; and a row per regressor that the linear ones amount to.

        A regressor's row holds its column and the places in theta of its amplitude and length scale.
        An intercept has -1 for its column and its length scale.
        """
        amplitude = self.table[:, AMPLITUDE]
        alone = (amplitude[:, None] == amplitude).sum(axis=1) == 1
        linear = alone & (self.table[:, KIND] == core.LINEAR)
        regressors = [
            (column, place, -1 if column < 0 else scales[column])
            for place, scales in zip(amplitude[linear], self._scales[linear], strict=True)
            for column in (-1, *np.flatnonzero(scales >= 0))
        ]
        return Terms(self.table[~linear]), np.array(regressors, dtype=np.int64).reshape(-1, 3)

    @cached_property
    def separable(self) -> bool:
        """Whether this is one product of functions of one column each."""
        splits = np.isin(self.table[:, KIND], (core.RBF, core.PERIODIC)) | (
            (self._scales >= 0).sum(axis=1) == 1
        )
        return len(self.amplitudes) == 1 and bool(splits.all())

    @property
    def stationary(self) -> bool:
        return core.LINEAR not in self.table[:, KIND]

    @cached_property
    def smooth(self) -> bool:
        """Whether the process has every derivative."""
        return bool((self.table[:, KIND] > core.MATERN_52).all())

    @cached_property
    def axes(self) -> list["Terms"]:
        """A separable term's factor for each column. The first one carries the amplitude."""
        tables = [
            self.table[:, [KIND, AMPLITUDE, SCALES + column, SCALES + self.columns + column]]
            for column in range(self.columns)
        ]
        for table in tables[1:]:
            table[:, AMPLITUDE] = -1
        return [Terms(table) for table in tables]

    def differentiable(self, wrt: Wrt) -> bool:
        """Whether the process has this derivative. A Matern kind's number is how many each factor allows."""
        asked = (self._scales[:, list(wrt)] >= 0).sum(axis=1)
        return bool((asked <= self.table[:, KIND]).all())


@cache
def subsets(wrt_left: Wrt, wrt_right: Wrt) -> Array | None:
    """For each subset of the differentiations: their common column or -1, and the count on each side."""
    steps = [(column, side) for side, wrt in enumerate((wrt_left, wrt_right)) for column in wrt]
    rows = []
    for bits in range(2 ** len(steps)):
        chosen = [step for bit, step in enumerate(steps) if bits >> bit & 1]
        columns, in_right = {column for column, _ in chosen}, sum(side for _, side in chosen)
        rows.append((columns.pop() if len(columns) == 1 else -1, len(chosen) - in_right, in_right))
    return np.array(rows, dtype=np.int64) if steps else None


class Covariance:
    """k(x, z) between points given as C-contiguous rows. A gradient is that of sum(weights * k), in theta."""

    def __init__(self, terms: Terms, theta: Array) -> None:
        self.terms, self.theta = terms, theta

    def matrix(self, left: Array, right: Array, wrt_left: Wrt = (), wrt_right: Wrt = ()) -> Array:
        if len(right) < min(len(left), 32):
            # The compiled loop runs along the right-hand points, eight at a time.
            return self.matrix(right, left, wrt_right, wrt_left).T
        return self._fill(left, right, subsets(wrt_left, wrt_right), core.FULL, len(left))

    def lower(self, points: Array) -> Array:
        """The matrix of `points` with themselves. Only its lower triangle is meaningful."""
        return self._fill(points, points, None, core.LOWER, len(points))

    def diagonal(self, points: Array, wrt: Wrt = ()) -> Array:
        """The prior variance of the process, or of a derivative."""
        return self._fill(points, points, subsets(wrt, wrt), core.DIAGONAL, min(1, len(points))).ravel()

    def features(self, points: Array, share: float, most: int) -> Array:
        """F such that F'F is the matrix to within `share` of its largest entry; empty if over `most` rows."""
        return gp_low_rank.features(self.terms.table, self.theta, points, self.diagonal(points), share, most)

    def matrix_gradient(self, left: Array, right: Array, weights: Array) -> Array:
        return self._pull_back(left, right, weights, core.FULL)

    def lower_gradient(self, points: Array, weights: Array) -> Array:
        """For symmetric `weights`, of which only the lower triangle is read."""
        return self._pull_back(points, points, weights, core.LOWER)

    def diagonal_gradient(self, points: Array, weights: Array) -> Array:
        return self._pull_back(points, points, weights[None], core.DIAGONAL)

    def axes(self) -> list["Covariance"]:
        return [Covariance(terms, self.theta) for terms in self.terms.axes]

    def _fill(self, left: Array, right: Array, steps: Array | None, extent: int, rows: int) -> Array:
        out = (np.zeros if extent == core.LOWER else np.empty)((rows, len(right)))
        core.fill(self.terms.table, self.theta, left, right, steps, extent, out)
        return out

    def _pull_back(self, left: Array, right: Array, weights: Array, extent: int) -> Array:
        return core.pull_back(
            self.terms.table, self.theta, left, right, np.ascontiguousarray(weights), extent
        )
