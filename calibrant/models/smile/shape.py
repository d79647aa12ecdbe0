"""The two parts of a smile's total variance w = volatility^2 maturity, at k = log(strike / forward):

    w(k) = ssvi(k) exp(2 f(u)),      u = 4 asinh((k / sqrt(theta) - centre) / 4)

theta is the expiry's total variance at the money, and f is a cubic spline that is flat beyond its
knots. So u counts standard deviations near the smile's trough, where the shape changes fastest, and
w ends up linear in k, as SSVI is.
"""

import numpy as np
from scipy import interpolate, sparse

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.supports import namespace

LAWFUL_ETA = 1.4
"""Below sqrt(2), SSVI has no arbitrage for any rho and any rising theta (Gatheral and Jacquier, 2014)."""

_BEND = 4.0
_KNOT_STEP = 0.2
_KNOTS_BEYOND = np.cumsum([0.2, 0.3, 0.4, 0.5, 0.6, 0.8])


def ssvi(k: Tensor, theta: Tensor, rho: Tensor, eta: Tensor) -> Tensor:
    x = eta * k / namespace(theta).sqrt(theta * (1 + theta))
    return theta / 2 * (1 + rho * x + namespace(x).sqrt((x + rho) ** 2 + 1 - rho**2))


def log_ssvi_derivatives(k: Array, theta: Array, rho: float, eta: float) -> Array:
    """log ssvi, with its first two derivatives in k, along a new first axis."""
    phi = eta / np.sqrt(theta * (1 + theta))
    w, root = ssvi(k, theta, rho, eta), np.sqrt((phi * k + rho) ** 2 + 1 - rho**2)
    slope = theta * phi / 2 * (rho + (phi * k + rho) / root) / w
    return np.stack([np.log(w), slope, theta * phi**2 * (1 - rho**2) / (2 * root**3 * w) - slope**2])


def position(k: Array, theta: Tensor, centre: float = 0.0) -> Array:
    """u at log-moneyness k."""
    return _BEND * np.arcsinh((k / np.sqrt(theta) - centre) / _BEND)


class Basis:
    """Cubic B-splines in u. The three at each end are merged, so that every curve flattens smoothly there."""

    def __init__(self, knots: Array, centre: float) -> None:
        self.knots, self.centre, self.size = knots, centre, len(knots) - 2
        self._padded = np.pad(knots, 3, mode="edge")
        self._merged = np.clip(np.arange(len(knots) + 2) - 2, 0, self.size - 1)
        self._splines = interpolate.BSpline(self._padded, np.eye(self.size)[self._merged], 3)

    @classmethod
    def around(cls, u: Array, centre: float) -> "Basis":
        """Even knots over the money and all of `u`, and wider ones beyond."""
        first, last = np.floor(min(u.min(), -1) / _KNOT_STEP), np.ceil(max(u.max(), 1) / _KNOT_STEP)
        even = _KNOT_STEP * np.arange(first, last + 1)
        return cls(np.concatenate([even[0] - _KNOTS_BEYOND[::-1], even, even[-1] + _KNOTS_BEYOND]), centre)

    @property
    def nodes(self) -> Array:
        """Where each spline is centred."""
        return np.convolve(self.knots, np.ones(3) / 3, mode="valid")

    def position(self, k: Array, theta: Tensor) -> Array:
        return position(k, theta, self.centre)

    def log_moneyness(self, u: Array, theta: Tensor) -> Array:
        """The inverse of `position`."""
        return np.sqrt(theta) * (self.centre + _BEND * np.sinh(u / _BEND))

    def design(self, u: Array, order: int = 0) -> Array:
        """Every spline, or a derivative in u, along a new last axis."""
        return self._splines(self._within(u), order)

    def curve(self, u: Array, coefficients: Array) -> Array:
        return interpolate.BSpline.construct_fast(self._padded, coefficients[self._merged], 3)(
            self._within(u)
        )

    def derivatives(self, k: Array, theta: float) -> list[sparse.csr_array]:
        """The matrices from coefficients to f and to its first two derivatives in k."""
        u = self.position(k, theta)
        value, slope, bend = (self.design(u, order) for order in range(3))
        stretch = 1 / (np.sqrt(theta) * np.cosh(u[:, None] / _BEND))
        second = stretch**2 * (bend - slope * np.tanh(u[:, None] / _BEND) / _BEND)
        return [sparse.csr_array(matrix) for matrix in (value, stretch * slope, second)]

    def subdivided(self, parts: int) -> Array:
        """The knots, with each gap cut in `parts`."""
        places = np.arange(len(self.knots))
        return np.interp(np.linspace(0, places[-1], parts * places[-1] + 1), places, self.knots)

    def _within(self, u: Array) -> Array:
        return np.clip(u, self.knots[0], self.knots[-1])
