"""European options under Heston, for many parameter sets and strikes at once.

    dF / F = sqrt(v) dW,   dv = kappa (theta - v) dt + vol_of_vol sqrt(v) dZ,   corr(dW, dZ) = rho

With k = log(K / F) and phi the characteristic function of log(F[T] / F), Lewis's formula is

    call / F = 1 - exp(k / 2) / pi * Re integral_0^inf exp(-i u k) phi(u - i / 2) / (u^2 + 1 / 4) du.

The factor exp(-i u k) is integrated exactly against a Legendre interpolant of the rest (Filon's method).
So the nodes do not depend on the strike, a whole expiry shares one evaluation of phi, and short expiries,
whose integrand oscillates thousands of times, cost little more than long ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from calibrant.inference.arrays import Array

_EDGES = np.concatenate([[0.0], 0.25 * 1.5 ** np.arange(48)])
_CENTRES, _HALVES = (_EDGES[1:, None] + _EDGES[:-1, None]) / 2, np.diff(_EDGES)[:, None] / 2
_DEGREES = np.arange(16)
_NODES, _WEIGHTS = legendre.leggauss(len(_DEGREES))
_TO_MOMENTS = (
    _WEIGHTS[:, None] * legendre.legvander(_NODES, _DEGREES[-1]) * (2 * _DEGREES + 1) * (-1j) ** _DEGREES
)
_NEGLIGIBLE = 1e-15


class HestonParameters(NamedTuple):
    """Floats, or vectors with an entry per parameter set. Variances are per year."""

    variance: Any
    kappa: Any
    theta: Any
    vol_of_vol: Any
    rho: Any


class Expiry:
    """The options of one expiry. Their quadrature weights are kept from one call to the next."""

    def __init__(self, maturity: float, log_moneyness: Array) -> None:
        self._maturity, self._k = maturity, log_moneyness
        self._weights = np.empty((0, len(_NODES), len(log_moneyness)), dtype=complex)

    def time_values(self, parameters: HestonParameters) -> Array:
        """Undiscounted out-of-the-money prices per unit of forward, shape (parameter sets, strikes)."""
        columns = HestonParameters(*np.reshape(np.broadcast_arrays(*parameters), (5, -1, 1)))
        tails = np.abs(_integrand(columns, self._maturity, _EDGES[1:])).max(axis=0) * _EDGES[1:]
        panels = int(np.flatnonzero(tails > _NEGLIGIBLE).max(initial=0)) + 2
        values = _integrand(columns, self._maturity, (_CENTRES + _HALVES * _NODES)[:panels].ravel())
        integral = (values @ np.concatenate(self._panel_weights(panels))).real
        ceiling = np.minimum(1.0, np.exp(self._k))
        return np.clip(ceiling - np.exp(self._k / 2) * integral / np.pi, 0.0, ceiling)

    def _panel_weights(self, panels: int) -> Array:
        centres, halves = _CENTRES[len(self._weights) : panels], _HALVES[len(self._weights) : panels]
        if len(centres):
            moments = special.spherical_jn(_DEGREES[:, None], (halves * self._k)[:, None])
            further = _TO_MOMENTS @ moments * (halves * np.exp(-1j * centres * self._k))[:, None]
            self._weights = np.concatenate([self._weights, further])
        return self._weights[:panels]


def _integrand(p: HestonParameters, maturity: float, u: Array) -> Array:
    """phi(u - i / 2) / (u^2 + 1 / 4), in a form that crosses no branch cut and allows vol_of_vol near 0."""
    square = u**2 + 0.25
    drift = p.kappa - p.rho * p.vol_of_vol * (0.5 + 1j * u)
    root = np.sqrt(drift**2 + p.vol_of_vol**2 * square)
    limit = -square / (drift + root)
    growth = -np.expm1(-root * maturity)
    excess = p.vol_of_vol**2 * limit * growth / (2 * root)
    from_start = -square * growth / (2 * root * (1 + excess))
    from_level = limit * maturity - 2 * special.log1p(excess) / p.vol_of_vol**2
    return np.exp(p.variance * from_start + p.kappa * p.theta * from_level) / square
