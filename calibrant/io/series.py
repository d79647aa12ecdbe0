"""Prices and returns from a file as its vendor, or a spreadsheet, wrote it."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import CalibrantWarning, InputError, check_choice
from calibrant.io.columns import Columns, Source
from calibrant.io.dates import parse_dates
from calibrant.io.kinds import KINDS, infer_kind
from calibrant.io.oddities import gap_notes, jump_notes, when
from calibrant.io.paths import PathLike
from calibrant.io.reading import Reading
from calibrant.io.table import Table, naming, read_table

# Kenneth French's library, among others, writes these for a missing value.
MISSING_CODES = (-99.99, -999.0, -9999.0)


def read_prices(path: PathLike, column: str | None = None, **how: Any) -> pd.Series:
    """The prices in a CSV, Excel or Parquet file, oldest first, without the dates that have none.

    `column` defaults to the adjusted close, the close, or the only column of numbers. `how` takes the
    keywords of `SeriesFile`, which are needed only where a refusal asks for them.
    """
    reading = SeriesFile(path, **how).levels(column)
    if not reading.is_levels:
        raise InputError(
            f"{reading.source}, column {reading.series.name!r}: these are {KINDS[reading.kind]}, not prices; "
            "use cb.read_returns, or pass kind='price'."
        )
    return _with_warnings(reading)


def read_returns(path: PathLike, column: str | None = None, **how: Any) -> pd.Series:
    """Decimal log returns, oldest first, from a file of prices or of returns; arguments as `read_prices`.

    A likely split, a long gap, or an assumption about the kind of returns gives a `CalibrantWarning`.
    """
    return _with_warnings(SeriesFile(path, **how).returns(column))


def _with_warnings(reading: Reading) -> pd.Series:
    for note in reading.notes:
        warnings.warn(f"{reading.source}: {note}", CalibrantWarning, stacklevel=3)
    return reading.series


class SeriesFile:
    """A file of one series or many, parsed once. A fault in one series does not touch the others.

    `kind` is one of "price", "simple", "log", "percent", "log-percent" and "gross"; `dayfirst` settles
    01/02/2024 and `decimal` settles 1,234; `date_column` and `sheet` are names.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        kind: str | None = None,
        dayfirst: bool | None = None,
        decimal: str | None = None,
        date_column: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> None:
        check_choice("kind", kind, (*KINDS, None))
        check_choice("dayfirst", dayfirst, (True, False, None))
        self.kind, self.dayfirst = kind, dayfirst
        self.table = read_table(path, decimal=decimal, sheet=sheet, encoding=encoding)
        self.columns = Columns(self.table, date_column, returns=kind not in (None, "price"))
        self._dates: dict[int, pd.Series] = {}

    @property
    def assets(self) -> list[str]:
        """The names of the file's series."""
        return list(self.columns.assets)

    def dates(self, position: int = 0) -> pd.Series | None:
        """The date of each record of a column, by line number."""
        at = self.columns.date_of(position)
        if at is not None and at not in self._dates:
            if parts := self.columns.calendar_parts:
                year, *rest = map(self.table.text, parts)
                with self.table.naming(at):
                    stamps = parse_dates(year.str.cat(rest, sep="-"))
            else:
                stamps = self.table.dates(at, self.dayfirst, self.columns.clock)
            days = stamps.dt.normalize()
            self._dates[at] = days if days.nunique() == stamps.nunique() else stamps
        return None if at is None else self._dates[at]

    def returns(self, column: str | None = None) -> Reading:
        return self.levels(column).as_returns()

    def levels(self, column: str | None = None) -> Reading:
        """The prices of a series or, if the file holds returns, its decimal log returns."""
        name, source = self.columns.choose(column)
        table, position, dates = self._records_of(source), source.position, self.dates(source.position)
        heading = self.columns.full_name(position)
        label = f"{heading!r} ({name})" if source.ticker or name not in heading else repr(heading)
        numbers = table.numbers(position)
        given = numbers[~np.isin(numbers, MISSING_CODES)].dropna().rename(name)
        percent_signs = table.has_percent_signs(position)
        with naming(f"{table.source}, column {label}"):
            if given.empty:
                raise InputError("there are no values.")
            if dates is None:
                values = given.set_axis(table.cells.index.get_indexer(given.index) + 1)
                notes = ["No column of dates was found, so the rows are taken as oldest first."]
            else:
                values, notes = _by_date(given, dates), []
            kind = self.kind
            if kind is None:
                kind, assumed = infer_kind(values, table.names[position], percent_signs)
                notes += assumed
            series = values if kind == "price" else _as_log_returns(values, kind, percent_signs)
        skipped = {
            "without a value": len(numbers) - len(given),
            "repeated": len(given) - len(values),
            "of titles or notes": table.skipped,
        }
        contents = _contents(series, label, kind, skipped)
        moves = np.log(series[series > 0]).diff().iloc[1:] if kind == "price" else series
        notes += jump_notes(moves) + gap_notes(series.index)
        return Reading(series, table.source, kind, kind == "price", contents, tuple(notes))

    def _records_of(self, source: Source) -> Table:
        if source.ticker is None:
            return self.table
        return replace(self.table, cells=self.table.cells.iloc[self._rows_by_ticker[source.ticker]])

    @cached_property
    def _rows_by_ticker(self) -> dict[str, np.ndarray]:
        return self.table.cells.groupby(self.columns.ticker).indices


def _contents(series: pd.Series, label: str, kind: str, skipped: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items() if count)
    return (
        f"column {label}, {len(series):,} {KINDS[kind]}, "
        f"{when(series.index[0])} to {when(series.index[-1])}; rows skipped: {reasons or 'none'}"
    )


def _by_date(values: pd.Series, dates: pd.Series) -> pd.Series:
    """From values by line number to values by date, with exact repeats dropped."""
    days = pd.DatetimeIndex(dates.reindex(values.index), name="date")
    if days.hasnans:
        raise InputError(
            f"line {values.index[days.isna()][0]} has a value but no date; complete or delete it."
        )
    if not days.is_unique:
        fresh = ~pd.MultiIndex.from_arrays([days, values]).duplicated()
        days, values = days[fresh], values[fresh]
        if len(clashes := days[days.duplicated()]):
            (line, one), (other_line, other) = values[days == clashes[0]].iloc[:2].items()
            raise InputError(
                f"{when(clashes[0])} has two values, {one:.10g} on line {line} and {other:.10g} on line "
                f"{other_line}; keep one row for each date."
            )
    return values.set_axis(days).sort_index()


def _as_log_returns(values: pd.Series, kind: str, percent_signs: bool) -> pd.Series:
    decimals = values / 100 if "percent" in kind and not percent_signs else values
    if kind.startswith("log"):
        return decimals
    simple = decimals - 1 if kind == "gross" else decimals
    if (ruin := simple <= -1).any():
        raise InputError(
            f"read as {KINDS[kind]}, the value on {when(ruin.idxmax())} is a loss of "
            f"{-simple[ruin].iloc[0]:.0%}, which has no log return; check the cell, or set --kind."
        )
    return np.log1p(simple)
