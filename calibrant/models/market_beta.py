"""Market beta, for one asset or partly pooled across many."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.coefficients import coefficient
from calibrant.inference.data import Data
from calibrant.inference.laws.base import Law
from calibrant.inference.linear import Linear, normal_arguments
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.pooled_prior import PooledPrior
from calibrant.inference.priors import Prior
from calibrant.inference.regression import Pilot
from calibrant.inference.supports import Positive

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.inference.fit import Fit


@dataclass(frozen=True)
class MarketBeta(Linear):
    """asset[t] = alpha + beta market[t] + sigma e[t], for data `(market, asset)`: returns in one unit.

    With a table of factors in place of the market, `beta` has an entry for each. Its prior is around 1
    for the first factor and 0 for the rest. With a table of assets, each has its own parameters, and

        beta[asset] ~ Normal(population mean, population spread)

    where the mean takes beta's prior and the spread is HalfNormal(`spread`). `spread=None` pools nothing.
    e is standard normal or, with `tails="student"`, Student-t on `nu` degrees of freedom.
    """

    spread: float | None = 0.5

    reading: ClassVar[dict[str, bool]] = {"several": True, "returns": True}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spread is not None and not (isinstance(self.spread, Real) and 0 < self.spread < np.inf):
            raise InputError(
                f"spread must be a positive number, or None for no pooling, not {self.spread!r}."
            )

    def parameters(self, data: Data) -> list[Parameter]:
        starts, units, noise = Pilot.of(self.design(data), data.y)
        names = data.details["inputs"]
        assets = {"asset": data.details["columns"]} if data.y.ndim == 2 else {}
        factors = {"factor": names} if len(names) > 1 else {}
        centre = np.eye(len(names))[0] if factors else 1.0
        if assets:
            sigma_prior = Prior("LogNormal", mu=np.log(_typical(noise, data)), sigma=1.0)
        else:
            sigma_prior, noise = Prior("HalfNormal", sigma=2.5 * data.scale), noise[0]
        return [
            coefficient("alpha", 0.0, 0.25 * data.scale, starts[:, 0], units[:, 0], assets),
            coefficient("beta", centre, 0.5, starts[:, 1:], units[:, 1:], assets | factors),
            Parameter("sigma", Positive(), sigma_prior, noise, noise, axes=assets),
            *self.tail(),
        ]

    def law(self, p: Values, covariates: Values) -> Law:
        betas = p["beta"].reshape((*p["alpha"].type.shape, -1))
        return self.errors_around(p["alpha"] + covariates["X"] @ betas.T, p)

    def layout(self, data: Data) -> Layout:
        layout = super().layout(data)
        if data.y.ndim == 1 or self.spread is None or "beta" in self.fixed:
            return layout
        alpha, beta, *rest = layout.parameters
        normal = normal_arguments(beta)
        if normal is None or np.ptp(normal[1], axis=0).any():
            raise InputError(
                "Pooling needs a Normal prior on beta, with one sd for all assets; spread=None turns it off."
            )
        pooled = PooledPrior(normal[0], normal[1][0], self.spread)
        return Layout([alpha, replace(beta, prior=pooled), *rest], self.fixed)

    def remarks(self, fit: "Fit") -> list[str]:
        from calibrant.models.beta_views import beta_remarks

        return super().remarks(fit) + beta_remarks(fit)

    def plot(self, fit: "Fit") -> "Figure":
        from calibrant.models.beta_views import beta_figure

        return beta_figure(fit)


def _typical(noise: np.ndarray, data: Data) -> float:
    """The median residual sd, leaving out assets that only copy the market."""
    real = noise[noise > 1e-3 * data.scale]
    return float(np.median(real)) if real.size else data.scale
