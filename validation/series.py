"""The real series at hand, as decimal log returns."""

from importlib.resources import files

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500, vix, wti


def log_returns(prices: pd.Series) -> pd.Series:
    return np.log(prices.dropna().sort_index()).diff().dropna()


def markets() -> dict[str, pd.Series]:
    prices = {
        "S&P 500": sp500.load()["Adj Close"],
        "NASDAQ": nasdaq.load()["Adj Close"],
        "WTI": wti.load().iloc[:, 0],
        "VIX": vix.load().iloc[:, 0],
    }
    return {name: log_returns(series) for name, series in prices.items()}


def currencies() -> dict[str, pd.Series]:
    """Every currency in the ECB's history of reference rates."""
    rates = pd.read_csv(files("currency_converter") / "eurofxref-hist.zip", index_col=0, parse_dates=True)
    return {name: log_returns(series) for name, series in rates.dropna(axis=1, how="all").items()}
