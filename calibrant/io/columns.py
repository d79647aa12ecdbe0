"""Which column of a table holds the dates, and which hold the series."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io import vocabulary
from calibrant.io.layout import is_value, looks_like_date
from calibrant.io.numbers import is_missing, looks_like_number, present
from calibrant.io.table import Table
from calibrant.io.vocabulary import key, stem

SAMPLE_CELLS = 20
KLINE_COLUMNS, KLINE_CLOSE = 12, 4
TICKER = re.compile(r"[A-Z0-9.^=-]{1,10}")
YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
SERIAL = re.compile(r"[2-5][0-9]{4}")
EPOCH = re.compile(r"1\d{9}(?:\d{3}){0,3}(?:\.\d*)?")


@dataclass(frozen=True)
class Source:
    """Where one series is: a column and, in a file with a row per date and ticker, its ticker."""

    position: int
    ticker: str | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """The roles of a table's columns. With `returns`, a column of returns is preferred to one of prices."""

    table: Table
    date_column: str | None = None
    returns: bool = False

    @cached_property
    def date(self) -> int | None:
        if self.date_column is not None:
            return self._named(self.date_column, "--date-column")
        every = range(len(self.table.names))
        named = [at for at in every if self._is_called(at, vocabulary.DATE)]
        shaped = self._dated
        timed = [at for at in every if self._is_called(at, vocabulary.TIME)]
        # Of several, the one that changes from row to row, and not the day of the download.
        for candidates in ([at for at in named if at in shaped], shaped, named, timed):
            if candidates:
                return max(candidates, key=lambda at: len(set(self._samples[at])) > 1)
        # Dates in a form that is not known must be refused, or rows that run newest first would pass unseen.
        likely = (at for at in every if self._counts_time(at) or self._names_years(at))
        return next(likely, None) if len(every) > 1 else None

    def date_of(self, position: int) -> int | None:
        """The dates of one series, which in a layout such as Date, A, Date, B are its own."""
        if self.date is None or self.date_column is not None:
            return self.date
        begins = key(self.table.names[self.date])[:4]
        own = (at for at in self._dated if self.date + 1 < at < position)
        return max((at for at in own if key(self.table.names[at])[:4] == begins), default=self.date)

    @cached_property
    def calendar_parts(self) -> list[int]:
        """The columns of the year, the month and perhaps the day, if they stand apart."""
        parts = [found[0] for name in ("year", "month", "day") if (found := self.table.find(name))]
        apart = self.table.find("year") and self.table.find("month") and self.date in parts
        return parts if apart and not self._dated else []

    @cached_property
    def _dated(self) -> list[int]:
        return [at for at in range(len(self.table.names)) if self._holds_dates(at)]

    @cached_property
    def clock(self) -> int | None:
        """The column with the time of day, if the dates have none."""
        if self.date is None or any(":" in cell for cell in self._samples[self.date]):
            return None
        for at, sample in enumerate(self._samples):
            compact = r"|\d{5,6}" if stem(self.table.names[at]) in vocabulary.TIME else ""
            pattern = rf"(?i)\d\d?:\d\d(?::[\d.]+)? ?(?:[ap]m)?{compact}"
            if at != self.date and sample and all(re.fullmatch(pattern, cell) for cell in sample):
                return at
        return None

    @cached_property
    def ticker(self) -> int | None:
        """The column that says which asset a row is about, if there are several."""
        table = self.table
        if self.date is None or table.text(self.date).is_unique:
            return None
        named = [at for at, name in enumerate(table.names) if stem(name) in vocabulary.TICKER]
        words = (at for at, sample in enumerate(self._samples) if sample and not any(map(is_value, sample)))
        telling = (
            at for at in words if at != self.clock and not table.cells.duplicated([self.date, at]).any()
        )
        return next(
            (at for at in chain(named, telling) if 1 < table.text(at).nunique() <= len(table) / 2), None
        )

    @cached_property
    def assets(self) -> dict[str, Source]:
        """The file's series by name: one for a vendor's download, several for a wide or a long file."""
        positions = self._positions()
        if self.ticker is not None and len(positions) == 1:
            (position,) = positions.values()
            return {name: Source(position, name) for name in self.table.text(self.ticker).unique() if name}
        return {name: Source(position) for name, position in positions.items()}

    @cached_property
    def hollow(self) -> dict[str, Source]:
        """The series of a wide file that have a heading but no numbers, as a failed download leaves."""
        table = self.table
        hollow: dict[str, Source] = {}
        if self.ticker is not None or len(self.assets) < 2:
            return {}
        taken = {self.date, self.clock, *self._dated, *(source.position for source in self.assets.values())}
        for at, name in enumerate(table.names):
            if name and at not in taken and not self._holds_numbers(at):
                asset, rank = _price_field(name, table.groups[at])
                if rank is not None or not _has_field(name, table.groups[at]):
                    hollow.setdefault(asset or self.full_name(at), Source(at))
        return {name: source for name, source in hollow.items() if name not in self.assets}

    def choose(self, column: str | None) -> tuple[str, Source]:
        """The series that `column` names, or the only one."""
        if column is not None:
            column = str(column)
            if column in self.assets:
                return column, self.assets[column]
            if column in self.hollow:
                return column, self.hollow[column]
            alike = [name for name in self.assets if key(name) == key(column)]
            if len(alike) == 1:
                return alike[0], self.assets[alike[0]]
            position = self._named(column, "--column")
            if position == self.date:
                raise InputError(f"{self.table.source}: column {column!r} holds the dates.")
            return self.full_name(position), Source(position)
        if len(self.assets) == 1:
            return next(iter(self.assets.items()))
        if not self.assets:
            raise InputError(f"{self.table.source} has no column of prices or returns.")
        raise InputError(
            f"{self.table.source} holds {len(self.assets):,} series ({_listed(self.assets)}); "
            "choose one with --column (column= in Python)."
        )

    def _positions(self) -> dict[str, int]:
        table = self.table
        usable = [at for at in range(len(table.names)) if at not in (self.date, self.clock, self.ticker)]
        if self._holds_klines():
            return {"close": KLINE_CLOSE}
        numeric = [at for at in usable if self._holds_numbers(at) and not self._counts_rows(at)]
        if len(usable) == 1 and numeric:
            return self._by_name(numeric)
        prices = self._best_prices([at for at in usable if self._samples[at]], set(numeric))
        # Among tickers, DAY, NAV and R are companies.
        tickers = sum(bool(TICKER.fullmatch(table.names[at])) for at in numeric)
        fields = sum(_has_field(table.names[at], table.groups[at]) for at in numeric)
        closes = any(stem(table.names[at]) in vocabulary.CLOSES for at in numeric)
        if tickers >= max(0.8 * len(numeric), 2 * fields + 1, 3) and not closes:
            return self._by_name(numeric)
        named_returns = [at for at in numeric if vocabulary.RETURN_WORD.search(key(table.names[at]))]
        if self.returns and named_returns:
            return self._by_name(named_returns)
        # Beside a plain Close, "Prev Close" names no asset. Nor does one "Gold price" hide its neighbours.
        if "" in prices:
            return self._by_name(prices[""])
        rest = [at for at in numeric if stem(table.names[at]) not in vocabulary.ASIDE]
        all_fields = all(_has_field(table.names[at], table.groups[at]) for at in rest)
        if all_fields and {len(found) for found in prices.values()} == {1}:
            return {asset: found[0] for asset, found in prices.items()}
        return self._by_name(rest)

    def _best_prices(self, positions: list[int], numeric: set[int]) -> dict[str, list[int]]:
        """For each asset that the header names, or for "", the columns of its most adjusted price."""
        ranked: dict[str, dict[int, list[int]]] = {}
        for at in positions:
            asset, rank = _price_field(self.table.names[at], self.table.groups[at])
            if rank is not None and (at in numeric or not asset):
                ranked.setdefault(asset, {}).setdefault(rank, []).append(at)
        return {asset: by_rank[min(by_rank)] for asset, by_rank in ranked.items()}

    def _by_name(self, positions: list[int]) -> dict[str, int]:
        names = pd.Index([self.full_name(at) for at in positions])
        return {
            f"{name} ({at + 1})" if repeated else name: at
            for name, at, repeated in zip(names, positions, names.duplicated(keep=False), strict=True)
        }

    def full_name(self, position: int) -> str:
        return f"{self.table.groups[position]} {self.table.label(position)}".strip()

    def _named(self, name: str, option: str) -> int:
        every = range(len(self.table.names))
        found = (
            [at for at in every if self.table.names[at] == name]
            or self.table.find(name)
            or [at for at in every if key(self.full_name(at)) == key(name) or str(at + 1) == name]
        )
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.table.source} has {len(found)} columns named {name!r}; "
                f"give {option} the number of one: {_listed(str(at + 1) for at in found)}."
            )
        names = _listed(map(self.full_name, every))
        raise InputError(f"{self.table.source} has no column {name!r}; its columns are {names}.")

    @cached_property
    def _samples(self) -> list[list[str]]:
        """Of each column, some cells that are not missing, from all along it."""
        samples = []
        for _, texts in self.table.cells.items():
            for _ in range(2):
                spread = np.unique(np.linspace(0, len(texts) - 1, min(len(texts), SAMPLE_CELLS)).astype(int))
                sample = [cell for cell in texts.array.take(spread).tolist() if not is_missing(cell)]
                if sample:
                    break
                texts = present(texts)
            samples.append(sample)
        return samples

    def _holds_dates(self, position: int) -> bool:
        sample = self._samples[position]
        return bool(sample) and sum(map(looks_like_date, sample)) >= 0.8 * len(sample)

    def _holds_numbers(self, position: int) -> bool:
        sample = self._samples[position]
        return 2 * sum(map(looks_like_number, sample)) > len(sample) and not self._holds_dates(position)

    def _holds_klines(self) -> bool:
        """Binance's bars have no header; the times of their opening and close are columns 1 and 7."""
        if any(self.table.names) or len(self.table.names) - KLINE_COLUMNS not in (0, 1):
            return False
        return all(self._samples[at] and EPOCH.fullmatch(self._samples[at][0]) for at in (0, 6))

    def _is_called(self, position: int, names: frozenset[str]) -> bool:
        called = stem(self.table.names[position]) in names
        return called and bool(self._samples[position]) and not self._counts_rows(position)

    def _counts_time(self, position: int) -> bool:
        """Epoch times or spreadsheet serials under any name: counts of that size, strictly in order."""
        sample = self._samples[position]
        serials = len(sample) > 5 and all(map(SERIAL.fullmatch, sample))
        if not sample or not (serials or all(map(EPOCH.fullmatch, sample))):
            return False
        return len(set(np.sign(np.diff(np.array(sample, float))))) <= 1 and len(set(sample)) == len(sample)

    def _names_years(self, position: int) -> bool:
        sample = self._samples[position]
        return len(set(sample)) > 1 and all(
            YEAR.search(cell) and not looks_like_number(cell) for cell in sample
        )

    def _counts_rows(self, position: int) -> bool:
        texts = self.table.text(position)
        sample = self._samples[position]
        if len(texts) < 3 or not sample or not all(map(str.isdecimal, sample)):
            return False
        if abs(int(sample[-1][:18]) - int(sample[0][:18])) != len(texts) - 1:
            return False
        counts = pd.to_numeric(texts, errors="coerce")
        unnamed = key(self.table.names[position]) in ("", "unnamed0")
        return bool((counts.diff().abs().iloc[1:] == 1).all() and (counts.min() <= 1 or unnamed))


def _splits(name: str, group: str) -> Iterable[tuple[str, str]]:
    """Each way to read a header as an asset and a field: AAPL.Close, Close_AAPL, or one above the other."""
    if group:
        yield from ((group, name), (name, group))
    else:
        yield "", name
    marks = list(re.finditer(r"[\W_]+", name))
    for mark in marks:
        yield name[: mark.start()].strip("('\" "), name[mark.end() :]
    for mark in reversed(marks):
        yield name[mark.end() :].strip(")'\" "), name[: mark.start()]


def _price_field(name: str, group: str) -> tuple[str, int | None]:
    """The asset that a header names, and the rank of its field among prices: 0 for an adjusted close."""
    for asset, field in _splits(name, group):
        if (rank := vocabulary.price_rank(field)) is not None:
            return asset, rank
    return "", None


def _has_field(name: str, group: str) -> bool:
    named = any(stem(field) in vocabulary.FIELDS for _, field in _splits(name, group))
    return named or _price_field(name, group)[1] is not None


def _listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")
