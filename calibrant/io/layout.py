"""Where the header and the records are, among title lines, unit rows and footers.

One column, the anchor, tells records from all else: the dates if there are any, or else the fullest column
of numbers.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from calibrant.errors import InputError
from calibrant.io.dates import DATE_SHAPE
from calibrant.io.numbers import is_missing, looks_like_number
from calibrant.io.vocabulary import DATE, KNOWN, key, stem

SAMPLE_ROWS = 200
SAMPLE_COLUMNS = 64

type Row = Sequence[str]

_DATE = re.compile(DATE_SHAPE)
_SUMMARY = r"(?i:(?:sub|grand )?total|sum|average|mean):?"
_TOTAL = re.compile(rf"(?:^| ){_SUMMARY}$")


def looks_like_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def _is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_value(cell)


@dataclass(frozen=True)
class Layout:
    """`header` and `records` are line numbers. `groups` tells apart the columns that share a name."""

    header: int | None
    names: tuple[str, ...]
    groups: tuple[str, ...]
    records: pd.Index


def find_layout(cells: pd.DataFrame) -> Layout:
    sample = cells.iloc[:SAMPLE_ROWS, :SAMPLE_COLUMNS].to_numpy().tolist()
    _refuse_transposed(sample)
    anchor, dated, figures = _anchor(sample)
    anchored = cells[anchor].str.fullmatch(DATE_SHAPE) if dated else cells[anchor].map(looks_like_number)
    if not dated and anchor:
        anchored &= ~cells[0].str.fullmatch(_SUMMARY)
    start = _first_record(sample, anchored.iloc[:SAMPLE_ROWS].tolist(), figures)
    header = _header(sample[:start], figures or [anchor])

    def is_record(row: Row) -> bool:
        """A row with figures whose anchor is empty or mistyped, which must not be dropped unseen."""
        mistyped = is_missing(row[anchor]) or any(map(str.isdigit, row[anchor]))
        return mistyped and not any(_is_word(row[at]) for at in figures) and any(map(is_value, row))

    while header is not None and start - 1 > header and is_record(sample[start - 1]):
        start -= 1
    records = _records(cells, anchored, anchor, dated, start)
    if header is None:
        return Layout(None, ("",) * cells.shape[1], ("",) * cells.shape[1], records)
    above = cells.iloc[:start].to_numpy().tolist()
    names = above[header]
    for row in above[header + 1 :]:
        # pandas writes the name of the index on a row of its own.
        if row[anchor] and sum(map(bool, row)) == 1:
            names[anchor] = row[anchor]
    neighbours = above[header + 1 : header + 2] + above[max(header - 1, 0) : header]
    return Layout(cells.index[header], tuple(names), _groups(names, neighbours), records)


def _refuse_transposed(sample: list[Row]) -> None:
    def is_dates(row: Row) -> bool:
        dates = {cell for cell in row if looks_like_date(cell) and not re.fullmatch(r"\d{6}", cell)}
        return len(dates) >= max(8, 0.8 * sum(map(bool, row)))

    if any(map(is_dates, sample[:10])):
        raise InputError("the dates run across a row; transpose the table, so that each date has a row.")


def _anchor(sample: list[Row]) -> tuple[int, bool, list[int]]:
    """The anchor, whether it holds dates, and the other columns of numbers."""
    columns = list(zip(*sample, strict=True))
    dates = [sum(map(looks_like_date, column)) for column in columns]
    numbers = [sum(map(looks_like_number, column)) for column in columns]
    if not any(dates) and not any(numbers):
        raise InputError("no rows of numbers were found; it is empty, or not a table.")
    dated = max(dates) >= 0.5 * max(numbers)
    anchor = next(at for at, count in enumerate(dates) if count >= 0.9 * max(dates))
    anchor = anchor if dated else numbers.index(max(numbers))
    figures = [at for at, count in enumerate(numbers) if at != anchor and count >= max(max(numbers) / 2, 1)]
    return anchor, dated, figures


def _first_record(sample: list[Row], anchored: list[bool], figures: list[int]) -> int:
    """The first anchored row that is not itself a detail above the header, such as the day of the export."""

    def heads_records(at: int) -> bool:
        words = sum(_is_word(sample[at][column]) for column in figures)
        fresh = sample[at] not in sample[:at]
        return 2 * words > len(figures) and fresh and not anchored[at] and any(anchored[at + 1 : at + 4])

    candidates = [at for at, is_anchored in enumerate(anchored) if is_anchored]
    if not candidates:
        raise InputError("no rows of numbers were found; it is empty, or not a table.")
    return next(
        at
        for at in candidates
        if at == candidates[-1]
        or _header(sample[:at], figures, known_only=True) is not None
        or not any(map(heads_records, range(at + 1, min(at + 8, len(sample)))))
    )


def _header(above: list[Row], figures: list[int], known_only: bool = False) -> int | None:
    """Of the rows that label the columns of figures, the one with most known names, then most names."""
    scores = []
    for at, row in enumerate(above):
        covers = sum(bool(row[column]) for column in figures) >= 0.75 * len(figures)
        known, words = sum(stem(cell) in KNOWN for cell in set(row)), len(set(filter(_is_word, row)))
        if known >= max(2, len(figures) / 2) or (not known_only and (covers or (known and words > 1))):
            scores.append((covers, known, words, at))
    return max(scores)[-1] if scores else None


def _records(cells: pd.DataFrame, anchored: pd.Series, anchor: int, dated: bool, start: int) -> pd.Index:
    """The lines from `start` to the footer, less repeated headers, totals and the titles between sections."""
    keep = anchored.to_numpy(copy=True, dtype=bool)
    last = len(keep) - 1 - keep[::-1].argmax()
    keep[:start] = False
    odd = (~keep).nonzero()[0]
    odd = odd[odd >= start]
    above = [list(map(key, row)) for row in cells.iloc[:start, :SAMPLE_COLUMNS].to_numpy().tolist()]
    for at, row in zip(odd, cells.iloc[odd, :SAMPLE_COLUMNS].to_numpy().tolist(), strict=True):
        if (any(row[:anchor] + row[anchor + 1 :]) or not dated) and list(map(key, row)) in above:
            continue
        if _TOTAL.search(row[anchor]) or _TOTAL.search(row[0]):
            continue
        has_values = any(map(is_value, row))
        if at > last:
            # The first of several series, each with its own dates, may end before the others.
            others = any(map(looks_like_date, row)) and any(map(looks_like_number, row))
            mistyped = row[anchor][:1].isdigit() or (is_missing(row[anchor]) and (others or not dated))
            keep[at] = has_values and mistyped and keep[at - 1]
        elif not has_values and stem(row[anchor]) in DATE and sum(map(bool, row)) > 1:
            raise InputError(f"a table with other columns starts on line {cells.index[at]}; keep one table.")
        else:
            keep[at] = has_values or not dated
    return cells.index[keep]


def _groups(names: Row, neighbours: list[Row]) -> tuple[str, ...]:
    """The second header row, such as tickers under Close, Close, High, High. A merged cell fills its span."""
    named = [at for at, name in enumerate(names) if name]
    for row in neighbours:
        filled = tuple(pd.Series(row, dtype="str").replace("", None).ffill().fillna(""))
        if len({names[at] for at in named}) < len({(names[at], filled[at]) for at in named}) == len(named):
            return filled
    return ("",) * len(names)
