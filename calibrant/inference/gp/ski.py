"""Structured kernel interpolation: y = W f(grid) + e, where a row of W holds cubic weights on 4^d nodes.

The rows enter through W'W and W'y alone, and W'W is formed once. On an even grid K is a Kronecker
product of Toeplitz matrices, so a product with it is a few FFTs. Solves are by conjugate gradients,
preconditioned by the exact inverse on K's leading eigenvectors. Those also give the log-determinant,
its gradient and the variances, so nothing is random.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import fft

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import (
    SingularCovariance,
    add_diagonal,
    cholesky,
    inverse,
    log_det,
    solve_lower,
)
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt
from calibrant.inference.gp.factor import Factor, Noise, Solver
from calibrant.inference.gp.grid import GridKernel, contract, kron_apply, outer, unfold
from calibrant.inference.gp.interpolation import interpolation
from calibrant.inference.gp.kronecker import SEPARABLE

_DEFAULT_NODES = (400, 80, 32)
_MOST_AXIS_NODES = 4000
_MOST_GRAM_ENTRIES = 100_000_000
_MOST_BOX = 5000
"""Modes in the smallest box that holds the leading ones."""
_FAINT = 1e-6
"""A mode leads if the data would cut its variance by about this share or more."""
_MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class SKI(Solver):
    """For one to three inputs and any number of rows. `nodes` is the grid's size on every axis, or on each.

    The determinant is exact on up to `modes` eigenvectors. For any others that matter it takes the rows
    as evenly spread.
    """

    nodes: int | tuple[int, ...] | None = None
    modes: int = 2000

    def __post_init__(self) -> None:
        if self.nodes is not None:
            counts = np.asarray(self.nodes)
            for count in counts.ravel().tolist():
                check_count("nodes", count, 6, _MOST_AXIS_NODES)
            object.__setattr__(self, "nodes", tuple(counts.tolist()) if counts.ndim else int(counts))
        check_count("modes", self.modes, 1, _MOST_BOX)

    def shape(self, columns: int) -> tuple[int, ...]:
        return (
            self.nodes
            if isinstance(self.nodes, tuple)
            else (self.nodes or _DEFAULT_NODES[columns - 1],) * columns
        )

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> Solver:
        columns = inputs.shape[1]
        if columns > 3:
            lacking = "one to three inputs"
        elif not (terms.separable and terms.stationary):
            lacking = SEPARABLE
        elif np.ndim(noise):
            lacking = "one noise level for all rows"
        elif (
            len(self.shape(columns)) != columns or prod(self.shape(columns)) * 7**columns > _MOST_GRAM_ENTRIES
        ):
            lacking = f"a size per axis, and at most {_MOST_GRAM_ENTRIES // 7**columns:,} nodes in all"
        else:
            return self
        raise InputError(f'The SKI solver needs {lacking}; solver="fitc" does not.')

    def factor(self, covariance: Covariance, inputs: Array, noise: Noise) -> Factor:
        return InterpolatedFactor(covariance, inputs, float(noise), self)


class InterpolatedFactor(Factor):
    """B = W K W' + noise I. With K = R R' and G = W'W / noise, it all turns on M = I + R' G R."""

    method = "ski"

    def __init__(self, covariance: Covariance, inputs: Array, noise: float, settings: SKI) -> None:
        self.covariance, self._noise, self._rows = covariance, noise, len(inputs)
        self._weights = interpolation(inputs, settings.shape(inputs.shape[1]))
        self._kernel = kernel = GridKernel(covariance, self._weights.nodes)
        self._columns = [
            axis.matrix(nodes[:1], nodes)[0] for axis, nodes in zip(kernel.axes, kernel.nodes, strict=True)
        ]
        self._spectra = [fft.rfft(_circulant(column)) for column in self._columns]
        self._values = outer(kernel.values).ravel()
        self._signal = self._values * (len(inputs) / len(self._values) / noise)
        self._leading = _leading_modes(self._signal, kernel.shape, settings.modes)
        self._places = np.unravel_index(self._leading, kernel.shape)
        self._bases = [
            vectors[:, : place.max() + 1] for vectors, place in zip(kernel.vectors, self._places, strict=True)
        ]
        self._root = np.sqrt(self._values[self._leading])
        projected = self._weights.project(self._bases, self._places)
        projected *= np.outer(self._root, self._root / noise)
        self._lower = cholesky(add_diagonal(projected, 1.0))
        self._signal[self._leading] = 0.0
        self.log_det = (
            len(inputs) * np.log(noise) + log_det(self._lower) + float(np.log1p(self._signal).sum())
        )
        self.width = len(self._values) // kernel.shape[-1] + sum(kernel.shape)

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if min(column[1] / column[0] for column in self._columns) < np.exp(-0.5 / 2**2):
            caveats.append(
                "The SKI grid is coarse beside the length scale, so it blurs the fit; give SKI more nodes."
            )
        if self._signal.sum() > 1:
            caveats.append(
                "SKI's modes do not hold all the detail: its evidence is rough and its sds are too wide."
            )
        return caveats

    def solve(self, rhs: Array) -> Array:
        fitted = np.column_stack(
            [self._smooth(column) for column in self._weights.spread(rhs).T / self._noise]
        )
        return (rhs - self._weights.gather(fitted)) / self._noise

    def represent(self, solved: Array) -> Array:
        return np.ascontiguousarray(self._weights.spread(solved).T)

    def evaluate(self, weights: Array, points: Array, wrt: Wrt) -> Array:
        return contract(weights, self._kernel.cross(points, wrt))

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        modes = zip(self._kernel.modes(points, wrt), self._places, strict=True)
        features = prod(axis[place] for axis, place in modes) / self._root[:, None]
        return features, solve_lower(self._lower, features)

    def gradient(self, solved: Array, copies: int) -> tuple[Array, Noise]:
        # `learned` is R' W' B^-1 W R on the leading modes, and `faint` the diagonal of W' B^-1 W on the rest.
        learned = add_diagonal(-inverse(self._lower), 1.0)
        faint = self._signal / (1 + self._signal) / np.where(self._values > 0, self._values, 1.0)
        traces = []
        for axis, own in enumerate(self._places):
            values, trace = (
                self._kernel.values[axis],
                np.diag(
                    unfold(faint.reshape(self._kernel.shape) * self._kernel.others(axis), axis).sum(axis=1)
                ),
            )
            # A change in one axis's matrix couples only the modes that agree on all other axes.
            lines = self._leading - own * prod(self._kernel.shape[axis + 1 :])
            first, second = np.nonzero(lines[:, None] == lines)
            terms = learned[first, second] / np.sqrt(values[own[first]] * values[own[second]])
            trace += np.bincount(own[first] * len(trace) + own[second], terms, trace.size).reshape(
                trace.shape
            )
            traces.append(copies * trace)
        rotated = kron_apply([vectors.T for vectors in self._kernel.vectors], self._weights.spread(solved))
        inverse_trace = (self._rows - np.trace(learned) - faint @ self._values) / self._noise
        return self._kernel.gradient(rotated, traces), float(
            np.vdot(solved, solved) - copies * inverse_trace
        ) / 2

    def _times_kernel(self, vector: Array) -> Array:
        """K vector: along each axis, a Toeplitz product inside a circulant one."""
        for size, spectrum in zip(self._kernel.shape, self._spectra, strict=True):
            period, lines = 2 * len(spectrum) - 2, vector.reshape(size, -1).T
            vector = fft.irfft(spectrum * fft.rfft(lines, period), period)[:, :size]
        return vector.ravel()

    def _precondition(self, residual: Array) -> Array:
        """Nearly (I + G K)^-1 residual, so that K times it is nearly (K^-1 + G)^-1 residual."""
        modes = kron_apply([vectors.T for vectors in self._kernel.vectors], residual[:, None])[:, 0]
        modes /= 1 + self._signal
        half = solve_lower(self._lower, self._root * modes[self._leading])
        modes[self._leading] = solve_lower(self._lower, half, transposed=True) / self._root
        return kron_apply(self._kernel.vectors, modes[:, None])[:, 0]

    def _smooth(self, target: Array) -> Array:
        """(K^-1 + G)^-1 target, by conjugate gradients. Each direction is kept with K^-1 times itself."""
        residual, solution = target.copy(), np.zeros_like(target)
        direction, dual, before, first = solution, solution, np.inf, None
        for _ in range(_MOST_ITERATIONS):
            dual_step = self._precondition(residual)
            step = self._times_kernel(dual_step)
            error = float(residual @ step)
            first = error if first is None else first
            if error <= 1e-24 * first:
                return solution
            direction, dual = step + error / before * direction, dual_step + error / before * dual
            image = dual + self._weights.gram_times(direction) / self._noise
            length = error / (direction @ image)
            solution, residual, before = solution + length * direction, residual - length * image, error
        raise SingularCovariance


def _circulant(column: Array) -> Array:
    """The first column of a circulant matrix with this Toeplitz corner, of a size quick to transform."""
    padding = 2 * fft.next_fast_len(len(column), real=True) - 2 * len(column) + 1
    return np.concatenate([column, np.zeros(padding), column[:0:-1]])


def _leading_modes(signal: Array, shape: Sequence[int], most: int) -> Array:
    """The flat positions of the strongest modes, leaving out those that are faint or lost in rounding."""
    strong = np.flatnonzero(signal >= min(max(_FAINT, 1e-15 * signal[0]), signal[0]))
    strong = strong[np.argsort(-signal[strong], kind="stable")][:most]
    boxes = prod(np.maximum.accumulate(place) + 1 for place in np.unravel_index(strong, shape))
    return strong[boxes <= _MOST_BOX]
