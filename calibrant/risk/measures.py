"""Risk figures by plug-in and by posterior, with their Monte Carlo errors and the sources of their doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice, check_count, check_level
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.fit import Fit
from calibrant.inference.forecast import (
    LONGEST_HORIZON,
    Estimate,
    Forecast,
    Origin,
    mixture_es,
    mixture_var,
    sample_es,
    sample_var,
)
from calibrant.inference.parallel import thread_map

_BATCHES = 20
_DRAWS = 200
_SIMULATED_DAYS_PER_DRAW = 100_000


@dataclass(frozen=True)
class Measure:
    """VaR or ES of the loss over `horizon` dates."""

    kind: Literal["VaR", "ES"]
    level: float
    horizon: int = 1

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("VaR", "ES"))
        check_level(self.level)
        check_count("horizon", self.horizon, 1, LONGEST_HORIZON)

    def __str__(self) -> str:
        return f"{self.horizon}-day {self.kind} {100 * self.level:g}%"

    def of(self, forecast: Forecast) -> Estimate:
        return forecast.estimate_var(self.level) if self.kind == "VaR" else forecast.estimate_es(self.level)


STANDARD_MEASURES = (Measure("VaR", 0.99), Measure("VaR", 0.975), Measure("ES", 0.975, 10))


def risk_table(
    point: Fit,
    posterior: Fit,
    measures: Sequence[Measure] = STANDARD_MEASURES,
    seed: Seed = 0,
    short: bool = False,
) -> pd.DataFrame:
    """A row per measure, in the data's unit. Each `*_error` is a Monte Carlo standard error.

    `plug_in` takes the point estimate as the truth, and `predictive` is the figure of the mixture over the
    posterior. `draws_mean` and `draws_90` describe the figure's own distribution across parameter draws.
    All of them integrate over the filtered state. `parameter_sd` and `state_sd` say how far the figure would
    move if the parameters, or the hidden state, became known.
    """
    if not measures:
        raise InputError("Ask for at least one risk measure.")
    rng, rows = generator(seed), dict[Measure, dict[str, float | bool]]()
    for horizon in sorted({measure.horizon for measure in measures}):
        alike = [measure for measure in measures if measure.horizon == horizon]
        assessment = _Assessment(point, posterior, alike, rng, short)
        rows |= {measure: assessment.row(measure) for measure in alike}
    return pd.DataFrame({str(measure): rows[measure] for measure in measures}).T.infer_objects()


type _ByOrigin = dict[Measure, tuple[Array, float]]
"""Each figure from each origin alone, and the variance that simulating it adds."""


class _Assessment:
    """Measures of one horizon, which share their forecasts."""

    def __init__(
        self, point: Fit, posterior: Fit, measures: Sequence[Measure], rng: np.random.Generator, short: bool
    ) -> None:
        self._posterior, self._measures, self._rng, self._short = posterior, measures, rng, short
        self._horizon = measures[0].horizon
        self._plug_in = self._forecast(point.origins, rng)
        self._predictive = self._forecast(posterior.origins, rng)
        self._by_draw = self._each(self._spread(_DRAWS if self._horizon > 1 else 5 * _DRAWS), 1.0)
        # Two draws of the state at each draw of the parameters.
        revealed = [
            Origin(law, law.reveal(state, rng)) for law, state in self._spread(_DRAWS) for _ in range(2)
        ]
        self._by_state = self._each(revealed, 0.2)

    def row(self, measure: Measure) -> dict[str, float | bool]:
        plug_in, predictive = measure.of(self._plug_in), measure.of(self._predictive).value
        predictive_error = self._predictive_error(measure, predictive)
        difference, difference_error = predictive - plug_in.value, np.hypot(predictive_error, plug_in.error)
        by_draw = _without_noise(*self._by_draw[measure])
        resampled = self._rng.choice(by_draw, (200, len(by_draw)))
        by_state, noise = self._by_state[measure]
        return {
            "plug_in": plug_in.value,
            "plug_in_error": plug_in.error,
            "predictive": predictive,
            "predictive_error": predictive_error,
            "difference": difference,
            "difference_error": difference_error,
            "distinguishable": bool(abs(difference) > 2 * difference_error + 1e-9 * abs(plug_in.value)),
            "draws_mean": by_draw.mean(),
            "draws_mean_error": resampled.mean(axis=1).std(),
            "draws_90": np.quantile(by_draw, 0.9),
            "draws_90_error": np.quantile(resampled, 0.9, axis=1).std(),
            "parameter_sd": by_draw.std(),
            "state_sd": np.sqrt(max(np.mean((by_state[::2] - by_state[1::2]) ** 2) / 2 - noise, 0.0)),
        }

    def _forecast(
        self, origins: Sequence[Origin], rng: np.random.Generator, paths: int | None = None
    ) -> Forecast:
        return Forecast(self._posterior.objective, origins, self._horizon, paths, rng, self._short)

    def _predictive_error(self, measure: Measure, value: float) -> float:
        """From batches of consecutive draws, so it covers the draws as well as the paths."""
        forecast, level = self._predictive, measure.level
        if self._horizon > 1:
            figure = sample_var if measure.kind == "VaR" else sample_es
            count = int(np.clip(len(forecast.outcomes) * (1 - level) // 20, 2, _BATCHES))
            batches = [figure(part, level).value for part in np.array_split(forecast.outcomes, count)]
        else:
            # Each draw's share of the figure, to first order and up to a constant.
            mixtures = forecast.mixtures
            if measure.kind == "VaR":
                shares = mixtures.cdf(-value) / mixtures.pdf(-value).mean()
            else:
                quantile = -forecast.var(level)
                shares = (quantile * mixtures.cdf(quantile) - mixtures.partial_mean(quantile)) / (1 - level)
            batches = [part.mean() for part in np.array_split(shares, min(_BATCHES, len(shares)))]
        return float(np.std(batches, ddof=1) / np.sqrt(len(batches))) if len(batches) > 1 else 0.0

    def _spread(self, count: int) -> list[Origin]:
        origins = self._posterior.origins
        return origins[:: max(1, len(origins) // count)]

    def _each(self, origins: Sequence[Origin], effort: float) -> _ByOrigin:
        if self._horizon == 1:
            mixtures = self._forecast(origins, self._rng).mixtures
            return {
                measure: (
                    (mixture_var if measure.kind == "VaR" else mixture_es)(mixtures, measure.level),
                    0.0,
                )
                for measure in self._measures
            }
        rarest = min(min(measure.level, 1 - measure.level) for measure in self._measures)
        paths = int(max(effort * _SIMULATED_DAYS_PER_DRAW / self._horizon, 25 / rarest))

        def simulate(job: tuple[Origin, np.random.Generator]) -> list[Estimate]:
            origin, rng = job
            forecast = self._forecast([origin], rng, paths)
            return [measure.of(forecast) for measure in self._measures]

        jobs = list(zip(origins, self._rng.spawn(len(origins)), strict=True))
        values, errors = np.transpose(list(thread_map(simulate, jobs, self._posterior.record.get("cores"))))
        return dict(zip(self._measures, zip(values, np.mean(errors**2, axis=1), strict=True), strict=True))


def _without_noise(values: Array, noise: float) -> Array:
    """Shrunk toward their mean by the share of their variance that is simulation noise."""
    kept = np.sqrt(max(1 - noise / values.var(), 0.0)) if noise and values.var() else 1.0
    return values.mean() + kept * (values - values.mean())
