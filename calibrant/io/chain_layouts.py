"""The layouts of option files, each turned into one table with a row per quote.

CBOE's exports and some plain tables set calls and puts side by side; yfinance's and most plain tables
have a row per option. Nothing is judged here: a value that a file does not give is NaN.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.dates import parse_dates
from calibrant.io.numbers import parse_numbers
from calibrant.io.table import Table
from calibrant.io.vocabulary import stem

type Names = tuple[str, ...]

DAYS_A_YEAR = 365.0
CLOSE = pd.Timedelta(hours=16)

_MARKET = {
    "forward": ("forward", "fwd", "forward price", "F"),
    "spot": ("spot", "underlying price", "spot price", "underlying last", "stock price", "S"),
    "discount": ("discount", "discount factor", "df"),
    "rate": ("rate", "interest rate", "risk free rate", "r"),
    "dividend_yield": ("dividend yield", "div yield", "q"),
}
_IN_A_YEAR = {"day": DAYS_A_YEAR, "week": DAYS_A_YEAR / 7, "month": 12.0, "year": 1.0, "yr": 1.0}
UNUSUAL_YEARS = 6.0
_YEARS = ("maturity", "T", "time to maturity", "time to expiry", "maturity years", "years", "ttm", "tau")
_DAYS = ("days to expiry", "days to expiration", "days to maturity", "maturity days", "dte", "days")
_EXPIRY = ("expiry", "expiration", "expiration date", "expiry date", "maturity date", "exdate")
_AS_OF = ("spot date", "quote date", "as of", "valuation date", "trade date", "date")
_TYPE = ("option type", "type", "call put", "put call", "cp flag", "cp", "right", "kind", "is call", "call")
_IS_CALL = dict.fromkeys(("c", "call", "calls", "ce", "true", "1"), 1.0) | dict.fromkeys(
    ("p", "put", "puts", "pe", "false", "0", "-1"), 0.0
)
_VOLATILITY = ("iv", "implied volatility", "implied vol", "mid iv", "volatility", "vol", "sigma")
_BID = ("bid", "bid price", "best bid")
_PRICE = ("mid", "mid price", "price", "premium", "settle", "last price", "last")
_CONTRACT = r"^(?P<root>[A-Z]+\d?)\s*(?P<expiry>\d{6})(?P<type>[CP])\d{8}$"
_STAMP = re.compile(r"(?:Date:)?\s*(.*\d{4})\s*(?:at|@)\s*(\d+:\d+\s*(?:[AP]M)?)")


def raw_quotes(table: Table, dayfirst: bool | None) -> pd.DataFrame:
    """source, line, root, as_of, expiry, maturity, strike, call, bid, ask, bid_iv, ask_iv, market data."""
    shared = _strikes_and_market(table)
    contracts = _contracts(table, table.find("contract symbol", "calls", "option symbol", "symbol"))
    shared["root"] = contracts["root"].fillna("")
    ticker = table.find("ticker", "underlying symbol")
    shared["underlying"] = _family(table.text(ticker[0]) if ticker else shared["root"])
    shared = shared.assign(**_times(table, contracts["expiry"], dayfirst))
    sides = _side_by_side(table, shared["strike"]) or [_row_per_option(table, contracts["type"])]
    quotes = pd.concat([shared.assign(**side) for side in sides]).rename_axis("line").reset_index()
    absent = {name: np.nan for name in ("bid", "ask", "bid_iv", "ask_iv") if name not in quotes}
    return quotes.assign(source=table.source, **absent)


def call_flags(types: pd.Series) -> pd.Series:
    """1 for each way to write a call, 0 for a put, and NaN for anything else."""
    words = types.astype(str).str.normalize("NFKC").str.lower().str.strip(". \t")
    return words.str.removesuffix(".0").map(_IS_CALL).astype(float)


def _strikes_and_market(table: Table) -> pd.DataFrame:
    market = {name: _numbers(table, *names) for name, names in _MARKET.items()}
    for name in ("rate", "dividend_yield"):
        if found := table.find(*_MARKET[name]):
            market[name] = table.fractions(found[0], most=0.0, least_percent=0.2, size=np.max)
    strike = _numbers(table, "strike", "strike price", "strikes", "K")
    if strike is None and (found := table.find("moneyness")):
        strike = table.numbers(found[0])
        if strike.min() <= 0:
            raise InputError(f"{table.source}: moneyness must be strike / forward, and not its logarithm.")
        market["forward"] = 100.0 if strike.median() > 10 else 1.0
    if strike is None:
        names = ", ".join(filter(None, table.names)) or "no header"
        raise InputError(f"{table.source} is not an option chain: it has no strike column (found: {names}).")
    if market["spot"] is None and table.find("calls"):
        market["spot"] = _cboe_spot(table)
    return pd.DataFrame({"strike": strike} | market, dtype=float)


def _family(root: pd.Series) -> pd.Series:
    """Weekly, quarterly and adjusted roots, such as SPXW, begin as their underlying's does."""
    return root.str.upper().str.extract("([A-Z]{1,3})", expand=False)


def _contracts(table: Table, positions: list[int]) -> pd.DataFrame:
    """The root, expiry and type inside symbols such as SPXW190517C02850000."""
    symbols = table.text(positions[0] if positions else 0)
    return symbols.str.upper().str.extract(_CONTRACT)


