"""Dense linear algebra, by LAPACK directly: SciPy's checks would cost more than a small factorisation."""

import numpy as np
from scipy.linalg import lapack

from calibrant.errors import InputError
from calibrant.inference.arrays import Array


class SingularCovariance(InputError):
    def __init__(self) -> None:
        super().__init__("The covariance matrix is singular at these hyperparameters; allow more noise.")


def cholesky(matrix: Array) -> Array:
    """The lower factor, from the lower triangle of `matrix`, which is overwritten."""
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed or not np.isfinite(upper[-1, -1]):
        raise SingularCovariance
    return upper.T


def solve_lower(lower: Array, rhs: Array, transposed: bool = False) -> Array:
    """L^-1 rhs, or L'^-1 rhs."""
    return lapack.dtrtrs(lower.T, rhs, trans=not transposed)[0]


def inverse(lower: Array) -> Array:
    """(L L')^-1."""
    upper = lapack.dpotri(lower.T)[0]
    return upper + np.triu(upper, 1).T


def log_det(lower: Array) -> float:
    return 2 * float(np.log(lower.diagonal()).sum())


def add_diagonal(matrix: Array, amount: float | Array) -> Array:
    matrix.flat[:: len(matrix) + 1] += amount
    return matrix


def column_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->j", matrix, matrix)


def covariance_root(covariance: Array) -> Array:
    """R with R'R = covariance, which may be singular and may mix units."""
    sd = np.sqrt(covariance.diagonal())
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
    # The symmetric root does not depend on the signs that the eigenvectors happen to get.
    return (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T * sd
