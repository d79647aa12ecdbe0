"""A series with the account of how it was read, and the step from prices to returns."""

from collections.abc import Mapping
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
    return np.log(prices).diff().iloc[1:]


def joint_returns(readings: Mapping[str, Reading]) -> pd.DataFrame:
    """Log returns over the dates that all series share, a column each.

    Levels are joined before they are differenced, so every row covers the same span for every series,
    whatever holidays each has. Returns are added up over the dates that another series lacks.
    """
    dated = all(isinstance(reading.series.index, pd.DatetimeIndex) for reading in readings.values())
    if not dated and len({reading.source for reading in readings.values()}) > 1:
        raise InputError("Series from different files can be joined only if each has dates.")
    first, *others = (reading.series.index for reading in readings.values())
    shared = first
    for index in others:
        shared = shared.intersection(index)
    if len(shared) < 2:
        raise InputError(f"The series {', '.join(map(repr, readings))} have fewer than two dates in common.")
    # The span of the first shared return is known only if it is the first of every series.
    whole = not any(
        reading.is_levels or reading.series.index[0] != shared[0] for reading in readings.values()
    )
    columns = {}
    for name, reading in readings.items():
        if reading.is_levels:
            columns[name] = log_returns(reading.series[shared], reading.source)
        else:
            series = reading.series.loc[: shared[-1]]
            sums = series.groupby(shared.searchsorted(series.index)).sum().set_axis(shared)
            columns[name] = sums if whole else sums.iloc[1:]
    return pd.DataFrame(columns)
