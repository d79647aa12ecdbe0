"""Returns of exactly zero, which would let a fitted variance collapse and the likelihood grow without bound."""

from dataclasses import replace

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.data import Data

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def treat_zeros(data: Data) -> Data:
    """Read a zero as a move too small to be quoted, and a run of them as a stale price.

    The first two zeros of a run are spread evenly within half the smallest move so far, each at its own value
    so that no fitted mean can sit on them all. The rest, and any before the first move, are missing. No
    date's treatment depends on a later date.
    """
    zero = data.y == 0
    if not zero.any():
        return data
    count = np.cumsum(zero)
    place_in_run = count - np.maximum.accumulate(np.where(np.abs(data.y) > 0, count, 0))
    smallest_move = np.fmin.accumulate(np.where(zero, np.nan, np.abs(data.y)))
    stand_in = np.where(place_in_run <= 2, smallest_move * (count * _GOLDEN_RATIO % 1 - 0.5), np.nan)
    y = np.where(zero, stand_in, data.y)
    stale = int(np.isnan(y[zero]).sum())
    rounded = int(count[-1]) - stale
    readings = [f"{rounded:,} as a move too small to be quoted"] * bool(rounded)
    readings += [f"{stale:,} as a stale price, so as missing"] * bool(stale)
    note = f"Returns of exactly zero: {count[-1]:,}; the model reads {', and '.join(readings)}."
    return replace(data, y=y, untreated=data.y, notes=(*data.notes, note))


def refuse_mostly_zeros(data: Data) -> None:
    known = data.given[~np.isnan(data.given)]
    share = float(np.mean(known == 0)) if known.size else 0.0
    if share == 1:
        raise InputError("The series is constant, so there is no variation to fit.")
    if share > 0.5:
        raise InputError(
            f"{share:.0%} of the returns are exactly zero: "
            "the price is pegged or rarely quoted, so it has no volatility to fit."
        )
