"""The one table reader, for CSV, Excel and Parquet files of prices, returns and option quotes."""

import codecs
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.errors import InputError, check_choice
from calibrant.io.cells import Grid, read_grids
from calibrant.io.dates import parse_dates
from calibrant.io.layout import SAMPLE_COLUMNS, SAMPLE_ROWS, Layout, find_layout
from calibrant.io.numbers import evident_mark, parse_numbers
from calibrant.io.paths import PathLike, as_path, shown_name
from calibrant.io.vocabulary import CHINESE_DATE, key, says_percent, stem


@dataclass(frozen=True, eq=False)
class Table:
    """A file's records as text, indexed by line number, with columns addressed by position.

    `names` may repeat, and is "" for a column that has none; `groups` is the second header row that tells
    repeated names apart. `preamble` holds the lines above the header, and `left_out` those below it that are
    neither record nor empty.
    """

    source: str
    preamble: tuple[tuple[str, ...], ...]
    names: tuple[str, ...]
    groups: tuple[str, ...]
    cells: pd.DataFrame
    left_out: pd.DataFrame
    separator: str
    decimal: str | None

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def skipped(self) -> int:
        return len(self.preamble) + len(self.left_out)

    def find(self, *names: str) -> list[int]:
        """The columns with the first of `names` that occurs, whatever its case, punctuation and unit."""
        for name in names:
            for spellings in self._spellings:
                if found := [at for at, spelling in enumerate(spellings) if spelling == key(name) != ""]:
                    return found
        return []

    def label(self, position: int) -> str:
        """A column's name or, if it has none, its number from 1."""
        return self.names[position] or str(position + 1)

    def text(self, position: int) -> pd.Series:
        return self.cells[position]

    def numbers(self, position: int) -> pd.Series:
        with self.naming(position):
            return parse_numbers(self.text(position), self.decimal, usual_mark=lambda: self._usual_mark)

    def has_percent_signs(self, position: int) -> bool:
        cells = pa.array(self.text(position))
        return any(pc.any(pc.match_substring(cells, sign)).as_py() for sign in "%\N{FULLWIDTH PERCENT SIGN}")

    def fractions(self, position: int, most: float, least_percent: float, size: Any = np.median) -> pd.Series:
        """Numbers as decimals, under a header that may say percent.

        A spreadsheet stores 0.05 for a cell that it shows as 5%, so the header alone does not settle the unit.
        The `size` of the absolute values is up to `most` for decimals, and from `least_percent` for percent.
        """
        values, name = self.numbers(position), self.names[position]
        if not says_percent(name) or self.has_percent_signs(position) or values.isna().all():
            return values
        if most < (found := size(values.dropna().abs())) < least_percent:
            with self.naming(position):
                raise InputError(
                    "the values may be percent or decimals; put % in the cells, or drop it from the name."
                )
        return values / 100 if found > most else values

    def dates(self, position: int, dayfirst: bool | None = None, clock: int | None = None) -> pd.Series:
        """`clock` is the column with the time of day, if that stands apart."""
        texts = self.text(position)
        if clock is not None:
            texts = (
                texts + " " + self.text(clock).str.replace(r"^(\d\d?)(\d\d)(\d\d)$", r"\1:\2:\3", regex=True)
            )
        with self.naming(position):
            return parse_dates(texts, dayfirst, minguo=stem(self.names[position]) in CHINESE_DATE)

    def naming(self, position: int) -> AbstractContextManager[None]:
        """Put the file and the column before any refusal."""
        return naming(f"{self.source}, column {self.label(position)!r}")

    @cached_property
    def _spellings(self) -> tuple[list[str], list[str]]:
        return list(map(key, self.names)), list(map(stem, self.names))

    @cached_property
    def _usual_mark(self) -> str | None:
        """The decimal mark that other columns show or, if nothing hints at a comma, a point."""
        sample = pd.Series(self.cells.iloc[:SAMPLE_ROWS, :SAMPLE_COLUMNS].to_numpy().ravel(), dtype="str")
        commas = self.separator in ("", ";") or sample.str.contains(r"\d,\d").any()
        return evident_mark(sample) or (None if commas else ".")


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_table(
    path: PathLike, *, decimal: str | None = None, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Read the table in a file. The keywords are needed only where a refusal asks for them."""
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if encoding is not None:
        try:
            encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise InputError(f"{encoding!r} is not the name of an encoding; cp1251 is one.") from None
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A file's path is needed, not a {type(path).__name__}.")
    file = as_path(path)
    source = shown_name(file)
    with naming(source if file.is_file() else str(file)):
        grid, layout = _choose_sheet(read_grids(file, decimal, encoding), sheet)
        if layout.records.empty:
            raise InputError("the table has no rows.")
        if grid.separator:
            _refuse_ragged(grid, layout)
    above = grid.cells.loc[: (layout.header or layout.records[0]) - 1].to_numpy().tolist()
    preamble = tuple(tuple(row[:width]) for row, width in zip(above, grid.widths, strict=False))
    below = grid.cells.index[len(above) + (layout.header is not None) :]
    left_out = grid.cells.loc[below.difference(layout.records)]
    cells = grid.cells.loc[layout.records] if len(layout.records) < len(grid.cells) else grid.cells
    return Table(source, preamble, layout.names, layout.groups, cells, left_out, grid.separator, decimal)


def _layout(grid: Grid) -> Layout:
    if grid.names is None:
        return find_layout(grid.cells)
    return Layout(None, grid.names, ("",) * len(grid.names), grid.cells.index)


def _choose_sheet(grids: dict[str, Grid], sheet: str | None) -> tuple[Grid, Layout]:
    """The sheet asked for, or the one with a table: a few figures among notes do not count as one."""
    if sheet is not None and "" not in grids:
        asked = [name for name in grids if name == sheet] or [
            name for name in grids if key(name) == key(sheet)
        ]
        if not asked:
            raise InputError(f"there is no sheet {sheet!r}; the sheets are {', '.join(map(repr, grids))}.")
        grids = {asked[0]: grids[asked[0]]}
    if len(grids) == 1:
        (grid,) = grids.values()
        return grid, _layout(grid)
    layouts = {}
    for name, grid in grids.items():
        with suppress(InputError):
            layouts[name] = _layout(grid)
    if not layouts:
        raise InputError("no sheet holds rows of numbers.")
    enough = min(20, max(len(layout.records) for layout in layouts.values()) / 2)
    tables = [name for name, layout in layouts.items() if len(layout.records) >= enough]
    if len(tables) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, tables))} each hold a table; "
            "choose one with --sheet (sheet= in Python)."
        )
    return grids[tables[0]], layouts[tables[0]]


def _refuse_ragged(grid: Grid, layout: Layout) -> None:
    """A record with cells too many or too few has its numbers under the wrong names."""
    widths = grid.widths[layout.records]
    usual = int(widths.mode().iloc[-1])
    expected = usual if layout.header is None else int(grid.widths[layout.header])
    named = max((at + 1 for at, name in enumerate(layout.names) if name), default=usual)
    long = widths[widths > expected].index
    long = long[(grid.cells.loc[long, named:] != "").any(axis=1)]
    if len(long):
        raise InputError(
            f"line {long[0]} has {widths[long[0]]} cells where the table has {expected} columns; "
            "name every column, and put quotes around any number or name that holds the separator."
        )
    # Spreadsheets leave out the separators of empty cells at the end of a row, but no filled column.
    sample = grid.cells.loc[layout.records[:SAMPLE_ROWS]].iloc[:, -SAMPLE_COLUMNS:]
    filled = (sample != "").mean()
    needed = expected if grid.separator == " " else max(filled.index[filled > 0.5], default=0) + 1
    short = widths[(widths < min(needed, expected)) & (widths > 1)].index
    short = short[(grid.cells.loc[short] != "").sum(axis=1) > 1] if len(short) else short
    if len(short):
        raise InputError(
            f"line {short[0]} has {widths[short[0]]} cells where the table has {expected} columns, "
            "so it is cut off or a cell is left out; complete or delete it."
        )
