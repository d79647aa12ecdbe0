"""Which rows of a series a fit has not seen yet, and whether it is the fit's series at all."""

from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data, describe_label

_ROUNDING = 0.02
"""Adjusted prices are rounded afresh at each dividend. Values this many sds apart are the same."""


def unseen_rows(data: Data, series: pd.Series, first_price: Any = None) -> pd.Series:
    """The rows of `series` after those of `data`. `first_price` dates the price behind its first return.

    Without dates, `series` must repeat all of the data before its new rows.
    """
    if data.y.ndim > 1:
        raise InputError("This fit has several series; update it in Python, with fit.update.")
    if isinstance(data.index, pd.DatetimeIndex) and isinstance(series.index, pd.DatetimeIndex):
        if series.index.tz is None:
            series = series.tz_localize(data.index.tz)
        if first_price is not None and first_price.tz_localize(None) > data.index[-1].tz_localize(None):
            raise InputError(
                f"The prices begin at {describe_label(first_price)}, after the fit's last date, so a return "
                f"would be lost; include the price of {data.label(-1)}."
            )
        shared = data.index.intersection(series.index)
        _require_same(data, data.given[data.index.get_indexer(shared)], series[shared].to_numpy())
        return series[series.index > data.index[-1]]
    if len(series) < len(data):
        raise InputError(
            f"Without dates, the file must hold the fit's {len(data):,} observations and then the new ones; "
            f"it has {len(series):,}."
        )
    _require_same(data, data.given, series.to_numpy()[: len(data)])
    return series.iloc[len(data) :]


def _require_same(data: Data, seen: Array, offered: Array) -> None:
    differing = np.count_nonzero(np.abs(seen - offered) > _ROUNDING * data.scale)
    if differing > 0.05 * len(seen):
        raise InputError(
            f"The file differs from the fit's data on {differing:,} of their {len(seen):,} shared rows: "
            "it is another series, in another unit, or revised; choose its column, or fit afresh."
        )
