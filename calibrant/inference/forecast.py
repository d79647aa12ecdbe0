"""The distribution of the gain over a horizon, and its VaR and ES."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.mixture import Mixture
from calibrant.inference.objective import Objective

LONGEST_HORIZON = 2_600
MOST_SIMULATED_DAYS = 100_000_000
FEWEST_TAIL_DRAWS = 10
_DAYS_AT_ONCE = 50_000


class Origin(NamedTuple):
    """Where a forecast starts: the law at one parameter draw, and its state after the data."""

    law: SeriesLaw
    state: Array


class Estimate(NamedTuple):
    value: float
    error: float
    """The Monte Carlo standard error from simulating paths; zero for a closed form."""


def sample_var(outcomes: Array, level: float) -> Estimate:
    """The loss quantile. Its error is read from the order statistics two binomial sds either side."""
    tail = _check_tail(outcomes, level, "VaR")
    reach = 2 * np.sqrt(tail * level / len(outcomes))
    low, value, high = np.quantile(outcomes, np.clip([tail - reach, tail, tail + reach], 0, 1))
    return Estimate(-float(value), float(high - low) / 4)


def sample_es(outcomes: Array, level: float) -> Estimate:
    """The mean loss beyond VaR, with the error of its influence function."""
    tail = _check_tail(outcomes, level, "ES")
    quantile = np.quantile(outcomes, tail)
    excess = np.maximum(quantile - outcomes, 0) / tail
    return Estimate(float(excess.mean() - quantile), float(excess.std() / np.sqrt(len(outcomes))))


def _check_tail(outcomes: Array, level: float, measure: str) -> float:
    check_level(level)
    beyond = len(outcomes) * min(level, 1 - level)
    if beyond < FEWEST_TAIL_DRAWS - 1e-9:
        raise InputError(
            f"{measure} at {level:g} from {len(outcomes):,} paths rests on {beyond:.1f} tail draws, "
            f"and needs {FEWEST_TAIL_DRAWS}; simulate more paths."
        )
    return 1 - level


def mixture_var(mixture: Mixture, level: float) -> Array:
    check_level(level)
    return -mixture.quantile(1 - level)


def mixture_es(mixture: Mixture, level: float) -> Array:
    return -mixture.partial_mean(-mixture_var(mixture, level)) / (1 - level)


class Forecast:
    """The predictive law of the gain over `horizon` dates, in the data's unit. Losses are positive.

    It mixes over the origins' parameters and their filtered states. One date ahead it is a closed form;
    further, it comes from simulated paths, which start from each origin equally often.
    A `short` position gains what the series loses.
    """

    def __init__(
        self,
        objective: Objective,
        origins: Sequence[Origin],
        horizon: int,
        paths: int | None,
        seed: Seed,
        short: bool = False,
    ) -> None:
        check_count("horizon", horizon, 1, LONGEST_HORIZON)
        paths = min(400_000, 20_000_000 // horizon) if paths is None else paths
        check_count("paths", paths, 1, MOST_SIMULATED_DAYS // horizon)
        self.horizon, self._side = horizon, -1.0 if short else 1.0
        self._model, self._data = objective.model, objective.data
        self._origins, self._path_count = origins, paths
        self._entropy = generator(seed).integers(2**63)

    def __repr__(self) -> str:
        return f"Forecast(horizon={self.horizon}, mean={self.mean:.4g}, sd={self.sd:.4g})"

    def var(self, level: float = 0.99) -> float:
        """Value at risk: the loss exceeded with probability 1 - level."""
        return self.estimate_var(level).value

    def es(self, level: float = 0.975) -> float:
        """Expected shortfall: the mean loss beyond the VaR at `level`."""
        return self.estimate_es(level).value

    def estimate_var(self, level: float) -> Estimate:
        if self.horizon > 1:
            return sample_var(self.outcomes, level)
        return Estimate(float(mixture_var(self._pooled, level)[0]), 0.0)

    def estimate_es(self, level: float) -> Estimate:
        if self.horizon > 1:
            return sample_es(self.outcomes, level)
        return Estimate(float(mixture_es(self._pooled, level)[0]), 0.0)

    @property
    def mean(self) -> float:
        return float(self.outcomes.mean() if self.horizon > 1 else self._pooled.mean()[0])

    @property
    def sd(self) -> float:
        return float(self.outcomes.std() if self.horizon > 1 else self._pooled.sd()[0])

    @cached_property
    def paths(self) -> Array:
        """Simulated future observations, shape (paths, horizon), grouped by origin."""
        return np.concatenate(list(self._blocks()))

    @cached_property
    def outcomes(self) -> Array:
        """The gain along each path."""
        self._require_one_series()
        return self._side * np.concatenate([self._model.outcome(self._data, part) for part in self._blocks()])

    @cached_property
    def mixtures(self) -> Mixture:
        """The one-date gain, with a row per origin."""
        self._require_one_series()
        y = self._data.y
        stacked = Mixture.stack([law.predictive(y, len(y), state) for law, state in self._origins])
        return replace(stacked, loc=self._side * (stacked.loc - self._model.loss_origin(self._data)))

    @cached_property
    def _pooled(self) -> Mixture:
        return self.mixtures.pooled()

    def _blocks(self) -> Iterator[Array]:
        """The same paths on every call, in blocks that stay in the processor's cache."""
        rng, most = np.random.default_rng(self._entropy), max(_DAYS_AT_ONCE // self.horizon, 256)
        ends = np.linspace(0, self._path_count, len(self._origins) + 1).round().astype(int)
        for (law, state), count in zip(self._origins, np.diff(ends).tolist(), strict=True):
            for done in range(0, count, most):
                yield law.simulate_ahead(self._data.y, state, self.horizon, min(most, count - done), rng)

    def _require_one_series(self) -> None:
        if self._data.y.ndim > 1:
            raise InputError(
                "This model forecasts several series, so it has no single loss; use the forecast's paths."
            )
