"""A surrogate from Heston's parameters to every implied volatility of one option chain.

Five parameters have too much room for a few hundred prices to cover well, and a chain pins them to a
small part of it. A short least-squares search on the real pricer finds that part, and the design goes there.
"""

from collections.abc import Mapping

import numpy as np
from scipy import optimize

from calibrant.black import implied_deviation
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.pricing import designs
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator
from calibrant.pricing.heston import Expiry, HestonParameters
from calibrant.pricing.price import Price
from calibrant.pricing.symbolic import flatten

type Bounds = Mapping[str, tuple[float, float]]

NAMES = HestonParameters._fields
WIDEST = {
    "variance": (1e-4, 9.0),
    "kappa": (0.01, 100.0),
    "theta": (1e-4, 9.0),
    "vol_of_vol": (0.01, 20.0),
    "rho": (-0.995, 0.995),
}
SCALES = dict.fromkeys(NAMES[:4], "log") | {"rho": "linear"}

_LEAST_PRICE = 1e-10
"""Per unit of forward. Rounding would decide the implied volatility of a smaller one."""
_REACH_IN_SDS = 8.0
_LEAST_REACH, _MOST_REACH = np.array([0.2, 0.2, 0.2, 0.2, 0.08]), 1.5
"""In logs, and in rho itself."""
_LEASH = 1.5
"""The sd of a weak pull to the start, which places the box where the quotes leave a parameter open."""
_STEP = 1e-5


class ChainPricer:
    """The real pricer of options with these maturities and k = log(strike / forward)."""

    def __init__(self, maturity: Array, k: Array) -> None:
        self._maturity, self._k = maturity, k
        self._expiries = [
            (maturity == years, Expiry(years, k[maturity == years])) for years in np.unique(maturity)
        ]

    def log_volatilities(self, points: Array) -> Array:
        """Shape (parameter sets, options)."""
        values, ceiling = np.empty((len(points), len(self._k))), np.minimum(1.0, np.exp(self._k))
        for options, expiry in self._expiries:
            values[:, options] = expiry.time_values(HestonParameters(*points.T))
        resolved = np.minimum(np.hypot(values, _LEAST_PRICE * ceiling), (1 - _LEAST_PRICE) * ceiling)
        return np.log(implied_deviation(self._k, np.log(resolved)) / np.sqrt(self._maturity))


def quote_variance(covariates: Mapping[str, Array]) -> Array:
    """Of a log mid: the true volatility lies anywhere in the spread, and a stray quote counts for little."""
    return covariates["half_spread"] ** 2 / 3 + covariates["stray"] ** 2


def chain_surrogate(
    quotes: Data, bounds: Bounds, fixed: Mapping[str, float], points: int
) -> dict[str, Array]:
    """The covariates of `Heston`: the emulator's arrays, its `box`, and the `pilot` estimates."""
    pilot = _Pilot(quotes, Domain({**WIDEST, **bounds}, SCALES), fixed)
    centre, reach, misfit = pilot.search()
    ends = pilot.domain.from_cube(np.clip([centre - reach, centre + reach], -1, 1))
    box = Domain({name: bounds.get(name, side) for name, side in zip(NAMES, ends.T, strict=True)}, SCALES)
    cube = designs.sobol(points, len(NAMES), 0)
    found = pilot.pricer.log_volatilities(box.from_cube(cube))
    emulator = Emulator.fit("rbf", cube, Price(found, np.zeros_like(found)))
    return {f"surrogate_{name}": np.ascontiguousarray(array) for name, array in flatten(emulator).items()} | {
        "box": np.array(list(box.bounds.values())),
        "pilot": np.append(pilot.domain.from_cube(centre[None]), misfit),
    }


class _Pilot:
    """Weighted least squares on the cube of the widest bounds, in the parameters that are not fixed."""

    def __init__(self, quotes: Data, domain: Domain, fixed: Mapping[str, float]) -> None:
        self.domain, self._y, self._covariates = domain, quotes.y, quotes.covariates
        self.pricer = ChainPricer(quotes.covariates["maturity"], quotes.covariates["k"])
        self._free = np.array([name not in fixed for name in NAMES])
        self._radii = np.array([axis.radius for axis in domain.axes])
        levels = quotes.covariates["theta"] / np.unique(quotes.covariates["maturity"])
        guess = dict(zip(NAMES, (levels[0], 2.0, levels[-1], 0.8, -0.5), strict=True)) | dict(fixed)
        self._start = domain.to_cube(domain.nearest(domain.read({name: guess[name] for name in NAMES})[0]))[0]

    def search(self) -> tuple[Array, Array, float]:
        """The best point, how far the posterior may reach from it, and the misfit."""
        centre, sd, misfit = self._start.copy(), np.zeros(len(NAMES)), 0.1
        for _ in range(3):
            weights = (misfit**2 + quote_variance(self._covariates)) ** -0.5
            if self._free.any():
                centre[self._free], sd[self._free] = self._least_squares(centre[self._free], weights)
            misfit = self._misfit(self._errors(centre[None, self._free])[0])
        return (
            centre,
            np.clip(_REACH_IN_SDS * sd * self._radii, _LEAST_REACH, _MOST_REACH) / self._radii,
            misfit,
        )

    def _least_squares(self, start: Array, weights: Array) -> tuple[Array, Array]:
        def residuals(z: Array) -> Array:
            pull = (z - self._start[self._free]) * self._radii[self._free] / _LEASH
            return np.hstack([weights * self._errors(z), pull])

        def jacobian(z: Array) -> Array:
            stepped = residuals(z + _STEP * np.eye(len(z) + 1, len(z), -1))
            return (stepped[1:] - stepped[0]).T / _STEP

        inner = 1 - 2 * _STEP
        found = optimize.least_squares(
            lambda z: residuals(z[None])[0],
            np.clip(start, -0.999, 0.999),
            jacobian,
            bounds=(-inner, inner),
            ftol=1e-5,
            max_nfev=40,
        )
        return found.x, np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal())

    def _errors(self, free: Array) -> Array:
        cube = np.tile(self._start, (len(free), 1))
        cube[:, self._free] = free
        return self.pricer.log_volatilities(self.domain.from_cube(cube)) - self._y

    def _misfit(self, errors: Array) -> float:
        candidates = np.geomspace(1e-4, 3.0, 80)
        variances = candidates[:, None] ** 2 + quote_variance(self._covariates)
        return float(candidates[(errors**2 / variances + np.log(variances)).sum(axis=1).argmin()])
