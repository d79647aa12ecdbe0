"""A calibrated model. A point fit is the case of one draw, so states and forecasts are written once."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice, check_count, check_level
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.carried import stored_states
from calibrant.inference.diagnostics import Diagnostics
from calibrant.inference.forecast import Forecast, Origin
from calibrant.inference.laws.base import SeriesLaw, StateKind
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.parameter import Values
from calibrant.io.paths import PathLike
from calibrant.progress import progress

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

CARRIED_DRAWS, FORECAST_DRAWS = 8000, 1000
"""The most draws that a forecast mixes over: where their states were kept, and where each costs a pass."""
STATE_DRAWS = 200


class Fit:
    """A model, its data, and parameter draws by name, each of shape (chain, draw, ...).

    `record` says how the draws were made, in values that JSON can store: `method`, `seed`, `seconds`
    and the method's own settings. `sample_stats` holds the sampler's arrays by chain and draw.
    """

    def __init__(
        self,
        objective: Objective,
        draws: Values,
        record: Mapping[str, Any],
        sample_stats: Mapping[str, Array] | None = None,
    ) -> None:
        self.objective = objective
        self.model, self.data, self.layout = objective.model, objective.data, objective.layout
        self.draws = draws
        self.record = dict(record)
        self.sample_stats = dict(sample_stats or {})
        self.shape: tuple[int, ...] = next(iter(draws.values())).shape[:2]

    @cached_property
    def flat_draws(self) -> pd.DataFrame:
        """A row per draw, chain after chain, and a column per parameter entry."""
        return pd.DataFrame(self.layout.flatten(self.draws, (self.draw_count,)), columns=self.layout.labels)

    @property
    def draw_count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def params(self) -> pd.Series:
        """The estimates; for a posterior, its means."""
        means = {name: draws.mean(axis=(0, 1)) for name, draws in self.draws.items()}
        return pd.Series(self.layout.flatten(means | self.layout.fixed), self.layout.labels)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(tuple(self.record.get("problems", ())))

    @property
    def notes(self) -> tuple[str, ...]:
        """How the data were treated, and what else a reader should know."""
        return (*self.data.notes, *self.model.remarks(self))

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws and the data, as ArviZ expects them."""
        from calibrant.inference.storage import to_tree

        return to_tree(self)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        return self.params.to_frame("value")

    def values_at(self, draw: int) -> Values:
        """The parameters of one draw, counting chain after chain."""
        return {name: draws[divmod(draw, self.shape[1])] for name, draws in self.draws.items()}

    def spread_draws(self, most: int) -> list[int]:
        """Up to `most` draws, evenly spread over the chains."""
        check_count("draws", most, 1, 10**9)
        return (
            np.linspace(0, self.draw_count, min(most, self.draw_count), endpoint=False).astype(int).tolist()
        )

    def laws(self, most: int) -> list[Any]:
        """The law at each of `spread_draws(most)`."""
        return [self.objective.law(self.values_at(draw)) for draw in self.spread_draws(most)]

    def states(
        self, kind: StateKind = "filtered", level: float = 0.9, draws: int = STATE_DRAWS
    ) -> pd.DataFrame:
        """The hidden state by date, with bands, mixed over parameter draws.

        "predicted" uses the rows before each date, "filtered" adds its own, and "smoothed" uses all of
        them, so it is hindsight. The parameters always come from all the data.
        """
        check_choice("kind", kind, ("predicted", "filtered", "smoothed"))
        check_level(level)
        laws = self._series_laws(draws)
        with progress(f"{kind.capitalize()} states"):
            each = thread_map(
                lambda law: law.states(self.data.y, kind), laws, self.record.get("cores"), chunk=2
            )
            return pd.DataFrame(laws[0].pool_states(each, level), self.data.index)

    def paths(self, count: int = 100, seed: Seed = None) -> Array:
        """Draws of the whole hidden path given the data, shape (count, dates, ...)."""
        check_count("count", count, 1, max(1, 250_000_000 // len(self.data)))
        laws, rng = self._series_laws(count), generator(seed)
        return np.stack([laws[path % len(laws)].draw_path(self.data.y, rng) for path in range(count)])

    @cached_property
    def origins(self) -> list[Origin]:
        """The law and its state after the data, at the draws that forecasts mix over."""
        if (states := stored_states(self.sample_stats, self.spread_draws(CARRIED_DRAWS))) is not None:
            return list(map(Origin, self._series_laws(CARRIED_DRAWS), states))
        laws = self._series_laws(FORECAST_DRAWS)
        with progress("Filtering"):
            return list(
                thread_map(
                    lambda law: Origin(law, law.filter(self.data.y).state), laws, self.record.get("cores")
                )
            )

    def forecast(
        self, horizon: int = 1, seed: Seed = None, paths: int | None = None, short: bool = False
    ) -> Forecast:
        """The gain over the next `horizon` dates: plug-in for a point fit, predictive for a posterior."""
        return Forecast(self.objective, self.origins, horizon, paths, seed, short)

    def predict(self, inputs: Any, **options: Any) -> pd.DataFrame:
        """The predictive mean and sd at new inputs, for models that take inputs."""
        return self.model.predict(self, inputs, **options)

    def update(self, new: Any, seed: Seed = None, **options: Any) -> "Fit":
        """A new fit that also covers the later observations `new`."""
        return Fit(Objective(self.model, self.model.extend(self.data, new)), self.draws, self.record)

    def plot(self) -> "Figure":
        return self.model.plot(self)

    def save(self, path: PathLike) -> Path:
        """Write netCDF that `cb.load` and ArviZ open. A failed write leaves an existing file as it was."""
        from calibrant.inference.storage import save

        return save(self, path)

    def headline(self) -> str:
        return f"{self.model.describe()} at given parameters, on {len(self.data):,} observations"

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.5g}".format, max_rows=60)
        return "\n".join([*self._failures(), self.headline(), table, *self.notes])

    def _repr_html_(self) -> str:
        from html import escape

        above = [f"<p><strong>{escape(line)}</strong></p>" for line in (*self._failures(), self.headline())]
        table = self.summary().to_html(float_format="{:.5g}".format, max_rows=60, border=0)
        return "".join([*above, table, *(f"<p>{escape(note)}</p>" for note in self.notes)])

    def _failures(self) -> list[str]:
        return [f"FAILED: {problem}" for problem in self.diagnostics.problems]

    def _series_laws(self, most: int) -> list[SeriesLaw]:
        laws = self.laws(most)
        if not isinstance(laws[0], SeriesLaw):
            raise InputError(
                f"{type(self.model).__name__} has no hidden state to filter or forecast; use predict."
            )
        return laws
