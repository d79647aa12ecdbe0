"""Autoregressive moving-average models, by their exact likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import check_count
from calibrant.inference.arma_starts import arma_starts
from calibrant.inference.data import Data, as_series, refuse_levels, require_variation
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import ALWAYS_SHOWN, Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.stationary_support import Invertible, Stationary
from calibrant.inference.supports import Positive, Real

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit

HIGHEST_ORDER = 30
_LAG_PRIOR_SD = np.maximum(1 / np.arange(1, HIGHEST_ORDER + 1), 0.25)


@dataclass(frozen=True)
class ARMA(Model):
    """A stationary, invertible process from its stationary law. With x = y - mean, and lags from 1:

        x[t] = ar[1] x[t-1] + ... + ar[p] x[t-p] + sigma (e[t] + ma[1] e[t-1] + ... + ma[q] e[t-q])

    The data are returns, unless `levels` says that a loss is the fall from the last value.
    """

    p: int = field(default=1, metadata=ALWAYS_SHOWN)
    q: int = field(default=1, metadata=ALWAYS_SHOWN)
    levels: bool = False

    presets: ClassVar = {
        "arma": {"p": 1, "q": 1},
        "ar1": {"p": 1, "q": 0},
        "arma21": {"p": 2, "q": 1},
    }
    meanings: ClassVar = {
        "mean": "long-run mean",
        "ar": "weight of the deviation at this lag",
        "ma": "weight of the shock at this lag",
        "sigma": "sd of a shock",
    }
    has_hidden_state = False

    def __post_init__(self) -> None:
        check_count("p", self.p, 0, HIGHEST_ORDER)
        check_count("q", self.q, 0, HIGHEST_ORDER)
        if self.levels:
            vars(self)["observes"] = "levels"

    def parameters(self, data: Data) -> Sequence[Parameter]:
        mean, sd, change = scales(data.y)
        shock = min(sd, change)
        lags = (("ar", Stationary(self.p)), ("ma", Invertible(self.q)))
        return [
            Parameter("mean", Real(), Prior("Normal", mu=mean, sigma=3 * sd), mean, unit=sd, origin=mean),
            *(_coefficients(name, support) for name, support in lags if support.order),
            Parameter("sigma", Positive(), Prior("HalfNormal", sigma=2 * shock), shock, unit=shock),
        ]

    def law(self, p: Values, covariates: Values) -> LinearGaussian:
        """The first state is y itself, and each later one is what the past adds to the one before it."""
        size = max(self.p, self.q + 1)
        first = np.eye(size)[0]
        ar = pt.concatenate([p.get("ar", np.zeros(0)), np.zeros(size - self.p)])
        shock = p["sigma"] * pt.concatenate([[1.0], p.get("ma", np.zeros(0)), np.zeros(size - 1 - self.q)])
        return LinearGaussian(
            design=first[None],
            state_intercept=p["mean"] * (first - ar),
            transition=ar[:, None] * first + np.eye(size, k=1),
            state_cov=shock[:, None] * shock,
            initial_mean=p["mean"] * first,
            names=("value",),
        )

    def prepare(self, raw: Any) -> Data:
        """A positive series passes as returns only if it clearly reverts to its mean, as no price does."""
        data = as_series(raw)
        _, sd, change = scales(data.y)
        # Twice the Dickey-Fuller statistic n (1 - rho), against its 1% point.
        if not self.levels and len(data) * (change / sd) ** 2 < 40:
            refuse_levels(data)
        return data

    def check_estimable(self, data: Data) -> None:
        require_variation(data, max(self.fewest_observations, 3 * (self.p + self.q + 2)))

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        return arma_starts(data.y, self.p, self.q)

    def remarks(self, fit: "Fit") -> Sequence[str]:
        if self.levels or fit.data.observed.min(initial=np.inf) <= 0:
            return ()
        return [
            "No value is negative, yet risk figures add them up as returns; for levels, pass levels=True."
        ]


def _coefficients(name: str, support: Stationary) -> Parameter:
    prior = Prior("Normal", mu=0.0, sigma=_LAG_PRIOR_SD[: support.order])
    lags = {f"{name}_lag": range(1, support.order + 1)}
    return Parameter(name, support, prior, np.zeros(support.order), axes=lags)