def _times(table: Table, symbol_expiry: pd.Series, dayfirst: bool | None) -> dict[str, object]:
    expiry = pd.to_datetime(symbol_expiry, format="%y%m%d", errors="coerce")
    maturity = None
    for position in [*table.find(*_EXPIRY)[:1], *table.find(*_YEARS)[:1]]:
        if (years := _years(table, position)) is not None:
            maturity = years
        elif expiry.isna().any():
            expiry = table.dates(position, dayfirst).dt.normalize()
    if maturity is None and (days := _numbers(table, *_DAYS)) is not None:
        maturity = days / DAYS_A_YEAR
    as_of = _as_of(table, dayfirst) if maturity is None else pd.NaT
    return {"expiry": expiry, "maturity": np.nan if maturity is None else maturity, "as_of": as_of}


def _years(table: Table, position: int) -> pd.Series | None:
    """Expiry and maturity columns hold either years or dates, and some dates are spelled as numbers."""
    try:
        values = table.numbers(position)
    except InputError:
        return None
    if not values.median() < 10_000:
        return None
    name = table.names[position]
    if unit := next((unit for unit in _IN_A_YEAR if unit in name.lower()), None):
        return values / _IN_A_YEAR[unit]
    if values.max() > UNUSUAL_YEARS and (values.dropna() % 1 == 0).all():
        raise InputError(
            f"{table.source}: {name} is in years, and {values.max():g} looks like days or months; "
            f"name the column {name} (days), {name} (months) or {name} (years)."
        )
    return values


def _as_of(table: Table, dayfirst: bool | None) -> pd.Series | pd.Timestamp:
    """When the quotes were taken: CBOE's stamp, a date column, or the day of the latest trade."""
    for cells in table.preamble:
        if stamp := _STAMP.match(" ".join(cells)):
            return parse_dates(pd.Series([stamp[1]])).iloc[0] + _time_of_day(stamp[2])
    if found := table.find(*_AS_OF):
        return table.dates(found[0], dayfirst).dt.normalize() + CLOSE
    if found := table.find("last trade date"):
        return table.dates(found[0], dayfirst).dt.normalize().max() + CLOSE
    return pd.NaT


def _time_of_day(text: str) -> pd.Timedelta:
    moment = pd.Timestamp(f"2000-01-01 {text}")
    return moment - moment.normalize()


def _cboe_spot(table: Table) -> float | None:
    """The cell beside the underlying's name, on the line above the stamp."""
    for above, cells in zip(table.preamble, table.preamble[1:], strict=False):
        if _STAMP.match(" ".join(cells)) and len(above) > 1:
            return float(parse_numbers(pd.Series([above[1].removeprefix("Last:").strip()])).iloc[0])
    return None


def _side_by_side(table: Table, strikes: pd.Series) -> list[dict[str, object]]:
    bids, asks = table.find("bid"), table.find("ask")
    if len(bids) == len(asks) == 2:
        # Whatever the headings, a put gains on the call beside it as the strike rises.
        lead = table.numbers(asks[0]) - table.numbers(asks[1])
        puts_first = bool(((lead - lead.mean()) * (strikes - strikes.mean())).sum() > 0)
        return [
            {"call": float(call), "bid": table.numbers(bid), "ask": table.numbers(ask)}
            for call, bid, ask in zip((not puts_first, puts_first), bids, asks, strict=True)
        ]
    sides: list[dict[str, object]] = []
    for side in ("call", "put"):
        bare = (side,) if table.find("call") and table.find("put") else ()
        prices = _two_sided(
            table,
            (f"{side} bid", f"bid {side}", f"{side[0]} bid"),
            (f"{side} ask", f"ask {side}", f"{side[0]} ask"),
            (f"{side} mid", f"{side} price", *bare),
            _numbers,
        )
        if prices:
            sides.append({"call": float(side == "call"), "bid": prices[0], "ask": prices[1]})
    return sides


def _row_per_option(table: Table, symbol_type: pd.Series) -> dict[str, object]:
    """Bid and ask come before a single figure, since a vendor's own volatility rests on its own forward."""
    found = table.find(*_TYPE)
    call = call_flags(table.text(found[0]) if found else symbol_type)
    for bid, ask, names in [
        ("bid_iv", "ask_iv", (("bid iv", "iv bid", "bid vol"), ("ask iv", "iv ask", "ask vol"), ())),
        ("bid", "ask", (_BID, ("ask", "ask price", "offer", "best offer"), ())),
        ("bid_iv", "ask_iv", ((), (), _VOLATILITY)),
        ("bid", "ask", ((), (), _PRICE)),
    ]:
        if sides := _two_sided(table, *names, read=_numbers if bid == "bid" else _volatilities):
            if bid == "bid" and call.isna().all():
                raise InputError(f"{table.source} has prices, but no type column that says call or put.")
            return {"call": call, bid: sides[0], ask: sides[1]}
    raise InputError(
        f"{table.source} has no quotes: it needs the columns bid and ask, price, bid_iv and ask_iv, or iv."
    )


def _two_sided(
    table: Table, bids: Names, asks: Names, mids: Names, read: Callable[..., pd.Series | None]
) -> tuple[pd.Series, pd.Series] | None:
    bid, ask = read(table, *bids), read(table, *asks)
    if bid is None or ask is None:
        bid = ask = read(table, *mids)
    return None if bid is None else (bid, ask)


def _numbers(table: Table, *names: str) -> pd.Series | None:
    found = table.find(*names)
    return table.numbers(found[0]) if found else None


def _volatilities(table: Table, *names: str) -> pd.Series | None:
    """Beside prices, whole numbers under Vol are volumes."""
    if not (found := table.find(*names)):
        return None
    values = table.fractions(found[0], most=1.0, least_percent=2.0)
    abbreviated = stem(table.names[found[0]]) in ("vol", "bidvol", "askvol")
    counts = abbreviated and (values.dropna() % 1 == 0).all() and table.find(*_BID, *_PRICE)
    return None if counts else values
