"""Risk figures by plug-in and by posterior, with their Monte Carlo errors and the sources of their doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    rng = generator(seed)
    return pd.DataFrame(
        {str(measure): _Assessment(point, posterior, measure, rng, short).row() for measure in measures}
    ).T.infer_objects()


@dataclass(frozen=True)
class _Assessment:
    point: Fit
    posterior: Fit
    measure: Measure
    rng: np.random.Generator
    short: bool

    def row(self) -> dict[str, float | bool]:
        plug_in = self.measure.of(self._forecast(self.point, self.point.origins))
        predictive = self._predictive()
        difference, difference_error = (
            predictive.value - plug_in.value,
            np.hypot(predictive.error, plug_in.error),
        )
        by_draw = self._by_draw()
        resampled = self.rng.choice(by_draw, (200, len(by_draw)))
        return {
            "plug_in": plug_in.value,
            "plug_in_error": plug_in.error,
            "predictive": predictive.value,
            "predictive_error": predictive.error,
            "difference": difference,
            "difference_error": difference_error,
            "distinguishable": bool(abs(difference) > 2 * difference_error + 1e-9 * abs(plug_in.value)),
            "draws_mean": by_draw.mean(),
            "draws_mean_error": resampled.mean(axis=1).std(),
            "draws_90": np.quantile(by_draw, 0.9),
            "draws_90_error": np.quantile(resampled, 0.9, axis=1).std(),
            "parameter_sd": by_draw.std(),
            "state_sd": self._state_sd(),
        }

    def _forecast(self, fit: Fit, origins: Sequence[Origin], paths: int | None = None) -> Forecast:
        return Forecast(fit.objective, origins, self.measure.horizon, paths, self.rng, self.short)

    def _predictive(self) -> Estimate:
        """The error is from batches of consecutive draws, so it covers the draws as well as the paths."""
        origins, level = self.posterior.origins, self.measure.level
        forecast = self._forecast(self.posterior, origins)
        value = self.measure.of(forecast).value
        if self.measure.horizon > 1:
            figure = sample_var if self.measure.kind == "VaR" else sample_es
            count = int(np.clip(len(forecast.outcomes) * (1 - level) // 20, 2, _BATCHES))
            batches = [figure(part, level).value for part in np.array_split(forecast.outcomes, count)]
        else:
            # Each draw's share of the figure, to first order and up to a constant.
            mixtures = forecast.mixtures
            if self.measure.kind == "VaR":
                shares = mixtures.cdf(-value) / mixtures.pdf(-value).mean()
            else:
                quantile = -forecast.var(level)
                shares = (quantile * mixtures.cdf(quantile) - mixtures.partial_mean(quantile)) / (1 - level)
            batches = [part.mean() for part in np.array_split(shares, min(_BATCHES, len(origins)))]
        error = np.std(batches, ddof=1) / np.sqrt(len(batches)) if len(batches) > 1 else 0.0
        return Estimate(value, float(error))

    def _spread(self, count: int) -> list[Origin]:
        origins = self.posterior.origins
        return origins[:: max(1, len(origins) // count)]

    def _each(self, origins: Sequence[Origin], effort: float) -> tuple[Array, float]:
        """The figure from each origin alone, and the variance that simulating it adds."""
        if self.measure.horizon == 1:
            figure = mixture_var if self.measure.kind == "VaR" else mixture_es
            return figure(self._forecast(self.posterior, origins).mixtures, self.measure.level), 0.0
        paths = int(
            max(effort * _SIMULATED_DAYS_PER_DRAW / self.measure.horizon, 25 / (1 - self.measure.level))
        )

        def simulate(job: tuple[Origin, np.random.Generator]) -> Estimate:
            origin, rng = job
            return self.measure.of(replace(self, rng=rng)._forecast(self.posterior, [origin], paths))

        jobs = list(zip(origins, self.rng.spawn(len(origins)), strict=True))
        values, errors = np.transpose(list(thread_map(simulate, jobs, self.posterior.record.get("cores"))))
        return values, float(np.mean(errors**2))

    def _by_draw(self) -> Array:
        """Shrunk toward their mean by the share of their variance that is simulation noise."""
        values, noise = self._each(self._spread(_DRAWS if self.measure.horizon > 1 else 5 * _DRAWS), 1.0)
        kept = np.sqrt(max(1 - noise / values.var(), 0.0)) if noise and values.var() else 1.0
        return values.mean() + kept * (values - values.mean())

    def _state_sd(self) -> float:
        """From two draws of the state at each draw of the parameters."""
        revealed = [
            Origin(law, law.reveal(state, self.rng)) for law, state in self._spread(_DRAWS) for _ in range(2)
        ]
        values, noise = self._each(revealed, 0.2)
        return float(np.sqrt(max(np.mean((values[::2] - values[1::2]) ** 2) / 2 - noise, 0.0)))
