"""Whether the posterior earns its cost: out-of-sample VaR, ES and density forecasts, and their tests."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import ConvergenceWarning, InputError, check_count
from calibrant.inference.arrays import Seed, whole_seed
from calibrant.inference.data import Data
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import single_threaded_blas
from calibrant.progress import progress
from calibrant.risk import scores
from calibrant.risk.challengers import CHALLENGERS
from calibrant.risk.daily import COLUMNS
from calibrant.risk.walk_forward import PosteriorWalk, Schedule, plug_in_forecasts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DATES = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """`forecasts` has a row per date and method: VaR and ES as positive losses, the probability integral
    transform, the log predictive density in the data's unit, and the realised return.
    """

    model: Model
    data: Data
    schedule: Schedule
    seed: int
    forecasts: pd.DataFrame
    seconds: pd.Series
    problems: tuple[str, ...]

    @cached_property
    def by_method(self) -> dict[str, pd.DataFrame]:
        """Each method's forecasts, on the dates with a known return."""
        known = self.forecasts[self.forecasts["realised"].notna()]
        known = known.assign(joint_score=scores.joint_score(known))
        return {method: rows.reset_index(drop=True) for method, rows in known.groupby("method", sort=False)}

    @cached_property
    def tests(self) -> pd.DataFrame:
        """A row per method: exception counts, p-values, the Basel zone, and mean scores (higher is better)."""
        rows = {
            method: scores.coverage_tests(rows) | rows[["log_score", "joint_score"]].mean().to_dict()
            for method, rows in self.by_method.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @cached_property
    def gains(self) -> pd.DataFrame:
        """Diebold-Mariano tests of the posterior against each other method; a positive gain favours it."""
        ours = self.by_method["posterior"]
        rows = {
            method: {
                f"{score}_{name}": value
                for score in ("log_score", "joint_score")
                for name, value in scores.diebold_mariano(ours[score] - theirs[score]).items()
            }
            for method, theirs in self.by_method.items()
            if method != "posterior"
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def plot(self) -> "Figure":
        from calibrant.plots.backtest import plot_exceptions

        return plot_exceptions(self.by_method)

    def __repr__(self) -> str:
        tables = (table.T.to_string(float_format="{:.4g}".format) for table in (self.tests, self.gains))
        return "\n\n".join(
            [
                *(f"FAILED: {problem}" for problem in self.problems),
                f"Backtest of {self.model.describe()}",
                *tables,
            ]
        )


def backtest(
    model: Model,
    data: Any,
    start: Any = 1000,
    seed: Seed = None,
    *,
    window: int | None = None,
    refit_every: int = 60,
    challengers: bool = True,
    cores: int | None = None,
) -> Backtest:
    """Forecast each date from `start`, a position or a date, using only the dates before it.

    The posterior is updated daily, and the MLE and the challengers are refitted every `refit_every` dates.
    The window expands, unless `window` is given: then each refit drops all but that many earlier dates.
    """
    checked = Objective(model, data).data
    if model.observes != "returns" or checked.y.ndim > 1 or checked.covariates:
        raise InputError(
            f"A backtest needs a model of one series of returns, which {type(model).__name__} is not."
        )
    schedule = _schedule(model, checked, start, refit_every, window)
    series, seed = checked.to_pandas(), whole_seed(seed)
    rows, seconds = {}, {}
    with (
        single_threaded_blas(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        progress("Backtesting", 2 * (schedule.end - schedule.start)) as advance,
    ):
        walk = PosteriorWalk(model, series, seed, cores)
        for method in ("mle", "posterior", *(CHALLENGERS if challengers else ())):
            began = time.perf_counter()
            if method == "mle":
                rows[method], problems = plug_in_forecasts(model, series, schedule, advance)
            else:
                rows[method] = (
                    walk.forecasts(schedule, advance)
                    if method == "posterior"
                    else CHALLENGERS[method](checked.given, schedule)
                )
            seconds[method] = time.perf_counter() - began
    problems += walk.problems
    if problems:
        warnings.warn(problems[0], ConvergenceWarning, stacklevel=2)
    dates, realised = checked.index[schedule.start :], checked.given[schedule.start :]
    tables = [
        pd.DataFrame(
            {
                "date": dates,
                "method": method,
                **dict(zip(COLUMNS, figures.T, strict=True)),
                "realised": realised,
            }
        )
        for method, figures in rows.items()
    ]
    return Backtest(
        model,
        checked,
        schedule,
        seed,
        pd.concat(tables, ignore_index=True),
        pd.Series(seconds),
        tuple(problems),
    )


def _schedule(model: Model, data: Data, start: Any, refit_every: int, window: int | None) -> Schedule:
    least = max(model.fewest_observations, 30)
    if not least < len(data) <= MOST_DATES:
        raise InputError(
            f"A backtest needs from {least + 1} to {MOST_DATES:,} dates, and the series has {len(data):,}."
        )
    if isinstance(data.index, pd.DatetimeIndex) and not isinstance(start, int | float | np.number):
        try:
            start = int(data.index.slice_indexer(start).start)
        except (TypeError, ValueError, KeyError):
            raise InputError(
                f"start must be a position or a date such as 2020-01-31, not {start!r}."
            ) from None
    check_count("start, the number of dates before the first forecast,", start, least, len(data) - 1)
    check_count("refit_every", refit_every, 1, MOST_DATES)
    if window is not None:
        check_count("window", window, least, MOST_DATES)
    if np.isnan(data.given[start:]).all():
        raise InputError("No return from start on is known, so there is nothing to test.")
    model.check_estimable(model.read(data.to_pandas().iloc[max(0, start - (window or start)) : start]))
    return Schedule(int(start), len(data), refit_every, window)
