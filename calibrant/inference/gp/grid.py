"""Algebra on Cartesian grids. A vector on a grid is in C order, so its last axis runs fastest."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg import lapack

from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import SingularCovariance
from calibrant.inference.gp.covariance import Covariance, Wrt


def kron_apply(matrices: Sequence[Array], rhs: Array) -> Array:
    """The Kronecker product of `matrices` times `rhs`, without forming it."""
    columns = rhs.shape[1]
    for matrix in matrices:
        rhs = rhs.reshape(matrix.shape[1], -1).T @ matrix.T
    return rhs.reshape(columns, -1).T


def outer(vectors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, vectors)


def kron_columns(factors: Sequence[Array]) -> Array:
    """The Kronecker product of the factors, column by column."""
    return reduce(lambda left, right: (left[:, None] * right).reshape(-1, right.shape[1]), factors)


def contract(weights: Array, factors: Sequence[Array]) -> Array:
    """(weights kron_columns(factors))' without forming the product, for weights with a row per output."""
    count = factors[0].shape[1]
    partial = weights.reshape(-1, len(factors[-1])) @ factors[-1]
    for factor in factors[-2::-1]:
        partial = np.einsum("aim,im->am", partial.reshape(-1, len(factor), count), factor)
    return partial.T


def unfold(tensor: Array, axis: int) -> Array:
    """A row per entry of `axis`."""
    return tensor.swapaxes(0, axis).reshape(tensor.shape[axis], -1)


class GridKernel:
    """A separable covariance on a grid: the Kronecker product of one small matrix per axis."""

    def __init__(self, covariance: Covariance, nodes: Sequence[Array]) -> None:
        self.axes, self.nodes = covariance.axes(), nodes
        self.shape = tuple(map(len, nodes))
        self.values: list[Array] = []
        self.vectors: list[Array] = []
        for axis, points in zip(self.axes, nodes, strict=True):
            values, vectors, failed = lapack.dsyevd(axis.lower(points).T, overwrite_a=True)
            if failed:
                raise SingularCovariance
            self.values.append(np.maximum(values[::-1], 0.0))
            self.vectors.append(np.ascontiguousarray(vectors[:, ::-1]))

    def cross(self, points: Array, wrt: Wrt) -> list[Array]:
        """Per axis, the covariance of its nodes with the points."""
        return [
            axis.matrix(nodes, points[:, column, None].copy(), (), (0,) * wrt.count(column))
            for column, (axis, nodes) in enumerate(zip(self.axes, self.nodes, strict=True))
        ]

    def modes(self, points: Array, wrt: Wrt) -> list[Array]:
        """`cross` in each axis's eigenvectors."""
        return [
            vectors.T @ cross for vectors, cross in zip(self.vectors, self.cross(points, wrt), strict=True)
        ]

    def others(self, axis: int) -> Array:
        """The product of the eigenvalues of all axes but one, shaped to broadcast over all modes."""
        return outer([np.ones(1) if own == axis else values for own, values in enumerate(self.values)])

    def gradient(self, rotated: Array, traces: Sequence[Array]) -> Array:
        """The gradient of tr(rotated' K rotated) / 2 - sum over axes of tr(trace K_axis) / 2.

        Both arguments are in the eigenvectors: `rotated` has a row per mode, and `traces` a matrix per axis.
        """
        tensor = rotated.reshape(*map(len, self.values), -1)
        total = np.zeros_like(self.axes[0].theta)
        for axis, (vectors, trace) in enumerate(zip(self.vectors, traces, strict=True)):
            quadratic = unfold(tensor * self.others(axis)[..., None], axis) @ unfold(tensor, axis).T
            total += self.axes[axis].lower_gradient(
                self.nodes[axis], vectors @ (quadratic - trace) @ vectors.T
            )
        return total / 2
