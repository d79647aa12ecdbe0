"""Exact algebra on a full grid, from one small eigendecomposition per axis."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance, Terms, Wrt
from calibrant.inference.gp.exact import MOST_ROWS
from calibrant.inference.gp.factor import (
    RESOLUTION,
    Factor,
    Noise,
    Shortcut,
    Solver,
    is_common,
    remember_last,
)
from calibrant.inference.gp.grid import GridKernel, contract, kron_apply, kron_columns, outer, unfold
from calibrant.inference.gp.root import RootFactor
from calibrant.inference.kernels import gp_grid

SEPARABLE = "a kernel that is one product over the columns, such as RBF, with or without a Linear term added"


class Grid(NamedTuple):
    """Each axis's nodes as a column; the place of each row on the grid; and the row at each place."""

    nodes: list[Array]
    places: Array
    rows: Array


@remember_last
def find_grid(inputs: Array) -> Grid | None:
    """The grid whose every node is one row of `inputs`, in any order, if there is one."""
    nodes, positions = zip(*(np.unique(column, return_inverse=True) for column in inputs.T), strict=True)
    shape = tuple(map(len, nodes))
    if prod(shape) != len(inputs) or max(shape) > MOST_ROWS // 2:
        return None
    places = np.asarray(np.ravel_multi_index(positions, shape))
    if np.bincount(places).max() > 1:
        return None
    return Grid([axis[:, None] for axis in nodes], places, np.argsort(places))


@dataclass(frozen=True)
class Kronecker(Solver):
    """Exact on a full grid, at the cost of the cube of each axis's length."""

    def lacks(self, terms: Terms, inputs: Array, noise: Noise) -> str:
        """What the problem would need for this solver to take it, if anything."""
        if not terms.separable:
            return SEPARABLE
        if not is_common(noise):
            return "the same noise on every row"
        return "" if find_grid(inputs) else "inputs that hold each node of a grid exactly once"

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> Solver:
        if lacking := self.lacks(terms, inputs, noise):
            raise InputError(f"The Kronecker solver needs {lacking}.")
        return self

    def factor(self, covariance: Covariance, inputs: Array, noise: Noise) -> Factor:
        return KroneckerFactor(covariance, inputs, noise)


class KroneckerFactor(RootFactor):
    """B = Q diag(eigenvalues + noise) Q', where Q is the Kronecker product of the axes' eigenvectors."""

    method = "kronecker"

    def __init__(self, covariance: Covariance, inputs: Array, noise: Noise) -> None:
        grid = find_grid(inputs)
        assert grid is not None
        self.covariance, self.inputs, self._grid = covariance, inputs, grid
        self._kernel = GridKernel(covariance, grid.nodes)
        self._precision = 1 / (outer(self._kernel.values) + np.ravel(noise)[0])
        self._root = np.sqrt(self._precision).reshape(-1, 1)
        self.log_det = -2 * float(np.log(self._root).sum())
        self.width = len(inputs) // self._kernel.shape[-1] + sum(self._kernel.shape)

    def whiten(self, rhs: Array) -> Array:
        return self._root * self._rotate(rhs)

    def unwhiten(self, rhs: Array) -> Array:
        return kron_apply(self._kernel.vectors, self._root * rhs)[self._grid.places]

    def represent(self, solved: Array) -> Array:
        return np.ascontiguousarray(solved[self._grid.rows].T)

    def evaluate(self, weights: Array, points: Array, wrt: Wrt) -> Array:
        return contract(weights, self._kernel.cross(points, wrt))

    def roots(self, points: Array, wrt: Wrt) -> tuple[Array, Array]:
        return self._root * kron_columns(self._kernel.modes(points, wrt)), np.empty((0, len(points)))

    def explained(self, points: Array, wrt: Wrt) -> Array:
        return contract(self._precision, [modes**2 for modes in self._kernel.modes(points, wrt)])[:, 0]

    def shortcut(self, solved: Array, planes: Array) -> Shortcut:
        kernel = self._kernel
        return partial(
            gp_grid.predict,
            np.array([axis.terms.table for axis in kernel.axes]),
            self.covariance.theta,
            np.cumsum([0, *kernel.shape]),
            np.concatenate(kernel.nodes, axis=None),
            np.concatenate([vectors.T for vectors in kernel.vectors], axis=None),
            np.append(self.represent(solved), self._precision),
            np.ascontiguousarray(planes),
            RESOLUTION,
        )

    def inverse_diagonal(self) -> Array:
        return kron_apply([vectors**2 for vectors in self._kernel.vectors], self._root**2)[
            self._grid.places, 0
        ]

    def gradient(self, solved: Array, copies: int) -> tuple[Array, Noise]:
        traces = [
            np.diag(copies * unfold(self._precision * self._kernel.others(axis), axis).sum(axis=1))
            for axis in range(self._precision.ndim)
        ]
        by_noise = ((solved**2).sum(axis=1) - copies * self.inverse_diagonal()) / 2
        return self._kernel.gradient(self._rotate(solved), traces), by_noise

    def _rotate(self, rhs: Array) -> Array:
        return kron_apply([vectors.T for vectors in self._kernel.vectors], rhs[self._grid.rows])
