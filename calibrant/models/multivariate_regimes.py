"""Regimes that several return series share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Tensor
from calibrant.inference.data import Data, as_series, refuse_levels, require_variation
from calibrant.inference.kernels import hmm_gibbs_multivariate as gibbs
from calibrant.inference.laws.hidden_markov import HiddenMarkov, MultivariateHMM
from calibrant.inference.laws.hidden_markov.estimation import typical_spread
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Real
from calibrant.models.regime_chain import FlooredRegimeModel
from calibrant.models.regime_supports import FirstColumnOrdered
from calibrant.models.regime_sweeps import Emissions, normal_arguments

MOST_SERIES = 30
_CORRELATION = Interval(-1.0, 1.0, reach=10.0)


@dataclass(frozen=True)
class MultivariateRegimes(FlooredRegimeModel):
    """y[t] ~ N(mean[s[t]], D R D), with the regime's sds on the diagonal of D and its correlations in R.

    `partial_correlation` for the pair a:b is that given the series before a, so any values make a valid R;
    pairs with the first series are plain correlations. Regimes are numbered by the first series' rising sd.
    """

    data_axes: ClassVar = 2

    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        columns = self._columns(data)
        names, count = data.details.get("columns") or range(len(columns)), len(columns)
        centre = np.array([column.observed.mean() if column.observed.size else 0.0 for column in columns])
        scale = np.array([column.scale for column in columns])
        spread = np.array([typical_spread(column.y) if column.observed.size else 1.0 for column in columns])
        rising = self.floor + np.geomspace(0.7, 1.5, self.states)[:, None]
        axes = self.by_regime | {"series": names}
        later, earlier = np.tril_indices(count, -1)
        pairs = self.by_regime | {
            "pair": [f"{names[a]}:{names[b]}" for a, b in zip(earlier, later, strict=True)]
        }
        # These Beta laws make R uniform over correlation matrices.
        lkj = Prior("Beta", on="(x+1)/2", alpha=(count - earlier) / 2, beta=(count - earlier) / 2)
        means = Prior("Normal", mu=centre, sigma=scale)
        sds = Prior("LogNormal", mu=np.log(scale), sigma=0.75)
        return [
            Parameter("mean", Real(), means, np.tile(centre, (self.states, 1)), spread, centre, axes),
            Parameter("sd", FirstColumnOrdered(self.floor), sds, rising * spread, spread, axes=axes),
            Parameter(
                "partial_correlation",
                _CORRELATION,
                lkj,
                np.zeros((self.states, len(later))),
                axes=pairs,
            ),
        ]

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        root = p["sd"][..., None] * _correlation_root(p["partial_correlation"], p["sd"].shape[-1])
        covariance = (root[:, :, None] * root[:, None]).sum(axis=-1)
        return MultivariateHMM(mean=p["mean"], covariance=covariance, **self.chain(p, covariates))

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions:
        seen, sd = np.ascontiguousarray(~np.isnan(data.y)), declared["sd"]
        family = gibbs.Family(
            np.nan_to_num(data.y).T.copy(),
            seen,
            np.flatnonzero(~seen.all(axis=1)),
            *normal_arguments(declared["mean"]),
            np.column_stack([*normal_arguments(sd), self.floor * sd.unit]),
            _CORRELATION.constrain(_CORRELATION.reach),
        )
        return Emissions(family, ("mean", "sd", "partial_correlation"), rank=data.y.shape[1])

    def prepare_one(self, raw: Any) -> Data:
        data = as_series(raw, several=True)
        check_count("The number of series", data.y.shape[1], 2, MOST_SERIES)
        if len(set(data.details.get("columns", range(data.y.shape[1])))) < data.y.shape[1]:
            raise InputError("Two of the series have the same name.")
        for column in self._columns(data):
            refuse_levels(column)
        return data

    def blank(self, n: int) -> Data:
        raise InputError("Pass like=, a table with the rows and series to simulate.")

    def check_estimable(self, data: Data) -> None:
        for column in self._columns(data):
            require_variation(column, max(self.fewest_observations, self.states * (data.y.shape[1] + 3)))

    def guess(self, data: Data, attempt: int, rng: np.random.Generator) -> MultivariateHMM:
        return MultivariateHMM.guess(data.y, self.states, attempt, rng)

    def start_from(self, law: Any) -> Values:
        root = np.linalg.cholesky(law.correlation)
        left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=-1)[..., ::-1])
        below = (slice(None), *np.tril_indices(root.shape[-1], -1))
        return {"mean": law.mean, "sd": law.sd, "partial_correlation": root[below] / left[below]}

    @staticmethod
    def _columns(data: Data) -> list[Data]:
        return [Data(column, data.index) for column in data.y.T]


def _correlation_root(partial: Tensor, count: Tensor) -> Tensor:
    """R's Cholesky factors: a pair's partial correlation, times the sd that earlier series leave."""
    later, earlier = pt.arange(count)[:, None], pt.arange(count)
    is_pair = earlier < later
    below = partial[:, (later * (later - 1) // 2 + earlier) * is_pair] * is_pair
    unexplained = pt.log1p(-(below**2))
    return (below + pt.eq(earlier, later)) * pt.exp((pt.cumsum(unexplained, axis=-1) - unexplained) / 2)
