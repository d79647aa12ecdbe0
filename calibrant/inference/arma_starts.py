"""Where to search an ARMA likelihood, which often has several maxima."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.parameter import Values

_LARGEST_ROOT = 0.98


def arma_starts(y: Array, p: int, q: int) -> Iterator[Values]:
    """A regression estimate; then one of lower order times a cancelling factor, slow or alternating."""
    mean, sd, _ = scales(y)
    x = np.where(np.isnan(y), 0.0, (y - mean) / sd)
    shocks = _long_autoregression_errors(x, min(len(x) // 3, 10 + 2 * (p + q)))
    common = {"mean": mean, "sigma": sd * np.sqrt(max(shocks @ shocks / len(x), 1e-8))}
    ar, ma = _regress(x, shocks, p, q)
    yield common | {"ar": -ar[1:], "ma": ma[1:]}
    if p and q:
        ar, ma = _regress(x, shocks, p - 1, q - 1)
        for root in (0.9, -0.9):
            yield common | {"ar": -np.convolve(ar, [1, -root])[1:], "ma": np.convolve(ma, [1, -root])[1:]}
    elif q:
        yield common | {"ma": np.zeros(q)}


def _long_autoregression_errors(x: Array, order: int) -> Array:
    covariances = np.array([x[lag:] @ x[: len(x) - lag] for lag in range(order + 1)])
    coefficients = linalg.solve_toeplitz(covariances[:-1], covariances[1:], check_finite=False)
    return np.convolve(x, np.append(1.0, -coefficients))[: len(x)]


def _regress(x: Array, shocks: Array, p: int, q: int) -> tuple[Array, Array]:
    """Hannan and Rissanen's estimate, as the two lag polynomials with their leading ones."""
    first = max(p, q)
    lagged = [
        series[first - lag : -lag] for series, order in ((x, p), (shocks, q)) for lag in range(1, order + 1)
    ]
    regressors = np.reshape(lagged, (p + q, len(x) - first))
    found = np.linalg.lstsq(regressors @ regressors.T, regressors @ x[first:])[0]
    return _stabilise(np.append(1.0, -found[:p])), _stabilise(np.append(1.0, found[p:]))


def _stabilise(polynomial: Array) -> Array:
    largest = np.abs(np.roots(polynomial)).max(initial=_LARGEST_ROOT)
    return polynomial * (_LARGEST_ROOT / largest) ** np.arange(len(polynomial))
