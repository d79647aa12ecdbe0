"""Out-of-sample forecasts by plug-in and by posterior. Each date's forecast uses earlier dates only."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.forecast import Origin
from calibrant.inference.mle import search
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.online import population_of
from calibrant.inference.population import Population
from calibrant.inference.sample import sample
from calibrant.risk.daily import COLUMNS, daily_figures

_LOOK_AHEAD = 250
_DRAW_DAYS = 1_000_000
"""Draws times days of history. A short history leaves VaR more uncertain, and its draws cost less."""


@dataclass(frozen=True)
class Schedule:
    """Forecasts run from position `start` to `end`, with a refit every `refit_every` dates.

    With a `window`, each refit also drops all but that many earlier dates.
    """

    start: int
    end: int
    refit_every: int
    window: int | None

    def periods(self) -> Iterator[tuple[int, int, int]]:
        """The first position in use, the position of the refit, and that of the next."""
        for now in range(self.start, self.end, self.refit_every):
            yield max(0, now - (self.window or now)), now, min(now + self.refit_every, self.end)

    def blank(self) -> Array:
        return np.full((self.end - self.start, len(COLUMNS)), np.nan)


def plug_in_forecasts(
    model: Model, series: pd.Series, schedule: Schedule, advance: Callable[[float], None]
) -> tuple[Array, list[str]]:
    """`COLUMNS` by date, and a sentence for each refit that failed; its dates keep the estimate before."""
    rows, problems = schedule.blank(), []
    values = None
    for first, now, until in schedule.periods():
        past, data = model.read(series.iloc[first:now]), model.read(series.iloc[first:until])
        objective = Objective(model, past)
        try:
            model.check_estimable(past)
            starts = objective.starts(np.random.default_rng(0))
            optimum = search(
                objective, starts if values is None else [objective.layout.unconstrain(values), *starts]
            )
            values = objective.layout.constrain(optimum.free)
        except InputError as error:
            problems.append(f"No MLE on the data up to {past.label(-1)}: {error}")
        if values is not None:
            law = Objective(model, data).law(values)
            terms, origin = law.filter(data.y).terms[:, None], Origin(law, law.filter(past.y).state)
            # An estimate that gives some date no probability has no forecast after that date.
            stop = min(len(data), 1 + int(np.argmin(np.append(np.isfinite(terms), False))))
            for at in range(len(past), stop, _LOOK_AHEAD):
                part = terms[at : min(at + _LOOK_AHEAD, stop)]
                origin = origin if at == len(past) else Origin(law, law.filter(data.y[:at]).state)
                rows[first + at - schedule.start :][: len(part)] = daily_figures(
                    [origin], np.ones_like(part), part, data, at, past.scale
                )
        advance(until - now)
    return rows, problems


class PosteriorWalk:
    """The posterior, reweighted by each date's return and renewed when its weights wear out."""

    def __init__(self, model: Model, series: pd.Series, seed: int, cores: int | None) -> None:
        self._model, self._series, self._seed, self._cores = model, series, seed, cores
        self.problems: list[str] = []

    def forecasts(self, schedule: Schedule, advance: Callable[[float], None]) -> Array:
        rows, population = schedule.blank(), None
        periods = schedule.periods() if schedule.window else [(0, schedule.start, schedule.end)]
        for first, now, until in periods:
            while now < until:
                population = self._posterior_on(first, now, population)
                if population is None:
                    done = min(schedule.refit_every, until - now)
                else:
                    figures = self._look_ahead(population, self._read(first, min(now + _LOOK_AHEAD, until)))
                    done = len(figures)
                    rows[now - schedule.start :][:done] = figures
                now += done
                advance(done)
        return rows

    def _read(self, first: int, until: int) -> Data:
        return self._model.read(self._series.iloc[first:until])

    def _posterior_on(self, first: int, now: int, earlier: Population | None) -> Population | None:
        """By carrying `earlier` forward if that works, else afresh; None if the model refuses the data."""
        past, rng = self._read(first, now), np.random.default_rng([self._seed, now])
        size = int(np.clip(_DRAW_DAYS // len(past), 1000, 8000)) // 4 * 4
        if earlier is not None:
            try:
                return self._carried(replace(earlier, size=size), past, rng)
            except InputError:
                pass
        try:
            fresh = sample(self._model, past, max(size // 4, 1000), 4, self._cores, rng)
        except InputError as error:
            self.problems.append(f"No posterior on the data up to {past.label(-1)}: {error}")
            return None
        self.problems += [
            f"The posterior up to {past.label(-1)} failed a check. {problem}"
            for problem in fresh.diagnostics.problems
        ]
        return population_of(fresh, size, self._cores)

    @staticmethod
    def _carried(population: Population, past: Data, rng: np.random.Generator) -> Population:
        if len(past) < len(population.objective.data):
            raise InputError("The window has shrunk.")
        population = population.absorb(past, rng)
        if population.ess < 0.1 * population.fresh_ess:
            raise InputError("The draws are spent.")
        return population

    @staticmethod
    def _look_ahead(population: Population, data: Data) -> Array:
        past = population.objective.data
        origins = list(map(Origin, population.laws(data), population.states))
        terms = np.column_stack([law.filter(data.y, len(past), state).terms for law, state in origins])
        weights = population.weights_ahead(terms)
        return daily_figures(origins, weights, terms, data, len(past), past.scale)
