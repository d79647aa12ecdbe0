"""Where to search an ARMA likelihood, which often has several maxima."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.kalman_series import arma_errors, scales
from calibrant.inference.parameter import Values

_LONG = 1000
"""From this many values, with few gaps, conditional least squares is a close stand-in for the likelihood."""
_CONTENDS = 2.0
"""How far a maximum of that stand-in may lie below the best and still be searched, in log-likelihood."""


def arma_starts(y: Array, p: int, q: int) -> Iterator[Values]:
    mean, sd, _ = scales(y)
    gaps = np.isnan(y)
    x = np.where(gaps, 0.0, (y - mean) / sd)
    shocks = _long_autoregression_errors(x, min(len(x) // 3, 10 + 2 * (p + q)))
    found = [(float(shocks @ shocks), guess) for guess in _guesses(x, shocks, p, q)]
    if q and len(y) >= _LONG and gaps.mean() < 0.01:
        found = _contenders([_least_squares(x, guess, p) for _, guess in found], len(y))
    for squares, coefficients in found:
        ar, ma = _stabilise(coefficients, p, 0.9995)
        yield {"mean": mean, "ar": ar, "ma": ma, "sigma": sd * np.sqrt(max(squares / len(x), 1e-8))}


def _guesses(x: Array, shocks: Array, p: int, q: int) -> Iterator[Array]:
    """A regression estimate; then one of lower order times a cancelling factor, slow or alternating."""
    yield np.concatenate(_regress(x, shocks, p, q))
    if p and q:
        ar, ma = _regress(x, shocks, p - 1, q - 1)
        for root in (0.9, -0.9):
            longer_ar, longer_ma = (np.convolve(np.append(1.0, side), [1, -root])[1:] for side in (-ar, ma))
            yield np.append(-longer_ar, longer_ma)
    elif q:
        yield np.zeros(q)


def _long_autoregression_errors(x: Array, order: int) -> Array:
    covariances = np.array([x[lag:] @ x[: len(x) - lag] for lag in range(order + 1)])
    coefficients = linalg.solve_toeplitz(covariances[:-1], covariances[1:], check_finite=False)
    return np.convolve(x, np.append(1.0, -coefficients))[: len(x)]


def _regress(x: Array, shocks: Array, p: int, q: int) -> tuple[Array, Array]:
    """Hannan and Rissanen's estimate of (ar, ma)."""
    first = max(p, q)
    lagged = [
        series[first - lag : -lag] for series, order in ((x, p), (shocks, q)) for lag in range(1, order + 1)
    ]
    regressors = np.reshape(lagged, (p + q, len(x) - first))
    found = np.linalg.lstsq(regressors @ regressors.T, regressors @ x[first:])[0]
    return _stabilise(found, p, 0.98)


def _stabilise(coefficients: Array, p: int, reach: float) -> tuple[Array, Array]:
    """(ar, ma), each shrunk until its inverse roots lie within `reach` of zero."""

    def shrink(side: Array) -> Array:
        if np.abs(side).sum() <= reach:
            return side
        largest = np.abs(np.roots(np.append(1.0, side))).max(initial=reach)
        return side * (reach / largest) ** np.arange(1, len(side) + 1)

    return -shrink(-coefficients[:p]), shrink(coefficients[p:])


def _least_squares(x: Array, coefficients: Array, p: int) -> tuple[float, Array]:
    """Levenberg-Marquardt on the errors given the first values, to a thousandth of a log-likelihood unit."""

    def products(at: Array) -> Array:
        rows = arma_errors(x, at[:p], at[p:])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.vecdot(rows[:, None], rows)

    best, damping = products(coefficients), 1e-2
    for _ in range(60):
        curvature = best[1:, 1:] + np.diag(damping * best.diagonal()[1:] + 1e-12)
        step = np.linalg.solve(curvature, best[0, 1:])
        if len(x) * (step @ best[0, 1:]) <= 0.002 * best[0, 0]:
            break
        if (trial := products(coefficients + step))[0, 0] < best[0, 0]:
            best, coefficients, damping = trial, coefficients + step, damping / 10
        else:
            damping = max(10 * damping, 1e-4)
    return best[0, 0], coefficients


def _contenders(found: list[tuple[float, Array]], n: int) -> list[tuple[float, Array]]:
    """The distinct minima near the best."""
    kept: list[tuple[float, Array]] = []
    for squares, coefficients in sorted(found, key=lambda each: each[0]):
        distinct = all(np.abs(coefficients - other).max() > 0.02 for _, other in kept)
        if distinct and (not kept or squares <= kept[0][0] * np.exp(2 * _CONTENDS / n)):
            kept.append((squares, coefficients))
    return kept
