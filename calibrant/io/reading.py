"""A series with the account of how it was read, and the step from prices to returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.oddities import when


@dataclass(frozen=True, eq=False)
class Reading:
    """`series` holds levels if `is_levels`, and otherwise decimal log returns, oldest first.

    `kind` is what the file held, `contents` gives its column, span and skipped rows, and `notes` say what
    looks wrong.
    """

    series: pd.Series
    source: str
    kind: str
    is_levels: bool
    contents: str
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return f"Read {self.source}: {self.contents}."

    def as_returns(self) -> "Reading":
        if not self.is_levels:
            return self
        return replace(self, series=log_returns(self.series, self.source), is_levels=False)


def log_returns(prices: pd.Series, source: str) -> pd.Series:
    """Each return is dated by the later of its two prices."""
    place = f"{source}, column {prices.name!r}"
    if len(prices) < 2:
        raise InputError(f"{place}: a return needs two prices, and there is {len(prices) or 'none'}.")
    if (bad := prices <= 0).any():
        others = f" (and {bad.sum() - 1:,} more are not positive)" if bad.sum() > 1 else ""
        raise InputError(
            f"{place}: the price on {when(bad.idxmax())} is {prices[bad].iloc[0]:g}{others}, so it has "
            "no log return; empty that cell, use another span, or pass --kind if these are not prices."
        )
    return pd.Series(np.diff(np.log(prices.to_numpy())), prices.index[1:], name=prices.name)


@dataclass(frozen=True, eq=False)
class Calendar:
    """The dates that several series share, and the length of the `longest`.

    The span of a return on the first date is known only if that is the first return of every series.
    """

    dates: pd.Index
    first_is_known: bool
    longest: int

    @staticmethod
    def shared_by(readings: Iterable[Reading]) -> "Calendar":
        """Takes one reading at a time, so a whole book need not be in memory."""
        dates, starts, sources, dated, longest = None, set(), set(), True, 0
        for reading in readings:
            index = reading.series.index
            sources.add(reading.source)
            dated &= isinstance(index, pd.DatetimeIndex)
            if not dated and len(sources) > 1:
                raise InputError("Series from different files can be joined only if each has dates.")
            dates = index if dates is None else dates.intersection(index)
            if len(dates) < 2:
                raise InputError(
                    f"{reading.source}, column {reading.series.name!r}: "
                    "fewer than two dates are in common with the other series."
                )
            starts.add(None if reading.is_levels else index[0])
            longest = max(longest, len(index))
        if dates is None:
            raise InputError("There are no series to join.")
        return Calendar(dates, starts == {dates[0]}, longest)

    def returns(self, reading: Reading) -> pd.Series:
        """Log returns from each shared date to the next, whatever other dates the series has."""
        if reading.is_levels:
            return log_returns(reading.series[self.dates], reading.source)
        series = reading.series.loc[: self.dates[-1]]
        sums = series.groupby(self.dates.searchsorted(series.index)).sum().set_axis(self.dates)
        return sums if self.first_is_known else sums.iloc[1:]


def joint_returns(readings: Mapping[str, Reading]) -> pd.DataFrame:
    """Log returns over the dates that all series share, a column each.

    Levels are joined before they are differenced, so every row covers the same span for every series,
    whatever holidays each has. Returns are added up over the dates that another series lacks.
    """
    calendar = Calendar.shared_by(readings.values())
    return pd.DataFrame({name: calendar.returns(reading) for name, reading in readings.items()})
