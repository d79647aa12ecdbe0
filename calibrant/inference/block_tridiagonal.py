"""A Gaussian vector whose precision is block tridiagonal, at a cost linear in the number of blocks."""

import numpy as np
from scipy.linalg import lapack

from calibrant.inference.arrays import Array


class BlockTridiagonal:
    """The Cholesky factor of a positive definite matrix; raises LinAlgError for any other.

    `diagonal` has shape (blocks, m, m), and `below[j]` is the block in row j + 1 and column j.
    Vectors have shape (blocks, m).
    """

    def __init__(self, diagonal: Array, below: Array) -> None:
        self._inverse_roots, self._links = np.empty_like(diagonal), np.empty_like(below)
        for j, block in enumerate(diagonal):
            if j:
                link = self._links[j - 1] = below[j - 1] @ self._inverse_roots[j - 1].T
                block = block - link @ link.T
            root, failed = lapack.dpotrf(block, lower=True)
            if failed:
                raise np.linalg.LinAlgError("The precision is not positive definite.")
            self._inverse_roots[j] = lapack.dtrtri(root, lower=True)[0]

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(np.diagonal(self._inverse_roots, axis1=1, axis2=2)).sum())

    def solve(self, right: Array) -> Array:
        halfway = np.empty_like(right)
        for j, inverse in enumerate(self._inverse_roots):
            halfway[j] = inverse @ (right[j] - self._links[j - 1] @ halfway[j - 1] if j else right[j])
        return self.colour(halfway)

    def colour(self, white: Array) -> Array:
        """Turn standard normals into a draw with this precision."""
        out = white.copy()
        for j in reversed(range(len(out))):
            if j < len(self._links):
                out[j] -= out[j + 1] @ self._links[j]
            out[j] = out[j] @ self._inverse_roots[j]
        return out

    def covariances(self) -> tuple[Array, Array]:
        """The blocks of the inverse on the diagonal and just below it."""
        diagonal = self._inverse_roots.mT @ self._inverse_roots
        below = -self._links @ self._inverse_roots[:-1]
        for j in reversed(range(len(below))):
            gain = below[j].copy()
            below[j] = diagonal[j + 1] @ gain
            diagonal[j] += gain.T @ below[j]
        return diagonal, below
