"""Each expiry's terms: its time to maturity, forward and discount factor."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.chain_layouts import CLOSE, DAYS_A_YEAR
from calibrant.io.parity import pair_up, parity_forward, parity_rates

LONGEST_MATURITY = 50.0

_OPEN = pd.Timedelta(hours=9.5)
_SETTLED_AT_THE_OPEN = {"SPX", "NDX", "RUT", "DJX", "VIX", "VIXW"}
_MARKET = ["forward", "discount", "spot", "rate", "dividend_yield"]


def with_maturities(quotes: pd.DataFrame, as_of: Any, maturity: float | None) -> pd.DataFrame:
    """Years from the quotes' time to settlement. `as_of` overrides a file's own date and maturities."""
    dated = quotes["expiry"].notna() & (quotes["maturity"].isna() | (as_of is not None))
    if dated.any():
        at_open = quotes["root"].isin(_SETTLED_AT_THE_OPEN)
        settlement = quotes["expiry"] + pd.Series(CLOSE, quotes.index).mask(at_open, _OPEN)
        days = (settlement - _moment(quotes["as_of"], as_of)) / pd.Timedelta(days=1)
        quotes["maturity"] = quotes["maturity"].mask(dated, days / DAYS_A_YEAR)
    if quotes["maturity"].isna().all():
        if maturity is None:
            raise InputError(
                "The file names no expiry; add a maturity column, or give it in years (--maturity)."
            )
        quotes["maturity"] = _checked("maturity", maturity)
    check_years(quotes["maturity"].max())
    return quotes


def check_years(longest: float) -> None:
    if longest > LONGEST_MATURITY:
        raise InputError(
            f"Maturity is in years, up to {LONGEST_MATURITY:g}, and {longest:g} looks like days: "
            "divide it by 365."
        )


def with_forwards(quotes: pd.DataFrame, forward: Any, given: Mapping[str, float | None]) -> list[str]:
    """Fill in forward and discount: from the user, else the file, else parity, else spot and rate."""
    for name, value in given.items():
        if value is not None:
            quotes[name] = _checked(name, value)
    for name in ("rate", "dividend_yield"):
        if (largest := quotes[name].abs().max()) >= 1:
            raise InputError(
                f"The {name.replace('_', ' ')} is a decimal a year, and {largest:g} looks like a percentage: "
                f"for {largest:g}% write {largest / 100:g}."
            )
    if given["rate"] is not None:
        quotes["discount"] = np.nan
    if forward is not None:
        quotes["forward"] = _given_forwards(quotes, forward).fillna(quotes["forward"])
    expiries = quotes[quotes["reason"] == ""].groupby("maturity")
    terms, notes = expiries[_MARKET].median(), []
    years = terms.index.to_numpy()
    pairs = [pair_up(rows.dropna(subset="bid")) for _, rows in expiries]

    rate = (-np.log(terms["discount"]) / years).fillna(terms["rate"])
    rate = rate.fillna(pd.Series(parity_rates(pairs, years), terms.index))
    if rate.isna().any() and quotes["bid"].notna().any():
        notes.append("No interest rate was given or implied, so prices are not discounted.")
    discount = np.exp(-rate.fillna(0.0) * years)

    implied = pd.Series(list(map(parity_forward, pairs, discount)), terms.index)
    carried = terms["spot"] * np.exp((terms["rate"] - terms["dividend_yield"].fillna(0.0)) * years)
    if (terms["forward"].isna() & implied.notna()).any():
        notes.append(
            "Forwards come from put-call parity, which assumes European exercise. "
            "For American options, such as those on stocks and ETFs, they are approximate: give the rate."
        )
    if (terms["forward"].isna() & implied.isna() & carried.notna()).any():
        notes.append("Forwards that parity cannot give come from the spot, the rate and any dividend yield.")
    forwards = terms["forward"].fillna(implied).fillna(carried)
    if forwards.isna().all():
        raise InputError(
            "No strike has both a usable call and a usable put, so parity gives no forward; "
            "give the forward (--forward), or the spot and the rate (--spot, --rate)."
        )
    quotes["forward"] = quotes["forward"].fillna(quotes["maturity"].map(forwards))
    quotes["discount"] = quotes["maturity"].map(discount)
    return notes


def _moment(stamps: pd.Series, as_of: Any) -> pd.Timestamp:
    """One time for the whole chain, so that an expiry split over files keeps one maturity."""
    if as_of is not None:
        try:
            moment = pd.Timestamp(as_of).tz_localize(None)
        except (TypeError, ValueError):
            moment = pd.NaT
        if moment is pd.NaT:
            raise InputError(f"as_of must be a date such as 2025-10-01, not {as_of!r}.")
        return moment + CLOSE if moment == moment.normalize() else moment
    stamps = pd.to_datetime(stamps).dropna()
    if stamps.empty:
        raise InputError("The file has expiry dates but no date of its own; give that as as_of (--as-of).")
    if stamps.min().date() != stamps.max().date():
        raise InputError(
            f"The quotes run from {stamps.min().date()} to {stamps.max().date()}, and a chain is one day's; "
            "read each day apart, or give one date for all as as_of (--as-of)."
        )
    return stamps.max()


def _given_forwards(quotes: pd.DataFrame, forward: Any) -> pd.Series:
    if not hasattr(forward, "items"):
        return pd.Series(_checked("forward", forward), quotes.index)
    forwards = pd.Series(np.nan, quotes.index)
    for key, value in forward.items():
        if isinstance(key, Real):
            rows = np.isclose(quotes["maturity"], float(key), rtol=1e-4)
        else:
            rows = quotes["expiry"] == pd.to_datetime(key, errors="coerce")
        if not rows.any():
            raise InputError(f"A forward was given for {key}, which is no expiry of this chain.")
        forwards[rows] = _checked("forward", value)
    return forwards


def _checked(name: str, value: Any) -> float:
    signed = name in ("rate", "dividend_yield")
    if not (isinstance(value, Real) and np.isfinite(float(value)) and (signed or float(value) > 0)):
        raise InputError(f"{name} must be a {'' if signed else 'positive '}number, not {value!r}.")
    return float(value)
