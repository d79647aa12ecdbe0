"""Returns of many assets beside their factors, where each asset trades on its own dates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import pandas as pd

from calibrant.errors import InputError
from calibrant.io.reading import Reading, joint_returns


class Panel(NamedTuple):
    factors: pd.DataFrame
    assets: pd.DataFrame
    """On the factors' dates, with NaN where an asset has no return over the same span."""
    failures: dict[str, str]
    """Why each asset that is left out has no returns."""


def panel_returns(factors: Mapping[str, Reading], assets: Mapping[str, Reading]) -> Panel:
    """Log returns on the dates that every factor and any asset has. Prices are joined before differencing."""
    first = next(iter(assets.values()))
    dates = reduce(pd.Index.union, (asset.series.index for asset in assets.values()))
    levels = any(asset.is_levels for asset in assets.values())
    calendar = replace(first, series=pd.Series(1.0, dates, name=first.series.name), is_levels=levels)
    X = joint_returns({**factors, "the assets": calendar}).drop(columns="the assets")

    dates = reduce(pd.Index.intersection, (factor.series.index for factor in factors.values()), dates)
    market = next(iter(factors.values()))
    calendar = replace(market, series=pd.Series(1.0, dates, name=market.series.name), is_levels=levels)
    columns, failures = {}, {}
    for name, asset in assets.items():
        try:
            returns = joint_returns({name: asset, "the market": calendar})[name]
        except InputError as error:
            failures[name] = str(error)
            continue
        had_the_date_before = pd.Series(dates.isin(asset.series.index), dates).shift(fill_value=True)
        columns[name] = returns.where(had_the_date_before)
    if not columns:
        raise InputError(next(iter(failures.values())))
    return Panel(X, pd.DataFrame(columns).reindex(X.index), failures)
