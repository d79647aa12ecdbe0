"""The sparse matrix W that interpolates from an even grid to scattered inputs."""

from collections.abc import Sequence
from math import prod

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.factor import remember_last
from calibrant.inference.gp.kernel import column_spread
from calibrant.inference.kernels import gp_interpolation as core


class Interpolation:
    """W is never stored: its rows are recomputed from each input's position on the grid."""

    def __init__(self, inputs: Array, shape: tuple[int, ...]) -> None:
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        # One node lies beyond each end, so that every input has two on either side.
        steps = np.where(high > low, high - low, 1e-3 * column_spread(inputs)) / (np.array(shape) - 3)
        self.nodes = [
            (start + step * np.arange(-1, size - 1))[:, None]
            for start, step, size in zip(low, steps, shape, strict=True)
        ]
        self._shape, self._size = np.array(shape), prod(shape)
        self._positions = np.ascontiguousarray((inputs - low) / steps)
        # In the order of their cells, successive rows add to the same few entries.
        cells = np.ravel_multi_index(self._positions.T.astype(np.int64), shape)
        self._gram = core.gram(self._positions[np.argsort(cells)], self._shape)

    def spread(self, rows: Array) -> Array:
        """W' rows."""
        return np.column_stack(
            [core.spread(self._positions, self._shape, np.array(column)) for column in rows.T]
        )

    def gather(self, values: Array) -> Array:
        """W values."""
        return np.column_stack(
            [core.gather(self._positions, self._shape, np.array(column)) for column in values.T]
        )

    def gram_times(self, vector: Array) -> Array:
        """W'W vector."""
        return core.gram_times(self._gram, self._shape, np.ascontiguousarray(vector))

    def project(self, bases: Sequence[Array], places: Sequence[Array]) -> Array:
        """Q' W'W Q. Column k of Q is the Kronecker product over axes of `bases[axis][:, places[axis][k]]`."""
        if len(bases) == 1:
            basis = bases[0][:, places[0]]
            return basis.T @ np.column_stack([self.gram_times(column) for column in basis.T])
        tensor = self._gram
        for basis in bases:
            neighbours = np.lib.stride_tricks.sliding_window_view(
                np.pad(basis, ((3, 3), (0, 0))), core.BAND, axis=0
            )
            pairs = np.einsum("ia,ibk->ikab", basis, neighbours, order="C").reshape(
                core.BAND * len(basis), -1
            )
            tensor = tensor.reshape(len(pairs), -1).T @ pairs
        sizes = [basis.shape[1] for basis in bases]
        strides = [prod(sizes[axis + 1 :]) ** 2 for axis in range(len(sizes))]
        rows = sum(place * stride * size for place, stride, size in zip(places, strides, sizes, strict=True))
        columns = sum(place * stride for place, stride in zip(places, strides, strict=True))
        return tensor.ravel()[np.add.outer(rows, columns)]


interpolation = remember_last(Interpolation)
