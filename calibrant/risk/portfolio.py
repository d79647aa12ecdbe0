"""The return series of a portfolio that is brought back to its weights at every date.

    y[t] = log(1 + sum_i w[i] (exp(y[i, t]) - 1))

Weights are shares of the capital. What they leave over is cash, which earns nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.book import Book
from calibrant.io.oddities import gap_notes, when
from calibrant.io.reading import Calendar, Reading

MOST_EXPOSURE = 20.0
PORTFOLIO = "(portfolio)"


def match_weights(weights: Mapping[str, float], assets: Iterable[str]) -> dict[str, float]:
    """The weights other than zero, under the book's spelling of each name."""
    exposure = sum(map(abs, weights.values()))
    if not 0 < exposure <= MOST_EXPOSURE:
        raise InputError(
            f"The weights add up to {exposure:,g} in size; give shares of the capital, such as 0.25 or 25%, "
            f"that add up to more than 0 and at most {MOST_EXPOSURE:g}."
        )
    names = dict.fromkeys(assets)
    folded = {name.casefold(): name for name in names}
    matched: dict[str, float] = {}
    for given, weight in weights.items():
        name = given if given in names else folded.get(given.casefold())
        if name is None:
            nearest = get_close_matches(given, list(names), 3, cutoff=0)
            raise InputError(
                f"The weights name {given!r}, which is not among the assets; "
                f"the nearest are {', '.join(map(repr, nearest))}."
            )
        if name in matched:
            raise InputError(f"{name!r} has more than one weight.")
        matched[name] = weight
    return {name: weight for name, weight in matched.items() if weight}


def portfolio_returns(book: Book, weights: Mapping[str, float]) -> Reading:
    """Log returns over the dates that all holdings share. The book is read twice, one asset at a time."""

    def holdings() -> Iterator[tuple[str, Reading]]:
        return ((name, read()) for name, read in book if name in weights)

    calendar = Calendar.shared_by(reading for _, reading in holdings())
    simple, doubtful = 0.0, []
    for name, reading in holdings():
        simple = simple + weights[name] * np.expm1(calendar.returns(reading))
        if reading.notes:
            doubtful.append(name)
    assert isinstance(simple, pd.Series)
    if (ruin := simple <= -1).any():
        raise InputError(
            f"The portfolio loses all its capital on {when(ruin.idxmax())}, so it has no log return."
        )
    returns = np.log1p(simple).rename("portfolio")

    notes = gap_notes(returns.index)
    if abs(cash := 1 - sum(weights.values())) > 1e-3:
        notes.append(f"The weights add up to {1 - cash:.1%}; the other {cash:.1%} is cash, at no interest.")
    if lost := calendar.longest - len(calendar.dates):
        notes.append(
            f"Only dates that all holdings share are used: {lost:,} fewer than the longest series has."
        )
    if doubtful:
        more = f" and {len(doubtful) - 5:,} more" if len(doubtful) > 5 else ""
        notes.append(f"See the notes on the data of {', '.join(doubtful[:5])}{more}.")
    contents = (
        f"a portfolio of {len(weights):,}, rebalanced at every date, {len(returns):,} log returns, "
        f"{when(returns.index[0])} to {when(returns.index[-1])}"
    )
    return Reading(returns, book.path.resolve().name, "log", False, contents, tuple(notes))
