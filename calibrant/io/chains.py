"""Option chains: from files of quotes to out-of-the-money implied volatilities."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibrant.black import implied_volatility, intrinsic_value
from calibrant.errors import InputError
from calibrant.io.chain_layouts import UNUSUAL_YEARS, raw_quotes
from calibrant.io.chain_terms import with_forwards, with_maturities
from calibrant.io.folders import list_folder
from calibrant.io.paths import PathLike, as_path
from calibrant.io.table import read_table

HIGHEST_TYPICAL_VOLATILITY = 5.0
"""Volatilities whose median is above this are in percent."""

_COLUMNS = ["maturity", "strike", "forward", "bid_iv", "ask_iv", "discount", "call", "bid", "ask", "expiry"]


class DroppedRows(list[dict[str, Any]]):
    """Records for `DataFrame.attrs`, which pandas would otherwise copy whole at every operation."""

    def __deepcopy__(self, memo: Any) -> "DroppedRows":
        return self


def read_option_chain(
    source: PathLike | Iterable[PathLike],
    *more: PathLike,
    rate: float | None = None,
    forward: float | Mapping[Any, float] | None = None,
    spot: float | None = None,
    dividend_yield: float | None = None,
    as_of: Any = None,
    maturity: float | None = None,
    dayfirst: bool | None = None,
    **how: Any,
) -> pd.DataFrame:
    """The usable quotes of a file, several files or a folder, by maturity and strike.

    Columns: maturity (years of 365 days), strike, forward, bid_iv and ask_iv (decimals), discount, call,
    bid, ask and expiry. `attrs["dropped"]` lists every other quote with its reason, `attrs["notes"]` says
    what was assumed, and `attrs["spot"]` is the underlying's price if known.

    Forwards and discount factors come from put-call parity unless the file or the arguments give them.
    `rate` and `dividend_yield` are continuously compounded decimals; `forward` is one number, or one per
    expiry date or maturity. `as_of` dates the quotes, and `maturity` serves a file without expiries.
    `how` (decimal, sheet, encoding) goes to the table reader.
    """
    files = _files([*([source] if isinstance(source, str | os.PathLike) else source), *more])
    quotes = pd.concat([raw_quotes(read_table(file, **how), dayfirst) for file in files], ignore_index=True)
    if len(underlyings := sorted(set(quotes["underlying"].dropna()) - {""})) > 1:
        raise InputError(f"A chain has one underlying, but these quotes mix {', '.join(underlyings[:5])}.")
    quotes["reason"] = ""
    notes = _read_percentages(quotes)
    quotes = with_maturities(quotes, as_of, maturity)
    if (longest := quotes["maturity"].max()) > UNUSUAL_YEARS:
        notes.append(f"Maturities run to {longest:g} years. If they are days, name their column days.")
    _drop_unsound(quotes)
    _require_some(quotes)
    given = {"rate": rate, "spot": spot, "dividend_yield": dividend_yield}
    notes += with_forwards(quotes, forward, given)
    notes += _keep_out_of_the_money(quotes)
    _require_some(quotes)

    kept = quotes[quotes["reason"] == ""].astype({"call": bool})
    kept = kept.sort_values(["maturity", "strike"], kind="stable", ignore_index=True)[_COLUMNS]
    kept.attrs = {"dropped": _dropped(quotes), "notes": notes}
    if quotes["spot"].notna().any():
        kept.attrs["spot"] = float(quotes["spot"].median())
    return kept


def _files(sources: list[PathLike]) -> list[Path]:
    files = []
    for path in map(as_path, sources):
        files += list_folder(path)[0] if path.is_dir() else [path]
    if not files:
        raise InputError("No option file was given.")
    return files


def _read_percentages(quotes: pd.DataFrame) -> list[str]:
    percent = quotes.groupby("source")["ask_iv"].transform("median") > HIGHEST_TYPICAL_VOLATILITY
    for side in ("bid_iv", "ask_iv"):
        quotes[side] = quotes[side].mask(percent, quotes[side] / 100)
    return [
        f"The volatilities of {name} were read as percentages." for name in quotes["source"][percent].unique()
    ]


def _drop(quotes: pd.DataFrame, rows: Any, reason: str) -> None:
    """A quote keeps the first reason that it is given."""
    quotes.loc[rows & (quotes["reason"] == ""), "reason"] = reason


def _drop_unsound(quotes: pd.DataFrame) -> None:
    bid, ask = quotes["bid"].fillna(quotes["bid_iv"]), quotes["ask"].fillna(quotes["ask_iv"])
    _drop(quotes, quotes["maturity"].isna(), "no expiry")
    _drop(quotes, quotes["maturity"] <= 0, "expired")
    _drop(quotes, ~(quotes["strike"] > 0), "no positive strike")
    _drop(quotes, quotes["bid"].notna() & quotes["call"].isna(), "neither a call nor a put")
    _drop(quotes, ~(bid > 0), "no bid")
    _drop(quotes, ~(ask > 0), "no ask")
    _drop(quotes, bid > ask, "bid above ask")
    same = ["root", "maturity", "strike", "call", "bid", "ask", "bid_iv", "ask_iv"]
    _drop(quotes, quotes.duplicated(same), "repeats an earlier row")


def _keep_out_of_the_money(quotes: pd.DataFrame) -> list[str]:
    """Drop what lies in the money or has no implied volatility, and fill in the volatilities of the rest."""
    _drop(quotes, ~(quotes["forward"] > 0), "no forward: no strike has both a call and a put")
    above = quotes["strike"] >= quotes["forward"]
    both_types = quotes[quotes["reason"] == ""].groupby("maturity")["call"].nunique() == 2
    quotes["call"] = quotes["call"].fillna(above.astype(float))
    forward, strike, call, discount = (
        quotes["forward"],
        quotes["strike"],
        quotes["call"] == 1,
        quotes["discount"],
    )
    floor = discount * intrinsic_value(forward, strike, call)
    in_the_money = call != above
    _drop(quotes, quotes["ask"] < floor, "below intrinsic value")
    _drop(quotes, in_the_money & quotes["maturity"].isin(both_types.index[both_types]), "in the money")
    _drop(quotes, quotes["bid"] <= floor, "bid at or below intrinsic value")
    priced = (quotes["reason"] == "") & quotes["bid"].notna()
    terms = [column[priced].to_numpy() for column in (forward, strike, quotes["maturity"], call, discount)]
    for side in ("bid", "ask"):
        implied = pd.Series(implied_volatility(quotes.loc[priced, side], *terms), quotes.index[priced])
        quotes[f"{side}_iv"] = quotes[f"{side}_iv"].fillna(implied)
    _drop(quotes, ~np.isfinite(quotes["bid_iv"] + quotes["ask_iv"]), "above the most that the option can pay")
    if (in_the_money & (quotes["reason"] == "")).any():
        return ["Expiries with only calls or only puts keep their in-the-money quotes."]
    return []


def _require_some(quotes: pd.DataFrame) -> None:
    if not (quotes["reason"] == "").any():
        counts = ", ".join(f"{count:,} {reason}" for reason, count in quotes["reason"].value_counts().items())
        raise InputError(f"No quote in {', '.join(quotes['source'].unique())} can be used ({counts}).")


def _dropped(quotes: pd.DataFrame) -> DroppedRows:
    rows = quotes[quotes["reason"] != ""].sort_values(["source", "line"], kind="stable")
    listed = rows[["source", "line", "maturity", "strike"]].assign(
        expiry=rows["expiry"].dt.strftime("%Y-%m-%d"),
        type=rows["call"].map({1.0: "call", 0.0: "put"}),
        bid=rows["bid"].fillna(rows["bid_iv"]),
        ask=rows["ask"].fillna(rows["ask_iv"]),
        reason=rows["reason"],
    )
    return DroppedRows(listed.to_dict("records"))
