"""The smallest complete law and model: independent normal returns. Its answers are known in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

import calibrant as cb
from calibrant.inference.laws.base import Filtered, SeriesLaw
from calibrant.inference.mixture import Mixture
from calibrant.inference.supports import Positive, Real


@dataclass(frozen=True, eq=False)
class NormalLaw(SeriesLaw):
    loc: float
    scale: float

    def filter(self, y, start=0, state=None):
        terms = -0.5 * ((y[start:] - self.loc) / self.scale) ** 2 - np.log(self.scale * np.sqrt(2 * np.pi))
        return Filtered(np.nan_to_num(terms), np.empty(0))

    def log_density_gradient(self, y):
        z = (y[~np.isnan(y)] - self.loc) / self.scale
        return self.log_density(y), {"loc": z.sum() / self.scale, "scale": (z**2 - 1).sum() / self.scale}

    def predictive(self, y, start=0, state=None):
        return Mixture(np.ones((len(y) - start + 1, 1)), self.loc, self.scale)

    def simulate(self, n, rng):
        return rng.normal(self.loc, self.scale, n)

    def simulate_ahead(self, y, state, horizon, paths, rng):
        return rng.normal(self.loc, self.scale, (paths, horizon))

    def reveal(self, state, rng):
        return state

    def states(self, y, kind):
        return {"volatility": np.full(len(y), self.scale)}

    @classmethod
    def pool_states(cls, draws, level):
        return {"volatility": np.mean([draw["volatility"] for draw in draws], axis=0)}


@dataclass(frozen=True)
class NormalReturns(cb.Model):
    """Flat on the mean and nearly so on log(sd), which makes the predictive law Student-t."""

    def parameters(self, data):
        sd = data.scale
        return [
            cb.Parameter("mean", Real(), cb.Prior("Normal", mu=0.0, sigma=1e3 * sd), 0.0, unit=sd),
            cb.Parameter(
                "sd", Positive(), cb.Prior("Normal", on="log(x)", mu=np.log(sd), sigma=1e3), sd, unit=sd
            ),
        ]

    def law(self, p, covariates):
        return NormalLaw(p["mean"], p["sd"])


def predictive_law(y):
    return stats.t(len(y) - 1, y.mean(), y.std(ddof=1) * np.sqrt(1 + 1 / len(y)))
